"""What is normal for a series, learnt from its healthy dates.

Arrays are [date, series], with NaN for a date that is not to be learnt from. Series 0 is the model as a whole.
"""

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array

MAD_TO_DEVIATION = 1.4826  # for normal errors
LAGS = (7, 10, 14, 21)  # dates apart, at which they are taken to be independent
WILD = 3.5  # deviations at which a date's part is cut off, so that one storm does not set the scale
MOST_CORRELATION = 0.6  # any more, and a slow decay would pass for days that are merely alike
# Differences overlap and are cut off, so they tell the scale as well as this share of independent dates would.
DEGREES_PER_DATE = 0.75
FEWEST_DEGREES = 4  # with fewer, the tails of t are so heavy that a short baseline could flag nothing
MOST_DEGREES = 30  # real dates have heavier tails than the normal, however many have been seen


class Normal(Struct):
    """What to expect of each series, and how far a healthy date may be from that."""

    level: Array
    weekdays: Array  # [weekday, series]: what each adds to the level
    excess: Array  # the variance of a date beyond its sampling error; for a slice, of its gap to the whole
    sampling: Array  # the usual variance from sampling
    correlation: Array  # between one date and the next
    degrees: Array  # of freedom behind the variance
    dates: Array  # that it was learnt from

    @classmethod
    def unknown(cls, series: int) -> "Normal":
        nothing = np.full(series, np.nan)
        return cls(nothing, np.zeros((7, series)), *(np.full(series, float(start)) for start in (0, 0, 0, 1, 0)))

    def update(self, series: Array, learnt: "Normal", wanted: Array) -> None:
        """Take over what was `learnt` of some series, for the `wanted` ones among them."""
        for name in self.__struct_fields__:
            getattr(self, name)[..., series[wanted]] = getattr(learnt, name)[..., wanted]


def learn(value: Array, variance: Array, ordinals: Array, counts_for_level: Array) -> Normal:
    """The normal of each series. Only the dates that are marked in `counts_for_level` set its level.

    The scale comes from differences between dates, which a trend or a past change of level hardly touches.
    """
    usable = ~np.isnan(value)
    dates, weekday = usable.sum(axis=0), (ordinals - 1) % 7
    weekdays = _weekday_effects(value, ordinals)
    residual = value - weekdays[weekday]
    recent = np.where(counts_for_level, residual, np.nan)
    centre = median(recent)
    reach = WILD * MAD_TO_DEVIATION * median(np.abs(recent - centre))
    level = centre + _mean(np.clip(recent - centre, -reach, reach))

    # A slice is judged against the model on the same date, so what they share is no part of its variation.
    residual[:, 1:] -= residual[:, :1]
    sampling = _mean(np.where(usable, variance, np.nan))
    packed = np.take_along_axis(residual, np.argsort(~usable, axis=0, kind="stable"), axis=0)
    near = _half_square(packed[1:] - packed[:-1], sampling)
    far = _half_square(np.concatenate([packed[lag:] - packed[:-lag] for lag in LAGS]), sampling)
    total = np.fmax(np.fmax(near, far), sampling)
    correlation = np.nan_to_num(np.clip(1 - np.fmax(near, sampling) / total, 0, MOST_CORRELATION))
    return Normal(
        level=level,
        weekdays=weekdays,
        excess=total * (1 + 1 / counts_for_level.sum(axis=0)) - sampling,
        sampling=sampling,
        correlation=correlation,
        # The part that is sampling error is known, not estimated, so it adds degrees of freedom.
        degrees=np.clip(DEGREES_PER_DATE * dates * (1 + np.nan_to_num(sampling / total)), FEWEST_DEGREES, MOST_DEGREES),
        dates=dates,
    )


def _weekday_effects(value: Array, ordinals: Array) -> Array:
    """[weekday, series]: the usual gap to the rest of the week, shrunk as far as it could be chance."""
    weeks, week = np.unique((ordinals - 1) // 7, return_inverse=True)
    calendar = np.full((7, len(weeks), value.shape[1]), np.nan)
    calendar[(ordinals - 1) % 7, week] = value
    # A week of which little is known says little about its weekdays.
    known = np.count_nonzero(~np.isnan(calendar), axis=0)
    gaps = np.where(2 * known > known.max(axis=0), calendar - median(calendar), np.nan).swapaxes(0, 1)
    effects, seen = median(gaps), np.count_nonzero(~np.isnan(gaps), axis=0)
    noise = _half_square((gaps[1:] - gaps[:-1]).reshape(-1, value.shape[1]), 0) * (np.pi / 2) / seen
    effects -= _mean(effects)
    real = np.maximum(_mean(np.square(effects)) - _mean(np.where(seen > 0, noise, np.nan)), 0)
    shrunk: Array = np.nan_to_num(effects * real / (real + noise))
    return shrunk


def _half_square(differences: Array, floor: Array | float) -> Array:
    """The variance of one date, from differences between two. Wild ones are cut off, but never within `floor`."""
    squares = np.square(differences) / 2
    rough = np.fmax(median(squares) * MAD_TO_DEVIATION**2, floor)
    return _mean(np.minimum(squares, WILD**2 * rough))


def quantile(values: Array, level: float) -> Array:
    """Along the first axis, passing over NaN. NumPy's own takes one column at a time, which is far slower."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    ordered = np.sort(values.reshape(len(values), -1), axis=0)
    place = np.maximum(len(ordered) - 1 - np.isnan(ordered).sum(axis=0), 0) * level
    below, columns = place.astype(np.intp), np.arange(ordered.shape[1])
    low, high = ordered[below, columns], ordered[np.ceil(place).astype(np.intp), columns]
    found: Array = (low + (high - low) * (place - below)).reshape(values.shape[1:])
    return found


def median(values: Array) -> Array:
    """The `quantile` at one half."""
    return quantile(values, 0.5)


def _mean(values: Array) -> Array:
    known = ~np.isnan(values)
    mean: Array = np.where(known, values, 0).sum(axis=0) / known.sum(axis=0)
    return mean
