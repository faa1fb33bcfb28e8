"""Performance without labels: each score bin is expected to hold positives at the rate that it has lately.

The sums over bins are NumPy, in cache-sized blocks, as there may be millions. Polars derives the metrics from them.
"""

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds, spans, sums_before
from scorewatch.metrics import catalogue, intervals, notes
from scorewatch.monitor.bands import widened
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import History
from scorewatch.monitor.score_grid import ScoreGrid
from scorewatch.monitor.scores import score_counts
from scorewatch.results.tables import ESTIMATED

CALIBRATION_DATES = 28  # four of each weekday
NEIGHBOURS = 6  # bins on each side that lend a thin bin their rate
BORROWED_ROWS = 20  # how many of a bin's own rows the neighbours' rate counts for
PRIOR_ROWS = 0.1  # how many the score itself counts for, so that it matters only where the neighbours are empty too
ROWS_AT_ONCE = 500  # of `metrics`: their bins stay in the processor's cache


def estimate(
    scores: Distribution, counts: pl.DataFrame, grid: ScoreGrid, history: History, days: Array
) -> list[pl.DataFrame]:
    """Rows of `estimates` for consecutive `days`, with `row` in place of their keys.

    `scores` is the distribution of `counts`, which are the `score_counts` of those days and perhaps of others.
    """
    assert scores.bins is not None
    row, column, weight = scores.row, scores.column, scores.weight
    wanted = (history.day >= days[0]) & (history.day <= days[-1])
    if not wanted.all():
        kept = np.flatnonzero(wanted.take(row))
        row, column, weight = row.take(kept), column.take(kept), weight.take(kept)
    if not len(row):
        return []
    rates, labelled_rows = _positive_rates(history, days, scores.bins, counts, grid)
    above = _share_above(history, days, scores.bins, grid)
    starts = run_bounds(row)
    rows = row.take(starts[:-1])
    day = history.day[rows] - days[0]

    def expected_sums(first: int) -> list[Array]:
        bounds = starts[first : first + ROWS_AT_ONCE + 1]
        span, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
        place = np.repeat(day[first : first + ROWS_AT_ONCE] * scores.width, np.diff(bounds)) + column[span]
        positives = weight[span] * rates.take(place)
        negatives, flagged = weight[span] - positives, above.take(place)
        # Bins fall, so a negative is outscored by the positives before it, and ties with those in its own bin.
        pairs = negatives * (sums_before(positives, bounds) + positives / 2)
        terms = pairs, positives * flagged, negatives * flagged, positives, negatives
        return [np.add.reduceat(term, bounds[:-1]) for term in terms]

    sums = np.hstack([expected_sums(first) for first in range(0, len(rows), ROWS_AT_ONCE)])
    pairs, tp, fp, p, n = np.where(labelled_rows[day] > 0, sums, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        # The weight of one row's worth of chance: the labels to come are a sample, and so were those calibrated on.
        row_weight = (p + n) * (1 / history.figure("n_effective_valid")[rows] + 1 / labelled_rows[day])
        auc = pairs / (p * n)
        reach = catalogue.Z95 * np.sqrt(auc_variance(auc, p / row_weight, n / row_weight))
    expected = {
        **{"tp": tp, "fp": fp, "fn": np.maximum(p - tp, 0), "tn": np.maximum(n - fp, 0)},
        **{"roc_auc": auc, "roc_auc_low": np.maximum(auc - reach, 0), "roc_auc_high": np.minimum(auc + reach, 1)},
        **{"row": rows, "row_weight": row_weight, "calibrated": labelled_rows[day] > 0},
        "logged": _logged(history)[history.day[rows]],
    }
    estimates = _with_ratios(pl.DataFrame([pl.Series(*column, nan_to_null=True) for column in expected.items()]))
    return [widened(estimates, history, days)]


def _with_ratios(expected: pl.DataFrame) -> pl.DataFrame:
    """Add the metrics of the expected confusion counts, their bands, and the note."""
    tp, fp, fn, tn = map(pl.col, catalogue.COUNTS)
    outcomes = {"precision": (tp, fp), "recall": (tp, fn), "accuracy": (tp + tn, fp + fn), "f1": (tp, fp + fn)}
    weight = pl.col("row_weight")
    shares = {name: (hits, misses, hits * weight, misses * weight) for name, (hits, misses) in outcomes.items()}
    jaccard = pl.col("f1_low", "f1_high")  # so far the band of tp / (tp + fp + fn), of which F1 is a function
    why = {
        "no earlier date has mature labels": ~pl.col("calibrated"),
        "scores do not tell which rows production flagged, so only ROC AUC is estimated": pl.col("logged"),
    }
    return intervals.with_wilson(expected, shares).with_columns(
        jaccard * 2 / (jaccard + 1),
        *(catalogue.ratio(name).alias(name) for name in ESTIMATED if name != "roc_auc"),
        notes.note(why | notes.missing_classes()),
    )


def _logged(history: History) -> Array:
    """Whether each day's decisions are logged. Such a day has no threshold, and so no expected counts."""
    return np.array([kind.logged for kind in history.kinds], bool)


def auc_variance(auc: Array, positives: Array, negatives: Array) -> Array:
    """Hanley and McNeil's large-sample variance, its two classes' terms averaged. It needs no rows."""
    spread = auc * (1 - auc) * ((1 - auc) / (2 - auc) + auc / (1 + auc)) / 2
    variance: Array = np.maximum(spread, 0) * (1 / positives + 1 / negatives)
    return variance


def _positive_rates(
    history: History, days: Array, bins: Array, loaded: pl.DataFrame, grid: ScoreGrid
) -> tuple[Array, Array]:
    """[day, one of `bins`] rates, and how many labelled rows stand behind each day's.

    A day learns from the whole partitions of the last fully labelled days that it could have known at the time.
    """
    raw = bool(history.raw[days[0]])
    unscored = _logged(history) & np.isnan(history.overall("mean_score")) & np.isnan(history.overall("roc_auc"))
    usable = np.flatnonzero(history.covered & (history.raw == raw) & ~unscored)
    if not history.has_reference:
        usable = usable[usable >= history.first_own]  # the scores of a model that this one replaces mean other things
    stops = history.known_on(days, usable)
    starts = np.maximum(stops - CALIBRATION_DATES, 0)
    usable, starts, stops = usable[starts[0] : stops[-1]], starts - starts[0], stops - starts[0]
    counts = _whole_partitions(history, usable, loaded, grid)

    labelled_bins = counts["bin"].to_numpy()
    first_bin = labelled_bins.min(initial=bins[0])
    width, own = int(labelled_bins.max(initial=bins[-1]) - first_bin) + 1, bins - first_bin
    # The grid of [usable day, bin] opens with an empty line, so that a window is a difference of running sums.
    place = (np.searchsorted(history.whole[usable], counts["row"].to_numpy()) + 1) * width + labelled_bins - first_bin

    def in_window(name: str) -> Array:
        sums_by_day = np.bincount(place, counts[name].to_numpy(), (len(usable) + 1) * width).reshape(-1, width)
        running = sums_by_day.cumsum(axis=0, dtype=float)
        sums: Array = running[stops] - running[starts]
        return sums

    def nearby(values: Array) -> Array:
        running: Array = np.pad(values, ((0, 0), (NEIGHBOURS + 1, NEIGHBOURS))).cumsum(axis=1)
        return running[:, own + 2 * NEIGHBOURS + 1] - running[:, own]

    positives = in_window("positives")
    labelled = positives + in_window("negatives")
    running_rows = np.append(0, history.overall("n_effective")[usable].cumsum())
    rows = running_rows[stops] - running_rows[starts]
    total = labelled.sum(axis=1, keepdims=True)
    one_row = np.where(total > 0, total / np.maximum(rows[:, None], 1), 1)
    # Where history has no such scores, they are taken at their word: as a probability, or as a logit.
    edge = np.clip(grid.edges[bins + 1], -30, 30 if raw else 1)
    prior = 1 / (1 + np.exp(-edge)) if raw else edge
    local = (nearby(positives) + prior * PRIOR_ROWS * one_row) / (nearby(labelled) + PRIOR_ROWS * one_row)
    rates = (positives[:, own] + local * BORROWED_ROWS * one_row) / (labelled[:, own] + BORROWED_ROWS * one_row)
    return np.minimum(rates, 1, order="C"), rows


def _whole_partitions(history: History, days: Array, loaded: pl.DataFrame, grid: ScoreGrid) -> pl.DataFrame:
    """The `score_counts` of these days' whole partitions. Only those that are not `loaded` yet are read."""
    wanted = np.zeros(len(history.day), bool)
    wanted[history.whole[days]] = True
    row = loaded["row"].to_numpy()
    bounds = run_bounds(row)
    kept = wanted[row[bounds[:-1]]]
    counts = loaded[spans(bounds[:-1][kept], bounds[1:][kept])]
    missing = days[~np.isin(history.whole[days], row[bounds[:-1]])]
    return counts.vstack(score_counts(history, missing, grid, pl.col("slice") == "all")) if len(missing) else counts


def _share_above(history: History, days: Array, bins: Array, grid: ScoreGrid) -> Array:
    """[day, one of `bins`]: the share that is predicted positive. A threshold inside a bin divides it in proportion."""
    edges = np.clip(grid.edges, -1e300, 1e300)
    low, high = edges[bins], edges[bins + 1]
    with np.errstate(over="ignore"):
        share: Array = np.clip((high - history.overall("threshold")[days, None]) / (high - low), 0, 1)
    return share
