"""95% intervals. Weights are sampling weights: scaling them all changes no interval."""

import polars as pl

from scorewatch.metrics.catalogue import Z95

# For each share: the weight of its hits and of its misses, then the sum of the squared weights of each.
Shares = dict[str, tuple[pl.Expr, pl.Expr, pl.Expr, pl.Expr]]
ONE_ROW_ROUNDING = 1e-9  # for a single row, the squared weight and the sum of squares differ by less than this share


def variance_of_mean(scatter: pl.Expr, weight: pl.Expr, squares: pl.Expr) -> pl.Expr:
    """From the sum of (weight x deviation)^2. With unit weights it is the sample variance over n. Null for one row."""
    spare = weight**2 - squares
    return pl.when(spare > ONE_ROW_ROUNDING * squares).then(scatter / spare)


def delong_error() -> pl.Expr:
    """The standard error of `roc_auc`: the variance of each class's mean placement, added (DeLong and others, 1988)."""

    def variance(own: str, other: str, centre: pl.Expr) -> pl.Expr:
        mass, mean, scatter = (pl.col(f"{own}_{moment}") for moment in ("mass", "mean", "scatter"))
        others = pl.col(f"scored_{other}s")
        about_centre = scatter / others**2 + mass * (mean / others - centre) ** 2
        return variance_of_mean(about_centre, pl.col(f"scored_{own}s"), mass)

    auc = pl.col("roc_auc")
    return (variance("negative", "positive", auc) + variance("positive", "negative", 1 - auc)).sqrt()


def auc_bounds() -> dict[str, pl.Expr]:
    """The interval of the column `roc_auc`, from `roc_auc_se`."""
    auc, reach = pl.col("roc_auc"), Z95 * pl.col("roc_auc_se")
    return {"roc_auc_low": (auc - reach).clip(lower_bound=0), "roc_auc_high": (auc + reach).clip(upper_bound=1)}


def wilson_steps(shares: Shares) -> list[dict[str, pl.Expr]]:
    """Columns to add in three steps. The last has NAME_low and NAME_high for each share, null if it has no weight.

    The interval is Wilson's, at the sample size whose binomial variance equals the weighted share's own.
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
        shares_and_pulls[f"_{name}_share"] = hits / pl.when(total > 0).then(total)
        shares_and_pulls[f"_{name}_pull"] = Z95**2 * squares / total**2
        reaches[f"_{name}_reach"] = (pull * (share * (1 - share) + pull / 4)).sqrt()
        bounds[f"{name}_low"] = pl.when(share == 0).then(0.0).otherwise((share + pull / 2 - reach) / (1 + pull))
        bounds[f"{name}_high"] = pl.when(share == 1).then(1.0).otherwise((share + pull / 2 + reach) / (1 + pull))
    return [shares_and_pulls, reaches, bounds]


def with_wilson(frame: pl.DataFrame, shares: Shares) -> pl.DataFrame:
    """Add NAME_low and NAME_high: Wilson's interval for each weighted share."""
    first, second, bounds = wilson_steps(shares)
    return frame.hstack(frame.select(**first).with_columns(**second).select(**bounds))
