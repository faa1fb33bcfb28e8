"""Figures that every kind of task derives alike."""

import math
from functools import cache

import polars as pl

from scorewatch.metrics import notes
from scorewatch.metrics.catalogue import ratio

Frames = dict[str, pl.DataFrame]
NULL = pl.lit(None, pl.Float64)  # a figure that this kind of task, or these settings, do not have


def nonzero(value: pl.Expr) -> pl.Expr:
    """For a denominator: null unless it is above zero."""
    return pl.when(value > 0).then(value)


def at_most_one(share: pl.Expr) -> pl.Expr:
    """Rounding can take a share of weights just above 1."""
    return share.clip(upper_bound=1)


def effective_rows(weight: pl.Expr, squares: pl.Expr) -> pl.Expr:
    """Kish's effective sample size."""
    return pl.when(squares > 0).then(weight**2 / squares).otherwise(0.0)


def row_counts() -> dict[str, pl.Expr]:
    """From the columns n, weight and squares of the evaluated rows, and the kernel's sums of the others."""
    n, unlabelled, weight, squares = map(pl.col, ("n", "n_unlabelled", "weight", "squares"))
    return {
        "n_rows": n + unlabelled + pl.col("n_invalid"),
        "label_coverage": n / nonzero(n + unlabelled),
        "n_effective": effective_rows(weight, squares),
        "n_effective_valid": effective_rows(
            weight + pl.col("unlabelled_weight"), squares + pl.col("unlabelled_squares")
        ),
    }


def ranking_metrics() -> dict[str, pl.Expr]:
    """From the sweep's sums, and the weight of the rows that were swept."""
    positives, negatives = pl.col("scored_positives"), pl.col("scored_negatives")
    return {
        "roc_auc": at_most_one(pl.col("ordered_pairs") / nonzero(positives * negatives)),
        "average_precision": at_most_one(pl.col("precision_sum") / nonzero(positives)),
    }


def class_metrics(classes: pl.DataFrame) -> pl.DataFrame:
    """Add the figures of each class against the rest to its counts and ranking sums."""
    return classes.with_columns(**_class_figures())


@cache
def _class_figures() -> dict[str, pl.Expr]:
    ratios = {name: ratio(name) for name in ("precision", "recall", "f1")}
    return {"support": pl.col("tp") + pl.col("fn"), **ratios, **ranking_metrics(), "note": notes.note(notes.of_class())}


def nulls(*names: str) -> list[pl.Expr]:
    """Columns for figures that do not apply."""
    return [NULL.alias(name) for name in names]


def without_nan(frame: pl.DataFrame) -> pl.DataFrame:
    """An undefined figure is null. A column's sum tells if it has any NaN, for far less than replacing them costs."""
    undefined = [column.name for column in frame if column.dtype.is_float() and math.isnan(column.sum())]
    return frame.with_columns(pl.col(undefined).fill_nan(None)) if undefined else frame
