"""Read `score_counts` for drift and estimates, in bins that all the dates of a period share.

Those are the fixed bins, unless the baseline's scores are bunched. Only the baseline decides, so a date's figures do
not depend on which other dates are derived with it.
"""

from functools import cache

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.monitor.score_grid import PLACE, ScoreGrid
from scorewatch.score_bins import MOST_COLLISIONS, score_edges

SUMS = ["positives", "negatives", "weight"]


def of_period(history: History, period: BaselinePeriod, days: Array) -> tuple[pl.DataFrame, ScoreGrid]:
    """The `score_counts` of some days, and the grid that they are on."""
    counts = _stored(history, days, ["bin"])
    # The usual model has split no bin, which these counts tell if they include the baseline's.
    may_be_split = _repeats(counts).any() or not np.isin(period.baseline, days).all()
    grid = finer_grid(history, period) if may_be_split else None
    grid = grid or ScoreGrid.fixed(bool(history.raw[period.days[0]]))
    return score_counts(history, days, grid, fixed=counts), grid


def finer_grid(history: History, period: BaselinePeriod) -> ScoreGrid | None:
    """The grid of a period whose baseline is bunched. Unlike the fixed one, it may change when labels arrive."""
    wholes = _stored(history, period.baseline, ["bin", *PLACE], pl.col("slice") == "all")
    weight = np.bincount(wholes["bin"].to_numpy(), wholes["weight"].to_numpy())
    if not _repeats(wholes).any() or (weight**2).sum() <= MOST_COLLISIONS * weight.sum() ** 2:
        return None
    return ScoreGrid.fitted(wholes.rename({"row": "date"}), bool(history.raw[period.days[0]]), margin=True)


def score_counts(
    history: History, days: Array, grid: ScoreGrid, where: pl.Expr | None = None, fixed: pl.DataFrame | None = None
) -> pl.DataFrame:
    """The `bin` and SUMS of each `row` on some days, each row's bins falling. Their `fixed` bins may be at hand."""
    raw = bool(history.raw[days[0]])
    if len(grid.edges) == len(score_edges(raw)):
        counts = _stored(history, days, ["bin"], where) if fixed is None else fixed
        bins = counts["bin"].to_numpy()
        if raw or not any((bins == number).any() for number in _former_bins_of_one()):
            return _merged(counts)
    return _merged(grid.renumbered(_stored(history, days, PLACE, where), SUMS))


def _stored(history: History, days: Array, columns: list[str], where: pl.Expr | None = None) -> pl.DataFrame:
    weight = pl.col("positives") + pl.col("negatives")
    if history.overall("n_unlabelled")[days].any():
        weight += pl.col("unlabelled")
    return history.read("score_counts", [*columns, "positives", "negatives", weight.alias("weight")], days, where)


def _repeats(counts: pl.DataFrame) -> Array:
    """Whether each entry but the first has the row and bin of the one before, as the parts of a split bin do."""
    row, bins = counts["row"].to_numpy(), counts["bin"].to_numpy()
    repeats: Array = (bins[1:] == bins[:-1]) & (row[1:] == row[:-1])
    return repeats


def _merged(counts: pl.DataFrame) -> pl.DataFrame:
    counts = counts[["bin", *SUMS, "row"]].cast({"bin": pl.Int16}) if "only_score" in counts.columns else counts
    if not _repeats(counts).any():
        return counts
    firsts = run_bounds(counts["row"].to_numpy(), counts["bin"].to_numpy())[:-1]
    return counts[firsts].with_columns(
        pl.Series(name, np.add.reduceat(counts[name].to_numpy(), firsts)) for name in SUMS
    )


@cache
def _former_bins_of_one() -> list[int]:
    """Where releases before 0.4.0 put a float16 or float32 1.0: under the first edge that rounds to it."""
    return [int(np.argmax(score_edges(False).astype(width) == 1)) - 1 for width in (np.float16, np.float32)]
