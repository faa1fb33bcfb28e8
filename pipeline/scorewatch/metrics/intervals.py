"""95% intervals. Weights are sampling weights: scaling them all changes no interval."""

import numpy as np
import polars as pl

from scorewatch.metrics.catalogue import Z95
from scorewatch.rows import Array


def wilson(name: str, hits: Array, misses: Array, hit_squares: Array, miss_squares: Array) -> dict[str, Array]:
    """Wilson's interval for a weighted share, at the sample size whose binomial variance equals the share's own."""
    total = hits + misses
    share = hits / total
    variance = (hit_squares * (1 - share) ** 2 + miss_squares * share**2) / total**2
    size = np.where(variance > 0, share * (1 - share) / variance, total**2 / (hit_squares + miss_squares))
    pull = Z95**2 / size
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return {
        f"{name}_low": np.where(share == 0, 0, centre - reach),
        f"{name}_high": np.where(share == 1, 1, centre + reach),
    }


def variance_of_mean(scatter: Array, weight: Array, squares: Array) -> Array:
    """From the sum of (weight x deviation)^2. With unit weights it is the sample variance over n."""
    spare = weight**2 - squares
    return np.where(spare > 1e-9 * squares, scatter / spare, np.nan)


def delong(
    auc: Array, negatives: Array, positives: Array, negative_moments: Array, positive_moments: Array
) -> dict[str, Array]:
    """DeLong, DeLong and Clarke-Pearson (1988): the variance of each class's mean placement, added."""

    def part(moments: Array, centre: Array, own: Array, other: Array) -> Array:
        squares, mean, scatter = moments.T
        return variance_of_mean(scatter / other**2 + squares * (mean / other - centre) ** 2, own, squares)

    error = np.sqrt(
        part(negative_moments, auc, negatives, positives) + part(positive_moments, 1 - auc, positives, negatives)
    )
    return {
        "roc_auc_se": error,
        "roc_auc_low": np.maximum(auc - Z95 * error, 0),
        "roc_auc_high": np.minimum(auc + Z95 * error, 1),
    }


def with_wilson(frame: pl.DataFrame, shares: dict[str, tuple[pl.Expr, pl.Expr, pl.Expr, pl.Expr]]) -> pl.DataFrame:
    """Add NAME_low and NAME_high: Wilson's interval for each weighted share, or null where it has no weight.

    A share is given as the weight of its hits and of its misses, then the sum of the squared weights of each. Its
    sample size is the one whose binomial variance equals the share's own.
    """
    # Each step is stored as a column, since Polars would evaluate a shared expression at each of its uses.
    shares_and_pulls, reaches, bounds = {}, {}, {}
    for name, (hits, misses, hit_squares, miss_squares) in shares.items():
        share, pull, reach = (pl.col(f"_{name}_{step}") for step in ("share", "pull", "reach"))
        total = hits + misses
        squares = (
            pl.when(hits * misses > 0)
            .then(hit_squares * misses / hits + miss_squares * hits / misses)
            .otherwise(hit_squares + miss_squares)
        )
        shares_and_pulls[f"_{name}_share"] = (hits / total).fill_nan(None)
        shares_and_pulls[f"_{name}_pull"] = Z95**2 * squares / total**2
        reaches[f"_{name}_reach"] = (pull * (share * (1 - share) + pull / 4)).sqrt()
        bounds[f"{name}_low"] = pl.when(share == 0).then(0.0).otherwise((share + pull / 2 - reach) / (1 + pull))
        bounds[f"{name}_high"] = pl.when(share == 1).then(1.0).otherwise((share + pull / 2 + reach) / (1 + pull))
    return frame.hstack(frame.select(**shares_and_pulls).with_columns(**reaches).select(**bounds))
