"""The nightly job. Workers evaluate and write; this driver keeps the state and commits."""

import datetime as dt
import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import msgspec
import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.errors import Fault
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.discover import input_of
from scorewatch.job import repair, telling
from scorewatch.job.inspection import Inspection, inspect
from scorewatch.job.one_shot import Progress
from scorewatch.job.periods import stale_periods
from scorewatch.job.plan import Selection
from scorewatch.job.prune import remove
from scorewatch.job.records import Cause, PartitionRecord
from scorewatch.job.reference import refresh_references
from scorewatch.job.relabelling import fail_ambiguous, first_labels, input_records, label_bases, units_of
from scorewatch.job.remarks import Remarks
from scorewatch.job.result import RunResult
from scorewatch.job.reviews import ReviewSchedule, in_waves, with_replaced
from scorewatch.job.state import RunState
from scorewatch.job.status import warn_of_kept_results
from scorewatch.job.tasks import Task, Unit, pack
from scorewatch.job.update import ModelUpdate, Written, apply_update, evaluate_and_write
from scorewatch.monitor.notify import require_apprise
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES
from scorewatch.version import __version__

log = logging.getLogger(__name__)

# A backfill commits soon, so that a short life is not wasted, and then less and less often.
FIRST_COMMIT_SECONDS, LONGEST_COMMIT_SECONDS = 4.0, 120.0
ROW_TOTALS = ("n_rows", "n", "n_unlabelled", "n_invalid")


def utc_now() -> dt.datetime:
    """With no zone, as the store keeps times."""
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def run(
    config: Config, selection: Selection, force: bool, progress: Progress | None, processes: Executor | None
) -> RunResult:
    """Compute what is stale within the selection, review the models that changed, and commit."""
    input_of(config)
    require_apprise(config)
    with executors.start(config.execution, processes=processes) as workers, Store.for_writing(config.output) as store:
        started = utc_now(), time.monotonic()
        dropped = repair.drop_damaged_files(store, selection, force)
        state = RunState(store)
        found = inspect(config, state, store.file_set, store.file_set, workers, selection, force)
        repair.rebuild(dropped, store, state, found.plan)
        warn_of_kept_results(state, found)
        state.note_input(found.inventory, found.plan)
        state.note_new_labels(found.labels.touched)
        found.labels.put_in(store.file_set)
        job = _Run(config, store, state, found, workers, selection, progress, *started)
        models = [model for model in found.inventory.of_model if model in (selection.models or [model])]
        job.result.problems += refresh_references(config, models, state, store.file_set, workers, force)
        return job.finish()


