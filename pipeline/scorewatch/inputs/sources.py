"""Things that hold rows: a Parquet file, or a table in memory."""

from __future__ import annotations

import contextlib
import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field

from scorewatch.errors import InputError
from scorewatch.lazy import pl
from scorewatch.storage.folder import Folder

OUR_MARK = "scorewatch"  # a key in the footer of the files that `--out` writes
Wanted = Mapping[str, bool]  # each column, and whether it is best read as a dictionary


class Source(Struct, eq=False, kw_only=True):
    name: str
    path: str = ""
    size: int = 0
    version: str = ""
    keys: dict[str, str | None] = field(default_factory=dict)  # from its key=value folders, in lower case
    model: str | None = None  # where the path tells
    date: dt.date | None = None
    error: str | None = None

    def columns(self) -> list[str]:
        raise NotImplementedError

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        """Arrow tables with those of the wanted columns that exist, under the wanted names."""
        raise NotImplementedError

    def is_ours(self) -> bool:
        return False

    def _located(self, wanted: Wanted, names: Sequence[str]) -> dict[str, str]:
        try:
            return _match(wanted, names)
        except _Ambiguous as error:
            raise InputError(f"{self.name}: {error}") from None


class _Ambiguous(Exception):
    pass


def _match(wanted: Wanted, names: Sequence[str]) -> dict[str, str]:
    found = {}
    for want in wanted:
        alike = [name for name in names if name == want] or [name for name in names if _folded(name) == _folded(want)]
        if len(alike) > 1:
            raise _Ambiguous(f"{want!r} could be any of the columns {alike}. Name one exactly, or rename the others.")
        if alike:
            found[want] = alike[0]
    return found


def _folded(name: str) -> str:
    return name.strip().casefold()


def has_column(source: Source, name: str) -> bool:
    return name.casefold() in source.keys or _folded(name) in map(_folded, source.columns())


class ParquetSource(Source, kw_only=True):
    folder: Folder
    real_path: str = ""  # `path` is stored, so bytes that are not UTF-8 are escaped there

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        if self.error:
            raise InputError(self.error)
        try:
            with self.folder.open(self.real_path, self.size) as handle:
                yield handle
        except _Ambiguous as error:
            raise InputError(f"{self.name}: {error}") from None
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            cause = "it is empty" if not self.size else str(error).strip().splitlines()[0].rstrip(".")
            raise InputError(
                f"{self.name}: cannot be read as Parquet ({cause}). Write it again, or remove it."
            ) from error

    def columns(self) -> list[str]:
        with self._opened() as handle:
            return list(pq.ParquetFile(handle).schema_arrow.names)

    def is_ours(self) -> bool:
        with self._opened() as handle:
            return OUR_MARK.encode() in (pq.read_metadata(handle).metadata or ())

    def _reader(self, handle: Any, dictionaries: list[int]) -> Any:
        reader = pq.ParquetReader()
        reader.open(
            handle,
            read_dictionary=dictionaries,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
            arrow_extensions_enabled=True,
            pre_buffer=isinstance(handle, pa.PythonFile),  # it joins requests to S3, and only slows a disk
            buffer_size=0 if self.size < 32_000_000 else 64_000,
        )
        return reader

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        with self._opened() as handle:
            # Dictionaries must be asked for on opening. Files mostly share a layout, so the last one is tried first.
            request = tuple(wanted.items())
            layout = _last_layouts.get(request)
            reader = self._reader(handle, layout.dictionaries if layout else [])
            metadata = reader.metadata
            if not metadata.num_rows or (not self.date and OUR_MARK.encode() in (metadata.metadata or ())):
                return
            if not (layout and layout.schema.equals(metadata.schema)):
                layout = _last_layouts[request] = _Layout.of(wanted, reader)
                reader = self._reader(handle, layout.dictionaries)
            _, found, leaves, _, int96 = layout
            rows = 0
            for table in _tables(reader, leaves, batch_rows):
                rows += table.num_rows
                for place in int96:  # Spark's and Hive's times are in UTC, though they do not say so
                    table = table.set_column(
                        place, table.column_names[place], table[place].cast(pa.timestamp("us", "UTC"))
                    )
                yield _renamed(table, found)
            if leaves and rows != metadata.num_rows:
                raise OSError(f"its footer promises {metadata.num_rows} rows and its pages hold {rows}")


