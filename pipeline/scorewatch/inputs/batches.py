"""Rows from one or several files, read together so that small files share the cost of every later step."""

from __future__ import annotations

import datetime as dt
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.config.settings import Config
from scorewatch.errors import Fault, InputError, suggestion
from scorewatch.inputs import times, values
from scorewatch.inputs.coded import Coded, Text, cross
from scorewatch.inputs.parquet import ParquetSource, read_together
from scorewatch.inputs.sources import Source, Wanted

DEFAULT_MODEL = "default"
EPOCH = dt.date(1970, 1, 1)
SMALL_FILE_BYTES, FILES_TOGETHER = 200_000, 128
Place = tuple[str | None, dt.date | None]  # a model and a date, as far as they are known


class Partition(NamedTuple):
    """One model's predictions for one date."""

    model: str
    date: dt.date | None

    def __str__(self) -> str:
        return f"{self.model} {self.date}" if self.date else self.model


class Batch(Struct, frozen=True, dict=True):
    """Rows as they were read, in an Arrow table. All its files have the same columns, types and folder keys."""

    table: Any
    files: Coded[Source]
    derived: frozenset[str] = frozenset()  # the columns that were computed, and so need not agree with a folder

    def __len__(self) -> int:
        return len(self.files.codes)

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(self.table.column_names)

    def has(self, name: str) -> bool:
        return name in self.columns or name.casefold() in self.files.values[0].keys

    def only(self, mask: Array) -> Batch:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, rows: Array) -> Batch:
        """The rows with these numbers."""
        table = _taken(self.table, rows) if self.table.num_columns else self.table
        return Batch(table, Coded(self.files.codes.take(rows), self.files.values), self.derived)

    def select(self, names: Collection[str]) -> Batch:
        """With only these columns, as far as it has them."""
        return Batch(
            self.table.select([name for name in self.table.column_names if name in names]), self.files, self.derived
        )

    def with_columns(self, columns: Mapping[str, Any]) -> Batch:
        """With these Arrow columns added, or in the place of those of the same names."""
        table = self.table.select([name for name in self.table.column_names if name not in columns])
        for name, column in columns.items():
            table = table.append_column(name, column) if table.num_columns else pa.table({name: column})
        return Batch(table, self.files, self.derived.union(columns))

    def in_folders(self, name: str) -> Text:
        return Coded(self.files.codes, [file.keys.get(name.casefold()) for file in self.files.values])

    def coded(self, name: str) -> Text:
        return values.coded(self.table[name]) if name in self.columns else self.in_folders(name)

    def column(self, name: str) -> Any:
        """As Arrow, from the files or else from their folders."""
        if name in self.columns:
            return self.table[name]
        return self.text(name).cast(pl.String).to_arrow(compat_level=pl.CompatLevel.oldest())

    def series(self, name: str) -> pl.Series:
        """A column in the type that stored it."""
        return values.series_of(self.column(name))

    def text(self, name: str, meaning: Callable[[str | None], str | None] | None = None) -> pl.Series:
        """A column as an Enum of its text, or of as what each text means."""
        column = self.coded(name)
        distinct = pl.Series(list(map(meaning, column.values)) if meaning else column.values, dtype=pl.String)
        distinct = distinct.cast(pl.Enum(distinct.drop_nulls().unique()))
        if distinct.n_unique() == 1:  # as for a column that is absent. Repeating is quicker than gathering
            return distinct.new_from_index(0, len(self))
        return distinct.gather(column.codes)