class _Run(msgspec.Struct, dict=True):
    """A run from its plan on: rounds of work, each of which ends in a commit."""

    config: Config
    store: Store
    state: RunState
    found: Inspection
    workers: Workers
    selection: Selection
    progress: Progress | None
    started: dt.datetime
    clock: float

    def __post_init__(self) -> None:
        plan, present = self.found.plan, self.found.inventory.partitions
        self.result = RunResult(f"{self.started:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}", problems=self.found.problems)
        unchanged = present.keys() - plan.stale.keys() - plan.unreadable.keys()
        self.result.unchanged = sum(partition in self.selection for partition in unchanged)
        stale = units_of(plan, self.state.partitions, self.state.inputs)
        self.units = [unit for unit in stale if unit.partitions[0] in self.selection]
        self.found.labels.first_labels = first_labels(plan, self.found.labels, self.state.inputs, self.config)
        self.label_bases = label_bases(self.found.labels, self.config)
        self.undecided: list[tuple[Task, Written]] = []  # days whose labels may prove ambiguous once all are read
        self.readable = set(plan.current)  # the dates whose input is what their results came from
        self.remarks: list[Remarks] = []
        self.earlier_runs = self.store.read("runs")

    def finish(self) -> RunResult:
        for partition, fault in self.found.plan.unreadable.items():
            if partition in self.selection:
                self._note_failed(partition, fault)
        self.state.note_settings(map(self.config.of, {unit.model for unit in self.units}))
        pending = deque(self._packed(self.units))
        patience = FIRST_COMMIT_SECONDS
        while True:
            self._round(pending, time.monotonic() + patience)
            if not pending:
                break
            log.info("Committed %d of %d partitions.", len(self.result.computed), len(self.units))
            patience = min(2 * patience, LONGEST_COMMIT_SECONDS)
        Remarks.tell(self.remarks)
        if self.result.computed:
            self.found.labels.warn_if_unused(sum(record.n or 0 for record in self.state.partitions.values()))
        telling.deliver(self.store, self.config)
        self.result.problems = list(dict.fromkeys(self.result.problems))
        return self.result

    def _packed(self, units: list[Unit]) -> list[Task]:
        return pack(units, self.found.inventory, self.config, self.found.labels, self.workers)

    def _round(self, pending: deque[Task], deadline: float) -> None:
        def until_deadline() -> Iterator[Task]:
            while pending and (not updates or self.undecided or time.monotonic() < deadline):
                yield pending.popleft()

        updates: dict[str, ModelUpdate] = {}
        self._evaluate(until_deadline(), updates)
        if self.undecided:
            self._evaluate(until_deadline(), updates)  # the deadline may have passed before the first was known
            self._decide(updates)
        self._remove_vacated()
        unfinished = {unit.model for task in pending for unit in task.units}
        stored = self.state.of_each_model()
        ready = {
            model: records
            for model, records in stored.items()
            if model not in unfinished and model in (self.selection.models or [model])
        }
        self._roll_up(ready, updates)
        known = [*self.state.partitions, *self.found.inventory.partitions]
        schedule = ReviewSchedule(self.config, known, self.selection, utc_now())
        for model in (model for model in ready if self.config.of(model).replaces not in unfinished):
            review, record = schedule.review(self.state.model(model), stored)
            if record != self.state.model(model):
                self._update_of(model, updates).review = review
                self.state.note_reviewed(record)
        for wave in in_waves(updates, self.config):
            self._apply([updates[model] for model in wave])
        self._commit(finished=not pending)

    def _update_of(self, model: str, updates: dict[str, ModelUpdate]) -> ModelUpdate:
        return updates.setdefault(model, ModelUpdate(model, self.store.file_set.empty(), self.result.run_id, utc_now()))

    def _evaluate(self, tasks: Iterable[Task], updates: dict[str, ModelUpdate]) -> None:
        started: deque[Task] = deque()

        def noted() -> Iterator[Task]:
            for task in tasks:
                started.append(task)
                yield task.with_index(self.store.file_set)  # only now, as each commit may merge its files

        for written in self.workers.map(partial(evaluate_and_write, self.store.file_set.empty()), noted()):
            task = started.popleft()
            own = {model: self._update_of(model, updates) for model in {unit.model for unit in task.units}}
            for file in written.files:
                own[file.model or ""].fresh.append(file)
            if written.joined.changing and task.units[0].period == "day":
                self.undecided.append((task, written))
            else:
                self._note_task(task, written, updates)

    def _decide(self, updates: dict[str, ModelUpdate]) -> None:
        """Fail the days whose labels are ambiguous, now that the ids of all the others are known."""
        # A date that this run evaluates, with any of those keys, has them among its own changing ones.
        outdated = {unit.partitions[0] for unit in self.units} | self.found.plan.lost(Cause.MOVED)
        fail_ambiguous(self.undecided, self.store.file_set, outdated)
        for task, written in self.undecided:
            self._note_task(task, written, updates)
        self.undecided = []

    def _note_task(self, task: Task, written: Written, updates: dict[str, ModelUpdate]) -> None:
        self.result.problems += map(str, written.faults.values())
        for number, unit in enumerate(task.units):
            if number not in written.faults:
                updates[unit.model].computed.append(unit)
                if written.features_kept:
                    updates[unit.model].features_kept.add(unit.date)
            elif unit.period == "day" and unit.date:
                updates[unit.model].failed.append(unit.date)
        if task.units[0].period == "day":
            self._note_days(task, written)
        else:
            self.remarks.append(Remarks(noted=written.remarks.noted))  # its days have told the rest

    def _note_days(self, task: Task, written: Written) -> None:
        self.remarks.append(written.remarks)
        made: dict[str, Any] = {"settings": task.settings.id, "computed_at": utc_now(), "run_id": self.result.run_id}
        reads = input_records(task, written, self.label_bases)
        for number, unit in enumerate(task.units):
            [partition] = unit.partitions
            if number in written.faults:
                self._note_failed(partition, written.faults[number])
                continue
            counts, sources = dict(written.counts[number]), self.found.inventory.partitions[partition]
            checksum, fingerprint = counts.pop("checksum"), self.found.plan.fingerprints[partition]
            record = PartitionRecord(
                **partition._asdict(), **counts, **made, files=len(sources), fingerprint=fingerprint
            )
            read = reads[number]
            read.checksum = checksum
            self.found.labels.first_labels[partition] = read.first_label or 0
            latest = self.found.inventory.of_model[partition.model][-1].date
            self.state.note_computed(record, read, sources, latest, written.features_kept)
            self.result.computed[partition] = unit.reason
            self.readable.add(partition)
        self.result.rows.update({name: sum(one[name] for one in written.counts.values()) for name in ROW_TOTALS})
        if self.progress:
            self.progress(len(self.result.computed) + len(self.result.failed), len(self.units))

    def _note_failed(self, partition: Partition, fault: Fault) -> None:
        self.result.failed[partition] = str(fault)
        self.result.problems.append(str(fault))
        self.state.note_failed(partition, fault, len(self.found.inventory.partitions[partition]))

    def _remove_vacated(self) -> None:
        """Take away a date whose rows now count under others, and one that never had results and has no input."""
        plan, present = self.found.plan, self.found.inventory.partitions
        vacated = {p for p, record in self.state.partitions.items() if not record.run_id and p not in present}
        for partition in sorted(plan.lost(Cause.MOVED) & self.state.partitions.keys()):
            if partition in self.selection and self.readable.issuperset(plan.losses[partition].moved_to):
                log.warning("The rows of %s now count under other dates, so its results are removed.", partition)
                vacated.add(partition)
        remove(self.store, self.state, {partition for partition in vacated if partition in self.selection})

    def _roll_up(
        self, ready: Mapping[str, Mapping[Partition, PartitionRecord]], updates: dict[str, ModelUpdate]
    ) -> None:
        stale = [
            period
            for model, records in ready.items()
            for period in stale_periods(records, self.state.periods, self.config.of(model), self.readable)
        ]
        self._evaluate(self._packed([period.unit for period in stale if not period.unavailable]), updates)
        for period in stale:
            update = self._update_of(period.unit.model, updates)
            if period.unavailable:
                update.pooled.append(period)
            if period.unavailable or any(unit is period.unit for unit in update.computed):
                self.state.note_period(period.key, period.made_from, from_rows=not period.unavailable)

    def _apply(self, updates: list[ModelUpdate]) -> None:
        for update, files in zip(updates, self.store.file_set.of_each([update.model for update in updates])):
            update.file_set = files
            update.review = update.review and with_replaced(update.review, self.store.file_set)
        applied = list(self.workers.map(apply_update, updates))
        self.store.swap({update.model: files for update, (files, _) in zip(updates, applied)})
        reviewed = {update.model: found for update, (_, found) in zip(updates, applied) if found}
        self.result.new_alerts = self.result.new_alerts.vstack(telling.enqueue(self.store, self.config, reviewed))

    def _commit(self, finished: bool) -> None:
        result = self.result
        result.seconds = time.monotonic() - self.clock
        status = "ok" if result.ok else "failed"
        row = {
            "run_id": result.run_id,
            "started_at": self.started,
            "seconds": result.seconds,
            "status": status if finished else "unfinished",
            "computed": len(result.computed),
            "unchanged": result.unchanged,
            "failed": len(result.failed),
            "n_rows": result.rows["n_rows"],
            "new_alerts": result.new_alerts.height,
            "version": __version__,
            "config": _without_secrets(self.config),
        }
        self.store.replace("runs", pl.concat([self.earlier_runs, TABLES["runs"].frame([row])]))
        self.state.save()
        self.store.commit()


def _without_secrets(config: Config) -> str:
    tree = msgspec.to_builtins(config)
    for section in (tree, *tree["models"].values()):
        del section["alerts"]["webhook"], section["alerts"]["notify"]
    return msgspec.json.encode(tree).decode()
