"""Performance without labels: each score bin is expected to hold positives at the rate that it has lately."""

import numpy as np

from scorewatch.metrics import catalogue, intervals, notes
from scorewatch.metrics.adding import sums_before
from scorewatch.metrics.edges import score_edges
from scorewatch.monitor.history import History
from scorewatch.results.tables import ESTIMATED
from scorewatch.rows import Array, Rows, keep, run_bounds
from scorewatch.sheets import Sheet

CALIBRATION_DATES = 28
NEIGHBOURS = 6  # bins on each side that lend a thin bin their rate
BORROWED_ROWS = 20
ROWS_AT_ONCE = 500  # of `metrics`: their bins stay in the processor's cache


def _windows(history: History, days: Array) -> tuple[Array, Array, Array]:
    """The dates fit to calibrate on, and the span of those that each of `days` could have known."""
    fit = np.flatnonzero(history.covered & (history.raw == history.raw[days[0]]))
    known_by = history.ordinals[days] - max(history.settings.labels.delay_days or 1, 1)
    stops = np.searchsorted(history.ordinals[fit], known_by, side="right")
    return fit, np.maximum(stops - CALIBRATION_DATES, 0), stops


def context(history: History, days: Array) -> Array:
    """The dates whose whole-partition counts are needed to estimate `days`."""
    fit, starts, stops = _windows(history, days)
    return fit[starts[0] : stops[-1]]


