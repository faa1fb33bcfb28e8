"""Replay stored history under other alert settings. Nothing is written."""

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.job.plan import Selection
from scorewatch.job.reviews import ReviewSchedule, with_replaced
from scorewatch.job.state import RunState, require_models
from scorewatch.monitor import review
from scorewatch.monitor.tracking import SUBJECT
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES


def backtest(config: Config, selection: Selection) -> pl.DataFrame:
    """The alerts that `config` would have raised up to the last run. `stored` tells whether each is stored too."""
    store = Store.existing(config.output)
    state = RunState(store)
    records = state.of_each_model()
    require_models(selection, set(records))
    schedule = ReviewSchedule(config, state.partitions, Selection(), max(store.read("runs")["started_at"]))

    def replay(model: str) -> pl.DataFrame:
        spec, _ = schedule.review(state.model(model), records)
        return review.replay(store.file_set.of(model), with_replaced(spec, store.file_set))

    with executors.start(config.execution, allow_remote=False) as workers:
        found = pl.concat([TABLES["alerts"].frame(), *workers.map(replay, sorted(selection.models or records))])
    keys = ["date", *SUBJECT]
    stored = store.file_set.read("alerts", keys).unique().with_columns(stored=True)
    marked = found.join(stored, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return marked.with_columns(pl.col("stored").fill_null(False)).filter(selection.condition())
