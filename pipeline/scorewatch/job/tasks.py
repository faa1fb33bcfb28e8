"""Pack units into tasks: few enough to share overheads, many enough to keep every worker busy."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from scorewatch.budget import Budget
from scorewatch.config.settings import Config, Settings, digest
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source
from scorewatch.labels.join import TaskLabels
from scorewatch.labels.parts import INDEX, parts_of
from scorewatch.labels.store import LabelStore, owner_of
from scorewatch.results.files import FileSet

TASK_BYTES = 8_000_000  # of input: enough that a task's fixed 6 ms of Polars calls hardly count
TASK_UNITS = 2000  # bounds the results that a task holds
# A task searches the label copies once, so with late labels it is larger: at least this, and more as those grow.
LATE_LABEL_TASK_BYTES = 128_000_000


class LeftOut(NamedTuple):
    """Tells which of a date's rows are invalid. Feature counts leave those out, so they stand while this does."""

    rows: int
    conflicts: int  # a checksum of the ids of those with conflicting labels


class Unit(Struct, frozen=True):
    """What one set of results describes: a partition, or a week or month of them."""

    model: str
    date: dt.date | None
    partitions: tuple[Partition, ...]
    reason: str = ""
    period: str = "day"
    note: str | None = None
    features_kept: LeftOut | None = None  # only its labels have changed since its features were counted
    indexed_order: str | None = None  # with that: the order in which its files were read for the index of its ids

    @classmethod
    def of(cls, partition: Partition, reason: str = "") -> "Unit":
        return cls(partition.model, partition.date, (partition,), reason)

    def order(self) -> tuple[str, dt.date]:
        return self.model, self.date or dt.date.min


class Task(Struct, frozen=True):
    """Units that one worker evaluates together. They have the same settings and the same label table."""

    units: list[Unit]
    files: dict[Source, list[Partition]]
    config: Config
    labels: TaskLabels
    budget: Budget
    oldest: Mapping[str, tuple[Partition, list[Source]]]  # of each of its models, in the whole input

    @classmethod
    def of(
        cls, units: list[Unit], inventory: Inventory, config: Config, label_store: LabelStore, budget: Budget
    ) -> "Task":
        model = units[0].model
        firsts = [inventory.oldest[model] for model in {unit.model for unit in units}]
        labels = TaskLabels()
        if config.of(model).labels.input:
            own = [partition for unit in units for partition in unit.partitions]
            labels = label_store.for_task(owner_of(config, model), own)
        oldest = {first.model: (first, inventory.partitions[first]) for first in firsts}
        return cls(units, _files_of(units, inventory), config, labels, budget, oldest)

    def read_orders(self) -> list[str]:
        """For each day, a digest of the order in which its files are read, and so of the order of its rows."""
        paths = defaultdict(list)
        for source, partitions in self.files.items():
            for partition in partitions:
                paths[partition].append(source.path)
        return [digest(paths[unit.partitions[0]]) for unit in self.units]

    def with_index(self, stored: FileSet) -> "Task":
        """The same task, taking its keys from the index if its rows will come in the order that they did then."""
        indexed = [unit.indexed_order for unit in self.units]
        if not all(indexed) or indexed != self.read_orders():
            return self
        parts = parts_of(stored, stored.find(INDEX))
        own = [part for part in parts if any(part.may_hold(unit.model, unit.date) for unit in self.units)]
        return replace(self, labels=replace(self.labels, index=own))

    def in_full(self) -> "Task":
        """The same task, taking nothing from what is stored of its days."""
        units = [replace(unit, features_kept=None, indexed_order=None) for unit in self.units]
        return replace(self, units=units, labels=replace(self.labels, index=None))

    def for_oldest(self, model: str) -> "Task":
        partition, sources = self.oldest[model]
        files, labels = {source: [partition] for source in sources}, self.labels.whole(partition)
        return replace(self, units=[Unit.of(partition)], files=files, labels=labels, oldest={})

    @property
    def settings(self) -> Settings:
        return self.config.of(self.units[0].model)


def _files_of(units: Sequence[Unit], inventory: Inventory) -> dict[Source, list[Partition]]:
    files = defaultdict(list)
    for partition in (partition for unit in units for partition in unit.partitions):
        for source in inventory.partitions[partition]:
            files[source].append(partition)
    return files


def pack(
    units: Sequence[Unit], inventory: Inventory, config: Config, label_store: LabelStore, workers: Workers
) -> list[Task]:
    """Tasks that cover the units, each with its share of the workers' threads and memory."""
    kinds = {model: (config.of(model).id, owner_of(config, model)) for model in {unit.model for unit in units}}
    alike = defaultdict(list)
    for unit in sorted(units, key=Unit.order):
        alike[unit.period, kinds[unit.model], bool(unit.features_kept)].append(unit)
    # Dates that only gained labels are quick, so they go last, where they fill the gaps between the workers.
    kinds_in_order = sorted(alike.values(), key=lambda members: bool(members[0].features_kept))
    sets = [_sharing_files(members, inventory) for members in kinds_in_order]
    total = max(1, sum(size for some in sets for _, size in some))
    large = max(LATE_LABEL_TASK_BYTES, sum(part.file.size for part in label_store.parts) // 2)
    large = max(TASK_BYTES, min(large, min(total, workers.memory // 40) // workers.count))
    tasks = []
    for members, some in zip(kinds_in_order, sets):
        # Results are stored model by model, so only tiny ones share a task, unless that saves a search of the labels.
        target, shared = (large, large) if config.of(members[0].model).labels.input else (TASK_BYTES, TASK_BYTES // 8)
        for batch, size in _batched(some, target, shared):
            budget = workers.budget(size / total)
            tasks.append(Task.of(sorted(batch, key=Unit.order), inventory, config, label_store, budget))
    return tasks


def _sharing_files(units: list[Unit], inventory: Inventory) -> list[tuple[list[Unit], int]]:
    """Units that share a file go together, so that it is read once. Each set comes with its size in bytes."""
    leader = list(range(len(units)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_reader: dict[Source, int] = {}
    for index, unit in enumerate(units):
        for partition in unit.partitions:
            for source in inventory.partitions[partition]:
                if (reader := first_reader.setdefault(source, index)) != index:
                    low, high = sorted((find(index), find(reader)))
                    leader[high] = low
    members, sizes = defaultdict(list), defaultdict[int, int](int)
    for index, unit in enumerate(units):
        members[find(index)].append(unit)
    for source, index in first_reader.items():
        sizes[find(index)] += source.size
    return [(together, sizes[index]) for index, together in members.items()]


def _batched(sets: list[tuple[list[Unit], int]], target: int, shared: int) -> Iterator[tuple[list[Unit], int]]:
    batch: list[Unit] = []
    held = 0
    for units, size in sets:
        room = target if not batch or batch[-1].model == units[0].model else shared
        if batch and (held + size > room or len(batch) + len(units) > TASK_UNITS):
            yield batch, held
            batch, held = [], 0
        batch += units
        held += size
        while len(batch) > TASK_UNITS:
            yield batch[:TASK_UNITS], held
            batch = batch[TASK_UNITS:]
    yield batch, held
