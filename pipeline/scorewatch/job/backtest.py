"""Replay stored history under other alert settings. Nothing is written."""

import msgspec
import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.job.plan import Selection
from scorewatch.job.reviews import ReviewBook
from scorewatch.job.state import by_model, read_records, require_models
from scorewatch.monitor import review
from scorewatch.monitor.tracking import INCIDENT
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES


def backtest(config: Config, selection: Selection) -> pl.DataFrame:
    """The alerts that `config` would have raised up to the last run. `stored` tells whether each is stored too."""
    store = Store.existing(config.output)
    records = by_model(read_records(store.file_set))
    require_models(selection, set(records))
    last_run = max(run["started_at"] for run in store.file_set.records("runs"))
    book = ReviewBook(config, dict(store.marks), [p for own in records.values() for p in own], Selection(), last_run)

    def replay(model: str) -> pl.DataFrame:
        spec = book.whole(model, records[model])
        if book.is_described(model) and not book.has_changed(model):
            spec = msgspec.structs.replace(spec, changed_since=None)
        return review.replay(store.file_set.of(model), spec)

    with executors.start(config.execution, allow_remote=False) as workers:
        found = pl.concat([TABLES["alerts"].frame(), *workers.map(replay, sorted(selection.models or records))])
    keys = ["date", *INCIDENT]
    stored = store.file_set.read("alerts", keys).with_columns(stored=True)
    marked = found.join(stored, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return marked.with_columns(pl.col("stored").fill_null(False)).filter(selection.condition())
