"""Read one file of a label table, and write the store's copy of it."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from scorewatch.config.settings import Columns, Settings, digest
from scorewatch.errors import InputError
from scorewatch.inputs import values
from scorewatch.inputs.batches import Batch, missing_column, raise_fault
from scorewatch.inputs.classes import canonical
from scorewatch.inputs.deriving import derived_batches
from scorewatch.inputs.discover import discover
from scorewatch.inputs.expressions import Expressions
from scorewatch.inputs.ids import combined, keys_of
from scorewatch.inputs.sources import Source
from scorewatch.inputs.times import local_times, not_a_date
from scorewatch.labels.parts import COPIES, write_copy
from scorewatch.results.files import FileSet, Origin, StoredFile
from scorewatch.results.tables import TABLES

PART_ROWS = 500_000  # a copy is cut into files of about this many, which bounds the memory that reading one takes


class LabelTable(NamedTuple):
    """Where a model's labels are, and how they are read."""

    location: str
    columns: Columns
    needs_date: bool
    timezone: str
    expressions: Expressions

    @classmethod
    def of(cls, settings: Settings) -> LabelTable:
        labels, names = settings.labels, settings.columns
        columns = Columns(
            id=labels.id or names.id,
            label=labels.label or names.label,
            model=names.model,
            date=labels.date or names.date,
        )
        return cls(
            labels.input, columns, bool(labels.date), settings.timezone, Expressions.of(labels, settings.timezone)
        )

    def sources(self, classes: frozenset[str]) -> list[Source]:
        return discover(self.location, self.columns, self.expressions.names, classes)

    def version_of(self, source: Source) -> str:
        """It changes whenever the file would be copied differently."""
        version = digest((self.columns, self.needs_date, self.timezone), source.version)
        return digest(version, self.expressions) if self.expressions else version


def copy(table: LabelTable, may_list: bool, target: FileSet, work: tuple[Source, Origin]) -> list[StoredFile] | str:
    """The files of the copy, or what is wrong. With `may_list`, a file with no label column lists positives."""

    (source, origin), names = work, table.columns
    wanted = dict.fromkeys(names.ids, False) | {names.label: True, names.model: True, names.date: False}
    try:
        files = [
            write_copy(target, _labels_in(batch, source, table, may_list), origin, source.date)
            for batch in derived_batches(table.expressions, [source], wanted, PART_ROWS, raise_fault)
        ]
    except InputError as error:
        return str(error)
    except values.UnusableColumn as error:
        return f"{source.name}: a column {error}."
    return files or [write_copy(target, TABLES[COPIES].frame(), origin, source.date)]


def _labels_in(batch: Batch, source: Source, table: LabelTable, may_list: bool) -> pl.DataFrame:
    names = table.columns
    for role, name in (*(("id", name) for name in names.ids), ("date", table.needs_date and names.date)):
        if name and not batch.has(name):
            raise InputError(missing_column(source, name, f'Name it with {role} = "NAME" under [labels].'))
    labels: pl.Series | pl.Expr = pl.lit(None, pl.String)
    if batch.has(names.label):
        written = batch.text(names.label, canonical)
        batch, labels = batch.only(written.is_not_null().to_numpy()), written.drop_nulls()
    elif not may_list:
        fix = 'Under [labels], name it with label = "NAME" or, if the table lists the positives, set missing = 0.'
        raise InputError(missing_column(source, names.label, fix))
    ids = combined([keys_of(batch.column(name)) for name in names.ids])
    return ids.with_columns(label=labels, model=batch.text(names.model), at=_times(batch, source, table))


def _times(batch: Batch, source: Source, table: LabelTable) -> pl.Series | pl.Expr:
    name = table.columns.date
    if name not in batch.columns:
        return pl.lit(source.date or source.fallback_date).cast(pl.Datetime("us"))
    written = batch.series(name)
    times = local_times(written, table.timezone, batch.files, None if name in batch.derived else name)
    if len(unreadable := written.filter(times.is_null()).drop_nulls()):
        raise InputError(f"{source.name}: in column {name!r}, {not_a_date(str(unreadable[0]))}.")
    return times
