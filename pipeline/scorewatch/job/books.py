"""A run's record of each partition: what it found at the start, and what became of each that it read."""

from __future__ import annotations

import datetime as dt
import logging
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import polars as pl

from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.evaluate import REMNANT
from scorewatch.job.plan import Selection, fingerprint
from scorewatch.job.prune import remove
from scorewatch.job.reviews import ReviewBook
from scorewatch.job.settle import Written
from scorewatch.job.state import State, sorted_records, survey_records, utc_now
from scorewatch.job.tasks import Task, Unit
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES, Record

log = logging.getLogger(__name__)
ROW_TOTALS = ("n_rows", "n", "n_unlabelled", "n_invalid")
REMNANT_SHARE = 0.9  # of the rows that it had


@dataclass
class RunResult:
    run_id: str
    computed: dict[Partition, str] = field(default_factory=dict)  # each with the reason
    failed: dict[Partition, str] = field(default_factory=dict)  # each with its error
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)  # every error, also those that belong to no one partition
    rows: Counter[str] = field(default_factory=Counter)  # ROW_TOTALS, as computed
    raised: list[Record] = field(default_factory=list)  # the latest row of each new incident
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def new_alerts(self) -> pl.DataFrame:
        return TABLES["alerts"].frame(self.raised)


class Books:
    def __init__(self, config: Config, store: Store, state: State, selection: Selection, result: RunResult) -> None:
        self._store, self._state, self._result = store, state, result
        plan, self.records = state.plan, state.records
        self.readable, self._eroded = set(plan.current), plan.eroded | (state.eroded_before & plan.stale.keys())
        self._eroded_stored = set(state.eroded_before)
        self.units = [
            Unit.of(
                partition,
                why,
                int(self.records[partition]["n_rows"] * REMNANT_SHARE) if partition in plan.guarded else 0,
            )
            for partition, why in plan.stale.items()
            if partition in selection
        ]
        result.unchanged = sum(p in selection for p in state.inventory.partitions.keys() - plan.stale.keys())
        result.problems += [*state.inventory.problems, *state.label_store.problems]
        for partition in plan.eroded & state.inventory.partitions.keys():
            self.records[partition].update(status="ok", error=None)  # any file that made it fail is gone
        withdrawn = {partition for partition in plan.withdrawn if partition in selection}
        self._tell_of_lost_input(withdrawn)
        remove(store, self.records, withdrawn)
        self._note_input(config)
        self.reviews = ReviewBook(
            config, store.marks, [*self.records, *state.inventory.partitions], selection, utc_now()
        )

    def _tell_of_lost_input(self, withdrawn: set[Partition]) -> None:
        state = self._state
        for partition in sorted((state.plan.eroded - state.eroded_before) & state.inventory.partitions.keys()):
            log.warning(
                "Part of the input of %s was deleted. Its results are kept; --force recomputes them.", partition
            )
        if late := sorted(state.label_store.touched & state.plan.eroded):
            log.warning(
                "New labels for %d partition(s), such as %s, came after the input was deleted, and are not applied.",
                len(late),
                late[-1],
            )
        for partition in sorted(p for p in withdrawn if self.records[p]["run_id"]):
            log.warning("The files that held %s no longer do, so its results are removed.", partition)

    def _note_input(self, config: Config) -> None:
        file_set, state = self._store.file_set, self._state
        file_set.files = [file for file in file_set.files if file.table != "_labels"] + [
            part.file for part in state.label_store.parts
        ]
        if state.surveys_changed:
            file_set.replace("_files", survey_records(state.inventory.surveys))
        if self.units:
            settings = map(config.of, {unit.model for unit in self.units})
            definitions = {one.id: msgspec.json.encode(one.result_changing()).decode() for one in settings}
            stored = file_set.records("settings")
            if fresh := sorted(definitions.keys() - {record["settings"] for record in stored}):
                file_set.replace(
                    "settings", stored + [{"settings": id_, "definition": definitions[id_]} for id_ in fresh]
                )

    def enter(self, task: Task, written: Written) -> None:
        now, settings, result = utc_now(), task.settings.id, self._result
        blank = dict.fromkeys(TABLES["partitions"].columns) | {"new_labels": False}
        earliest: dict[str, dt.date] = {}
        for number, unit in enumerate(task.units):
            [partition], fault = unit.partitions, written.faults.get(number)
            assert partition.date
            record = self.records.setdefault(partition, dict(blank, model=partition.model, date=partition.date))
            sources = self._state.inventory.partitions[partition]
            if fault == REMNANT:
                log.warning(
                    "%s now has only a remnant of its rows. Its results are kept; --force replaces them.", partition
                )
                record.update(status="ok", error=None, fingerprint=fingerprint(sources))
                self._eroded.add(partition)
                result.unchanged += 1
            elif fault:
                result.failed[partition] = str(fault)
                record.update(status="failed", error=fault.without_values, files=record["files"] or len(sources))
            else:
                counts = written.counts[number]
                if record["n"] is not None and counts["n"] > record["n"]:
                    record["label_delay"] = (self.reviews.latest[partition.model] - partition.date).days
                record.update(counts, status="ok", error=None, files=len(sources), new_labels=False, settings=settings)
                record.update(computed_at=now, run_id=result.run_id, fingerprint=fingerprint(sources))
                result.computed[partition] = unit.reason
                self.readable.add(partition)
                self._eroded.discard(partition)
                earliest.setdefault(partition.model, partition.date)  # a task's units are in order
        for model, date in earliest.items():
            self.reviews.changed(model, date)
        if written.counts:
            result.rows.update({name: sum(one[name] for one in written.counts.values()) for name in ROW_TOTALS})

    def write(self) -> None:
        file_set = self._store.file_set
        file_set.replace("partitions", sorted_records(self.records))
        if self._eroded != self._eroded_stored:
            file_set.replace("_eroded", [partition._asdict() for partition in sorted(self._eroded)])
            self._eroded_stored = set(self._eroded)
