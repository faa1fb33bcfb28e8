"""Has a series ever moved by more than sampling explains? Until it has, no alert is raised on it.

That is asked of all dates at once, so a steady model is spared the test that goes date by date.
"""

import numpy as np

from scorewatch.arrays import Array

WINDOWS = (1, 3, 7, 21)  # dates


def has_varied(value: Array, variance: Array, effect: Array, errors: Array) -> Array:
    """[date, group]: whether by then the mean of some window has been off the mean of all the dates before it.

    It must be off by the group's `effect`, and by so many standard `errors`.
    """
    known = ~np.isnan(value + variance)
    count, total, spread = (_running(np.where(known, one, 0)) for one in (1.0, value, variance))
    varied = np.zeros(value.shape, bool)
    for window in WINDOWS:
        now, before = slice(window, None), slice(None, -window)
        inside, earlier = count[now] - count[before], count[before]
        gap = np.square((total[now] - total[before]) / inside - total[before] / earlier)
        error = (spread[now] - spread[before]) / np.square(inside) + spread[before] / np.square(earlier)
        varied[window - 1 :] |= (gap >= np.square(effect)) & (gap >= np.square(errors) * error)
    return np.asarray(np.logical_or.accumulate(varied))


def _running(values: Array) -> Array:
    """The sum of the dates before each, and last of all."""
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=sums[1:])
    return sums
