"""The score bins. They are part of the stored format: every date and slice shares them, so counts add up.

Edges are round decimals, so that the thresholds people choose are exact stops on every curve.
Probability steps are about 1/32 wide in the logit, however close to 0 or 1.
"""

from functools import cache

import numpy as np

from scorewatch.metrics.order import count_up_to
from scorewatch.rows import Array, Rows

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


def as_stored(cuts: Array, score_bits: int) -> Array:
    """Thresholds for scores that were stored in a narrower float: a stored 0.3 is not above 0.3."""
    with np.errstate(over="ignore"):
        rounded = cuts.astype(f"f{score_bits // 8}")
    return np.where(np.isfinite(rounded), np.maximum(cuts, rounded), cuts)


def cells_of(rows: Rows, limits: Array, score_bits: frozenset[int]) -> Array:
    """The number of the first limit that each score is not above. `rows` are in score order.

    They need a `score_bits` column only where widths are mixed.
    """
    cells = np.zeros(0, np.int16)
    for bits in score_bits:
        sizes = np.diff(count_up_to(rows["score"], as_stored(limits, bits)), prepend=0)
        own = np.repeat(np.arange(len(limits), dtype=np.int16)[::-1], sizes[::-1])
        cells = np.where(rows["score_bits"] == bits, own, cells) if len(cells) else own
    return cells
