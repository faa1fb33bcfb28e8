"""Parquet files as sources."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scorewatch.errors import InputError
from scorewatch.inputs.sources import Source, Wanted, renamed
from scorewatch.storage.folder import Folder

OUR_MARK = "scorewatch"  # a key in the footer of the files that `--out` writes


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
            return _is_ours(pq.read_metadata(handle))

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        with self._opened() as handle:
            layout, reader = self._laid_out(handle, wanted)
            if not self._has_rows(reader.metadata):
                return
            rows, promised = 0, reader.metadata.num_rows
            for table in _tables(reader, layout.leaves, batch_rows):
                rows += table.num_rows
                yield layout.finished(table)
            if layout.leaves and rows != promised:
                raise OSError(f"its footer promises {promised} rows and its pages hold {rows}")

    def _has_rows(self, footer: Any) -> bool:
        return bool(footer.num_rows and (self.date or not _is_ours(footer)))

    def _laid_out(self, handle: Any, wanted: Wanted) -> tuple[_Layout, Any]:
        """Dictionaries must be asked for on opening. Files mostly share a layout, so the last one is tried first."""
        request = tuple(wanted.items())
        layout = _last_layouts.get(request)
        reader = self._reader(handle, layout.dictionaries if layout else [])
        if not (layout and layout.schema.equals(reader.metadata.schema)):
            layout = _last_layouts[request] = _Layout.of(self, wanted, reader)
            reader = self._reader(handle, layout.dictionaries)
        return layout, reader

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


def _is_ours(footer: Any) -> bool:
    return OUR_MARK.encode() in (footer.metadata or ())


def read_together(files: Sequence[ParquetSource], wanted: Wanted, batch_rows: int) -> tuple[Any, list[int]] | None:
    """Small files as one table, and each one's number of rows. None unless they are all sound and alike.

    Each step is taken for every file before the next. Its code then stays in the cache, which halves the time.
    """
    try:
        handles = [file.folder.open(file.real_path, file.size) for file in files]
        layout, first = files[0]._laid_out(handles[0], wanted)
        readers = [first, *(file._reader(handle, layout.dictionaries) for file, handle in zip(files[1:], handles[1:]))]
        footers = [reader.metadata for reader in readers]
        sizes = [footer.num_rows * file._has_rows(footer) for file, footer in zip(files, footers)]
        alike = all(layout.schema.equals(footer.schema) for footer in footers)
        if not (alike and layout.fields and 0 < sum(sizes) <= batch_rows):
            return None
        filled, columns = list(itertools.compress(readers, sizes)), {}
        for name, field in layout.fields.items():
            parts = [reader.read_column(field) for reader in filled]
            if list(map(len, parts)) != list(filter(None, sizes)):
                return None
            columns[name] = pa.chunked_array([chunk for part in parts for chunk in part.chunks])
        return layout.finished(pa.Table.from_arrays(list(columns.values()), list(columns))), sizes
    except (InputError, OSError, pa.ArrowException, UnicodeDecodeError):
        return None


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
    leaves: list[int]  # a nested column has one for each of its parts
    fields: dict[str, int]  # the same columns by their place among the file's own
    dictionaries: list[int]
    int96: list[str]

    @classmethod
    def of(cls, source: Source, wanted: Wanted, reader: Any) -> _Layout:
        paths, schema = reader.column_paths, reader.metadata.schema
        names = reader.schema_arrow.names
        found = source.located(wanted, names)
        fields = {name: place for place, name in enumerate(names) if name in found.values()}
        leaves = [leaf for leaf, path in enumerate(paths) if path[0] in fields]
        plain = {paths[leaf][0]: leaf for leaf in leaves if len(paths[leaf]) == 1}
        dictionaries = [plain[name] for want, name in found.items() if wanted[want] and name in plain]
        int96 = [name for name, leaf in plain.items() if schema.column(leaf).physical_type == "INT96"]
        return cls(schema, found, leaves, fields, dictionaries, int96)

    def finished(self, table: Any) -> Any:
        for name in self.int96:  # Spark's and Hive's times are in UTC, though they do not say so
            table = table.set_column(table.column_names.index(name), name, table[name].cast(pa.timestamp("us", "UTC")))
        return renamed(table, self.found)


_last_layouts: dict[object, _Layout] = {}
