"""How far apart two binned distributions are.

A `cdf` is [day, group, column], and a reference may be one day for all. Levels and cells, being few, are the first
axis. SciPy is imported where it is used, so that commands that compare nothing do not wait for it.
"""

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.score_bins import DECILES

SMALLEST_SHARE = 1e-4  # keeps PSI finite on empty cells
ROUNDING = 1e-9  # shares closer than this are equal
TINY, NEARLY_ONE = 1e-300, 1 - 2**-53  # keep an empty cell from a division by zero, and from its logarithm


class Cdfs(Struct, frozen=True):
    """The cumulative distribution of each day and group."""

    cdf: Array  # of the values that are not null
    null_share: Array
    size: Array  # effective rows
    peak: Array  # no column holds a larger share

    @classmethod
    def of(cls, cumulative: Array, nulls: Array, size: Array, peak: Array) -> "Cdfs":
        total = cumulative[..., -1]
        divisor = np.where(total > 0, total, np.inf)
        cdf = cumulative / divisor[..., None]
        return cls(cdf, nulls / (total + nulls), size, peak / divisor)

    def at(self, days: Array | slice) -> "Cdfs":
        return Cdfs(self.cdf[days], self.null_share[days], self.size[days], self.peak[days])


def quantile_columns(cdf: Array, levels: Array) -> Array:
    """The first column at which each distribution reaches each level: a bisection of all of them at once."""
    flat, width = cdf.ravel(), cdf.shape[-1]
    starts = np.arange(0, cdf.size, width)
    found, levels = np.tile(starts, (len(levels), 1)), levels[:, None] - ROUNDING
    while width > 1:
        half = width // 2
        found += (flat[half - 1 :].take(found) < levels) * half
        width -= half
    return (found - starts).reshape(-1, *cdf.shape[:-1])


def share_up_to(cdf: Array, columns: Array) -> Array:
    """Each distribution's share up to and including each of its `columns`. Column -1 stands for nothing at all."""
    starts = np.arange(0, cdf.size, cdf.shape[-1]).reshape(cdf.shape[:-1])
    shares: Array = cdf.take(starts + columns) * (columns >= 0)
    return shares


def numeric(current: Cdfs, reference: Cdfs, positions: Array) -> dict[str, Array]:
    """The figures of `drift` for the score. PSI and Jensen-Shannon use the reference's deciles as cells."""
    gap = current.cdf - reference.cdf
    np.abs(gap, out=gap)
    both = np.where((current.null_share < 1) & (reference.null_share < 1), 1, np.nan)
    ks = gap.max(axis=-1) * both
    deciles = quantile_columns(reference.cdf, DECILES)
    # Where the lowest value fills a decile, whatever falls below it gets a cell of its own.
    lowest = deciles[:1] * (reference.null_share < 1)
    last = np.full_like(lowest, reference.cdf.shape[-1] - 1)
    cuts = np.concatenate([lowest - (share_up_to(reference.cdf, lowest - 1) == 0), deciles, last])
    cells = (_cells(side, share_up_to(side.cdf, cuts)) for side in (current, reference))
    sizes = [side.size * (1 - side.null_share) for side in (current, reference)]
    return {
        **divergences(*cells),
        "ks": ks,
        "ks_error": np.minimum(current.peak, reference.peak) * both,
        "wasserstein": np.vecdot(gap[..., :-1], np.diff(positions)) * both,
        "p_value": ks_p_value(ks, *sizes),
    }


def ks_p_value(ks: Array, rows: Array, other_rows: Array) -> Array:
    """From Kolmogorov's limiting distribution."""
    from scipy.special import kolmogorov

    p_value: Array = kolmogorov(ks * np.sqrt(rows * other_rows / (rows + other_rows)))
    return p_value


def _cells(side: Cdfs, cumulative: Array) -> Array:
    """The share of all rows in each cell, with the nulls as a last cell."""
    return np.concatenate([np.diff(cumulative, axis=0, prepend=0) * (1 - side.null_share), side.null_share[None]])


def divergences(now: Array, before: Array) -> dict[str, Array]:
    """PSI and the Jensen-Shannon distance, from each side's share in each cell."""
    psi, bits = (terms.sum(axis=0) for terms in divergence_terms(now, before))
    return {"psi": psi, "js": np.sqrt(np.clip(bits, 0, 1))}


def divergence_terms(now: Array, before: Array) -> tuple[Array, Array]:
    """What each cell adds to PSI, and to the Jensen-Shannon divergence in bits."""
    floored = np.maximum(now, SMALLEST_SHARE), np.maximum(before, SMALLEST_SHARE)
    # Through log1p, or the root would turn the rounding of two equal shares into a distance of 1e-8.
    lean = np.clip((now - before) / (now + before + TINY), -NEARLY_ONE, NEARLY_ONE)
    bits = (now * np.log1p(lean) + before * np.log1p(-lean)) / np.log(4)
    return (floored[0] - floored[1]) * np.log(floored[0] / floored[1]), bits
