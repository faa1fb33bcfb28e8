"""The `_profiles` table: each date's distribution of the score or a feature, in a few numbers that alerts judge.

A profile has the same length whatever the bins or categories, so any two dates can be compared without their counts.
"""

import zlib

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds, sums_before
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import History
from scorewatch.results.alert_tables import PROFILE, PROFILE_FIGURES

# A number's profile is its mean within each of these equal bands of its rows. A few wild values must not decide it,
# so the outer 1% on each side is left out.
BAND_EDGES = np.linspace(0.01, 0.99, len(PROFILE) + 1)
LARGEST = 1e18  # whose square a short float still holds
SMALLEST_PROBABILITY = 1e-6  # keeps the logit of a score of 0 or 1 finite


class Profiles:
    """A model's profiles: those stored for `days`, and the `fresh` ones. Only one feature's are in memory at a time."""

    def __init__(self, history: History, days: Array, fresh: list[pl.DataFrame]) -> None:
        self._history, self._days, self._fresh = history, days, fresh
        names = {frame["feature"][0] for frame in fresh if frame.height}
        if len(days):
            names.update(history.read("_profiles", ["feature"], days, pl.col("slice") == "all")["feature"].unique())
        self.features = sorted(names, key=lambda name: (name != "score", name))
        self._held: tuple[str, pl.DataFrame] | None = None

    def of(self, feature: str) -> pl.DataFrame:
        """One feature's rows of `_profiles`, with `row` in place of their keys."""
        if not self._held or self._held[0] != feature:
            self._held, columns = None, [*PROFILE_FIGURES, *PROFILE]
            parts = [
                frame[[*columns, "row"]] for frame in self._fresh if frame.height and frame["feature"][0] == feature
            ]
            if len(self._days):
                parts.append(self._history.read("_profiles", columns, self._days, pl.col("feature") == feature))
            self._held = feature, pl.concat(parts)
        return self._held[1]


def profile(counts: Distribution, history: History, rows: Array, baseline: Array) -> pl.DataFrame:
    """The rows of `_profiles` for the wanted `rows` of `metrics` (a mask), with `row` in place of their keys."""
    row, column, weight = counts.row, counts.column, counts.weight
    nulls = column == counts.width
    null_weight = np.bincount(row[nulls], weight[nulls], len(rows))
    kept = rows.take(row) & ~nulls & (weight > 0)
    if not kept.all():
        row, column, weight = row[kept], column[kept], weight[kept]
    row, column, weight = _in_order(row, column, weight, counts.width)
    bounds = run_bounds(row)
    filled, total = row[bounds[:-1]], np.add.reduceat(weight, bounds[:-1])

    figures = {"peak": np.maximum.reduceat(weight, bounds[:-1]) / total}
    if len(filled) and counts.positions is not None:
        is_probability = counts.feature == "score" and not history.raw[history.day[filled[0]]]
        figures |= _of_a_number(counts.positions, counts.widths, column, weight, bounds, is_probability)
    elif len(filled):
        entry_of = np.repeat(np.arange(len(filled)), np.diff(bounds))
        figures |= _of_categories(counts.categories or [], column, weight / total[entry_of], entry_of)
        figures["unseen"] = np.add.reduceat(weight * _unseen(counts, history, baseline, row, column), bounds[:-1])
        figures["unseen"] /= total

    value_weight = np.bincount(filled, total, len(rows))
    present = np.flatnonzero(rows & (value_weight + null_weight > 0))
    null_share = null_weight[present] / (null_weight + value_weight)[present]
    columns = [pl.Series("row", present, pl.Int32), pl.Series("null_share", null_share)]
    places = np.searchsorted(present, filled)
    for name in (*PROFILE_FIGURES[1:], *PROFILE):
        values = np.full(len(present), np.nan, np.float32 if name in PROFILE else float)
        values[places] = figures.get(name, np.nan)
        columns.append(pl.Series(name, values))
    return pl.DataFrame([*columns, pl.Series("feature", [counts.feature]).new_from_index(0, len(present))])


def _in_order(row: Array, column: Array, weight: Array, width: int) -> tuple[Array, Array, Array]:
    """The entries with each row's together, and its columns rising. Score counts only need reversing."""
    new_row = row[1:] != row[:-1]
    if (new_row | (column[1:] < column[:-1])).all() and new_row.sum() + 1 == len(np.unique(row[run_bounds(row)[:-1]])):
        return row[::-1], column[::-1], weight[::-1]
    order = np.argsort(row.astype(np.int64) * width + column, kind="stable")
    return row[order], column[order], weight[order]


def _of_a_number(
    positions: Array, widths: Array | None, column: Array, weight: Array, bounds: Array, is_probability: bool
) -> dict[str, Array]:
    """The band means, which are differences of the running sum of the values, taken at the bands' edges.

    They are stored as short floats, and so less their `centre`, or a number such as a timestamp would lose its spread.
    """
    running = np.append(0, weight.cumsum())
    before, total = running[bounds[:-1], None], np.diff(running[bounds])[:, None]
    edges = before + total * BAND_EDGES  # [row, edge], as weight from the first entry on
    entry = np.clip(np.searchsorted(running, edges) - 1, bounds[:-1, None], bounds[1:, None] - 1)
    # An edge cuts off this part of its entry, whose values rise evenly across its width.
    part = np.clip((edges - running[entry]) / weight[entry], 0, 1)
    width = np.zeros(entry.shape) if widths is None else widths[column[entry]]
    at_edges = positions[column[entry]] + (part - 0.5) * width
    figures = {"low": at_edges[:, 0], "median": at_edges[:, len(PROFILE) // 2], "high": at_edges[:, -1]}
    if is_probability:
        share = np.clip(positions, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        positions, width = np.log(share / (1 - share)), width / (share * (1 - share))[column[entry]]
    value = positions.take(column)
    # A huge value before the first edge would swamp the running sum, and counts for nothing anyway.
    low, centre, high = (value[entry[:, at]] for at in (0, len(PROFILE) // 2, -1))
    sizes = np.diff(bounds)
    value = np.clip(value, low.repeat(sizes), high.repeat(sizes)) - centre.repeat(sizes)
    cut_off = (edges - running[entry]) * (value[entry] - (1 - part) * width / 2)
    sums = sums_before(value * weight, bounds)[entry] + cut_off
    means = np.clip(np.diff(sums) / np.diff(edges), -LARGEST, LARGEST)
    return figures | dict(zip(PROFILE, means.T), centre=centre)


def _of_categories(names: list[str], column: Array, share: Array, entry_of: Array) -> dict[str, Array]:
    """The square roots of the shares of a fixed set of buckets, into which the categories are dealt by name."""
    bucket = np.array([zlib.crc32(name.encode()) % len(PROFILE) for name in names])
    shares = np.bincount(entry_of * len(PROFILE) + bucket[column], share, (entry_of[-1] + 1) * len(PROFILE))
    return dict(zip(PROFILE, np.sqrt(shares).reshape(-1, len(PROFILE)).T))


def _unseen(counts: Distribution, history: History, baseline: Array, row: Array, column: Array) -> Array:
    """Whether each entry's category is on no other date of the baseline. NaN if the baseline lacks the feature.

    So the baseline's own dates show how many values are new by chance.
    """
    in_baseline = np.isin(counts.row, history.whole[baseline]) & (counts.column < counts.width)
    if not in_baseline.any():
        return np.full(len(row), np.nan)
    dates_with = np.bincount(counts.column[in_baseline], minlength=counts.width)
    return np.asarray(dates_with[column] <= np.isin(history.day[row], baseline))
