"""The store's copy of the label tables. Each label file is read once, and its labels outlive it."""

from __future__ import annotations

import logging
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from msgspec import Struct, field

from scorewatch.config.settings import Columns, Config, Settings, digest
from scorewatch.errors import Fault, InputError
from scorewatch.executors import Workers
from scorewatch.inputs import values
from scorewatch.inputs.batches import Batch, Partition, batches, missing_column
from scorewatch.inputs.classes import canonical
from scorewatch.inputs.discover import discover
from scorewatch.inputs.ids import ids_of
from scorewatch.inputs.sources import Source
from scorewatch.labels.changes import touched
from scorewatch.labels.deleted import without_superseded
from scorewatch.labels.lookup import Part, parts_of
from scorewatch.results.files import FileSet, Origin, StoredFile
from scorewatch.results.tables import TABLES

log = logging.getLogger(__name__)
PART_ROWS = 500_000


class LabelTable(NamedTuple):
    """Where a model's labels are, and how they are read."""

    location: str
    columns: Columns
    needs_date: bool
    timezone: str

    @classmethod
    def of(cls, settings: Settings) -> LabelTable:
        labels, names = settings.labels, settings.columns
        columns = Columns(
            id=labels.id or names.id,
            label=labels.label or names.label,
            model=names.model,
            date=labels.date or names.date,
        )
        return cls(labels.input, columns, bool(labels.date), settings.timezone)


def owner_of(config: Config, model: str) -> str | None:
    """The model itself, if it reads its labels from another place or in another way than the rest."""
    return None if LabelTable.of(config.of(model)) == LabelTable.of(config) else model


class LabelStore(Struct):
    """The copies of all label files, and what the last refresh found."""

    parts: list[Part] = field(default_factory=list)
    touched: set[Partition] = field(default_factory=set)  # stored partitions whose labels have changed
    problems: list[str] = field(default_factory=list)

    def of(self, owner: str | None) -> list[Part]:
        return [part for part in self.parts if part.origin.owner == owner]

    def put_in(self, file_set: FileSet) -> None:
        """Make these the copies that the store's next commit holds."""
        others = [file for file in file_set.files if file.table != "_labels"]
        file_set.files = others + [part.file for part in self.parts]

    def warn_if_unused(self, labelled_rows: int) -> None:
        if not labelled_rows and any(part.file.rows for part in self.parts):
            log.warning("No label has the id of any prediction. Check that both tables write their ids alike.")


def stored_labels(stored: FileSet) -> list[Part]:
    """The copies that a store holds."""
    return parts_of(stored, stored.find("_labels"))


def touched_by(
    before: list[Part], after: list[Part], owner: str | None, config: Config, stored: FileSet, workers: Workers
) -> set[Partition]:
    """The stored partitions whose labels differ when the owner's label files go from `before` to `after`."""
    indexed = [file for file in stored.find("_ids") if owner_of(config, file.model or "") == owner]
    return touched(before, after, parts_of(stored, indexed), workers)


def refresh(config: Config, stored: FileSet, target: FileSet, workers: Workers) -> LabelStore:
    """Copy new and changed label files to `target`. The `stored` files are not changed."""
    labels = LabelStore(stored_labels(stored))
    for owner in dict.fromkeys([None, *(owner_of(config, model) for model in config.models)]):
        table = LabelTable.of(config if owner is None else config.of(owner))
        if not table.location:
            continue
        origins = _origins(table, owner, config.output, stored.generation)
        if not origins:
            log.warning("There are no label files in %s.", table.location)
        before = labels.of(owner)
        own = _of_this_table(before, list(origins.values()))
        after = _copied(origins, table, own, target, workers, labels.problems)
        if after != before:
            after = without_superseded(own, after, target)
            labels.touched |= touched_by(before, after, owner, config, stored, workers)
            labels.parts = [part for part in labels.parts if part.origin.owner != owner] + after
    return labels


