"""Work to do = what the input holds minus what is stored. Nothing here reads or writes a file."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from scorewatch.config.settings import Config, digest
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source

Records = dict[Partition, dict[str, Any]]  # the rows of the `partitions` table


@dataclass(frozen=True)
class Selection:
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
        within = pl.col("date").is_between(self.first or dt.date.min, self.last or dt.date.max)
        return within & pl.col("model").is_in(list(self.models)) if self.models else within


@dataclass
class Plan:
    stale: dict[Partition, str] = field(default_factory=dict)  # selected or not, each with its reason
    current: set[Partition] = field(default_factory=set)  # its input is there, and is what the results came from
    expiring: set[Partition] = field(default_factory=set)


def fingerprint(sources: Sequence[Source]) -> str:
    return " ".join(sorted(digest(source.path, source.version) for source in sources))


def plan(inventory: Inventory, records: Records, config: Config, forced: Selection | None, now: dt.datetime) -> Plan:
    oldest: dict[str, Partition] = {}
    for partition in inventory.partitions:
        oldest[partition.model] = min(partition, oldest.get(partition.model, partition))
    settings = {model: config.of(model).id for model in oldest}
    result = Plan()
    for partition, sources in sorted(inventory.partitions.items()):
        record, files = records.get(partition), fingerprint(sources)
        if forced and partition in forced:
            result.stale[partition] = "forced" if record else "new"
        elif record and partition == oldest[partition.model] and _is_expiring(record, files, sources, now):
            result.expiring.add(partition)
        elif reason := _why_stale(record, files, settings[partition.model]):
            result.stale[partition] = reason
        else:
            result.current.add(partition)
    return result


def _why_stale(record: Mapping[str, Any] | None, files: str, settings: str) -> str:
    if record is None:
        return "new"
    reasons = {
        "failed before": record["status"] == "failed",
        "input changed": record["fingerprint"] not in (files, None),
        "labels changed": record["new_labels"],
        "settings changed": record["settings"] not in (settings, None),
    }
    return ", ".join(reason for reason, holds in reasons.items() if holds)


def _is_expiring(record: Mapping[str, Any], files: str, sources: Sequence[Source], now: dt.datetime) -> bool:
    """A model's oldest date that has only lost files is being deleted for its age, not corrected.

    Unless that is within a day of computing it from folders of its own, which is when mistakes are taken back.
    """
    if not record["fingerprint"] or not set(files.split()) < set(record["fingerprint"].split()):
        return False
    return now - record["computed_at"] > dt.timedelta(days=1) or any(source.date is None for source in sources)
