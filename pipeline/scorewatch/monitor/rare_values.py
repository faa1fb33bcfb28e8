"""Even out which categories count as rare, so that a date's profile does not change with its number of rows.

A quiet date counts more categories among its rare values than a busy one does. That is no change in their mix.
"""

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.categories import RARE, rows_needed, rows_sure_to_be_named
from scorewatch.monitor.history import History
from scorewatch.monitor.stored_features import Categories

MOST_DATES = 0.8  # a category that this share of the baseline's dates name is one of its regular ones


def evened_out(stored: Categories, history: History, baseline: Array) -> pl.DataFrame:
    """The `row`, `column` and `weight` of each category, as they would be at the baseline's usual volume."""
    counts, row = stored.counts, stored.counts["row"].to_numpy()
    counts = counts.with_columns(day=history.day.take(row), group=history.group.take(row))
    usual = counts.filter(np.isin(history.day, baseline).take(row))
    if RARE not in stored.names or not usual.height:
        return stored.counts
    rare, wholes = stored.names.index(RARE), usual.filter(group=0)
    dates_with = np.bincount(wholes["column"].to_numpy(), minlength=len(stored.names) + 1)
    is_regular = dates_with >= MOST_DATES * wholes["day"].n_unique()
    is_regular[[rare, -1]] = False
    if dates_with[rare]:
        usual_rows = wholes["n"].to_numpy().sum() / wholes["day"].n_unique()
        limit = rows_sure_to_be_named(rows_needed(usual_rows)) / usual_rows
        counts = _with_small_ones_pooled(counts, is_regular, rare, float(limit))
    return _with_hidden_ones_restored(counts, baseline, is_regular, rare)


def _with_small_ones_pooled(counts: pl.DataFrame, is_regular: Array, rare: int, limit: float) -> pl.DataFrame:
    """Other categories stay apart only on dates where their share would have had them named in the baseline."""
    column, in_whole = counts["column"].to_numpy(), pl.col("n") * (pl.col("group") == 0)
    is_small = in_whole.sum().over("day", "column") < limit * in_whole.sum().over("day")
    is_other = pl.Series(~is_regular.take(column) & (column < len(is_regular) - 1))
    pooled = counts.with_columns(column=pl.when(is_small & is_other).then(rare).otherwise("column"))
    return pooled.group_by("row", "day", "group", "column", maintain_order=True).agg(pl.sum("n", "weight"))


def _with_hidden_ones_restored(counts: pl.DataFrame, baseline: Array, is_regular: Array, rare: int) -> pl.DataFrame:
    """Regular categories that a date does not name get their usual parts of its rare values, as far as they can."""
    wholes = counts.filter(group=0)
    days = wholes.group_by("day").agg(pl.sum("n"))
    days = days.select("day", most_rows=pl.Series(rows_needed(days["n"].to_numpy()) - 1))
    regular = pl.DataFrame({"column": np.flatnonzero(is_regular)})
    hidden = days.join(regular, how="cross").join(wholes, on=["day", "column"], how="anti")
    if not hidden.height:
        return counts
    usual = counts.filter(np.isin(counts["day"].to_numpy(), baseline))
    usual = usual.group_by("group", "column").agg(usual=pl.sum("weight"))
    claims = (
        counts.filter(column=rare)
        .drop("column")
        .join(pl.concat([hidden, days.with_columns(column=pl.lit(rare, pl.Int64))]), on="day")
        .join(usual, on=["group", "column"])
    )
    part = pl.min_horizontal(pl.col("usual") / pl.sum("usual").over("row"), pl.col("most_rows") / pl.col("n"))
    restored = claims.select("row", "column", weight=pl.col("weight") * part).filter(pl.col("column") != rare)
    taken = restored.select("row", column=pl.lit(rare, pl.Int64), weight=-pl.col("weight"))
    every = pl.concat([counts["row", "column", "weight"], restored, taken])
    return every.group_by("row", "column").agg(pl.sum("weight").clip(0))
