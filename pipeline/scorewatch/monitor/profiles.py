"""The `_profiles` table: each date's distribution of the score or a feature, in a few numbers that alerts judge.

A profile has the same length whatever the bins or categories, so any two dates can be compared without their counts.
"""

import zlib

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds, spans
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
    bounds = run_bounds(row)
    if not (wanted := rows[row[bounds[:-1]]]).all():
        kept = spans(bounds[:-1][wanted], bounds[1:][wanted])
        row, column, weight = row.take(kept), column.take(kept), weight.take(kept)
    nulls = np.flatnonzero(column == counts.width)
    null_weight = np.bincount(row[nulls], weight[nulls], len(rows))
    if len(nulls) or not weight.all():
        kept = np.flatnonzero((column != counts.width) & (weight > 0))
        row, column, weight = row.take(kept), column.take(kept), weight.take(kept)
    if len(row) < len(counts.row):
        bounds = run_bounds(row)
    if not _is_falling(row, column, bounds):
        order = np.argsort(row.astype(np.int64) * counts.width - column, kind="stable")
        row, column, weight = row.take(order), column.take(order), weight.take(order)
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


def _is_falling(row: Array, column: Array, bounds: Array) -> bool:
    """Whether each row's entries are together and their columns fall, as score counts are stored."""
    falls = column[1:] < column[:-1]
    falls[bounds[1:-1] - 1] = True
    return bool(falls.all()) and len(np.unique(row[bounds[:-1]])) == len(bounds) - 1


def _of_a_number(
    positions: Array, widths: Array | None, column: Array, weight: Array, bounds: Array, is_probability: bool
) -> dict[str, Array]:
    """The band means, from entries whose columns fall. An entry that a band's edge cuts is divided in proportion.

    They are stored as short floats, and so less their `centre`, or a number such as a timestamp would lose its spread.
    """
    running = np.zeros(len(weight) + 1)
    np.cumsum(weight, out=running[1:])
    before, total = running[bounds[:-1], None], np.diff(running[bounds])[:, None]
    edges = before + total * BAND_EDGES  # [row, edge], as weight from the first entry on
    entry = np.clip(np.searchsorted(running, edges) - 1, bounds[:-1, None], bounds[1:, None] - 1)
    at_edge, middle = column[entry], len(PROFILE) // 2
    # An edge cuts off this part of its entry, whose values fall evenly across its width.
    part = np.clip((edges - running[entry]) / weight[entry], 0, 1)
    width = np.zeros(entry.shape) if widths is None else widths[at_edge]
    at_edges = positions[at_edge] + (0.5 - part) * width
    figures = {"high": at_edges[:, 0], "median": at_edges[:, middle], "low": at_edges[:, -1]}
    if is_probability:
        share = np.clip(positions, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        positions, width = np.log(share / (1 - share)), width / (share * (1 - share))[at_edge]
    products = positions.take(column)
    products *= weight
    whole_entries = np.add.reduceat(products, entry.ravel()).reshape(entry.shape)[:, :-1]
    value = positions[at_edge]
    cut_off = (edges - running[entry]) * (value + (1 - part) * width / 2)
    across_entries = (whole_entries + np.diff(cut_off)) / np.diff(edges)
    within_one = value[:, 1:] + (1 - part[:, 1:] - part[:, :-1]) * width[:, 1:] / 2
    means = np.where(np.diff(entry) == 0, within_one, across_entries) - value[:, middle, None]
    return figures | dict(zip(PROFILE, np.clip(means, -LARGEST, LARGEST).T[::-1]), centre=value[:, middle])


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
