"""How far apart each of many pairs of curves are: the figures of `drift` for a feature."""

import numpy as np

from scorewatch.arrays import Array
from scorewatch.monitor.curves import DOUBT, NULLS, SIZE, TOTAL, Curves, bounds_of, merged
from scorewatch.monitor.distances import ROUNDING, divergence_terms, divergences, ks_p_value
from scorewatch.score_bins import DECILES

FEWEST_EXPECTED = 5  # rows in a cell of a chi-squared test (Cochran 1954)


def of_numbers(current: Curves, reference: Curves) -> dict[str, Array]:
    """PSI and Jensen-Shannon use the reference's deciles as cells, and the nulls as one more."""
    pair, x, *points = merged(current, reference)
    sides, sizes = (current, reference), np.bincount(pair)
    starts = bounds_of(sizes)[:-1]
    totals = [np.where(side.figures[TOTAL] > 0, side.figures[TOTAL], np.inf) for side in sides]
    now, before = (side.between(at, x) / total.repeat(sizes) for side, at, total in zip(sides, points, totals))
    both = np.where(np.isfinite(totals).all(axis=0), 1, np.nan)
    gap = now - before
    ks = np.maximum.reduceat(np.abs(gap), starts) * both

    cuts = _at_deciles(pair, x, now, before, starts)
    cuts[:, :, np.isinf(totals[1])] = 0  # against nothing but nulls, all values are one cell
    cells, rows = [], []
    for side, cumulative in zip(sides, cuts):
        filled = side.figures[TOTAL] / (side.figures[TOTAL] + side.figures[NULLS])
        cells.append(np.vstack([np.diff(cumulative, axis=0, prepend=0, append=1) * filled, 1 - filled]))
        rows.append(side.figures[SIZE] * filled)
    return {
        **divergences(*cells),
        "ks": ks,
        "ks_error": np.minimum(current.figures[DOUBT] / totals[0] + reference.figures[DOUBT] / totals[1], 1) * both,
        "wasserstein": np.add.reduceat(_areas(gap, x), starts) * both,
        "p_value": ks_p_value(ks, *rows),
    }


def _areas(gap: Array, x: Array) -> Array:
    """Between each point and the next, under the absolute gap. Where that changes its sign, there are two triangles."""
    height = np.abs(gap[:-1]) + np.abs(gap[1:])
    crossing = np.flatnonzero(gap[:-1] * gap[1:] < 0)
    height[crossing] = (gap[crossing] ** 2 + gap[crossing + 1] ** 2) / height[crossing]
    return np.append(height * np.maximum(np.diff(x), 0) / 2, 0)


def _at_deciles(pair: Array, x: Array, now: Array, before: Array, starts: Array) -> Array:
    """[side, cut, pair]: each side's share up to one cut below the reference's deciles, and up to each of them."""
    levels, last = DECILES[:, None], np.append(starts[1:], len(x)) - 1
    after = np.minimum(np.searchsorted(2 * pair + before, 2 * np.arange(len(starts)) + levels - ROUNDING), last)
    # A single value is never split. Inside a bin of several, the decile is where the line reaches it.
    is_single = np.nextafter(x[after - 1], np.inf) >= x[after]
    part = np.where(is_single, 1, np.clip((levels - before[after - 1]) / (before[after] - before[after - 1]), 0, 1))
    # Where the lowest value fills a decile, whatever falls below it gets a cell of its own.
    is_lowest = is_single[:1] & (before[after[:1] - 1] == 0)
    after, part = np.vstack([after[:1], after]), np.vstack([np.where(is_lowest, 0, part[:1]), part])
    return np.array([side[after - 1] * (1 - part) + side[after] * part for side in (now, before)])


def of_categories(current: Curves, reference: Curves, rare: int) -> dict[str, Array]:
    """The figures that need an order are NaN. `rare` is the column of the rare values.

    A category near the limit is named on one date and rare on the next. So that this is no drift, it counts as rare
    on both sides wherever either side might have counted it so.
    """
    from scipy.special import chdtrc

    pair, x, *points = merged(current, reference)
    sides, pairs = (current, reference), len(current)
    totals = [side.figures[TOTAL] + side.figures[NULLS] for side in sides]
    shares = [side.at(at, x, pair) / total.take(pair) for side, at, total in zip(sides, points, totals)]
    doubt = np.maximum(*(side.figures[DOUBT] / total for side, total in zip(sides, totals)))
    is_rare = (x == rare) | (np.maximum(*shares) < doubt.take(pair))
    # Each pair's cells are its categories, then all its rare values, and then its nulls.
    now, before = (
        np.concatenate([own[~is_rare], np.bincount(pair, own * is_rare, pairs), side.figures[NULLS] / total])
        for own, side, total in zip(shares, sides, totals)
    )
    pair = np.concatenate([pair[~is_rare], np.arange(pairs), np.arange(pairs)])
    psi, bits = (np.bincount(pair, term, pairs) for term in divergence_terms(now, before))

    rows = current.figures[SIZE], reference.figures[SIZE]
    pooled = (now * rows[0].take(pair) + before * rows[1].take(pair)) / np.add(*rows).take(pair)
    # Chi-squared fails where few rows are expected, so for the test such categories share one cell.
    sparse = pooled * np.minimum(*rows).take(pair) < FEWEST_EXPECTED
    gap, pooled = (np.append(one[~sparse], np.bincount(pair, one * sparse, pairs)) for one in (now - before, pooled))
    pair = np.append(pair[~sparse], np.arange(pairs))
    statistic = np.bincount(pair, np.square(gap) / np.where(pooled > 0, pooled, np.inf), pairs)
    freedom = np.bincount(pair, pooled > 0, pairs) - 1
    return {
        "psi": psi,
        "js": np.sqrt(np.clip(bits, 0, 1)),
        **dict.fromkeys(["ks", "ks_error", "wasserstein"], np.full(pairs, np.nan)),
        "p_value": np.where(freedom > 0, chdtrc(freedom, statistic * np.multiply(*rows) / np.add(*rows)), 1),
    }
