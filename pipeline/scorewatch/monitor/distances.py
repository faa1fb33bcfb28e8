"""How far apart two binned distributions are.

A `cdf` is [date, group, column], and a reference may be one date for all. Levels and cells, being few, come first.
"""

import numpy as np
from msgspec import Struct

from scorewatch.metrics.edges import DECILES
from scorewatch.rows import Array

SMALLEST_SHARE = 1e-4  # keeps PSI finite on empty cells
ROUNDING = 1e-9
TINY, NEARLY_ONE = 1e-300, 1 - 2**-53  # keep an empty cell from a division by zero, and from its logarithm


class Shape(Struct, frozen=True):
    cdf: Array  # of the values that are not null
    null_share: Array
    size: Array  # effective rows
    peak: Array  # no column holds a larger share

    @classmethod
    def of(cls, cumulative: Array, nulls: Array, size: Array, peak: Array) -> "Shape":
        total = cumulative[..., -1]
        divisor = np.where(total > 0, total, np.inf)
        cdf = cumulative / divisor[..., None]
        return cls(cdf, nulls / (total + nulls), size, peak / divisor)

    def at(self, dates: Array | slice) -> "Shape":
        return Shape(self.cdf[dates], self.null_share[dates], self.size[dates], self.peak[dates])


def quantile_columns(cdf: Array, levels: Array) -> Array:
    """The first column at which each distribution reaches each level: a bisection of all of them at once."""
    flat, width = cdf.ravel(), cdf.shape[-1]
    lanes = np.arange(0, cdf.size, width)
    found, levels = np.tile(lanes, (len(levels), 1)), levels[:, None] - ROUNDING
    while width > 1:
        half = width // 2
        found += (flat[half - 1 :].take(found) < levels) * half
        width -= half
    return (found - lanes).reshape(-1, *cdf.shape[:-1])


def share_up_to(cdf: Array, columns: Array) -> Array:
    """Column -1 stands for nothing at all."""
    lanes = np.arange(0, cdf.size, cdf.shape[-1]).reshape(cdf.shape[:-1])
    shares: Array = cdf.take(lanes + columns) * (columns >= 0)
    return shares


def numeric(current: Shape, reference: Shape, positions: Array) -> dict[str, Array]:
    gap = current.cdf - reference.cdf
    np.abs(gap, out=gap)
    both = np.where((current.null_share < 1) & (reference.null_share < 1), 1, np.nan)
    ks = gap.max(axis=-1) * both
    deciles = quantile_columns(reference.cdf, DECILES)
    # Where the lowest value fills a decile, whatever falls below it gets a cell of its own.
    lowest = deciles[:1] * (reference.null_share < 1)
    last = np.full_like(lowest, reference.cdf.shape[-1] - 1)
    cuts = np.concatenate([lowest - (share_up_to(reference.cdf, lowest - 1) == 0), deciles, last])
    cells = (_cells(shape, share_up_to(shape.cdf, cuts)) for shape in (current, reference))
    sizes = [shape.size * (1 - shape.null_share) for shape in (current, reference)]
    return {
        **_divergences(*cells),
        "ks": ks,
        "ks_error": np.minimum(current.peak, reference.peak) * both,
        "wasserstein": np.vecdot(gap[..., :-1], np.diff(positions)) * both,
        "p_value": kolmogorov_tail(ks * np.sqrt(sizes[0] * sizes[1] / (sizes[0] + sizes[1]))),
    }


def categorical(current: Shape, reference: Shape) -> dict[str, Array]:
    from scipy.special import chdtrc  # slow to import, and only categories need it

    now, before = (_cells(shape, np.moveaxis(shape.cdf, -1, 0)) for shape in (current, reference))
    sizes = current.size, reference.size
    pooled = (now * sizes[0] + before * sizes[1]) / (sizes[0] + sizes[1])
    terms = np.square(now - before) / np.where(pooled > 0, pooled, np.inf) * sizes[0] * sizes[1] / (sizes[0] + sizes[1])
    freedom = (pooled > 0).sum(axis=0) - 1
    return _divergences(now, before) | {"p_value": np.where(freedom > 0, chdtrc(freedom, terms.sum(axis=0)), 1)}


def _cells(shape: Shape, cumulative: Array) -> Array:
    return np.concatenate([np.diff(cumulative, axis=0, prepend=0) * (1 - shape.null_share), shape.null_share[None]])


def _divergences(now: Array, before: Array) -> dict[str, Array]:
    floored = np.maximum(now, SMALLEST_SHARE), np.maximum(before, SMALLEST_SHARE)
    # Through log1p, or the root would turn the rounding of two equal shares into a distance of 1e-8.
    lean = np.clip((now - before) / (now + before + TINY), -NEARLY_ONE, NEARLY_ONE)
    bits = (now * np.log1p(lean) + before * np.log1p(-lean)).sum(axis=0) / np.log(2)
    return {
        "psi": ((floored[0] - floored[1]) * np.log(floored[0] / floored[1])).sum(axis=0),
        "js": np.sqrt(np.clip(bits / 2, 0, 1)),
    }


def kolmogorov_tail(x: Array) -> Array:
    """P(K > x), from whichever of its two series converges at once. Importing SciPy's would slow every run."""
    large = 2 * sum((-1) ** (k - 1) * np.exp(-2 * (k * x) ** 2) for k in range(1, 5))
    safe = np.maximum(x, 0.1)
    small = 1 - np.sqrt(2 * np.pi) / safe * sum(np.exp(-((k * np.pi / safe) ** 2) / 8) for k in (1, 3, 5))
    return np.where(x > 1, large, small)
