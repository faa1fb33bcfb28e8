"""What late labels mean for a run: which stored dates they make stale, and how little of those must be done again."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.plan import LABELS_CHANGED, Plan
from scorewatch.job.records import InputRecord, PartitionRecord
from scorewatch.job.tasks import LeftOut, Task, Unit
from scorewatch.job.update import Written
from scorewatch.labels.ambiguity import ambiguous
from scorewatch.labels.parts import INDEX, parts_of
from scorewatch.labels.stages import Stage
from scorewatch.labels.store import LabelStore, owner_of
from scorewatch.results.files import FileSet


def label_bases(labels: LabelStore, config: Config) -> dict[Partition, str]:
    """What each date's labels depend on apart from its own ids: its stage, and whether its model has its own table."""
    own_table = {model for model in config.models if owner_of(config, model)}
    bases = {}
    for partition, stage in labels.stages.items():
        # An unreadable file holds back new results, and is no reason to doubt the stored ones.
        settled = Stage.OPEN if stage == Stage.UNREADABLE else stage
        bases[partition] = f"{settled} in its own table" if partition.model in own_table else str(settled)
    return bases


def relabelled(labels: LabelStore, inputs: Mapping[Partition, InputRecord], config: Config) -> set[Partition]:
    """The stored dates whose rows would now get other labels. A date that may have none yet loses nothing."""
    found = {partition for partition in labels.touched if labels.stages.get(partition) != Stage.IMMATURE}
    for partition, basis in label_bases(labels, config).items():
        if partition in inputs and basis != (inputs[partition].label_basis or ""):
            found.add(partition)
    return found


def units_of(
    plan: Plan, records: Mapping[Partition, PartitionRecord], inputs: Mapping[Partition, InputRecord]
) -> list[Unit]:
    """The stale dates. One whose labels alone have changed keeps what was counted of its features."""
    units = []
    for partition, reason in plan.stale.items():
        unit = Unit.of(partition, reason)
        if reason == LABELS_CHANGED and not (stored := inputs[partition]).damaged:
            kept = LeftOut(records[partition].n_invalid or 0, stored.conflicts or 0)
            unit = replace(unit, features_kept=kept, indexed_order=stored.read_order)
        units.append(unit)
    return units


def first_labels(
    plan: Plan, labels: LabelStore, inputs: Mapping[Partition, InputRecord], config: Config
) -> dict[Partition, int]:
    """Where the labels of each date begin, as far as that is known and its ids and its table are as they were."""
    unchanged = plan.current | {partition for partition, reason in plan.stale.items() if reason == LABELS_CHANGED}
    return {
        partition: inputs[partition].first_label or 0
        for partition, basis in label_bases(labels, config).items()
        if partition in unchanged and partition in inputs and basis == inputs[partition].label_basis
    }


def input_records(task: Task, written: Written, bases: Mapping[Partition, str]) -> list[InputRecord]:
    """For each day of a task, a new record with what later nights need to know of its labels."""
    records = [InputRecord(unit.model, unit.date) for unit in task.units if unit.date]
    for number, order in enumerate(task.read_orders() if task.labels.stages else ()):
        record, unit = records[number], task.units[number]
        record.label_basis = bases[unit.partitions[0]]
        record.first_label = written.joined.first_labels.get(number)
        record.conflicts = written.joined.conflict_sums.get(number)
        record.read_order = unit.indexed_order if written.features_kept else order
    return records


def fail_ambiguous(results: Sequence[tuple[Task, Written]], stored: FileSet, outdated: Collection[Partition]) -> None:
    """Give a fault to each day whose changing ids recur: in another of these, or in a stored one not `outdated`."""
    changing = {
        task.units[number].partitions[0]: keys
        for task, written in results
        for number, keys in written.joined.changing.items()
    }
    faults = ambiguous(changing, parts_of(stored, stored.find(INDEX)), outdated)
    for task, written in results:
        for number, unit in enumerate(task.units):
            if fault := faults.get(unit.partitions[0]):
                written.faults.setdefault(number, fault)
                written.counts.pop(number, None)
