"""The edges of the score bins. The fixed ones are part of the stored format: every date and slice shares them.

Edges are round decimals, so that the thresholds people choose are exact stops on every curve.
Probability steps are about 1/32 wide in the logit, however close to 0 or 1.
A date whose scores are close together splits its bins further, at `round_cuts`.
"""

from functools import cache

import numpy as np

from scorewatch.arrays import Array, spans

DECILES = np.arange(1, 10) / 10
# From 1 up to 10, in hundredths: steps of 2% to 5%.
MANTISSAS = np.concatenate([np.arange(100, 200, 5), np.arange(200, 500, 10), np.arange(500, 1000, 20)])
# The chance that two rows share a bin, above which scores count as bunched. The AUC's bound is about half of it.
MOST_COLLISIONS = 0.008
LINEAR_RANGE = 100  # scores that differ by a larger factor are cut at powers of ten
FINEST_STEP = 1e-14  # of the score: a double holds no finer decimal with room to spare
LARGEST_POWER = 300  # of ten, either way, that is safely within a double's range


@cache
def score_edges(raw: bool) -> Array:
    """Rising, from -inf to inf. A bin holds the scores above one edge, up to and including the next."""
    if raw:
        large = [np.arange(100, 1000) * 10**power / 10 for power in range(5)]
        right = [*_decades(6), np.arange(20, 200) / 200, np.arange(50, 500) / 50, *large, 10.0 ** np.arange(6, 19)]
        edges = [*right, *(-side for side in right), [0]]
    else:
        near_one = [(10 ** (power + 2) - MANTISSAS) / 10 ** (power + 2) for power in range(2, 13)]
        edges = [
            [0, 1],
            [float(f"1e-{power}") for power in range(13, 46)],
            *_decades(12),
            np.arange(20, 181) / 200,
            *near_one,
        ]
    return np.array(sorted({-np.inf, np.inf, *np.concatenate(edges).tolist()}))


def round_cuts(lowest: Array, highest: Array, parts: Array) -> Array:
    """Edges that cut each range of scores, which are of one sign, into at least that many parts if there is room.

    Steps are 1 or 5 times a power of ten. Each divides the coarser ones, so dates that cut alike share their edges.

    >>> round_cuts(np.array([0.4951]), np.array([0.4999]), np.array([3.0]))
    array([0.496, 0.497, 0.498, 0.499])
    """
    low, high = (np.nan_to_num(scores) for scores in (lowest, highest))  # the largest double stands in for infinity
    near, far = np.sort(np.abs([low, high]), axis=0).clip(10.0**-LARGEST_POWER, 10.0**LARGEST_POWER)
    width = (high - low) / parts
    is_vast = far / LINEAR_RANGE > near
    is_dense = ~is_vast & (width <= np.maximum(np.maximum(-low, high) * FINEST_STEP, 10.0**-LARGEST_POWER))
    is_plain = ~is_vast & ~is_dense

    power = np.floor(np.log10(width[is_plain]))
    factor = np.where(width[is_plain] >= 5 * 10**power, 5, 1)
    first, last = (np.floor(scores[is_plain] / (factor * 10**power)).astype(np.int64) for scores in (low, high))
    sizes = last - first + 2
    plain = _decimals(spans(first, last + 2) * factor.repeat(sizes), power.repeat(sizes))

    least, most = (np.floor(np.log10(size[is_vast])).astype(np.int64) for size in (near, far))
    signs = np.where(low[is_vast] < 0, -1, 1).repeat(most - least + 1)
    vast = _decimals(signs, spans(least, most + 1))

    halfway = np.minimum(low + (high - low) / 2, np.nextafter(highest, -np.inf))[is_dense]
    cuts = np.concatenate([plain, vast, halfway])
    owners = [np.flatnonzero(is_plain).repeat(sizes), np.flatnonzero(is_vast).repeat(most - least + 1)]
    owner = np.concatenate([*owners, np.flatnonzero(is_dense)])
    inside: Array = cuts[(cuts >= lowest[owner]) & (cuts < highest[owner])]
    return inside


def _decimals(digits: Array, powers: Array) -> Array:
    """Through text, which rounds correctly at any size, so that 50e-31 and 5e-30 are one edge."""
    return np.array([float(f"{digit}e{power}") for digit, power in zip(digits.tolist(), powers.astype(int).tolist())])


def _decades(smallest: int) -> list[Array]:
    return [MANTISSAS / 10 ** (power + 2) for power in range(2, smallest + 1)]