def _origins(table: LabelTable, owner: str | None, output: str, generation: int) -> dict[Source, Origin]:
    # Seen from the store, the table stays the same when a whole project is moved. Seen from
    # anywhere, it stays the same when only the store is.
    location = table.location.rstrip("/") if "://" in table.location else str(Path(table.location).resolve())
    seen_from_store = table.location if "://" in table.location + output else os.path.relpath(table.location, output)
    return {
        source: Origin(
            owner,
            seen_from_store.rstrip("/"),
            source.path,
            digest(table[1:], source.version),
            location=location,
            size=source.size,
            modified=source.modified,
            arrival=generation,
        )
        for source in discover(table.location, table.columns)
    }


def _of_this_table(parts: list[Part], found: list[Origin]) -> list[Part]:
    """A table that has been replaced by another leaves no labels behind, as a deleted file does."""
    if not parts or not found:
        return parts
    old, new = parts[0].origin, found[0]
    known = {(part.origin.path, mark) for part in parts for mark in (part.origin.version, part.origin.size)}
    shares_a_file = any((origin.path, mark) in known for origin in found for mark in (origin.version, origin.size))
    if old.table == new.table or old.location == new.location or shares_a_file:
        return [part.marked(table=new.table, location=new.location) for part in parts]
    return []


def _copied(
    origins: dict[Source, Origin],
    table: LabelTable,
    before: list[Part],
    target: FileSet,
    workers: Workers,
    problems: list[str],
) -> list[Part]:
    known = {(part.origin.path, part.origin.version) for part in before if not part.gone}
    fresh = [(source, origin) for source, origin in origins.items() if (origin.path, origin.version) not in known]
    added, replaced = [], set()
    for (source, _), copy in zip(fresh, workers.map(partial(_copy, table, target.empty()), fresh)):
        if isinstance(copy, str):
            problems.append(copy)  # its earlier copy stands
        else:
            added += parts_of(target, copy)
            replaced.add(source.path)
    present, kept = {source.path: source for source in origins}, []
    for part in before:
        if part.gone or part.origin.path not in present:
            kept.append(part.marked(gone=True))
        elif (source := present[part.origin.path]).path not in replaced:
            # Stores before format 3 did not note these.
            kept.append(part if part.origin.size else part.marked(size=source.size, modified=source.modified))
    return kept + added


def _copy(table: LabelTable, file_set: FileSet, work: tuple[Source, Origin]) -> list[StoredFile] | str:
    def refuse(_: Source, fault: Fault) -> None:
        raise InputError(fault)

    (source, origin), file_set, names = work, file_set.empty(), table.columns
    try:
        for batch in batches(
            [source], {names.id: False, names.label: True, names.model: True, names.date: False}, PART_ROWS, refuse
        ):
            file_set.add("_labels", _labels_in(batch, source, table), origin=origin)
    except InputError as error:
        return str(error)
    except values.UnusableColumn as error:
        return f"{source.name}: a column {error}."
    if not file_set.files:
        file_set.add("_labels", TABLES["_labels"].frame(), origin=origin)
    return file_set.files


def _labels_in(batch: Batch, source: Source, table: LabelTable) -> pl.DataFrame:
    names = table.columns
    for role, name in (("id", names.id), ("label", names.label), ("date", table.needs_date and names.date)):
        if name and not batch.has(name):
            raise InputError(missing_column(source, name, f'Name it with {role} = "NAME" under [labels].'))
    labels = batch.text(names.label, canonical)
    batch = batch.only(labels.is_not_null().to_numpy())
    at: pl.Series | pl.Expr = pl.lit(source.date).cast(pl.Datetime("us"))
    if names.date in batch.columns:
        written = batch.series(names.date)
        at = values.local_times(written, table.timezone)
        if len(unreadable := written.filter(at.is_null()).drop_nulls()):
            raise InputError(f"{source.name}: in column {names.date!r}, {values.not_a_date(str(unreadable[0]))}.")
    return ids_of(batch.series(names.id)).with_columns(label=labels.drop_nulls(), model=batch.text(names.model), at=at)
