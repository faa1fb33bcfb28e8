"""The `drift` table, and the shares that drift alerts watch."""

import numpy as np

from scorewatch.monitor import distances
from scorewatch.monitor.cubes import cubes
from scorewatch.monitor.distances import Shape
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import Era, History
from scorewatch.results.tables import SHARES
from scorewatch.rows import Array, Rows, concat, length
from scorewatch.sheets import Coded, Sheet, constant, numbers, stacked

LEVELS = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
TOP_CATEGORIES = len(SHARES) - 2  # beside the unseen and the null
CATEGORY_SEPARATOR = "\x1f"
WATCHED_ROWS = 20  # a day, on average; smaller groups raise no alerts


def context(history: History, era: Era, days: Array) -> Array:
    """The dates whose counts are needed to describe `days`."""
    previous = [days[0] - 1] if days[0] and history.raw[days[0] - 1] == history.raw[days[0]] else []
    return np.array(sorted({*era.baseline, *previous, *days}), np.int64)


def measure(counts: Distribution, history: History, era: Era, days: Array) -> tuple[list[Sheet], list[Sheet]]:
    """Rows of `drift` and of `_shares` for `days`. The counts cover their `context`."""
    loaded = context(history, era, days)
    targets, baseline = np.searchsorted(loaded, days), np.searchsorted(loaded, era.baseline)
    # A date inside the baseline is compared with the part of it that came before.
    inside = np.isin(targets, baseline)
    growing, outside = targets[inside & (targets > baseline[:1].sum())], targets[~inside & (len(baseline) > 0)]
    follows = targets[(targets > 0) & (loaded[targets - 1] == loaded[targets] - 1)]
    compared = slice(min([*targets[:1], *follows[:1] - 1]), targets[-1] + 1)
    moves: dict[str, list[Rows]] = {"baseline": [], "previous": []}
    shares: list[Sheet] = []
    for rows, cube, positions in cubes(counts, history, loaded):
        with np.errstate(divide="ignore", invalid="ignore"):
            values, size = cube[..., :-1], np.where(rows >= 0, history.size[rows], 0)
            parts = values.cumsum(axis=-1, dtype=values.dtype), cube[..., -1], size, values.max(axis=-1)
            daily = Shape.of(*(part[compared] for part in parts))
            so_far = Shape.of(*(_running(part[_span(baseline)], every=len(growing) > 0) for part in parts))
            usual = so_far.at(slice(-1, None))
            for name, dates, reference in (
                ("baseline", growing, so_far.at(_span(np.searchsorted(baseline, growing) - 1))),
                ("baseline", outside, usual),
                ("previous", follows, daily.at(_span(follows - 1 - compared.start))),
            ):
                if len(dates):
                    moves[name].append(
                        _moved(daily.at(_span(dates - compared.start)), reference, rows[dates], positions)
                    )
            if era.complete:
                on_other_dates = None
                if counts.categories is not None:
                    on_other_dates = values[baseline].sum(axis=0) - values[targets] * inside[:, None, None]
                own = daily.at(_span(targets - compared.start))
                shares.append(_shares(own, usual, on_other_dates, rows[targets], len(baseline), counts))

    def keyed(sheet: Sheet, **constants: str) -> Sheet:
        sheet |= {name: constant(value, length(sheet)) for name, value in constants.items()}
        return sheet | history.keys_of(numbers(sheet, "row"))

    return (
        [keyed({**concat(parts)}, feature=counts.feature, reference=name) for name, parts in moves.items() if parts],
        [keyed(stacked(shares), feature=counts.feature)] if shares else [],
    )


def _span(dates: Array) -> Array | slice:
    """Consecutive dates as a slice, which copies nothing."""
    return slice(dates[0], dates[-1] + 1) if len(dates) and dates[-1] - dates[0] == len(dates) - 1 else dates


def _running(parts: Array, every: bool) -> Array:
    """The sum up to every date, or only up to the last."""
    sums = parts.copy() if every else parts.sum(axis=0, keepdims=True, dtype=parts.dtype)
    for date in range(1, len(sums)):  # several times quicker than cumsum along the first axis
        sums[date] += sums[date - 1]
    return sums


def _moved(current: Shape, reference: Shape, rows: Array, positions: Array | None) -> Rows:
    if positions is None:
        figures = distances.categorical(current, reference)
    else:
        figures = distances.numeric(current, reference, positions)
    comparable = (rows >= 0) & ~np.isnan(current.null_share) & ~np.isnan(reference.null_share)
    return {name: values[comparable] for name, values in (figures | {"row": rows}).items()}


def _shares(
    daily: Shape, baseline: Shape, on_other_dates: Array | None, rows: Array, baseline_dates: int, counts: Distribution
) -> Sheet:
    names = None
    if counts.categories is None or on_other_dates is None:
        # Low landmarks leave their own bin out and high ones count it, so a constant score shows a move either way.
        landmarks = distances.quantile_columns(baseline.cdf, LEVELS) - (LEVELS < 0.5)[:, None, None]
        shares = np.moveaxis(distances.share_up_to(daily.cdf, landmarks), 0, -1)
        shares[daily.null_share == 1] = np.nan
    else:
        each = np.diff(daily.cdf, axis=-1, prepend=0)
        usual = np.diff(baseline.cdf, axis=-1, prepend=0)
        top = np.argsort(-usual.round(9), axis=-1, kind="stable")[..., :TOP_CATEGORIES]
        shares = np.full((*rows.shape, len(SHARES) - 1), np.nan)
        shares[..., : top.shape[-1]] = np.where(
            np.take_along_axis(usual, top, -1) > 0, np.take_along_axis(each, top, -1), np.nan
        )
        # Values that no other baseline date had: on the baseline's own dates, this is how many are new by chance.
        shares[..., -1] = (each * (on_other_dates < distances.ROUNDING)).sum(axis=-1)
        names = [CATEGORY_SEPARATOR.join(counts.categories[column] for column in columns) for columns in top[0]]
    watched = (rows >= 0) & ~np.isnan(daily.null_share) & (baseline.size >= WATCHED_ROWS * baseline_dates)
    points = [*shares[watched].T, daily.null_share[watched]]
    categories = constant(None, int(watched.sum())) if names is None else Coded(np.nonzero(watched)[1], names)
    return {"row": rows[watched], "size": daily.size[watched], "categories": categories, **dict(zip(SHARES, points))}
