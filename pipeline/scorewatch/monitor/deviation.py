"""Is a series off its baseline by more than chance and its own daily wobble?

Arrays are [date, series], and NaN is unusable.
"""

from statistics import NormalDist

import numpy as np
from msgspec import Struct

from scorewatch.rows import Array

WINDOW = 7  # dates judged together, to catch slow decay
CALENDAR_EVIDENCE = NormalDist().inv_cdf(0.99)
FREAK = 8  # standard deviations at which one baseline date is taken for an incident of its own
FEWEST_DEGREES = 4
WEEKEND = np.arange(7) >= 5
# Which weekdays share a mean: all, weekdays and weekends, none.
CALENDARS = [np.ones((7, 7)), np.equal.outer(WEEKEND, WEEKEND).astype(float), np.eye(7)]


class Normal(Struct, frozen=True):
    """What a baseline says of each series."""

    mean: Array  # [weekday, series]
    dates: Array  # behind each mean
    scatter: Array  # the variance of one baseline date: sampling error, or more where the dates differ by more
    excess: Array  # the part of it that is not sampling error
    degrees: Array

    @classmethod
    def of(cls, value: Array, variance: Array, weekday: Array) -> "Normal":
        series = np.arange(value.shape[1])
        residual = value - cls._fitted(value, variance, weekday, CALENDARS[:2]).mean[weekday]
        worst = np.nan_to_num(np.abs(residual)).argmax(axis=0)
        others = value.copy()
        others[worst, series] = np.nan
        rest = cls._fitted(others, variance, weekday, CALENDARS[:2])
        distance = np.square(value[worst, series] - rest.mean[weekday[worst], series])
        freak = (distance > FREAK**2 * (rest.scatter + variance[worst, series])) & (rest.degrees >= 5)
        return cls._fitted(np.where(freak, others, value), variance, weekday, CALENDARS)

    @classmethod
    def _fitted(cls, value: Array, variance: Array, weekday: Array, calendars: list[Array]) -> "Normal":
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
                supported = (extra > 0) & (degrees >= 3) & (f_as_normal(ratio, extra, degrees) > CALENDAR_EVIDENCE)
                best = [np.where(supported, new, old) for new, old in zip((mean, dates, squares, degrees), best)]
            else:
                best = [mean, dates, squares, degrees]
        mean, dates, squares, degrees = best
        scatter = np.maximum(squares / np.maximum(degrees, 1), sampling)
        return cls(mean, dates, scatter, scatter - sampling, degrees)


class Deviation(Struct, frozen=True):
    expected: Array
    shift: Array
    evidence: Array  # as a standard normal deviate, unsigned
    window_shift: Array  # of the last few dates together
    window_evidence: Array


def deviation(value: Array, variance: Array, weekday: Array, normal: Normal, follows_within: float = 0) -> Deviation:
    """A t test against the baseline. With `follows_within`, what is expected follows changes smaller than that."""
    expected = normal.mean[weekday]
    if follows_within:
        level = np.zeros(value.shape[1])
        for date in range(len(value)):
            expected[date] += level
            step = value[date] - expected[date]
            level += 0.2 * np.where(np.abs(step) < follows_within, step, 0)
    shift, own = value - expected, variance + normal.excess
    of_mean = normal.scatter / normal.dates[weekday]
    degrees = np.maximum(normal.degrees, FEWEST_DEGREES)
    usable = ~np.isnan(shift + own)
    count = _trailing(usable)
    window_shift = _trailing(np.where(usable, shift, 0)) / count
    window_variance = _trailing(np.where(usable, own, 0)) / count**2 + _trailing(np.where(usable, of_mean, 0)) / count
    # Sampling error beyond the baseline's own is known, not estimated, so it adds degrees of freedom (Satterthwaite).
    daily_degrees = degrees * np.maximum(own / normal.scatter, 1) ** 2
    return Deviation(
        expected,
        shift,
        t_as_normal(shift / np.sqrt(own + of_mean), daily_degrees),
        window_shift,
        np.where(count > WINDOW // 2, t_as_normal(window_shift / np.sqrt(window_variance), degrees), 0),
    )


def critical(chance: float, direction: int) -> float:
    """The evidence that has this chance, shared between a date and its window, and between the sides tested."""
    return -NormalDist().inv_cdf(min(max(chance / (2 if direction else 4), 1e-300), 0.4))


def flagged(found: Deviation, effect: float, needed: Array, direction: int) -> Array:
    """Where a change is both large enough and beyond the `needed` evidence, on the date alone or over its window."""
    sign = direction or np.sign(found.shift)
    alone: Array = (found.shift * sign >= effect) & (found.evidence > needed)
    together = (found.window_shift * sign >= effect) & (found.window_evidence > needed)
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


# SciPy takes longer to import than these tests take to run, so tails go through two classic normal approximations.
def t_as_normal(t: Array, degrees: Array) -> Array:
    """Wallace's."""
    deviate: Array = (8 * degrees + 1) / (8 * degrees + 3) * np.sqrt(degrees * np.log1p(t**2 / degrees))
    return deviate


def f_as_normal(ratio: Array, numerator_degrees: Array, denominator_degrees: Array) -> Array:
    """Paulson's."""
    a, b, root = 2 / (9 * numerator_degrees), 2 / (9 * denominator_degrees), np.cbrt(ratio)
    deviate: Array = ((1 - b) * root - (1 - a)) / np.sqrt(b * root**2 + a)
    return deviate
