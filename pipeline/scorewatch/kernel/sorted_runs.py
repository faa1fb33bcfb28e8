"""Numeric features sorted within each cell, and searches in many spans of them at once.

A *run* is as many rows as fit in memory together. Most tasks have one.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from scorewatch import arrays
from scorewatch.arrays import Array, sums_before
from scorewatch.kernel.columns import Columns

# An infinite value counts as this one, which leaves means and distances finite.
INFINITY = float(np.finfo(np.float32).max) / 2


class Spans(Struct, frozen=True):
    """Stretches of one run. Each is sorted, and belongs to an `owner`: a group's feature, or one of its bins."""

    owner: Array
    start: Array
    stop: Array

    def only(self, mask: Array) -> "Spans":
        kept = np.flatnonzero(mask)
        return Spans(self.owner.take(kept), self.start.take(kept), self.stop.take(kept))

    @classmethod
    def joined(cls, parts: Sequence["Spans"]) -> "Spans":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__struct_fields__))


def sorted_run(features: Sequence[Array], order: Array, bounds: Array, weight: Array | None) -> Columns:
    """One feature after another, each in the `order` of its cells and rising within them. NaN comes last.

    With weights, there is also each value's `weight` and the weight `before` it in its cell.
    """
    values = np.empty((len(features), len(order)), features[0].dtype)
    for own, feature in zip(values, features):
        feature.take(order, out=own, mode="wrap")
    if np.isinf(values).any():
        np.nan_to_num(values, copy=False, nan=np.nan, posinf=INFINITY, neginf=-INFINITY)
    if weight is None:
        for start, stop in itertools.pairwise(bounds.tolist()):
            values[:, start:stop].sort()
        return {"value": values.ravel()}
    places = np.empty(values.shape, np.intp)
    for start, stop in itertools.pairwise(bounds.tolist()):
        places[:, start:stop] = values[:, start:stop].argsort() + start
    weights = weight.take(order).take(places)
    return {
        "value": np.take_along_axis(values, places, 1).ravel(),
        "weight": weights.ravel(),
        "before": np.concatenate([sums_before(own, bounds) for own in weights]),
    }


def first_reaching(values: Array, spans: Spans, limits: Array) -> Array:
    """In each span, where the values stop being below its limit: a bisection of all of them at once."""
    # Each step halves what is left of every span. Arithmetic is several times quicker here than a branch.
    found, left = spans.start.copy(), spans.stop - spans.start
    for _ in range(int(left.max(initial=1) - 1).bit_length()):
        half = left >> 1
        left -= half
        half *= values.take(found + half, mode="wrap") < limits
        found += half
    found += values.take(found) < limits
    return found


def masses(run: Columns, spans: Spans) -> Array:
    """The weight of each span, nearly. None may be empty."""
    if "weight" not in run:
        return np.asarray(spans.stop - spans.start, float)
    last = spans.stop - 1
    mass: Array = run["before"].take(last) - run["before"].take(spans.start) + run["weight"].take(last)
    return mass


class SpanSums:
    """Adds up any column of a run for each owner of some spans. They may overlap, and yet the run is read only once."""

    def __init__(self, spans: Spans, size: int, owners: int) -> None:
        is_cut = np.zeros(size + 1, bool)
        is_cut[spans.start] = is_cut[spans.stop] = True
        cuts = np.flatnonzero(is_cut)
        numbers = np.empty(size + 1, np.int32)
        numbers[cuts] = np.arange(len(cuts))
        first, last = numbers.take(spans.start), numbers.take(spans.stop)
        self._cuts, self._owners = cuts[cuts < size], owners
        self._pieces, self._owner = arrays.spans(first, last), spans.owner.repeat(last - first)

    def of(self, column: Array) -> Array:
        between_cuts = np.add.reduceat(column, self._cuts, dtype=float)
        return np.bincount(self._owner, between_cuts.take(self._pieces), self._owners)
