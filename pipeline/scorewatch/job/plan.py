"""Work to do = what the input holds minus what is stored. Planning changes nothing."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import polars as pl
from msgspec import Struct, field

from scorewatch.config.settings import Config, digest
from scorewatch.errors import Fault
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory
from scorewatch.job.contents import ContentsReader
from scorewatch.job.losses import Loss, LossRule
from scorewatch.job.records import Cause, InputRecord, PartitionRecord, fingerprint

Value = TypeVar("Value")
LABELS_CHANGED = "labels changed"


class Selection(Struct, frozen=True):
    """The models and dates that a command was asked about. An empty field leaves out nothing."""

    first: dt.date | None = None
    last: dt.date | None = None
    models: Sequence[str] = ()

    def __contains__(self, partition: Partition) -> bool:
        if self.models and partition.model not in self.models:
            return False
        if partition.date is None:
            return not (self.first or self.last)
        return (self.first or dt.date.min) <= partition.date <= (self.last or dt.date.max)

    def condition(self) -> pl.Expr:
        """The same test, for a table with `model` and `date`."""
        within = pl.col("date").is_between(self.first or dt.date.min, self.last or dt.date.max)
        return within & pl.col("model").is_in(list(self.models)) if self.models else within


class Plan(Struct):
    """How each partition stands against the input, whether or not it is selected."""

    stale: dict[Partition, str] = field(default_factory=dict)  # each with its reason
    current: set[Partition] = field(default_factory=set)  # its input is there, and is what the results came from
    losses: dict[Partition, Loss] = field(default_factory=dict)
    unreadable: dict[Partition, Fault] = field(default_factory=dict)  # it lost input, and the rest cannot be read
    fingerprints: dict[Partition, str] = field(default_factory=dict)

    def lost(self, cause: Cause) -> set[Partition]:
        return {partition for partition, loss in self.losses.items() if loss.cause == cause}


def by_model(values: Mapping[Partition, Value]) -> dict[str, dict[Partition, Value]]:
    """The same entries, grouped by their partition's model."""
    grouped = defaultdict[str, dict[Partition, Value]](dict)
    for partition, value in values.items():
        grouped[partition.model][partition] = value
    return grouped


def plan(
    inventory: Inventory,
    records: Mapping[Partition, PartitionRecord],
    inputs: Mapping[Partition, InputRecord],
    relabelled: Collection[Partition],
    config: Config,
    forced: Selection | None,
    reader: ContentsReader,
) -> Plan:
    """Set the stored records against the input. The `reader` is asked only about dates that lost some of it."""
    result = Plan(fingerprints={partition: fingerprint(files) for partition, files in inventory.partitions.items()})
    computed = {partition: record for partition, record in records.items() if record.run_id}
    files = {digest(source.path): source for source in inventory.partitions_in} if computed else {}
    for own in by_model(computed).values():
        for partition, found in LossRule(own, inputs, inventory, files, reader).judge(result.fingerprints).items():
            if isinstance(found, Fault):
                result.unreadable[partition] = found
            else:
                result.losses[partition] = found
    settings = {model: config.of(model).id for model in inventory.of_model}
    standing = result.lost(Cause.EXPIRED) | result.unreadable.keys()
    for partition in sorted(inventory.partitions):
        record = records.get(partition)
        if not record:
            result.stale[partition] = "new"
        elif forced and partition in forced:
            result.stale[partition] = "forced"
            result.unreadable.pop(partition, None)
        elif partition not in standing:
            reasons = {
                "failed before": record.status == "failed",
                "input changed": record.run_id and record.fingerprint != result.fingerprints[partition],
                LABELS_CHANGED: record.new_labels or partition in relabelled,
                "settings changed": record.settings not in (settings[partition.model], None),
                "results damaged": partition in inputs and inputs[partition].damaged,
            }
            if reason := ", ".join(reason for reason, holds in reasons.items() if holds):
                result.stale[partition] = reason
            else:
                result.current.add(partition)
    return result
