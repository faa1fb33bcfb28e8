"""Rows from one or several files, read together so that small files share the cost of every later step."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from scorewatch.arrow import to_arrow
from scorewatch.config.settings import Config
from scorewatch.errors import InputError, suggestion
from scorewatch.inputs import values
from scorewatch.inputs.sources import Source, Wanted
from scorewatch.lazy import pl
from scorewatch.metrics.groups import cross
from scorewatch.rows import Array
from scorewatch.sheets import EPOCH, Coded, Text

DEFAULT_MODEL = "default"
Place = tuple[str | None, dt.date | None]  # a model and a date, as far as they are known


class Partition(NamedTuple):
    model: str
    date: dt.date | None

    def __str__(self) -> str:
        return f"{self.model} {self.date}" if self.date else self.model


class Batch(Struct, frozen=True, dict=True):
    """All its files have the same columns, types and folder keys."""

    table: Any
    files: Coded[Source]

    def __len__(self) -> int:
        return len(self.files.codes)

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(self.table.column_names)

    def has(self, name: str) -> bool:
        return name in self.columns or name.casefold() in self.files.values[0].keys

    def only(self, mask: Array) -> Batch:
        if mask.all():
            return self
        table = self.table.select([]) if not self.table.num_columns else _filtered(self.table, mask)
        return Batch(table, Coded(self.files.codes[mask], self.files.values))

    def in_folders(self, name: str) -> Text:
        return Coded(self.files.codes, [file.keys.get(name.casefold()) for file in self.files.values])

    def coded(self, name: str) -> Text:
        return values.coded(self.table[name]) if name in self.columns else self.in_folders(name)

    def column(self, name: str) -> Any:
        return self.table[name] if name in self.columns else to_arrow(self.in_folders(name))

    def series(self, name: str) -> pl.Series:
        return values.series_of(self.column(name))


def _filtered(table: Any, mask: Array) -> Any:
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}  # Arrow cannot filter these
    schema = pa.schema(field.with_type(views.get(field.type, field.type)) for field in table.schema)
    return table.cast(schema).filter(to_arrow(mask))


def batches(
    sources: Iterable[Source], wanted: Wanted, batch_rows: int, on_error: Callable[[Source, str], None]
) -> Iterator[Batch]:
    tables: list[Any] = []
    files: list[Source] = []
    held = 0
    held_kind: object = None

    def flush() -> Batch:
        nonlocal tables, files, held
        codes = np.arange(len(files), dtype=np.min_scalar_type(len(files))).repeat([table.num_rows for table in tables])
        batch = Batch(pa.concat_tables(tables), Coded(codes, files))
        tables, files, held = [], [], 0
        return batch

    for source in sources:
        try:
            for table in source.read(wanted, batch_rows):
                if (kind := (table.schema, source.keys.keys())) != held_kind:
                    if tables:
                        yield flush()
                    held_kind = kind
                tables.append(table)
                files.append(source)
                held += table.num_rows
                if held >= 0.8 * batch_rows:
                    yield flush()
        except InputError as error:
            on_error(source, str(error))
    if tables:
        yield flush()


def missing_column(source: Source, name: str, fix: str) -> str:
    columns = source.columns()
    shown = ", ".join(columns[:20]) + (", ..." if len(columns) > 20 else "")
    return f"{source.name}: has no column {name!r}{suggestion(name, columns)}. Its columns are: {shown}. {fix}"


def partitions_of(batch: Batch, config: Config) -> Coded[Place | str]:
    """Each row's model and date, from its folders or its columns, or else what is wrong with them.

    None stands where neither gives one.
    """
    names, present = config.columns, batch.columns
    if names.model not in present and names.date not in present:
        return Coded(batch.files.codes, [(file.model, file.date) for file in batch.files.values])
    nothing: Coded[Any] = Coded(np.zeros(len(batch), np.uint8), [None])
    try:
        column = names.model
        models = batch.coded(column) if column in present else nothing
        column = names.date
        dates = _dates(batch, models, config) if column in present else nothing
    except values.UnusableColumn as error:
        return Coded(batch.files.codes, [f"{file.name}: column {column!r} {error}." for file in batch.files.values])

    def place(file: Source, model: str | None, date: dt.date | str | None) -> Place | str:
        for name, value, folder in ((names.model, model, file.model), (names.date, date, file.date)):
            if name in present and not value and not folder:
                return f"{file.name}: column {name!r} is empty in some rows, which belong to no partition. Fill it in."
            if (
                value
                and folder
                and not (isinstance(value, str) and name == names.date)
                and not agree(str(value), str(folder))
            ):
                return disagreement(file, name, str(value), str(folder))
        if isinstance(date, str):
            return f"{file.name}: in column {names.date!r}, {values.not_a_date(date)}."
        return file.model or model, file.date or date

    codes, used, parts = cross([batch.files, models, dates])
    places: list[Any] = [""] * (int(used[-1]) + 1)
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
    days = None
    for zone in set(zone_of_row.values):
        local = values.local_times(written, zone).dt.date()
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


def disagreement(file: Source, name: str, in_column: str, in_folder: str) -> str:
    return (
        f"{file.name}: column {name!r} holds {in_column!r}, but its folder says {in_folder!r}. "
        "Move the file, or drop or rename the column."
    )