def _tables(reader: Any, leaves: list[int], batch_rows: int) -> Iterator[Any]:
    """Whole row groups where they fit, which is twice as fast as streaming them."""
    metadata = reader.metadata
    if metadata.num_rows <= batch_rows:
        yield reader.read_all(leaves, use_threads=False)
        return
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if max(sizes) > 3 * batch_rows:
        batches = reader.iter_batches(batch_rows, range(len(sizes)), leaves, use_threads=False)
        yield from (pa.Table.from_batches([batch]) for batch in batches)
        return
    step = max(batch_rows // max(sizes), 1)
    for first in range(0, len(sizes), step):
        table = reader.read_row_groups(range(len(sizes))[first : first + step], leaves, use_threads=False)
        yield from (table.slice(start, batch_rows) for start in range(0, table.num_rows, batch_rows))


class _Layout(NamedTuple):
    schema: Any
    found: dict[str, str]  # the wanted columns' own names
    leaves: list[int]
    dictionaries: list[int]
    int96: list[int]  # places among the leaves

    @classmethod
    def of(cls, wanted: Wanted, reader: Any) -> _Layout:
        paths, schema = reader.column_paths, reader.metadata.schema
        # A nested column has a leaf for each part. One is enough to tell the user what it is.
        leaf_of = {path[0]: leaf for leaf, path in enumerate(paths)}
        found = _match(
            wanted, [*(path[0] for path in paths if len(path) == 1), *{path[0] for path in paths if len(path) > 1}]
        )
        leaves = sorted({leaf_of[name] for name in found.values()})
        dictionaries = [leaf_of[name] for want, name in found.items() if wanted[want]]
        int96 = [place for place, leaf in enumerate(leaves) if schema.column(leaf).physical_type == "INT96"]
        return cls(schema, found, leaves, dictionaries, int96)


_last_layouts: dict[object, _Layout] = {}


def _renamed(table: Any, found: dict[str, str]) -> Any:
    if all(want == name for want, name in found.items()):
        return table
    return table.select(list(found.values())).rename_columns(list(found))


class TableSource(Source, kw_only=True):
    """A Polars, pandas or Arrow table. Only the wanted columns are converted."""

    table: Any

    def columns(self) -> list[str]:
        return list(map(str, self.table.column_names if isinstance(self.table, pa.Table) else self.table.columns))

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        names = self.columns()
        found = self._located(wanted, names)
        places = sorted({names.index(name) for name in found.values()}) or [0][: len(names)]
        try:
            if isinstance(self.table, pa.Table):
                table = self.table.select(places)
            elif isinstance(self.table, pl.DataFrame):
                if pl.Object in self.table[:, places].dtypes:
                    raise TypeError("it holds Python objects")
                table = self.table[:, places].to_arrow(compat_level=pl.CompatLevel.newest())
            else:
                table = pa.Table.from_pandas(self.table.iloc[:, places], preserve_index=False)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise InputError(f"{self.name}: a column has no one plain type ({error}). Cast it to one.") from error
        table = _renamed(table.select(list(dict.fromkeys(found.values()))), found)
        for start in range(0, table.num_rows, batch_rows):
            yield table.slice(start, batch_rows)


def source_of_table(data: Any) -> TableSource:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif hasattr(data, "reset_index") and hasattr(data, "columns"):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        data = data.reset_index(levels) if levels else data
    elif not isinstance(data, pl.DataFrame | pa.Table):
        try:
            data = pl.DataFrame(data)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(f"Give a path, or a Polars, pandas or Arrow table, not {type(data).__name__}.") from error
    return TableSource(name="the table", table=data, size=len(data) * 8)
