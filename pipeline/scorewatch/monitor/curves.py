"""Many distributions of unlike lengths in flat arrays, so that they can all be added up or compared at once.

A number's *curve* is its cumulative weight at some points, with straight lines between them. A categorical
feature's has the weight of each category, at the category's column.

NumPy sorts and searches complex numbers by their real part and then their imaginary one. `curve + 1j * x` is thus a
key with which one call works within every curve.
"""

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array, spans, sums_before

END = 1e301  # beyond every value. A number's curve runs from -END to END
# Each curve's figures, all of which add up over dates.
TOTAL, NULLS, SIZE, DOUBT = range(4)


class Curves(Struct, frozen=True):
    """The `figures` are the weight of the values and of the nulls, the effective rows, and the weight in doubt.

    For a number, what is in doubt is its heaviest bin of several values. For categories it is the weight below which
    one may have been counted among the rare values.
    """

    bounds: Array  # where each curve's points start, and last their number
    x: Array  # rising within each curve
    y: Array
    figures: Array  # [figure, curve]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    def take(self, curves: Array) -> "Curves":
        starts, stops = self.bounds.take(curves), self.bounds.take(curves + 1)
        points = spans(starts, stops)
        return Curves(bounds_of(stops - starts), self.x.take(points), self.y.take(points), self.figures[:, curves])

    def keys(self) -> Array:
        return keys_of(np.arange(len(self)).repeat(self.sizes), self.x)

    def between(self, point: Array, x: Array) -> Array:
        """A number's cumulative weight at each x, given the last of its points that is not above it."""
        start, low = self.x.take(point), self.y.take(point)
        stop, high = self.x.take(point + 1, mode="clip"), self.y.take(point + 1, mode="clip")
        part = np.divide(x - start, stop - start, out=np.zeros(len(x)), where=x > start)
        weight: Array = low + (high - low) * part
        return weight

    def at(self, point: Array, x: Array, curve: Array) -> Array:
        """The same for categories: the weight of each x in its `curve`, or 0."""
        if not len(self.x):
            return np.zeros(len(x))
        is_own = (point >= self.bounds.take(curve)) & (self.x.take(point, mode="clip") == x)
        weight: Array = self.y.take(point, mode="clip") * is_own
        return weight


def bounds_of(sizes: Array) -> Array:
    """Where each of some consecutive runs starts, and last their total length."""
    return np.append(0, sizes.cumsum())


def keys_of(curve: Array, x: Array) -> Array:
    """Keys that sort by curve and then by x, since that is how NumPy orders complex numbers."""
    keys = np.empty(len(x), complex)
    keys.real, keys.imag = curve, x
    return keys


def spread(low: Array, high: Array, mean: Array) -> tuple[Array, Array]:
    """Where a bin's rows are taken to lie, evenly: the widest range inside it that has their mean for its middle.

    A single value is spread from the float before it, so that every curve is continuous.
    """
    reach = np.maximum(np.minimum(mean - low, high - mean), 0)
    stop = np.where(low < high, np.clip(mean + reach, low, np.nextafter(high, -np.inf)), high)
    return np.minimum(np.maximum(mean - reach, low), np.nextafter(stop, -np.inf)), stop


def cumulative(curve: Array, start: Array, stop: Array, weight: Array, figures: Array) -> Curves:
    """A number's curves, from the ranges of their bins in order. The figures gain their totals."""
    bins = np.bincount(curve, minlength=figures.shape[1])
    bounds = bounds_of(2 * bins + 2)
    x, y = np.full(bounds[-1], END), np.zeros(bounds[-1])
    x[bounds[:-1]] = -END
    first = 2 * (np.arange(len(curve)) + curve) + 1
    x[first], x[first + 1] = start, stop
    if len(curve):
        y[first + 1] = sums_before(weight, bounds_of(bins[bins > 0])) + weight
        y[first] = y[first - 1]
    y[bounds[1:] - 1] = figures[TOTAL] = y[bounds[1:] - 2]
    # Rounding to float32 can take a single value a hair's breadth into the next bin.
    if (x[first] < x[first - 1]).any():
        x = np.maximum.accumulate(keys_of(np.arange(len(bins)).repeat(np.diff(bounds)), x)).imag
    return Curves(bounds, x, y, figures)


def merged(left: Curves, right: Curves) -> tuple[Array, Array, Array, Array]:
    """The distinct points of each pair of curves: the pair, the x, and each side's last point that is not above it."""
    keys = np.concatenate([left.keys(), right.keys()])
    order = keys.argsort(kind="stable")  # which merges two sorted runs in one pass
    keys = keys.take(order)
    last = np.flatnonzero(np.append(keys[1:] != keys[:-1], True)[: len(keys)])
    from_left = (order < len(left.x)).cumsum().take(last)
    return keys.real.take(last).astype(np.intp), keys.imag.take(last), from_left - 1, last - from_left
