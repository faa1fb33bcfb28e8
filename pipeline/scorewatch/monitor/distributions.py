"""Stored counts of the score or a feature, in one shape."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrow import frame_of
from scorewatch.inputs.values import spelt
from scorewatch.metrics.edges import score_edges
from scorewatch.rows import Array
from scorewatch.sheets import Sheet

CATEGORY_LIMIT = 500
FEATURE_COLUMNS = ("feature", "category", "value_low", "value_high", "mean", "weight")


class Distribution(Struct, frozen=True):
    """Sparse: one entry for each row of `metrics` and occupied column. One column past the last counts nulls."""

    feature: str
    row: Array
    column: Array
    weight: Array
    positions: Array | None  # of a number's columns, rising
    categories: list[str] | None

    @property
    def width(self) -> int:
        return len(self.categories or ()) if self.positions is None else len(self.positions)


def of_score(row: Array, bins: Array, weight: Array, raw: bool) -> Distribution:
    occupied = np.bincount(bins) > 0
    edges = score_edges(raw)
    # A bin stands at its upper edge, which is where round scores lie.
    positions = np.minimum(edges[1:], edges[-2])[np.flatnonzero(occupied)]
    return Distribution("score", row, (occupied.cumsum(dtype=np.int32) - 1).take(bins), weight, positions, None)


def of_features(counts: Sheet) -> Iterator[Distribution]:
    """`counts` are rows of `feature_counts`, each with its `row` of `metrics`."""
    for (feature,), part in sorted(frame_of(counts).partition_by("feature", as_dict=True).items()):
        row, weight = part["row"].to_numpy(), part["weight"].to_numpy()
        if part["category"].null_count() == part.height:
            # A bin stands at its edge nearer zero, which is where whole numbers lie.
            nearer = part.select(
                pl.when(pl.col("value_low") >= 0).then("value_low").otherwise("value_high")
            ).to_series()
            positions = nearer.drop_nulls().unique().sort().to_numpy() if nearer.count() else np.zeros(1)
            column = np.searchsorted(positions, nearer.to_numpy())
            yield Distribution(str(feature), row, column, weight, positions, None)
            continue
        # Codes that some files stored as numbers are the same categories as their text.
        named = part.with_columns(pl.col("category").fill_null(spelt(part["mean"])))
        totals = named.drop_nulls("category").group_by("category").agg(pl.sum("weight"))
        kept = (
            totals.sort("weight", "category", descending=[True, False])["category"]
            .head(CATEGORY_LIMIT)
            .sort()
            .to_list()
        )
        codes = named["category"].cast(pl.Enum(kept), strict=False).to_physical().cast(pl.Int64).fill_null(len(kept))
        column = codes.to_numpy() + named["category"].is_null().to_numpy()
        yield Distribution(str(feature), row, column, weight, None, [*kept, "(rarer values)"])
