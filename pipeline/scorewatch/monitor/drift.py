"""The `drift` table, and the `_shares` table that drift alerts are judged on."""

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.monitor import distances
from scorewatch.monitor.dense import dense_blocks
from scorewatch.monitor.distances import Cdfs
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.results.tables import SHARES

# The `SHARES` of a number are its rows up to these quantiles of the baseline, and then its nulls.
QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
# Those of a category are the baseline's commonest values, then the values that it never had, and then the nulls.
TOP_CATEGORIES = len(SHARES) - 2
CATEGORY_SEPARATOR = "\x1f"
SHARE_COLUMNS = ["feature", "categories", "size", *SHARES]
FEWEST_ROWS = 20  # a day, on average; smaller groups raise no alerts


def days_needed(history: History, period: BaselinePeriod, days: Array) -> Array:
    """The days whose counts `measure` needs: these, their baseline, and the day before if it is on the same scale."""
    needed = {*period.baseline, *days}
    if days[0] and history.raw[days[0] - 1] == history.raw[days[0]]:
        needed.add(days[0] - 1)
    return np.array(sorted(needed), np.int64)


def measure(
    counts: Distribution, history: History, period: BaselinePeriod, days: Array
) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """Rows of `drift` and of `_shares` for consecutive `days`. The counts cover their `days_needed`."""
    # From here on, a day is known by its place among those loaded.
    loaded = days_needed(history, period, days)
    targets, baseline = np.searchsorted(loaded, days), np.searchsorted(loaded, period.baseline)
    inside = np.isin(targets, baseline)
    # A day inside the baseline is compared with the part of it that came before.
    growing, outside = targets[inside & ~np.isin(targets, baseline[:1])], targets[~inside & (len(baseline) > 0)]
    with_previous = targets[(targets > 0) & (loaded[targets - 1] == loaded[targets] - 1)]
    first = min([targets[0], *with_previous[:1] - 1])
    sizes = history.figure("n_effective_valid")
    moves, shares = [], []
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
                    moves.append(_frame(figures, feature=counts.feature, reference=name))
            if period.complete:
                own = daily.at(_span(targets - first))
                if counts.categories is None:
                    points, names = _quantile_shares(own, usual), pl.Series([None] * rows.shape[1], dtype=pl.String)
                else:
                    on_other_days = values[baseline].sum(axis=0) - values[targets] * inside[:, None, None]
                    points, names = _category_shares(own, usual, on_other_days, counts.categories)
                kept = (rows[targets] >= 0) & ~np.isnan(own.null_share) & (usual.size >= FEWEST_ROWS * len(baseline))
                figures = dict(zip(SHARES, [*points[kept].T, own.null_share[kept]]))
                figures = {"size": own.size[kept], **figures, "row": rows[targets][kept].astype(np.int32)}
                categories = names.gather(np.nonzero(kept)[1]).alias("categories")
                shares.append(_frame(figures, feature=counts.feature).insert_column(1, categories))
    return moves, shares


def _frame(figures: dict[str, Array], **constants: str) -> pl.DataFrame:
    """Made of Series, which is five times quicker than from the dict itself."""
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


def _distances(current: Cdfs, reference: Cdfs, rows: Array, positions: Array | None) -> dict[str, Array]:
    """The figures of `drift`, and the `row` of each, wherever both sides have rows."""
    if positions is None:
        figures = distances.categorical(current, reference)
    else:
        figures = distances.numeric(current, reference, positions)
    comparable = (rows >= 0) & ~np.isnan(current.null_share) & ~np.isnan(reference.null_share)
    return {name: values[comparable] for name, values in (figures | {"row": rows}).items()}


def _quantile_shares(daily: Cdfs, baseline: Cdfs) -> Array:
    """[day, group, quantile]: the share of values up to each of the baseline's `QUANTILES`."""
    # Low quantiles leave their own bin out and high ones count it, so a constant score shows a move either way.
    columns = distances.quantile_columns(baseline.cdf, QUANTILES) - (QUANTILES < 0.5)[:, None, None]
    shares = np.moveaxis(distances.share_up_to(daily.cdf, columns), 0, -1)
    shares[daily.null_share == 1] = np.nan
    return shares


def _category_shares(daily: Cdfs, baseline: Cdfs, on_other_days: Array, names: list[str]) -> tuple[Array, pl.Series]:
    """[day, group, category]: the shares of the baseline's commonest values and of new ones. Also each group's names.

    A value is new if no other baseline day had it. The baseline's own days then show how many are new by chance.
    """
    each, usual = (np.diff(side.cdf, axis=-1, prepend=0) for side in (daily, baseline))
    top = np.argsort(-usual.round(9), axis=-1, kind="stable")[..., :TOP_CATEGORIES]
    shares = np.full((*each.shape[:2], TOP_CATEGORIES + 1), np.nan)
    occurs = np.take_along_axis(usual, top, -1) > 0
    shares[..., : top.shape[-1]] = np.where(occurs, np.take_along_axis(each, top, -1), np.nan)
    shares[..., -1] = (each * (on_other_days < distances.ROUNDING)).sum(axis=-1)
    return shares, pl.Series([CATEGORY_SEPARATOR.join(names[column] for column in columns) for columns in top[0]])
