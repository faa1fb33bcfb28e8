"""A feature's rows of `drift`: each date and group against its baseline, and against the date before.

Every group has bins or categories of its own, so they are compared pair by pair. The cost follows the stored counts,
however many groups there are and however far a feature moves.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds, spans
from scorewatch.categories import RARE, rows_needed, rows_sure_to_be_named
from scorewatch.monitor import curve_distances
from scorewatch.monitor.curves import DOUBT, END, NULLS, SIZE, TOTAL, Curves, bounds_of, cumulative, keys_of, spread
from scorewatch.monitor.drift import frame_of
from scorewatch.monitor.fixed_bins import in_fixed_bins
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.monitor.stored_features import Categories, Numbers

POINTS_AT_ONCE = 100_000  # so that the work stays in the processor's cache
Figures = dict[str, Array]


class _Feature(NamedTuple):
    """A feature's curve for each row of `metrics` that has any weight."""

    rows: Array  # rising
    curves: Curves
    is_numeric: bool
    distances: Callable[[Curves, Curves], Figures]
    points_of: Callable[[Array], Array]  # of some days: the key of each point that their groups' sums need


def measure(counts: Numbers | Categories, history: History, period: BaselinePeriod, days: Array) -> list[pl.DataFrame]:
    """The rows for some days. The counts also cover the baseline and the day before."""
    follows = (days > history.first_own) & (history.raw[days - 1] == history.raw[days])
    found: dict[str, list[Figures]] = {"baseline": [], "previous": []}
    with np.errstate(divide="ignore", invalid="ignore"):
        for feature, against_baseline, against_previous in _versions(counts, history, period, days):
            found["baseline"] += _against_baseline(feature, history, period.baseline, days[against_baseline])
            found["previous"] += _against_previous(feature, history, days[against_previous & follows])
    return [
        frame_of(figures, feature=counts.feature, reference=reference)
        for reference, parts in found.items()
        for figures in parts
    ]


def _versions(
    counts: Numbers | Categories, history: History, period: BaselinePeriod, days: Array
) -> Iterator[tuple[_Feature, Array, Array]]:
    """The curves to use, with masks of the days that they serve. Where either side has fixed bins, both must."""
    if isinstance(counts, Categories):
        every = np.ones(len(days), bool)
        yield _of_categories(counts, history), every, every
        return
    fixed = counts.has_fixed_bins
    coarse = fixed[days] | fixed[period.baseline].any(), fixed[days] | fixed[days - 1]
    if not np.all(coarse):
        yield _of_numbers(counts.bins, counts.nulls, history), ~coarse[0], ~coarse[1]
    if np.any(coarse):
        yield _of_numbers(in_fixed_bins(counts.bins, evenly=True), counts.nulls, history), *coarse


def _figures(history: History, filled: pl.DataFrame, nulls: pl.DataFrame) -> tuple[Array, Array]:
    """The rows of `metrics` that have any weight, and the figures of their curves but for the doubt."""
    size = history.metrics.height
    weights = [np.bincount(part["row"].to_numpy(), part["weight"].to_numpy(), size) for part in (filled, nulls)]
    rows = np.flatnonzero(weights[0] + weights[1] > 0)
    figures = np.zeros((4, len(rows)))
    figures[[TOTAL, NULLS, SIZE]] = [one.take(rows) for one in (*weights, history.figure("n_effective_valid"))]
    return rows, figures


def _of_numbers(bins: pl.DataFrame, nulls: pl.DataFrame, history: History) -> _Feature:
    bins = bins.filter(bins["weight"] > 0)
    rows, figures = _figures(history, bins, nulls)
    row, low, high, mean, weight = (
        bins[name].to_numpy() for name in ("row", "value_low", "value_high", "mean", "weight")
    )
    curve = np.searchsorted(rows, row)
    np.maximum.at(figures[DOUBT], curve, weight * ((low < mean) & (mean < high)))

    def points_of(days: Array) -> Array:
        """Bins recur from date to date, so these are few: the bins' edges, and where their rows lie on average."""
        own = bins.with_columns(group=history.group.take(row)).filter(np.isin(history.day, days).take(row))
        pooled = own.group_by("group", "value_low", "value_high").agg(pl.mean("mean"))
        group, *edges, middle = (column.to_numpy() for column in pooled)
        ends = spread(edges[0], edges[1], edges[0] / 2 + edges[1] / 2)
        groups = np.unique(history.group[rows[np.isin(history.day[rows], days)]])
        outer = [keys_of(groups, np.full(len(groups), end)) for end in (-END, END)]
        return np.concatenate([*(keys_of(group, x) for x in (*ends, *spread(edges[0], edges[1], middle))), *outer])

    curves = cumulative(curve, *spread(low, high, mean), weight, figures)
    return _Feature(rows, curves, True, curve_distances.of_numbers, points_of)


