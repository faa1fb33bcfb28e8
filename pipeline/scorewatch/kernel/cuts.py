"""Which side of a threshold or bin edge each score is on."""

import numpy as np

from scorewatch.arrays import Array
from scorewatch.kernel.columns import Columns, count_up_to

FLOAT_WIDTHS = (16, 32, 64)


def float_widths(rows: Columns) -> set[int]:
    """The widths of the floats that these rows' scores were stored in."""
    return {bits for bits in FLOAT_WIDTHS if (rows["score_bits"] == bits).any()}


def as_stored(cuts: Array, score_bits: int) -> Array:
    """Thresholds for scores that were stored in a narrower float: a stored 0.3 is not above 0.3.

    A stored 1.0 is exactly that in every width, so it is above any lower threshold, however close.
    """
    with np.errstate(over="ignore"):
        rounded = cuts.astype(f"f{score_bits // 8}")
    return np.where(np.isfinite(rounded) & (rounded != 1), np.maximum(cuts, rounded), cuts)


def range_numbers(rows: Columns, limits: Array, score_bits: set[int]) -> Array:
    """The number of the first limit that each score is not above. `rows` are in score order.

    They need a `score_bits` column only where widths are mixed.
    """
    numbers = np.zeros(0, np.int16 if len(limits) < 2**15 else np.int32)
    for bits in score_bits:
        sizes = np.diff(count_up_to(rows["score"], as_stored(limits, bits)), prepend=0)
        own = np.repeat(np.arange(len(limits), dtype=numbers.dtype)[::-1], sizes[::-1])
        numbers = np.where(rows["score_bits"] == bits, own, numbers) if len(numbers) else own
    return numbers
