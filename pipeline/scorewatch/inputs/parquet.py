"""Parquet files as sources."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scorewatch.errors import InputError
from scorewatch.inputs.sources import FileSource, Wanted, renamed

OUR_MARK = "scorewatch"  # a key in the footer of the files that `--out` writes
DELTA_TEXT = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
Finisher = Callable[[Any, int], Any]  # it takes a table of some of a file's rows, and the number of the first


class ParquetSource(FileSource, kw_only=True):
    """A Parquet file. Only the wanted columns are decoded, and their page checksums are verified."""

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
            file = pq.ParquetFile(handle)
            return [
                *file.schema_arrow.names,
                *(name for name in _ranges(file.metadata) if name not in file.schema_arrow.names),
            ]

    def is_ours(self) -> bool:
        with self._opened() as handle:
            return _is_ours(pq.read_metadata(handle))

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        with self._opened() as handle:
            layout, reader = self._laid_out(handle, wanted)
            footer = reader.metadata
            if not self._has_rows(footer):
                return
            finish, rows = self._finisher(wanted, layout.found, footer), 0
            for table in self._decoded(handle, wanted, layout, reader, batch_rows):
                finished = self._conformed(layout.finished(table), wanted)
                yield finish(finished, rows) if finish else finished
                rows += table.num_rows
            if layout.leaves and rows != footer.num_rows:
                raise OSError(f"its footer promises {footer.num_rows} rows and its pages hold {rows}")

    def _decoded(self, handle: Any, wanted: Wanted, layout: _Layout, reader: Any, batch_rows: int) -> Iterator[Any]:
        """PyArrow cannot read delta-encoded text as a dictionary, so then the rest is read as plain text.

        Looking for that encoding beforehand would slow every other file.
        """
        done = 0
        try:
            for table in _tables(reader, layout.leaves, batch_rows):
                yield table
                done += table.num_rows
        except (OSError, pa.ArrowException):
            if not _is_delta_encoded(reader.metadata, layout.leaves):
                raise
            _last_layouts[self._request(wanted)] = layout._replace(dictionaries=[])
            for table in _tables(
                self._reader(handle, [], _without_arrow_schema(reader.metadata)), layout.leaves, batch_rows
            ):
                if done < table.num_rows:
                    yield table.slice(done)
                done = max(done - table.num_rows, 0)

    def _request(self, wanted: Wanted) -> object:
        """All that a layout depends on, but for the file's schema."""
        return tuple(wanted.items())

    def _stored_names(self, wanted: Wanted, schema: Any) -> dict[str, str]:
        return self.located(wanted, schema.names)

    def _conformed(self, table: Any, wanted: Wanted) -> Any:
        """A step that is the same for all files of one layout."""
        return table

    def _finisher(self, wanted: Wanted, found: dict[str, str], footer: Any) -> Finisher | None:
        """A step that this file alone needs. Here it adds the index that pandas left out of the pages."""
        lacking = {name: False for name in wanted if name not in found and name.casefold() not in self.keys}
        ranges = _ranges(footer) if lacking else {}
        indexes = {want: ranges[name] for want, name in self.located(lacking, list(ranges)).items()} if ranges else {}
        return partial(_with_indexes, indexes) if indexes else None

    def _has_rows(self, footer: Any) -> bool:
        return bool(footer.num_rows and (self.date or not _is_ours(footer)))

    def _laid_out(self, handle: Any, wanted: Wanted) -> tuple[_Layout, Any]:
        """Dictionaries must be asked for on opening. Files mostly share a layout, so the last one is tried first."""
        request = self._request(wanted)
        layout = _last_layouts.get(request)
        reader = self._reader(handle, layout.dictionaries if layout else [])
        if not (layout and layout.schema.equals(reader.metadata.schema)):
            layout = _last_layouts[request] = _Layout.of(self, wanted, reader)
            reader = self._reader(handle, layout.dictionaries)
        return layout, reader

    def _reader(self, handle: Any, dictionaries: list[int], footer: Any = None) -> Any:
        reader = pq.ParquetReader()
        reader.open(
            handle,
            metadata=footer,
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


def _is_delta_encoded(footer: Any, leaves: list[int]) -> bool:
    groups = map(footer.row_group, range(footer.num_row_groups))
    return any(DELTA_TEXT.intersection(group.column(leaf).encodings) for group in groups for leaf in leaves)


def _without_arrow_schema(footer: Any) -> Any:
    """The schema that Arrow's writers embed asks for a categorical as a dictionary. Under another key it is ignored."""
    written = io.BytesIO()
    footer.write_metadata_file(written)
    return pq.read_metadata(pa.BufferReader(written.getvalue().replace(b"ARROW:schema", b"ARROW:unused")))


def _ranges(footer: Any) -> dict[str, range]:
    """pandas stores an index of evenly spaced integers only as its bounds, in the footer."""
    described = (footer.metadata or {}).get(b"pandas")
    # A program that filters the rows may copy the footer as it was.
    return {name: span for name, span in _named_ranges(described) if len(span) == footer.num_rows} if described else {}


@lru_cache(maxsize=16)
def _named_ranges(described: bytes) -> list[tuple[str, range]]:
    try:
        indexes = [
            index for index in json.loads(described)["index_columns"] if isinstance(index, dict) and index["name"]
        ]
        return [(str(index["name"]), range(index["start"], index["stop"], index["step"])) for index in indexes]
    except (ValueError, KeyError, TypeError):
        return []


def _with_indexes(indexes: dict[str, range], table: Any, first_row: int) -> Any:
    for name, whole in indexes.items():
        part = whole[first_row : first_row + table.num_rows]
        table = table.append_column(name, pl.int_range(part.start, part.stop, part.step, eager=True).to_arrow())
    return table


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
        if any(file._finisher(wanted, layout.found, footer) for file, footer in zip(files, footers)):
            return None
        filled, columns = list(itertools.compress(readers, sizes)), {}
        for name, field in layout.fields.items():
            parts = [reader.read_column(field) for reader in filled]
            if list(map(len, parts)) != list(filter(None, sizes)):
                return None
            columns[name] = pa.chunked_array([chunk for part in parts for chunk in part.chunks])
        table = layout.finished(pa.Table.from_arrays(list(columns.values()), list(columns)))
        return files[0]._conformed(table, wanted), sizes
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
    def of(cls, source: ParquetSource, wanted: Wanted, reader: Any) -> _Layout:
        paths, schema = reader.column_paths, reader.metadata.schema
        names = reader.schema_arrow.names
        found = source._stored_names(wanted, reader.schema_arrow)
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