def _taken(table: Any, rows: Array) -> Any:
    columns = [_taken_column(column, rows) for column in table.columns]
    fields = [field.with_type(column.type) for field, column in zip(table.schema, columns)]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _taken_column(column: Any, rows: Array) -> Any:
    """NumPy takes numbers, and so a dictionary's codes, in half the time that Arrow does."""
    kind = column.type
    if not column.null_count and (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())):
        return pl.Series(values.series_of(column).to_numpy().take(rows, mode="clip")).to_arrow()
    if pa.types.is_dictionary(kind) and kind.index_type == pa.int32():  # files' values may outgrow a narrower index
        whole = column.combine_chunks()
        return pa.DictionaryArray.from_arrays(_taken_column(whole.indices, rows), whole.dictionary, safe=False)
    if pa.types.is_dictionary(kind):
        return _taken_column(column.cast(pa.dictionary(pa.int32(), kind.value_type)), rows)
    try:
        return column.take(pl.Series(rows).to_arrow())
    except pa.ArrowNotImplementedError:  # for views of text, at any depth
        return pl.Series(column).gather(rows).to_arrow(compat_level=pl.CompatLevel.oldest())


def raise_fault(_: Source, fault: Fault) -> None:
    """The `on_error` of a caller that cannot go on without the file."""
    raise InputError(fault)


def batches(
    sources: Iterable[Source], wanted: Wanted, batch_rows: int, on_error: Callable[[Source, Fault], None]
) -> Iterator[Batch]:
    """The wanted columns of the sources, about `batch_rows` at a time. An unreadable file goes to `on_error`."""
    held: list[_Read] = []
    held_rows, held_kind = 0, None

    def flush() -> Batch:
        nonlocal held, held_rows
        files = [file for read in held for file in read.files]
        sizes = [size for read in held for size in read.sizes]
        codes = np.arange(len(files), dtype=np.min_scalar_type(len(files))).repeat(sizes)
        batch = Batch(pa.concat_tables(read.table for read in held), Coded(codes, files))
        held, held_rows = [], 0
        return batch

    for neighbours in _neighbours(sources, batch_rows):
        for read in _read(neighbours, wanted, batch_rows, on_error):
            if (kind := (read.table.schema, read.files[0].keys.keys())) != held_kind:
                if held:
                    yield flush()
                held_kind = kind
            held.append(read)
            held_rows += read.table.num_rows
            if held_rows >= 0.8 * batch_rows:
                yield flush()
    if held:
        yield flush()


class _Read(NamedTuple):
    table: Any
    files: list[Source]
    sizes: list[int]  # of each, in rows


def _neighbours(sources: Iterable[Source], most_bytes: int) -> Iterator[list[Any]]:
    """Runs of small Parquet files with the same folder keys, and each other source alone."""

    def kind(source: Source) -> object:
        small = isinstance(source, ParquetSource) and source.size <= SMALL_FILE_BYTES and not source.error
        return source.keys.keys() if small else source

    for _, alike in itertools.groupby(sources, kind):
        files: list[Source] = []
        size = 0
        for file in alike:
            files.append(file)
            size += file.size
            if size >= most_bytes or len(files) == FILES_TOGETHER:
                yield files
                files, size = [], 0
        if files:
            yield files


def _read(
    files: list[Any], wanted: Wanted, batch_rows: int, on_error: Callable[[Source, Fault], None]
) -> Iterator[_Read]:
    if len(files) > 1 and (together := read_together(files, wanted, batch_rows)):
        table, sizes = together
        yield _Read(table, list(itertools.compress(files, sizes)), list(filter(None, sizes)))
        return
    for file in files:
        try:
            yield from (_Read(table, [file], [table.num_rows]) for table in file.read(wanted, batch_rows))
        except InputError as error:
            on_error(file, error.fault)


def missing_column(source: Source, name: str, fix: str) -> Fault:
    """The other columns' names are not stored: in a file with no header, they are its first row."""
    columns = source.columns()
    shown = ", ".join(columns[:20]) + (", ..." if len(columns) > 20 else "")
    nearest = suggestion(name, columns)
    problem = f"{source.name}: has no column {name!r}"
    return Fault(f"{problem}{nearest}. Its columns are: {shown}. {fix}", f"{problem}. {fix}")


