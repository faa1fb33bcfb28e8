"""Work to do = what the input holds minus what is stored. Nothing here reads or writes a file."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl
from msgspec import Struct, field

from scorewatch.config.settings import Config, digest
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source

Records = dict[Partition, dict[str, Any]]  # the rows of the `partitions` table


class Selection(Struct, frozen=True):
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


class Plan(Struct):
    stale: dict[Partition, str] = field(default_factory=dict)  # selected or not, each with its reason
    current: set[Partition] = field(default_factory=set)  # its input is there, and is what the results came from
    eroded: set[Partition] = field(default_factory=set)  # some or all of its input was deleted, so its results stand
    guarded: set[Partition] = field(default_factory=set)  # stale, but perhaps only a remnant of what it was
    # Its rows have moved to other dates, or it only ever failed and is gone.
    withdrawn: set[Partition] = field(default_factory=set)


def fingerprint(sources: Sequence[Source]) -> str:
    return " ".join(sorted([f"{digest(source.path)}:{digest(source.version)[:8]}" for source in sources]))


def _versions(files: str | None) -> dict[str, str]:
    return {file[:12]: file for file in (files or "").split()}


def plan(
    inventory: Inventory,
    records: Records,
    eroded: Collection[Partition],
    config: Config,
    forced: Selection | None,
    now: dt.datetime,
) -> Plan:
    """`eroded` are the partitions that an earlier run found to have lost input."""
    oldest = inventory.oldest
    settings = {model: config.of(model).id for model in oldest}
    result = Plan()
    for partition, sources in sorted(inventory.partitions.items()):
        record = records.get(partition)
        if not record or (forced and partition in forced):
            result.stale[partition] = "forced" if record else "new"
            continue
        files = fingerprint(sources)
        if record["run_id"] and (partition in eroded or files != record["fingerprint"]):
            before, after = _versions(record["fingerprint"]), _versions(files)
            # Files that span dates are deleted for their age. So are the oldest date's, unless it was only
            # just computed, which is when mistakes are taken back.
            spanning = any(source.date is None for source in sources)
            aged = partition == oldest[partition.model] and now - record["computed_at"] > dt.timedelta(days=1)
            lost_some = bool(before.keys() - after.keys() and before.keys() & after.keys())
            if partition in eroded or (lost_some and (spanning or aged)) or (spanning and aged):
                if after.items() <= before.items():
                    result.eroded.add(partition)
                    continue
                result.guarded.add(partition)
        if reason := _why_stale(record, files, settings[partition.model]):
            result.stale[partition] = reason
        else:
            result.current.add(partition)
    _without_input(result, inventory, records)
    return result


def _without_input(result: Plan, inventory: Inventory, records: Records) -> None:
    """If a date's files are all still there, its rows moved, unless they fell off the old end of a rolling file."""
    if not (absent := records.keys() - inventory.partitions.keys()):
        return
    earliest: dict[str, dt.date] = {}
    versions: dict[str, str] = {}
    first_dates = {
        source: partition.date
        for partition, sources in sorted(inventory.partitions.items(), reverse=True)
        for source in sources
    }
    for source, date in first_dates.items():
        if source.date is None and date and not source.error:
            [(path, version)] = _versions(fingerprint([source])).items()
            earliest[path], versions[path] = date, version
    for partition in absent:
        files = _versions(records[partition]["fingerprint"])
        moved = (
            partition.date
            and not inventory.problems
            and all(
                path in earliest and (earliest[path] < partition.date or versions[path] == version)
                for path, version in files.items()
            )
        )
        (result.withdrawn if moved or not files else result.eroded).add(partition)


def _why_stale(record: Mapping[str, Any], files: str, settings: str) -> str:
    reasons = {
        "failed before": record["status"] == "failed",
        "input changed": record["fingerprint"] not in (files, None),
        "labels changed": record["new_labels"],
        "settings changed": record["settings"] not in (settings, None),
    }
    return ", ".join(reason for reason, holds in reasons.items() if holds)