def estimate(counts: Rows, wholes: Rows, history: History, days: Array) -> Sheet:
    """`counts` hold `row` (of metrics), `bin` and `weight`, each row's bins falling.

    `wholes` are the whole partitions of the `context`, with `positives` and `negatives` in place of the weight.
    """
    raw = bool(history.raw[days[0]])
    occupied = np.concatenate([wholes["bin"], [counts["bin"].min(), counts["bin"].max()]])
    first_bin, last_bin = int(occupied.min()), int(occupied.max())
    rates, labelled_rows = _positive_rates(wholes, range(first_bin, last_bin + 1), history, days, raw)
    wanted = (history.day >= days[0]) & (history.day <= days[-1])
    counts = counts if wanted.all() else keep(counts, wanted.take(counts["row"]))
    row, bins, weight = (counts[name] for name in ("row", "bin", "weight"))
    if not len(row):
        return {}
    starts = run_bounds(row)
    rows = row.take(starts[:-1])
    day = history.day[rows] - days[0]
    above = _share_above(history.overall("threshold")[days], first_bin, rates.shape[1], raw)

    def expected_counts(first: int) -> Array:
        own = starts[first : first + ROWS_AT_ONCE + 1]
        span, own = slice(own[0], own[-1]), own - own[0]
        place = np.repeat(day[first : first + ROWS_AT_ONCE] * rates.shape[1] - first_bin, np.diff(own)) + bins[span]
        positives = weight[span] * rates.take(place)
        negatives, flagged = weight[span] - positives, above.take(place)
        pairs = negatives * (sums_before(positives, own) + positives / 2)
        return np.stack(
            [
                np.add.reduceat(x, own[:-1])
                for x in (pairs, positives * flagged, negatives * flagged, positives, negatives)
            ]
        )

    pairs, tp, fp, p, n = np.hstack(list(map(expected_counts, range(0, len(rows), ROWS_AT_ONCE))))
    fn, tn = np.maximum(p - tp, 0), np.maximum(n - fp, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        # The weight of one row's worth of chance: the labels to come are a sample, and so were those calibrated on.
        grain = (p + n) * (1 / history.size[rows] + 1 / labelled_rows[day])
        auc = pairs / (p * n)
        reach = catalogue.Z95 * np.sqrt(auc_variance(auc, p / grain, n / grain))
        bands = {"roc_auc": auc, "roc_auc_low": np.maximum(auc - reach, 0), "roc_auc_high": np.minimum(auc + reach, 1)}
        for name, hits, misses in (
            ("precision", tp, fp),
            ("recall", tp, fn),
            ("accuracy", tp + tn, fp + fn),
            ("f1", tp, fp + fn),
        ):
            bands |= intervals.wilson(name, hits, misses, hits * grain, misses * grain)
        for end in ("f1_low", "f1_high"):
            bands[end] = 2 * bands[end] / (1 + bands[end])  # F1 is this function of tp / (tp + fp + fn)
    calibrated = np.where(labelled_rows[day] > 0, 1, np.nan)
    expected = {name: values * calibrated for name, values in {"tp": tp, "fp": fp, "fn": fn, "tn": tn}.items()}
    figures = {name: values * calibrated for name, values in bands.items()} | catalogue.ratios(expected, ESTIMATED[1:])
    why = {"no earlier date has mature labels": np.isnan(calibrated)} | notes.empty_cells(expected)
    return {**history.keys_of(rows), **figures, "note": notes.notes(why)}


def auc_variance(auc: Array, positives: Array, negatives: Array) -> Array:
    """Hanley and McNeil's large-sample variance, its two classes' terms averaged. It needs no rows."""
    spread = auc * (1 - auc) * ((1 - auc) / (2 - auc) + auc / (1 + auc)) / 2
    variance: Array = np.maximum(spread, 0) * (1 / positives + 1 / negatives)
    return variance


def _positive_rates(counts: Rows, bins: range, history: History, days: Array, raw: bool) -> tuple[Array, Array]:
    """[day, bin] rates, and how many labelled rows stand behind each day's."""
    fit, starts, stops = _windows(history, days)
    first_bin, width = bins.start, len(bins)
    lane = np.full(len(history.day), -1, np.int32)
    lane[history.whole[fit[starts[0] : stops[-1]]]] = np.arange(stops[-1] - starts[0])
    place = (lane.take(counts["row"]) + 1) * width + counts["bin"] - first_bin

    def in_window(values: Array) -> Array:
        running = np.bincount(place, values, (stops[-1] - starts[0] + 1) * width).reshape(-1, width).cumsum(axis=0)
        sums: Array = np.subtract(running[stops - starts[0]], running[starts - starts[0]], dtype=float)
        return sums

    def nearby(values: Array) -> Array:
        running = np.pad(values, ((0, 0), (NEIGHBOURS + 1, NEIGHBOURS))).cumsum(axis=1)
        sums: Array = running[:, 2 * NEIGHBOURS + 1 :] - running[:, : -2 * NEIGHBOURS - 1]
        return sums

    positives = in_window(counts["positives"])
    labelled = positives + in_window(counts["negatives"])
    running_rows = np.append(0, history.overall("n_effective")[fit].cumsum())
    rows = running_rows[stops] - running_rows[starts]
    total = labelled.sum(axis=1, keepdims=True)
    one_row = np.where(total > 0, total / np.maximum(rows[:, None], 1), 1)
    # Where history has no such scores, they are taken at their word: as a probability, or as a logit.
    edge = np.clip(score_edges(raw)[first_bin + 1 : first_bin + 1 + width], -30, 30 if raw else 1)
    prior = 1 / (1 + np.exp(-edge)) if raw else edge
    local = (nearby(positives) + prior * one_row / 10) / (nearby(labelled) + one_row / 10)
    return np.minimum((positives + local * BORROWED_ROWS * one_row) / (labelled + BORROWED_ROWS * one_row), 1), rows


def _share_above(thresholds: Array, first_bin: int, width: int, raw: bool) -> Array:
    """[day, bin]: a threshold inside a bin divides it in proportion."""
    edges = np.clip(score_edges(raw)[first_bin : first_bin + width + 1], -1e300, 1e300)
    with np.errstate(over="ignore"):
        share: Array = np.clip((edges[1:] - thresholds[:, None]) / np.diff(edges), 0, 1)
    return share
