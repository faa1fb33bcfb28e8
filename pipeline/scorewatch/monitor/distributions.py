"""Read the stored counts of the score and of each feature into one form, which profiles and estimates work on."""

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.monitor.curves import spread
from scorewatch.monitor.fixed_bins import comparable
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.monitor.rare_values import evened_out
from scorewatch.monitor.stored_features import Categories, Numbers


class Distribution(Struct, frozen=True):
    """A sparse table of weights, with one entry for each row of `metrics` and column that it fills.

    A column is a bin or a category. One column past the last counts the nulls. The score's bins are shared
    by all rows. Each bin of a numeric feature belongs to one row, so its positions rise only within a row.
    """

    feature: str
    row: Array
    column: Array
    weight: Array
    positions: Array | None = None  # for a number: where each column stands, rising
    categories: list[str] | None = None  # otherwise: each column's name
    bins: Array | None = None  # for the score: each column's bin in its grid
    widths: Array | None = None  # for a numeric feature: how widely each column's rows lie about its position

    @property
    def width(self) -> int:
        return len(self.categories or ()) if self.positions is None else len(self.positions)


def of_score(counts: pl.DataFrame, edges: Array) -> Distribution:
    """The scores of labelled and unlabelled rows together, from some `score_counts` and the edges of their bins."""
    row, bins, weights = (counts[name].to_numpy() for name in ("row", "bin", "weight"))
    occupied = np.bincount(bins) > 0
    column, kept = (occupied.cumsum(dtype=np.int32) - 1).take(bins), np.flatnonzero(occupied)
    # A bin stands at its upper edge, which is where round scores lie.
    return Distribution("score", row, column, weights, np.minimum(edges[1:], edges[-2])[kept], bins=kept)


def of_feature(stored: Numbers | Categories, history: History, period: BaselinePeriod) -> Distribution:
    """A feature's counts, such that no date differs from the baseline only in how it was counted."""
    if isinstance(stored, Categories):
        counts = evened_out(stored, history, period.baseline)
        row, column, weight = (counts[name].to_numpy() for name in ("row", "column", "weight"))
        return Distribution(stored.feature, row, column, weight, categories=stored.names)
    bins, nulls = comparable(stored, history, period)
    low, high, mean = (bins[name].to_numpy() for name in ("value_low", "value_high", "mean"))
    start, stop = spread(low, high, mean)
    row, weight = (np.append(bins[name].to_numpy(), nulls[name].to_numpy()) for name in ("row", "weight"))
    column = np.minimum(np.arange(len(row)), len(bins))
    return Distribution(stored.feature, row, column, weight, mean, widths=(stop - start) * (low < high))
