"""Numeric features as releases up to 0.3.0 counted them, in the same bins for all: each under 0.8% wide.

A date is compared with such a one at the coarser of their two resolutions. Else the change of bins would be drift.
"""

import numpy as np
import polars as pl

from scorewatch.monitor.history import BASELINE_DATES, BaselinePeriod, History
from scorewatch.monitor.stored_features import WHOLE, Numbers, in_order

FIXED_BITS = 16  # of a float32: dropping these gave a value's bin
LARGEST = float(np.finfo(np.float32).max) / 2  # larger values counted as this one
LEARNING_DATES = BASELINE_DATES + 7  # alerts learn once a week, so after this many they judge a series for sure
BLURRED_SHARE = 0.1  # a feature with more than this in one bin of several values is hardly seen through such bins


def in_fixed_bins(bins: pl.DataFrame, evenly: bool = False) -> pl.DataFrame:
    """The same with no bin narrower than the fixed ones, so that dates of both kinds compare fairly.

    With `evenly`, the rows of a fixed bin are taken to fill it. Its mean would make a sharp edge where there is none.
    """
    low, high, mean, weight = (bins[name].to_numpy() for name in ("value_low", "value_high", "mean", "weight"))
    code = np.clip(mean, -LARGEST, LARGEST).astype(np.float32).view(np.uint32) >> FIXED_BITS
    near, far = (((code + step) << FIXED_BITS).view(np.float32).astype(float) for step in (0, 1))
    narrow = high - low <= np.abs(far - near)
    inside = near / 2 + far / 2 if evenly else np.clip(mean, -LARGEST, LARGEST).astype(np.float32)
    widened = {
        "row": bins["row"],
        "value_low": np.where(narrow, np.minimum(near, far), low),
        "value_high": np.where(narrow, np.maximum(near, far), high),
        "mean": np.where(narrow, inside, mean),
        "weight": weight,
    }
    merged = pl.DataFrame(widened).filter(pl.col("weight") > 0).group_by("row", "value_low", "value_high")
    # Measured from the bin's edge, the mean of values that all lie on that edge is exactly the edge.
    edge = pl.when(pl.col("value_low") >= 0).then("value_low").otherwise("value_high")
    mean_value = edge.first() + ((pl.col("mean") - edge) * pl.col("weight")).sum() / pl.sum("weight")
    return in_order(merged.agg(mean_value.alias("mean"), pl.sum("weight")), "mean")


def comparable(stored: Numbers, history: History, period: BaselinePeriod) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The bins and the nulls that alerts go by.

    They are as coarse as the baseline's. If that blurs the feature, its old dates are left out as soon as there are
    enough new ones to learn from.
    """
    fixed = stored.has_fixed_bins
    if not fixed.any():
        return stored.bins, stored.nulls
    if fixed[period.baseline].any():
        coarse = in_fixed_bins(stored.bins)
        if not (_is_blurred(coarse, history, period) and _can_learn_anew(history, period, int(period.days[-1]))):
            return coarse, stored.nulls
    bins, nulls = (part.filter(~fixed[history.day[part["row"].to_numpy()]]) for part in (stored.bins, stored.nulls))
    return bins, nulls


def outgrown(history: History, period: BaselinePeriod, since: int) -> bool:
    """Whether it is on this day or later that enough new dates have come for `comparable` to leave old ones out."""
    if not _holds_bins(history, int(period.baseline[-1]), fitted=False):
        return False
    return _can_learn_anew(history, period, int(period.days[-1])) and not _can_learn_anew(history, period, since - 1)


def _is_blurred(bins: pl.DataFrame, history: History, period: BaselinePeriod) -> bool:
    usual = bins.filter(np.isin(bins["row"].to_numpy(), history.whole[period.baseline]))
    several = usual.filter((pl.col("value_low") < pl.col("mean")) & (pl.col("mean") < pl.col("value_high")))
    weights = several.group_by("value_low").agg(pl.sum("weight"))["weight"].to_numpy()
    return bool(weights.max(initial=0) > BLURRED_SHARE * usual["weight"].to_numpy().sum())


def _can_learn_anew(history: History, period: BaselinePeriod, last: int) -> bool:
    first = last - LEARNING_DATES
    return bool(first >= period.days[0]) and _holds_bins(history, first, fitted=True)


def _holds_bins(history: History, day: int, fitted: bool) -> bool:
    is_such = pl.col("mean").is_not_null() & (pl.col("fitted").is_not_null() == fitted)
    return history.read("feature_counts", [], [day], WHOLE & is_such).height > 0
