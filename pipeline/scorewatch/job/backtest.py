"""Replay stored history under other alert settings. Nothing is written."""

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.job.plan import Selection
from scorewatch.job.reviews import ReviewBook
from scorewatch.job.state import by_model, read_records, require_models
from scorewatch.monitor import review
from scorewatch.monitor.history import History
from scorewatch.monitor.news import INCIDENT
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES, Record


def backtest(config: Config, selection: Selection) -> pl.DataFrame:
    """The alerts that `config` would have raised up to the last run. `stored` tells whether each is stored too."""
    store = Store.existing(config.output)
    records = by_model(read_records(store.file_set))
    require_models(selection, set(records))
    last_run = max(run["started_at"] for run in store.file_set.records("runs"))
    book = ReviewBook(config, dict(store.marks), [p for own in records.values() for p in own], Selection(), last_run)

    def replay(model: str) -> list[Record]:
        spec = book.whole(model, records[model])
        history = History(store.file_set.of(model), model, spec.settings)
        if book.is_described(model) and not book.has_changed(model):
            return review.alerts_of(history, review.stored_shares(history), spec)
        described = (
            review.describe(history, era, days) for era, days in review.stale_blocks(history, spec.changed_since)
        )
        return review.alerts_of(history, (sheet for tables in described for sheet in tables["_shares"]), spec)

    with executors.start(config.execution, allow_remote=False) as workers:
        found = [alert for alerts in workers.map(replay, sorted(selection.models or records)) for alert in alerts]
    keys = ["date", *INCIDENT]
    stored = store.file_set.read("alerts", keys).with_columns(stored=True)
    marked = TABLES["alerts"].frame(found).join(stored, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return marked.with_columns(pl.col("stored").fill_null(False)).filter(selection.condition())
