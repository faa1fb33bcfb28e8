"""Which side of a threshold or bin edge each score is on."""

import numpy as np

from scorewatch.metrics.order import count_up_to
from scorewatch.rows import Array, Rows
from scorewatch.score_bins import DECILES as DECILES
from scorewatch.score_bins import score_edges as score_edges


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
