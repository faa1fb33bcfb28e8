"""The nightly job. Workers evaluate and write; this driver keeps the books and commits."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial

import msgspec

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.executors import Workers
from scorewatch.inputs.discover import input_of
from scorewatch.job.books import Books, RunResult
from scorewatch.job.evaluate import REMNANT
from scorewatch.job.one_shot import Progress
from scorewatch.job.periods import stale_periods
from scorewatch.job.plan import Records, Selection
from scorewatch.job.remarks import Remarks
from scorewatch.job.settle import Settlement, evaluate_and_write, settle
from scorewatch.job.state import by_model, take_stock, utc_now
from scorewatch.job.tasks import Task, Unit, pack
from scorewatch.monitor import webhook
from scorewatch.results.store import Store
from scorewatch.version import __version__

log = logging.getLogger(__name__)

# A backfill commits soon, so that a short life is not wasted, and then less and less often.
FIRST_COMMIT_SECONDS, LONGEST_COMMIT_SECONDS = 4.0, 120.0


def run(
    config: Config, selection: Selection, force: bool, progress: Progress | None, processes: Executor | None
) -> RunResult:
    input_of(config)
    with executors.start(config.execution, processes=processes) as workers, Store.for_writing(config.output) as store:
        return _Run(config, store, workers, selection, force, progress).finish()


class _Run:
    def __init__(
        self,
        config: Config,
        store: Store,
        workers: Workers,
        selection: Selection,
        force: bool,
        progress: Progress | None,
    ) -> None:
        self.config, self.store, self.workers = config, store, workers
        self.selection, self.progress = selection, progress
        self.started, self.clock = utc_now(), time.monotonic()
        self.result = RunResult(f"{self.started:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}")
        self.state = take_stock(config, store.file_set, store.file_set, workers, selection, force)
        self.known_models = [mark.removeprefix("review/") for mark in store.marks if mark.startswith("review/")]
        self.books = Books(config, store, self.state, selection, self.result)
        self.remarks: list[Remarks] = []
        self.earlier_runs = store.file_set.records("runs")

    def finish(self) -> RunResult:
        pending = deque(self._packed(self.books.units))
        patience = FIRST_COMMIT_SECONDS
        while True:
            self._round(pending, time.monotonic() + patience)
            if not pending:
                break
            log.info("Committed %d of %d partitions.", len(self.result.computed), len(self.books.units))
            patience = min(2 * patience, LONGEST_COMMIT_SECONDS)
        Remarks.tell(self.remarks)
        if self.result.computed:
            self.state.label_store.warn_if_unused(sum(record["n"] or 0 for record in self.books.records.values()))
        if webhook.deliver(self.store.file_set, self.config):
            self.store.commit()
        self.result.problems = list(dict.fromkeys(self.result.problems))
        return self.result

    def _packed(self, units: list[Unit]) -> list[Task]:
        return pack(units, self.state.inventory, self.config, self.state.label_store, self.workers)

    def _round(self, pending: deque[Task], deadline: float) -> None:
        def until_deadline() -> Iterator[Task]:
            while pending and (not work or time.monotonic() < deadline):
                yield pending.popleft()

        work: dict[str, Settlement] = {}
        self._evaluate(until_deadline(), work)
        unfinished = {unit.model for task in pending for unit in task.units}
        ready = {
            model: records
            for model, records in by_model(self.books.records).items()
            if model not in unfinished and model in (self.selection.models or [model])
        }
        self._roll_up(ready, work)
        for model, records in ready.items():
            if review := self.books.reviews.due(model, records):
                self._work_of(model, work).review = review
        news = []
        for settlement, (files, found) in zip(work.values(), self.workers.map(settle, work.values())):
            self.store.swap(settlement.model, files)
            self.result.raised += found.new_incidents.to_dicts()
            # A model's first run may span years, and what ended long ago is no news.
            news += (found.new_incidents if settlement.model in self.known_models else found.still_open).to_dicts()
            for spot in found.blind_spots:
                log.warning(
                    "%s is not fully watched: %s. Set [drift] baseline or [alerts] new_normal.", settlement.model, spot
                )
        webhook.enqueue(self.store.file_set, self.config, news)
        self._commit(finished=not pending)

    def _work_of(self, model: str, work: dict[str, Settlement]) -> Settlement:
        if model not in work:
            work[model] = Settlement(model, self.store.file_set.of(model), self.result.run_id, utc_now())
        return work[model]

    def _evaluate(self, tasks: Iterable[Task], work: dict[str, Settlement]) -> None:
        started: deque[Task] = deque()

        def noted() -> Iterator[Task]:
            for task in tasks:
                started.append(task)
                yield task

        for written in self.workers.map(partial(evaluate_and_write, self.store.file_set.empty()), noted()):
            task = started.popleft()
            self.result.problems += (str(fault) for fault in written.faults.values() if fault != REMNANT)
            for file in written.files:
                self._work_of(file.model or "", work).fresh.append(file)
            for number, unit in enumerate(task.units):
                settlement = self._work_of(unit.model, work)
                if number not in written.faults:
                    settlement.computed.append(unit)
                elif unit.period == "day" and unit.date:
                    settlement.failed.append(unit.date)
            if task.units[0].period == "day":
                self.remarks.append(written.remarks)
                self.books.enter(task, written)
                if self.progress:
                    self.progress(len(self.result.computed) + len(self.result.failed), len(self.books.units))
            else:
                self.remarks.append(Remarks(noted=written.remarks.noted))  # its days have told the rest

    def _roll_up(self, ready: dict[str, Records], work: dict[str, Settlement]) -> None:
        marks = self.store.marks
        stale = [
            one
            for model, records in ready.items()
            for one in stale_periods(model, records, self.config, marks, self.books.readable)
        ]
        self._evaluate(self._packed([period.unit for period in stale if not period.unavailable]), work)
        for period in stale:
            settlement = self._work_of(period.unit.model, work)
            if period.unavailable:
                settlement.pooled.append(period)
            if period.unavailable or any(unit is period.unit for unit in settlement.computed):
                marks[period.mark] = period.made_from

    def _commit(self, finished: bool) -> None:
        result, file_set = self.result, self.store.file_set
        result.seconds = time.monotonic() - self.clock
        self.books.write()
        row = {
            "run_id": result.run_id,
            "started_at": self.started,
            "seconds": result.seconds,
            "status": "unfinished" if not finished else "ok" if result.ok else "failed",
            "computed": len(result.computed),
            "unchanged": result.unchanged,
            "failed": len(result.failed),
            "n_rows": result.rows["n_rows"],
            "new_alerts": len(result.raised),
            "version": __version__,
            "config": _without_secrets(self.config),
        }
        file_set.replace("runs", [*self.earlier_runs, row])
        self.store.commit()


def _without_secrets(config: Config) -> str:
    tree = msgspec.to_builtins(config)
    for section in (tree, *tree["models"].values()):
        del section["alerts"]["webhook"]
    return msgspec.json.encode(tree).decode()