def _of_categories(stored: Categories, history: History) -> _Feature:
    is_null = stored.counts["column"] == len(stored.names)
    counts = stored.counts.filter(~is_null & (stored.counts["weight"] > 0))
    rows, figures = _figures(history, counts, stored.counts.filter(is_null))
    row, column, n, weight = (counts[name].to_numpy() for name in ("row", "column", "n", "weight"))
    curve, rare = np.searchsorted(rows, row), stored.names.index(RARE) if RARE in stored.names else -1

    at = np.flatnonzero(column == rare)
    day_rows = (history.overall("n_rows") - history.overall("n_invalid")).take(history.day.take(row[at]))
    most = np.minimum(n[at], rows_needed(day_rows))
    figures[DOUBT, curve[at]] = rows_sure_to_be_named(most) * weight[at] / n[at]

    def points_of(days: Array) -> Array:
        own = np.isin(history.day, days).take(row)
        return keys_of(history.group.take(row[own]), column[own])

    curves = Curves(bounds_of(np.bincount(curve, minlength=len(rows))), column.astype(float), weight, figures)
    return _Feature(rows, curves, False, partial(curve_distances.of_categories, rare=rare), points_of)


def _compared(feature: _Feature, own: Array, references: Curves, theirs: Array) -> Iterator[Figures]:
    """Some of the feature's curves, each against one of the references that has any weight."""
    has_weight = references.figures[TOTAL, theirs] + references.figures[NULLS, theirs] > 0
    own, theirs = own[has_weight], theirs[has_weight]
    points = (feature.curves.sizes.take(own) + references.sizes.take(theirs)).cumsum()
    bounds = run_bounds(points // POINTS_AT_ONCE) if len(own) else ()
    for part in map(slice, bounds, bounds[1:]):
        figures = feature.distances(feature.curves.take(own[part]), references.take(theirs[part]))
        yield figures | {"row": feature.rows.take(own[part])}


def _against_previous(feature: _Feature, history: History, days: Array) -> Iterator[Figures]:
    day, groups = history.day.take(feature.rows), history.groups.height
    place = day * groups + history.group.take(feature.rows)  # rising, as the rows are
    before = np.searchsorted(place, place - groups)
    own = np.flatnonzero(np.isin(day, days) & (place.take(before) == place - groups))
    return _compared(feature, own, feature.curves, before.take(own))


def _against_baseline(feature: _Feature, history: History, baseline: Array, days: Array) -> Iterator[Figures]:
    """A day inside the baseline is compared with the part of it that came before."""
    day, group = history.day.take(feature.rows), history.group.take(feature.rows)
    in_baseline, is_judged = np.isin(day, baseline), np.isin(day, days)
    # A group that comes on one date only has nothing to be compared with.
    recurs = np.bincount(group[in_baseline | is_judged], minlength=history.groups.height) > 1
    groups = np.intersect1d(group[in_baseline & recurs.take(group)], group[is_judged])
    if not len(groups):
        return
    # The baseline's curves are added up at points that they share. From here on a group is its place in `groups`.
    points = feature.points_of(baseline)
    points = np.unique(points[np.isin(points.real.astype(np.intp), groups)])
    bounds = np.append(np.searchsorted(points.real, groups), len(points))
    x, sizes, place = points.imag.copy(), np.diff(bounds), np.searchsorted(groups, group)
    is_wanted = groups.take(place, mode="clip") == group
    so_far = Curves(bounds, x, np.zeros(len(x)), np.zeros((4, len(groups))))
    step = max(1, POINTS_AT_ONCE // (len(x) + len(groups)))
    for some in (baseline[start : start + step] for start in range(0, len(baseline), step)):
        own = np.flatnonzero(np.isin(day, some) & is_wanted)
        turn = np.searchsorted(some, day.take(own))
        # The sums before each of these days, and last the sums after them all.
        y, figures = np.zeros((len(some) + 1, len(x))), np.zeros((4, len(some) + 1, len(groups)))
        y[0], figures[:, 0] = so_far.y, so_far.figures
        figures[:, turn + 1, place.take(own)] = feature.curves.figures[:, own]
        at = spans(bounds.take(place[own]), bounds.take(place[own] + 1))
        y[(turn + 1).repeat(sizes.take(place[own])), at] = _values(feature, own, sizes.take(place[own]), x.take(at))
        y, figures = y.cumsum(axis=0), figures.cumsum(axis=1)
        so_far = Curves(bounds, x, y[-1], figures[:, -1])
        if (judged := is_judged.take(own)).any():
            sums = Curves(bounds_of(np.tile(sizes, len(y))), np.tile(x, len(y)), y.ravel(), figures.reshape(4, -1))
            yield from _compared(feature, own[judged], sums, (turn * len(groups) + place.take(own))[judged])
    later = np.flatnonzero(is_judged & is_wanted & ~in_baseline)
    yield from _compared(feature, later, so_far, place.take(later))


def _values(feature: _Feature, own: Array, sizes: Array, x: Array) -> Array:
    """Some of the feature's curves, each at so many of the x."""
    curves, curve = feature.curves.take(own), np.arange(len(own)).repeat(sizes)
    point = np.searchsorted(curves.keys(), keys_of(curve, x), side="right") - 1
    return curves.between(point, x) if feature.is_numeric else curves.at(point, x, curve)
