"""The store's copy of the label tables. Each label file is read once, and its labels outlive it."""

from __future__ import annotations

import datetime as dt
import logging
import os
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from msgspec import Struct, field

from scorewatch.config.settings import Config, Settings
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.discover import class_names
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source
from scorewatch.labels import upgrade
from scorewatch.labels.changes import touched
from scorewatch.labels.copying import LabelTable, copy
from scorewatch.labels.deleted import without_superseded
from scorewatch.labels.join import TaskLabels
from scorewatch.labels.parts import COPIES, INDEX, Part, parts_of
from scorewatch.labels.stages import Stage, Stages
from scorewatch.labels.table_deletes import without_deleted_rows
from scorewatch.results.files import FileSet, Origin

log = logging.getLogger(__name__)
SERIALS_A_COMMIT = 2**32  # more files than one run can copy, so that a later run's serial numbers are all higher


def owner_of(config: Config, model: str) -> str | None:
    """The model itself, if it reads its labels from another place or in another way than the rest."""
    return None if LabelTable.of(config.of(model)) == LabelTable.of(config) else model


class LabelStore(Struct):
    """The copies of all label files, and what the last refresh found."""

    parts: list[Part] = field(default_factory=list)
    upgraded: list[Part] = field(default_factory=list)  # the index of an older store, in today's form
    touched: set[Partition] = field(default_factory=set)  # stored partitions whose labels have changed
    problems: list[str] = field(default_factory=list)
    unreadable: set[str | None] = field(default_factory=set)  # the owners of the tables that those are in
    stages: dict[Partition, Stage] = field(default_factory=dict)  # of each partition that has late labels
    # For some partitions, a serial number below which no copy names their ids. Those copies need not be searched.
    first_labels: dict[Partition, int] = field(default_factory=dict)

    @classmethod
    def open(cls, stored: FileSet, target: FileSet, workers: Workers) -> LabelStore:
        """The copies that a store holds. An older store's are converted into `target`."""
        converted = upgrade.converted(stored, target, workers)
        parts = parts_of(stored, stored.find(COPIES)) + [part for part in converted if part.file.table == COPIES]
        return cls(parts, [part for part in converted if part.file.table == INDEX])

    def of(self, owner: str | None) -> list[Part]:
        return [part for part in self.parts if part.origin.owner == owner]

    def for_task(self, owner: str | None, partitions: Collection[Partition]) -> TaskLabels:
        """What a task that evaluates these partitions needs."""
        parts = sorted(self.of(owner), key=lambda part: part.origin.serial)
        first = min(self.first_labels.get(partition, 0) for partition in partitions)
        stages = {partition: self.stages.get(partition, Stage.OPEN) for partition in partitions}
        return TaskLabels(parts, stages, first)

    def change(self, owner: str | None, after: list[Part], config: Config, stored: FileSet, workers: Workers) -> None:
        """Make these the owner's copies, and note the stored partitions that this touches."""
        index = [*parts_of(stored, stored.find(INDEX)), *self.upgraded]
        models = {model for model in {part.file.model or "" for part in index} if owner_of(config, model) == owner}
        index = [part for part in index if part.file.model in models]
        self.touched |= touched(self.of(owner), after, index, config, workers)
        self.parts = [part for part in self.parts if part.origin.owner != owner] + after

    def note_stages(self, inventory: Inventory, config: Config) -> None:
        """Tell the stage of each partition in the input."""
        for model, partitions in inventory.of_model.items():
            if (settings := config.of(model)).labels.input:
                owner = owner_of(config, model)
                stages = Stages(self.of(owner), settings, partitions[-1].date, owner in self.unreadable)
                self.stages |= {partition: stages.of(partition.date) for partition in partitions}

    def put_in(self, file_set: FileSet) -> None:
        """Make these the copies that the store's next commit holds."""
        others = [file for file in file_set.files if file.table not in (COPIES, *upgrade.OLD_TABLES)]
        file_set.files = others + [part.file for part in (*self.parts, *self.upgraded)]

    def warn_if_unused(self, labelled_rows: int) -> None:
        all_join = all(stage.joins for stage in self.stages.values())
        if not labelled_rows and all_join and any(part.file.rows for part in self.parts):
            log.warning("No label has the id of any prediction. Check that both tables write their ids alike.")


