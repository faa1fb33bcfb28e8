"""Widen the estimates' bands to the error that estimates have had on earlier dates.

Sampling is the smaller part of that error: how labels follow scores changes from date to date, and slice to slice.
"""

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.monitor.history import History
from scorewatch.results.tables import ESTIMATED

ERROR_DATES = 56  # the latest whose labels were in: enough to hold a few storms
MOSTLY_LABELLED = 0.5  # of the usual coverage. A storm costs labels too, and its error is the one that matters most
FEWEST_ERRORS = 5  # with fewer of its own, a slice takes the whole model's


def widened(fresh: pl.DataFrame, history: History, days: Array) -> pl.DataFrame:
    """The `fresh` estimates of consecutive `days`, by `row`. Those of earlier days must be stored already."""
    from scipy.special import stdtrit

    usable = np.flatnonzero(
        history.covered | (history.overall("label_coverage") > MOSTLY_LABELLED * history.usual_coverage)
    )
    usable = usable[usable >= history.first_own]
    stops = history.known_on(days, usable)
    starts = np.maximum(stops - ERROR_DATES, 0)
    usable, starts, stops = usable[starts[0] : stops[-1]], starts - starts[0], stops - starts[0]
    if len(usable) < FEWEST_ERRORS:
        return fresh
    rows = fresh["row"].to_numpy()
    stored = [history.read("estimates", ESTIMATED, usable[usable < days[0]])] if usable[0] < days[0] else []
    past = np.concatenate([frame["row"].to_numpy() for frame in (*stored, fresh)])
    is_known = np.isin(history.day[past], usable)
    past = past[is_known]

    # Column 0 is the whole, and the last stands for every group with too few dates.
    enough = np.bincount(history.group[past], minlength=history.groups.height) >= FEWEST_ERRORS
    enough[0] = True
    width = int(enough.sum()) + 1
    column = np.where(enough, enough.cumsum() - 1, width - 1)
    # The grid of [usable day, column] opens with an empty line, so that a window is a difference of running sums.
    place = (np.searchsorted(usable, history.day[past]) + 1) * width + column[history.group[past]]
    day, own = history.day[rows] - days[0], column[history.group[rows]]
    quantiles = stdtrit(np.arange(ERROR_DATES + 1), 0.975)

    def in_window(values: Array) -> Array:
        running = np.bincount(place, values, (len(usable) + 1) * width).reshape(-1, width).cumsum(axis=0)
        running[:, -1] = 0
        return np.asarray(running[stops] - running[starts])

    bounds = []
    for name in ESTIMATED:
        error = (
            history.figure(name)[past] - np.concatenate([one[name].to_numpy() for one in (*stored, fresh)])[is_known]
        )
        count, squares = in_window(~np.isnan(error)).astype(np.intp), in_window(np.nan_to_num(error) ** 2)
        reach = np.where(count >= FEWEST_ERRORS, quantiles[count] * np.sqrt(np.maximum(squares, 0) / count), np.nan)
        reach = np.where(np.isnan(reach), reach[:, :1], reach)[day, own]
        estimate, low, high = (fresh[name + end].to_numpy() for end in ("", "_low", "_high"))
        bounds.append(pl.Series(f"{name}_low", np.fmin(low, np.maximum(estimate - reach, 0)), nan_to_null=True))
        bounds.append(pl.Series(f"{name}_high", np.fmax(high, np.minimum(estimate + reach, 1)), nan_to_null=True))
    for bound in bounds:
        fresh.replace_column(fresh.get_column_index(bound.name), bound)
    return fresh
