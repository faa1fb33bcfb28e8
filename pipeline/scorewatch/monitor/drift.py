"""The score's rows of `drift`: how far each date is from the baseline, and from the date before."""

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.monitor import distances
from scorewatch.monitor.dense import dense_blocks
from scorewatch.monitor.distances import Cdfs
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import BaselinePeriod, History


def days_needed(history: History, period: BaselinePeriod, days: Array) -> Array:
    """The days whose counts `measure` needs: these, their baseline, and the day before if it is on the same scale."""
    needed = {*period.baseline, *days}
    if days[0] and history.raw[days[0] - 1] == history.raw[days[0]]:
        needed.add(days[0] - 1)
    return np.array(sorted(needed), np.int64)


def measure(
    counts: Distribution, history: History, period: BaselinePeriod, days: Array, loaded: Array
) -> list[pl.DataFrame]:
    """Rows of `drift` for consecutive `days`. The counts are of the days `loaded`, which cover their `days_needed`."""
    # From here on, a day is known by its place among those loaded.
    targets, baseline = np.searchsorted(loaded, days), np.searchsorted(loaded, period.baseline)
    inside = np.isin(targets, baseline)
    # A day inside the baseline is compared with the part of it that came before.
    growing, outside = targets[inside & ~np.isin(targets, baseline[:1])], targets[~inside & (len(baseline) > 0)]
    with_previous = targets[(targets > 0) & (loaded[targets - 1] == loaded[targets] - 1)]
    with_previous = with_previous[loaded[with_previous] > history.first_own]
    first = min([targets[0], *with_previous[:1] - 1])
    sizes = history.figure("n_effective_valid")
    moves = []
    for rows, dense, positions in dense_blocks(counts, history, loaded):
        with np.errstate(divide="ignore", invalid="ignore"):
            values, size = dense[..., :-1], np.where(rows >= 0, sizes[rows], 0)
            parts = values.cumsum(axis=-1, dtype=values.dtype), dense[..., -1], size, values.max(axis=-1)
            daily = Cdfs.of(*(part[first : targets[-1] + 1] for part in parts))
            so_far = Cdfs.of(*(_running(part[_span(baseline)], every=len(growing) > 0) for part in parts))
            usual = so_far.at(slice(-1, None))
            for name, compared, reference in (
                ("baseline", growing, so_far.at(_span(np.searchsorted(baseline, growing) - 1))),
                ("baseline", outside, usual),
                ("previous", with_previous, daily.at(_span(with_previous - 1 - first))),
            ):
                if len(compared):
                    figures = _distances(daily.at(_span(compared - first)), reference, rows[compared], positions)
                    moves.append(frame_of(figures, feature=counts.feature, reference=name))
    return moves


def frame_of(figures: dict[str, Array], **constants: str) -> pl.DataFrame:
    """Figures and constant texts as a frame. It is made of Series, which is five times quicker than from the dict."""
    columns = [pl.Series(name, values, nan_to_null=True) for name, values in figures.items()]
    texts = [pl.Series(name, [text]).new_from_index(0, len(columns[0])) for name, text in constants.items()]
    return pl.DataFrame(texts + columns)


def _span(days: Array) -> Array | slice:
    """Consecutive days as a slice, which copies nothing."""
    return slice(days[0], days[-1] + 1) if len(days) and days[-1] - days[0] == len(days) - 1 else days


def _running(parts: Array, every: bool) -> Array:
    """The sum up to every day, or only up to the last."""
    sums = parts.copy() if every else parts.sum(axis=0, keepdims=True, dtype=parts.dtype)
    for day in range(1, len(sums)):  # several times quicker than cumsum along the first axis
        sums[day] += sums[day - 1]
    return sums


def _distances(current: Cdfs, reference: Cdfs, rows: Array, positions: Array) -> dict[str, Array]:
    """The figures of `drift`, and the `row` of each, wherever both sides have rows."""
    figures = distances.numeric(current, reference, positions)
    comparable = (rows >= 0) & ~np.isnan(current.null_share) & ~np.isnan(reference.null_share)
    return {name: values[comparable] for name, values in (figures | {"row": rows}).items()}
