"""What is stored, stale or failed, and what a run would do. Nothing is changed."""

import logging

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.one_shot import scratch_files
from scorewatch.job.plan import Selection
from scorewatch.job.state import State, read_records, take_stock
from scorewatch.monitor.history import BASELINE_DATES, History
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES
from scorewatch.storage import open_folder

log = logging.getLogger(__name__)


def _look(config: Config, stored: FileSet, selection: Selection, force: bool = False) -> State:
    with scratch_files() as scratch, executors.start(config.execution, allow_remote=False) as workers:
        return take_stock(config, stored, scratch, workers, selection, force)


def dry_run(config: Config, selection: Selection, force: bool) -> tuple[pl.DataFrame, list[str]]:
    """The partitions that a run would compute and why, and the problems that it would meet before that."""
    state = _look(config, Store(open_folder(config.output)).file_set, selection, force)
    rows = [(*partition, why) for partition, why in state.plan.stale.items() if partition in selection]
    frame = pl.DataFrame(rows, schema={"model": pl.String, "date": pl.Date, "reason": pl.String}, orient="row")
    return frame, [*state.inventory.problems, *state.label_store.problems]


def status(config: Config, selection: Selection) -> pl.DataFrame:
    """One row for each partition, stored or not. Without an input, staleness cannot be told."""
    file_set = (Store(open_folder(config.output)) if config.input else Store.existing(config.output)).file_set
    state = _look(config, file_set, selection) if config.input else None
    records = state.records if state else read_records(file_set)
    stale = state.plan.stale if state else {}
    for problem in (*state.inventory.problems, *state.label_store.problems) if state else ():
        log.warning("%s", problem)
    waiting = set[Partition]()
    for model in {partition.model for partition, record in records.items() if record["n_unlabelled"]}:
        history = History(file_set.of(model), model, config.of(model))
        # A short history cannot tell a model that labels only a sample from one whose labels are late.
        settled = history.mature & (
            len(history.dates) > BASELINE_DATES or history.settings.labels.delay_days is not None
        )
        late = ~settled & (history.overall("n_unlabelled") > 0)
        waiting |= {Partition(model, date) for date, is_late in zip(history.dates, late) if is_late}
    rows = []
    for partition in sorted(p for p in records.keys() | stale.keys() if p in selection):
        record = records.get(partition, {})
        if record.get("error"):
            said = "failed", record["error"]
        elif partition in stale:
            said = "stale", stale[partition]
        else:
            gone = state and partition not in state.plan.current
            said = (
                "waiting for labels" if partition in waiting and not gone else "ok",
                "its input is gone, wholly or in part" if gone else None,
            )
        rows.append((*partition, *said, *(record.get(name) for name in ("n_rows", "label_coverage", "computed_at"))))
    stored = TABLES["partitions"].schema
    schema = {
        name: stored.get(name, pl.String)
        for name in ("model", "date", "status", "detail", "n_rows", "label_coverage", "computed_at")
    }
    return pl.DataFrame(rows, schema=schema, orient="row")