def refresh(config: Config, inventory: Inventory, stored: FileSet, target: FileSet, workers: Workers) -> LabelStore:
    """Copy new and changed label files to `target`. The `stored` files are not changed."""
    labels = LabelStore.open(stored, target, workers)
    readers: dict[str | None, list[Settings]] = {None: [config]}
    for model, settings in config.models.items():
        readers.setdefault(owner_of(config, model), []).append(settings)
    for owner, sharing in readers.items():
        table, rules = LabelTable.of(sharing[0]), [settings.labels for settings in sharing]
        if not table.location:
            continue
        origins = _origins(table, owner, config, stored.generation)
        if not origins:
            log.warning("There are no label files in %s.", table.location)
        own = _of_this_table(labels.of(owner), list(origins.values()))
        may_list = any(rule.missing is not None and not rule.label for rule in rules)
        after, problems = _copied(origins, table, may_list, own, target, workers)
        if problems:
            labels.problems += problems
            labels.unreadable.add(owner)
        if after != labels.of(owner):
            if any(source.in_table for source in origins):
                after = without_deleted_rows(own, after, target)
            after = without_superseded(own, after, any(rule.by_date for rule in rules), target, workers.count)
            labels.change(owner, after, config, stored, workers)
    labels.note_stages(inventory, config)
    if early := {model for (model, _), stage in labels.stages.items() if stage == Stage.EARLY_POSITIVES}:
        log.warning(
            "The labels of %s are all positive so far, and are not used. If a prediction with no label is a "
            "negative, set `missing` under [labels].",
            ", ".join(sorted(early)),
        )
    return labels


def _origins(table: LabelTable, owner: str | None, config: Config, generation: int) -> dict[Source, Origin]:
    output = config.output
    # Seen from the store, the table stays the same when a whole project is moved. Seen from
    # anywhere, it stays the same when only the store is.
    location = table.location.rstrip("/") if "://" in table.location else str(Path(table.location).resolve())
    seen_from_store = table.location if "://" in table.location + output else os.path.relpath(table.location, output)
    return {
        source: Origin(
            owner,
            seen_from_store.rstrip("/"),
            source.path,
            table.version_of(source),
            location=location,
            size=source.size,
            modified=source.modified,
            arrival=generation,
            serial=generation * SERIALS_A_COMMIT + place,
        )
        for place, source in enumerate(_oldest_first(table.sources(class_names(config))), 1)
    }


def _oldest_first(sources: Iterable[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: (source.date or dt.date.min, source.modified, source.path))


def _of_this_table(parts: list[Part], found: list[Origin]) -> list[Part]:
    """A table that has been replaced by another leaves no labels behind, as a deleted file does."""
    if not parts or not found:
        return parts
    old, new = parts[0].origin, found[0]
    if (old.table, old.location) == (new.table, new.location):
        return parts
    known = {(part.origin.path, mark) for part in parts for mark in (part.origin.version, part.origin.size)}
    shares_a_file = any((origin.path, mark) in known for origin in found for mark in (origin.version, origin.size))
    if old.table == new.table or old.location == new.location or shares_a_file:
        return [part.marked(table=new.table, location=new.location) for part in parts]
    return []


def _copied(
    origins: dict[Source, Origin],
    table: LabelTable,
    may_list: bool,
    before: list[Part],
    target: FileSet,
    workers: Workers,
) -> tuple[list[Part], list[str]]:
    """The table's copies once the new files are read, and what is wrong with those that cannot be."""
    known = {(part.origin.path, part.origin.version) for part in before if not part.gone}
    fresh = [(source, origin) for source, origin in origins.items() if (origin.path, origin.version) not in known]
    added, replaced, problems = [], set(), []
    for (source, _), files in zip(fresh, workers.map(partial(copy, table, may_list, target.empty()), fresh)):
        if isinstance(files, str):
            problems.append(files)  # its earlier copy stands
        else:
            added += parts_of(target, files)
            replaced.add(source.path)
    present, kept = {source.path: source for source in origins}, []
    for part in before:
        if part.gone or part.origin.path not in present:
            kept.append(part if part.gone else part.marked(gone=True))
        elif (source := present[part.origin.path]).path not in replaced:
            # Stores before format 3 did not note these.
            kept.append(part if part.origin.size else part.marked(size=source.size, modified=source.modified))
    return kept + added, problems
