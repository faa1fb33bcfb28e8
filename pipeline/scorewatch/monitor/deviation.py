"""Is a series off its baseline by more than chance and its own daily variation?

Arrays are [date, series], and NaN is unusable. SciPy is imported where it is used, so that commands that judge
nothing do not wait for it.
"""

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array

WINDOW = 7  # dates judged together, to catch slow decay
CALENDAR_CHANCE = 0.01  # weekdays get means of their own only where an F test is this sure that they differ
OUTLIER = 8  # standard deviations at which one baseline date is taken for an incident of its own
FEWEST_DEGREES = 4  # with fewer, the tails of t are so heavy that nothing could be flagged
FOLLOWING_RATE = 0.2  # of each small step, so that an expected level catches up in about a week
WEEKEND = np.arange(7) >= 5
# Which weekdays share a mean: all, weekdays and weekends, none.
CALENDARS = [np.ones((7, 7)), np.equal.outer(WEEKEND, WEEKEND).astype(float), np.eye(7)]


class BaselineFit(Struct, frozen=True):
    """What a baseline says of each series."""

    mean: Array  # [weekday, series]
    dates: Array  # behind each mean
    scatter: Array  # the variance of one baseline date: sampling error, or more where the dates differ by more
    excess: Array  # the part of it that is not sampling error
    degrees: Array

    @classmethod
    def of(cls, value: Array, variance: Array, weekday: Array) -> "BaselineFit":
        """Fit the baseline's dates, without the worst of them if it is an outlier."""
        series = np.arange(value.shape[1])
        residual = value - cls._fitted(value, variance, weekday, CALENDARS[:2]).mean[weekday]
        worst = np.nan_to_num(np.abs(residual)).argmax(axis=0)
        others = value.copy()
        others[worst, series] = np.nan
        rest = cls._fitted(others, variance, weekday, CALENDARS[:2])
        distance = np.square(value[worst, series] - rest.mean[weekday[worst], series])
        outlier = (distance > OUTLIER**2 * (rest.scatter + variance[worst, series])) & (rest.degrees >= 5)
        return cls._fitted(np.where(outlier, others, value), variance, weekday, CALENDARS)

    @classmethod
    def _fitted(cls, value: Array, variance: Array, weekday: Array, calendars: list[Array]) -> "BaselineFit":
        from scipy.special import fdtrc

        usable = ~np.isnan(value)
        value, count = np.where(usable, value, 0), usable.sum(axis=0)
        sampling = np.where(usable, variance, 0).sum(axis=0) / count
        on_weekday = np.equal.outer(np.arange(7), weekday).astype(float)
        counts, sums = on_weekday @ usable, on_weekday @ value
        best: list[Array] = []
        for calendar in calendars:
            dates = calendar @ counts
            mean = calendar @ sums / dates
            squares = np.where(usable, np.square(value - mean[weekday]), 0).sum(axis=0)
            degrees = count - np.round(np.where(dates > 0, counts / dates, 0).sum(axis=0))
            if best:
                mean, dates = np.where(dates > 0, mean, best[0]), np.where(dates > 0, dates, best[1])
                extra = best[3] - degrees
                ratio = (best[2] - squares) / extra / np.maximum(squares / degrees, sampling)
                supported = (extra > 0) & (degrees >= 3) & (fdtrc(extra, degrees, ratio) < CALENDAR_CHANCE)
                best = [np.where(supported, new, old) for new, old in zip((mean, dates, squares, degrees), best)]
            else:
                best = [mean, dates, squares, degrees]
        mean, dates, squares, degrees = best
        scatter = np.maximum(squares / np.maximum(degrees, 1), sampling)
        return cls(mean, dates, scatter, scatter - sampling, degrees)


class Deviation(Struct, frozen=True):
    """How far each date is from what the baseline expects: alone, and together with the dates before it."""

    expected: Array
    shift: Array
    t: Array
    degrees: Array
    window_shift: Array
    window_t: Array
    window_degrees: Array


def deviation(value: Array, variance: Array, weekday: Array, fit: BaselineFit, follows_within: float = 0) -> Deviation:
    """A t test against the baseline. With `follows_within`, what is expected follows changes smaller than that."""
    expected = fit.mean[weekday]
    if follows_within:
        level = np.zeros(value.shape[1])
        for date in range(len(value)):
            expected[date] += level
            step = value[date] - expected[date]
            level += FOLLOWING_RATE * np.where(np.abs(step) < follows_within, step, 0)
    shift, own = value - expected, variance + fit.excess
    of_mean = fit.scatter / fit.dates[weekday]
    degrees = np.maximum(fit.degrees, FEWEST_DEGREES)
    usable = ~np.isnan(shift + own)
    count = _trailing(usable)
    window_shift = _trailing(np.where(usable, shift, 0)) / count
    window_variance = _trailing(np.where(usable, own, 0)) / count**2 + _trailing(np.where(usable, of_mean, 0)) / count
    # Sampling error beyond the baseline's own is known, not estimated, so it adds degrees of freedom (Satterthwaite).
    daily_degrees = degrees * np.maximum(own / fit.scatter, 1) ** 2
    return Deviation(
        expected,
        shift,
        shift / np.sqrt(own + of_mean),
        daily_degrees,
        window_shift,
        np.where(count > WINDOW // 2, window_shift / np.sqrt(window_variance), 0),
        np.broadcast_to(degrees, shift.shape),
    )


def flagged(found: Deviation, effect: float, chance: Array, direction: int) -> Array:
    """Where a change is both large enough and less likely than `chance`, on the date alone or over its window."""
    from scipy.special import stdtr

    # The chance is shared between a date and its window, and between the sides tested.
    tail = chance / (2 if direction else 4)
    sign = direction or np.sign(found.shift)
    alone: Array = found.shift * sign >= effect
    together = found.window_shift * sign >= effect
    # A tail is slow to compute, so only the changes that are large enough get one.
    for large, t, degrees in ((alone, found.t, found.degrees), (together, found.window_t, found.window_degrees)):
        at = np.nonzero(large)
        large[at] = stdtr(degrees[at], -np.abs(t[at])) < tail[at]
    if not together.any():
        return alone
    # One wild date must not keep its window flagged for a week.
    lasting = (
        np.where(sign > 0, _trailing(found.shift >= effect / 2), _trailing(found.shift <= -effect / 2)) > WINDOW // 2
    )
    flags: Array = alone | (together & lasting & (found.shift * sign >= effect / 2))
    return flags


def _trailing(values: Array) -> Array:
    running = values.cumsum(axis=0)
    running[WINDOW:] -= running[:-WINDOW].copy()
    return running


def t_as_normal(t: Array, degrees: Array) -> Array:
    """The unsigned normal deviate with the same tail as each t, so that unlike series can be ranked."""
    from scipy.special import ndtri, stdtr

    tail = stdtr(degrees, -np.abs(t))
    # Past 37 deviations the tail rounds to zero. The t itself is larger still, and keeps such series in order.
    return np.where(tail == 0, np.abs(t), -ndtri(tail))