def partitions_of(batch: Batch, config: Config) -> Coded[Place | Fault]:
    """Each row's model and date, from its folders or its columns, or else what is wrong with them.

    None stands where neither gives one.
    """
    names, present = config.columns, batch.columns
    if names.model not in present and names.date not in present:
        return Coded(batch.files.codes, [(file.model, file.date or file.fallback_date) for file in batch.files.values])
    nothing: Coded[Any] = Coded(np.zeros(len(batch), np.uint8), [None])
    try:
        column = names.model
        models = batch.coded(column) if column in present else nothing
        column = names.date
        dates = _dates(batch, models, config) if column in present else nothing
    except values.UnusableColumn as error:
        faults = [Fault.of(f"{file.name}: column {column!r} {error}.") for file in batch.files.values]
        return Coded(batch.files.codes, faults)

    def place(file: Source, model: str | None, date: dt.date | str | None) -> Place | Fault:
        for name, value, folder in ((names.model, model, file.model), (names.date, date, file.date)):
            if name in present and not value and not folder:
                return Fault.of(
                    f"{file.name}: column {name!r} is empty in some rows, which belong to no partition. "
                    "Fill it in or, if they are totals or notes, remove them."
                )
            if (
                value
                and folder
                and not (isinstance(value, str) and name == names.date)
                and not agree(str(value), str(folder))
            ):
                return disagreement(file, name, str(value), str(folder))
        if isinstance(date, str):
            return Fault.quoting(
                lambda quote: f"{file.name}: in column {names.date!r}, {times.not_a_date(date, quote)}."
            )
        return file.model or model, file.date or date or file.fallback_date

    codes, used, parts = cross([batch.files, models, dates])
    places: list[Any] = [Fault.of("no row has this code")] * (int(used[-1]) + 1)
    for code, file, model, date in zip(*(part.tolist() for part in (used, *parts))):
        places[code] = place(batch.files.values[file], models.values[model], dates.values[date])
    return Coded(codes, places)


def _dates(batch: Batch, models: Text, config: Config) -> Coded[dt.date | str | None]:
    """A value that is no date comes back as its text."""
    written = batch.series(config.columns.date)
    zones = [config.of(model or DEFAULT_MODEL).timezone for model in models.values]
    zone_of_row = Coded(models.codes, zones)
    if any(file.model for file in batch.files.values):
        zone_of_row = Coded(batch.files.codes, [config.of(file.model or "").timezone for file in batch.files.values])
    days, stored_as = None, None if config.columns.date in batch.derived else config.columns.date
    for zone in set(zone_of_row.values):
        local = times.local_times(written, zone, batch.files, stored_as).dt.date()
        local = local.set(
            (~local.is_between(dt.date(1, 1, 1), dt.date(9999, 12, 1))).fill_null(False), None
        ).to_physical()
        here = pl.Series(zone_of_row.mapped([value == zone for value in zone_of_row.values], np.bool_))
        days = local if days is None else local.zip_with(here, days)
    assert days is not None
    distinct = values.coded(pa.chunked_array([days.to_arrow()]))
    unreadable = written.filter(days.is_null() & written.is_not_null())
    fallback = str(unreadable.to_physical()[0]) if len(unreadable) else None
    return Coded(
        distinct.codes, [fallback if day is None else EPOCH + dt.timedelta(int(day)) for day in distinct.values]
    )


def agree(in_column: str, in_folder: str) -> bool:
    """A writer may spell 3 as `hour=03`, and true as `flag=True`."""
    try:
        return float(in_column) == float(in_folder)
    except ValueError:
        moment = values.moment_of(in_column)
        return in_column.casefold() == in_folder.casefold() or bool(moment and moment == values.moment_of(in_folder))


def disagreement(file: Source, name: str, in_column: str, in_folder: str) -> Fault:
    """The fault of a file whose column and folder say different things."""
    return Fault.quoting(
        lambda quote: (
            f"{file.name}: column {name!r} holds {quote(in_column)}, but its folder says {in_folder!r}. "
            "Move the file, or drop or rename the column."
        )
    )
