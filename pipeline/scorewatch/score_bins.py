"""The score bins. They are part of the stored format: every date and slice shares them, so counts add up.

Edges are round decimals, so that the thresholds people choose are exact stops on every curve.
Probability steps are about 1/32 wide in the logit, however close to 0 or 1.
"""

from functools import cache

import numpy as np

from scorewatch.arrays import Array

DECILES = np.arange(1, 10) / 10
# From 1 up to 10, in hundredths: steps of 2% to 5%.
MANTISSAS = np.concatenate([np.arange(100, 200, 5), np.arange(200, 500, 10), np.arange(500, 1000, 20)])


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


def _decades(smallest: int) -> list[Array]:
    return [MANTISSAS / 10 ** (power + 2) for power in range(2, smallest + 1)]
