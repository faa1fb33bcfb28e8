"""Questions about the job that change nothing: what is stale, and what other alert settings would have raised."""

import logging

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.one_shot import scratch_shelf
from scorewatch.job.plan import Selection
from scorewatch.job.reviews import ReviewBook
from scorewatch.job.state import State, by_model, read_records, require_models, take_stock
from scorewatch.monitor import review
from scorewatch.monitor.history import BASELINE_DATES, History
from scorewatch.monitor.news import INCIDENT
from scorewatch.results.shelf import Shelf
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES, Record
from scorewatch.storage import open_folder

log = logging.getLogger(__name__)


def _look(config: Config, stored: Shelf, selection: Selection, force: bool = False) -> State:
    with scratch_shelf() as scratch, executors.start(config.execution, allow_remote=False) as workers:
        return take_stock(config, stored, scratch, workers, selection, force)


def dry_run(config: Config, selection: Selection, force: bool) -> tuple[pl.DataFrame, list[str]]:
    """The partitions that a run would compute and why, and the problems that it would meet before that."""
    state = _look(config, Store(open_folder(config.output)).shelf, selection, force)
    rows = [(*partition, why) for partition, why in state.plan.stale.items() if partition in selection]
    frame = pl.DataFrame(rows, schema={"model": pl.String, "date": pl.Date, "reason": pl.String}, orient="row")
    return frame, [*state.inventory.problems, *state.ledger.problems]


def status(config: Config, selection: Selection) -> pl.DataFrame:
    """One row for each partition, stored or not. Without an input, staleness cannot be told."""
    shelf = (Store(open_folder(config.output)) if config.input else Store.existing(config.output)).shelf
    state = _look(config, shelf, selection) if config.input else None
    records = state.records if state else read_records(shelf)
    stale = state.plan.stale if state else {}
    for problem in (*state.inventory.problems, *state.ledger.problems) if state else ():
        log.warning("%s", problem)
    waiting = set[Partition]()
    for model in {partition.model for partition, record in records.items() if record["n_unlabelled"]}:
        history = History(shelf.of(model), model, config.of(model))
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


def backtest(config: Config, selection: Selection) -> pl.DataFrame:
    """The alerts that `config` would have raised up to the last run. `stored` tells whether each is stored too."""
    store = Store.existing(config.output)
    records = by_model(read_records(store.shelf))
    require_models(selection, set(records))
    last_run = max(run["started_at"] for run in store.shelf.records("runs"))
    book = ReviewBook(config, dict(store.marks), [p for own in records.values() for p in own], Selection(), last_run)

    def replay(model: str) -> list[Record]:
        spec = book.whole(model, records[model])
        history = History(store.shelf.of(model), model, spec.settings)
        if book.is_described(model) and not book.has_changed(model):
            return review.alerts_of(history, review.stored_shares(history), spec)
        described = (
            review.describe(history, era, days) for era, days in review.stale_blocks(history, spec.changed_since)
        )
        return review.alerts_of(history, (sheet for tables in described for sheet in tables["_shares"]), spec)

    with executors.start(config.execution, allow_remote=False) as workers:
        found = [alert for alerts in workers.map(replay, sorted(selection.models or records)) for alert in alerts]
    keys = ["date", *INCIDENT]
    stored = store.shelf.read("alerts", keys).with_columns(stored=True)
    marked = TABLES["alerts"].frame(found).join(stored, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return marked.with_columns(pl.col("stored").fill_null(False)).filter(selection.condition())
