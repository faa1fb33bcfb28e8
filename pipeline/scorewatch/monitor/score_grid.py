"""One set of score bins for dates that have each split their own, and stored counts moved onto it.

The SQL macros `placed_bins` and `pooled_bins` do the like for queries.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array, spans
from scorewatch.score_bins import score_edges

PLACE = ["score_low", "score_high", "only_score"]  # the columns of `score_counts` that say where a bin's rows are
STEPS = 400  # a grid adds at most this many edges, evenly through the rows and through each class
SMALL_SHARE = 0.02  # of a date: a bin this light may be cut by an edge, as little depends on where its rows then go
MARGIN, MARGIN_STEPS = 3, 140  # beyond the scores, a margin of this many times their range shows how far they move
LARGEST = np.finfo(np.float64).max


class ScoreGrid(Struct, frozen=True):
    """The fixed edges and perhaps finer ones, rising. A bin holds the scores above one, up to the next."""

    edges: Array
    mass: Array  # for each bin, above zero: in what proportion it shares the rows of a stored bin that covers several

    @classmethod
    def fixed(cls, raw: bool) -> "ScoreGrid":
        return cls(score_edges(raw), np.ones(len(score_edges(raw)) - 1))

    @classmethod
    def fitted(cls, wholes: pl.DataFrame, raw: bool, exact: bool = False, margin: bool = False) -> "ScoreGrid":
        """For whole partitions' `score_counts`, with their `date`, PLACE, `positives`, `negatives` and `weight`.

        If `exact`, no edge cuts a bin of any of them. Otherwise one may cut a bin that has a SMALL_SHARE of its date.
        """
        wholes = wholes.filter(pl.col("weight") > 0).sort("score_high", "date")
        finer = np.setdiff1d(wholes["score_high"].to_numpy(), score_edges(raw))
        low, high = _ranges(wholes)
        share = wholes.select(pl.col("weight") / pl.sum("weight").over("date")).to_series().to_numpy()
        whole = np.round(share, 12) > (-1 if exact else SMALL_SHARE)
        cut = np.searchsorted(np.sort(low[whole]), finer, "left") - np.searchsorted(
            np.sort(high[whole]), finer, "right"
        )
        if not len(finer := finer[cut == 0]):
            return cls.fixed(raw)

        weights = [wholes[name].to_numpy() for name in ("weight", "positives", "negatives")]
        mass = np.mean([weight / weight.sum() for weight in weights if weight.any()], axis=0)
        steps = np.floor(np.round(STEPS * _mass_in(finer, high, mass).cumsum()[:-1], 6))
        finer = finer[np.diff(steps, prepend=0) > 0]
        if margin and len(finer) > 1:
            # Without the outermost edges, which may be far from the rest.
            inner = finer[[len(finer) // 100, -1 - len(finer) // 100]].clip(-LARGEST / 100, LARGEST / 100)
            reach = MARGIN * (inner[1] - inner[0])
            around = np.linspace(inner[0] - reach, inner[1] + reach, MARGIN_STEPS)
            around = around[(around < finer[0]) | (around > finer[-1])]
            finer = np.append(finer, around if raw else around[(around > 0) & (around < 1)])
        edges = np.union1d(score_edges(raw), finer)
        return cls(edges, _mass_in(edges[1:-1], high, mass) + 1 / STEPS**2)

    def renumbered(self, counts: pl.DataFrame, sums: Sequence[str]) -> pl.DataFrame:
        """Rows with PLACE, each with the `bin` of this grid. One that covers several has a row for each, falling."""
        low, high = _ranges(counts)
        first, stop = np.searchsorted(self.edges, low, "right") - 1, np.searchsorted(self.edges, high, "left")
        sizes = stop - first
        if (sizes == 1).all():
            return counts.with_columns(bin=first)
        source = np.arange(len(sizes)).repeat(sizes)
        number = (first + stop - 1).take(source) - spans(first, stop)
        mass = self.mass.take(number)
        share = pl.Series(mass / np.bincount(source, mass).take(source))
        return counts[source].with_columns(pl.col(sums) * share, bin=number)


def _ranges(counts: pl.DataFrame) -> tuple[Array, Array]:
    """The narrowest range (low, high] that each stored bin's scores are known to lie in."""
    low, high, only = (counts[name].to_numpy() for name in PLACE)
    # A float32 may be just above the edge that it counts as. Releases before 0.4.0 put its 1.0 in a lower bin.
    score = np.where(only == 1, 1, np.minimum(only, high)).clip(min=-LARGEST)
    is_wide = np.isnan(only)
    with np.errstate(over="ignore"):
        return np.where(is_wide, low, np.nextafter(score, -np.inf)), np.where(is_wide, high, score)


def _mass_in(cuts: Array, high: Array, mass: Array) -> Array:
    """The mass up to the first cut, between each two, and above the last."""
    return np.bincount(np.searchsorted(cuts, high), mass, len(cuts) + 1)
