"""Read the stored counts of the score and of each feature into one form, which drift and estimates work on."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrays import Array
from scorewatch.inputs.values import spelt
from scorewatch.monitor.history import History


class Distribution(Struct, frozen=True):
    """A sparse table of weights, with one entry for each row of `metrics` and column that it fills.

    A column is a bin or a category. One column past the last counts the nulls.
    """

    feature: str
    row: Array
    column: Array
    weight: Array
    positions: Array | None = None  # for a number: where each column stands, rising
    categories: list[str] | None = None  # otherwise: each column's name
    bins: Array | None = None  # for the score: each column's bin in its grid

    @property
    def width(self) -> int:
        return len(self.categories or ()) if self.positions is None else len(self.positions)

    def commonest(self, limit: int) -> "Distribution":
        """The same with only so many categories told apart. The rarer ones share a column."""
        if self.categories is None or self.width <= limit:
            return self
        totals = np.bincount(self.column, self.weight, self.width + 1)[:-1]
        kept = np.sort(np.argsort(-totals, kind="stable")[:limit])
        columns = np.append(np.full(self.width, limit), limit + 1)
        columns[kept] = np.arange(limit)
        names = [*(self.categories[column] for column in kept), "(rarer values)"]
        return replace(self, column=columns.take(self.column), categories=names)


def of_score(counts: pl.DataFrame, edges: Array) -> Distribution:
    """The scores of labelled and unlabelled rows together, from some `score_counts` and the edges of their bins."""
    row, bins, weights = (counts[name].to_numpy() for name in ("row", "bin", "weight"))
    occupied = np.bincount(bins) > 0
    column, kept = (occupied.cumsum(dtype=np.int32) - 1).take(bins), np.flatnonzero(occupied)
    # A bin stands at its upper edge, which is where round scores lie.
    return Distribution("score", row, column, weights, np.minimum(edges[1:], edges[-2])[kept], bins=kept)


def of_features(history: History, days: Array) -> Iterator[Distribution]:
    """Each feature that `feature_counts` holds for any of the days, in order of name."""
    if not history.holds("feature_counts"):
        return
    # A bin stands at its edge nearer zero, which is where whole numbers lie.
    position = pl.when(pl.col("value_low") >= 0).then("value_low").otherwise("value_high").alias("position")
    counts = history.read("feature_counts", ["feature", "category", position, "mean", "weight"], days)
    for (feature,), part in sorted(counts.partition_by("feature", as_dict=True).items()):
        row, weight = part["row"].to_numpy(), part["weight"].to_numpy()
        if part["category"].count():
            column, names = _category_columns(part)
            yield Distribution(str(feature), row, column, weight, categories=names)
        else:
            position_of = part["position"]
            positions = position_of.unique().drop_nulls().sort().to_numpy() if position_of.count() else np.zeros(1)
            # A null arrives as NaN, which sorts past the last position.
            yield Distribution(str(feature), row, np.searchsorted(positions, position_of.to_numpy()), weight, positions)


def _category_columns(counts: pl.DataFrame) -> tuple[Array, list[str]]:
    """Each entry's column, and the columns' names."""
    # Codes that some files stored as numbers are the same categories as their text.
    named = counts["category"].fill_null(spelt(counts["mean"]))
    names = named.unique().drop_nulls().sort()
    codes = named.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(len(names))
    return codes.to_numpy(), names.to_list()
