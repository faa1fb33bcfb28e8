"""Two models on the same rows: each metric's difference, with its paired interval and test."""

import polars as pl

from scorewatch.metrics import notes
from scorewatch.metrics.catalogue import Z95
from scorewatch.metrics.common import Frames, without_nan
from scorewatch.metrics.intervals import variance_of_mean

COMPARED = ("roc_auc", "accuracy", "log_loss", "brier")
ROUNDING = 1e-12  # values that agree as closely as this differ only by the order of their sums


def differences(sums: Frames, weighted: bool) -> pl.DataFrame:
    """A row for each metric and `group` that has rows, from the kernel's paired sums."""
    tested = (_tested(metric, sums[metric], weighted) for metric in COMPARED if metric in sums)
    return without_nan(pl.concat(tested).filter(pl.col("n") > 0))


def _tested(metric: str, sums: pl.DataFrame, weighted: bool) -> pl.DataFrame:
    """A group may have several rows of sums. Their variances add, and the last one's means are the values."""
    from scipy.special import bdtr, ndtr  # slow to import

    weight, squares = pl.col("weight"), pl.col("squares")
    centre = pl.col("a") / weight - pl.col("b") / weight
    scatter = pl.col("square_difference") - 2 * centre * pl.col("difference") + centre**2 * squares
    variance, defined = pl.col("variance"), (weight > 0).all()
    frame = (
        sums.with_columns(variance=variance_of_mean(scatter.clip(lower_bound=0), weight, squares))
        .group_by("group", maintain_order=True)
        .agg(
            pl.col("n", "a_better", "b_better").sum().cast(pl.Int64),
            value_a=pl.when(defined).then((pl.col("a") / weight).last()),
            value_b=pl.when(defined).then((pl.col("b") / weight).last()),
            error=pl.when(~variance.has_nulls()).then(variance.sum().sqrt()),
        )
    )
    a, b, error = map(pl.col, ("value_a", "value_b", "error"))
    if metric == "accuracy" and not weighted:  # McNemar's exact test
        wins, losses = frame["a_better"].to_numpy(), frame["b_better"].to_numpy()
        fewer = wins.clip(max=losses)
        p_value = pl.lit(pl.Series(2 * bdtr(fewer, wins + losses, 0.5))).clip(upper_bound=1)
    else:
        deviate = frame.select((a - b).abs() / error).to_series().to_numpy()
        # Models that rank alike differ by rounding alone, and so does each row: that is no evidence.
        alike = ((a - b).abs() <= ROUNDING * pl.max_horizontal(a, b)) & error.is_not_null()
        p_value = pl.when(alike).then(1.0).otherwise(pl.Series(2 * ndtr(-deviate)))
    why = {
        "only one class" if metric == "roc_auc" else "every weight is zero": a.is_null(),
        "too few rows for an interval": a.is_not_null() & error.is_null(),
    }
    return frame.select(
        "group",
        metric=pl.lit(metric),
        n="n",
        value_a=a,
        value_b=b,
        difference=a - b,
        difference_low=a - b - Z95 * error,
        difference_high=a - b + Z95 * error,
        p_value=p_value,
        note=notes.note(why),
    )
