"""Runs, segments and sums of NumPy arrays, for the few modules that keep arrays private for speed.

The sums' rounding error does not grow with the rows. Added one by one, a million equal floats would all round the
same way, and their sum would be off by 1e-11.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
IN_A_ROW = 16_384  # floats that may be added one by one: the error stays near 1e-13


def run_bounds(*columns: Array) -> Array:
    """Where each run of equal rows starts, and last the number of rows."""
    opens = np.ones(len(columns[0]) + 1, bool)
    opens[1:-1] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        opens[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(opens)


def spans(starts: Array, stops: Array) -> Array:
    """Every position from each start up to its stop."""
    sizes = stops - starts
    positions: Array = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return positions


def sums_at(place: Array, size: int, *terms: Array) -> Array:
    """[count of rows, then each term's sum, place]. The sums of crowded places are banked after each block."""
    if not terms and place.itemsize == 1:
        return _count_of_bytes(place, size)[None]
    place, sums = place.astype(np.intp, copy=False), np.zeros((1 + len(terms), size))
    np.add.at(sums[0], place, 1.0)
    crowded = np.flatnonzero(sums[0] > IN_A_ROW)
    banked, step = np.zeros((len(sums), len(crowded))), IN_A_ROW if len(crowded) else len(place) + 1
    for start in range(0, len(place), step):
        for total, term in zip(sums[1:], terms):
            np.add.at(total, place[start : start + step], term[start : start + step].astype(float, copy=False))
        banked += sums[:, crowded]
        sums[:, crowded] = 0
    sums[:, crowded] = banked
    return sums


def sums_where_filled(place: Array, size: int, *terms: Array) -> tuple[Array, Array]:
    """The places that have rows, rising, and their `sums_at`. Memory follows the rows, however large the `size`."""
    if size > 4 * len(place):
        filled, place = np.unique(place, return_inverse=True)
        return filled, sums_at(place, len(filled), *terms)
    sums = sums_at(place, size, *terms)
    filled = np.flatnonzero(sums[0] > 0)
    return filled, sums.take(filled, axis=1)


def _count_of_bytes(place: Array, size: int) -> Array:
    """Two rows at a time, which takes a third as long."""
    even, width = len(place) // 2 * 2, min(size, 256)
    pairs = np.bincount(place[:even].view(np.uint16), minlength=256 * width).reshape(width, 256)
    counts = np.bincount(place[even:], minlength=size).astype(float)
    counts[:width] += pairs.sum(axis=1) + pairs.sum(axis=0)[:width]
    return counts


def sums_between(values: Array, bounds: Array) -> Array:
    """The sum of each segment. `reduceat` pays dearly for each, so short ones are scattered instead."""
    if len(bounds) > len(values):
        return values
    if len(bounds) * 8 < len(values):
        return np.add.reduceat(values, bounds[:-1])
    opens = np.zeros(len(values), np.intp)
    opens[bounds[1:-1]] = 1
    sums: Array = sums_at(opens.cumsum(out=opens), len(bounds) - 1, values)[1]
    return sums


def sums_before(values: Array, starts: Array) -> Array:
    """The sum of each element's predecessors in its segment. Integers add several times faster than floats.

    Each segment opens by taking the previous one's sum back out, so a light group that
    follows a heavy one keeps its precision. Long segments of floats are added up in parts.
    """
    long = values.dtype.kind == "f" and np.diff(starts).max() > IN_A_ROW
    parts = np.union1d(starts, np.arange(0, len(values), IN_A_ROW)) if long else starts
    shifted, firsts = np.empty_like(values), parts[:-1]
    shifted[1:] = values[:-1]
    shifted[firsts] = 0
    if len(firsts) > 1:
        shifted[firsts[1:]] = -np.add.reduceat(shifted, firsts, dtype=values.dtype)[:-1]
    np.cumsum(shifted, out=shifted)
    residue = shifted[firsts]
    if long:
        residue -= sums_before(np.add.reduceat(values, firsts), np.searchsorted(parts, starts))
    if residue.any():
        shifted -= np.repeat(residue, np.diff(parts))
    return shifted
