"""The kernel's sums as plain Polars queries: slow, whole in memory, and easy to check by eye.

Each function takes `long` rows, which have a `group` and a `weight`.
"""

import numpy as np
import polars as pl

from scorewatch.rows import INVALID, UNLABELLED, score_column
from scorewatch.score_bins import DECILES, score_edges

EPSILON = np.finfo(float).eps
score, label, weight = pl.col("score"), pl.col("label"), pl.col("weight")
positive = label == 1


def long(rows, groups):
    """Each row once for each slicing."""
    rows = rows if "weight" in rows.columns else rows.with_columns(weight=1.0)
    return pl.concat(
        rows.with_columns(group=pl.col(column).cast(pl.Int64) + offset) for column, offset in groups.offsets.items()
    )


def left_out(rows):
    waiting = label == UNLABELLED
    return rows.group_by("group").agg(
        n_unlabelled=waiting.sum(),
        n_invalid=(label == INVALID).sum(),
        unlabelled_weight=weight.filter(waiting).sum(),
        unlabelled_squares=(weight**2).filter(waiting).sum(),
    )


def cells(threshold, term=weight, suffix=""):
    flagged = score > threshold
    masks = {"tp": positive & flagged, "fp": ~positive & flagged, "fn": positive & ~flagged, "tn": ~positive & ~flagged}
    return {name + suffix: term.filter(mask).sum() for name, mask in masks.items()}


def means(rows, threshold):
    true = pl.when(positive).then(score).otherwise(1 - score).clip(EPSILON, 1 - EPSILON)
    decile = pl.sum_horizontal(score > edge for edge in DECILES)
    return rows.group_by("group").agg(
        **cells(threshold),
        **cells(threshold, weight**2, "_squares"),
        **cells(threshold, weight * 0 + 1, "_rows"),
        **{f"gap_{n}": (weight * (positive - score)).filter(decile == n).sum() for n in range(10)},
        score_sum=(weight * score).sum(),
        log_loss=-(weight * true.log()).sum(),
        brier=(weight * (positive - score) ** 2).sum(),
    )


def placed(rows):
    """Add each class's weight at the row's score (pos, neg), at or above it (tp, fp), and in its group."""
    steps = (
        rows.group_by("group", "score")
        .agg(pos=weight.filter(positive).sum(), neg=weight.filter(~positive).sum())
        .sort("score", descending=True)
        .with_columns(
            tp=pl.col("pos").cum_sum().over("group"),
            fp=pl.col("neg").cum_sum().over("group"),
            positives=pl.col("pos").sum().over("group"),
            negatives=pl.col("neg").sum().over("group"),
        )
    )
    # A placement is the other class's weight above a row, a tie counting half.
    placement = pl.when(positive).then(pl.col("fp") - pl.col("neg") / 2).otherwise(pl.col("tp") - pl.col("pos") / 2)
    return rows.join(steps, on=["group", "score"], maintain_order="left").with_columns(placement=placement)


def ranking(rows):
    tp, fp, placement = pl.col("tp"), pl.col("fp"), pl.col("placement")
    moments = {}
    for name, own in (("positive", positive), ("negative", ~positive)):
        mass = weight**2 * own
        mean = ((mass * placement).sum() / mass.sum()).fill_nan(0)
        moments |= {
            f"{name}_mass": mass.sum(),
            f"{name}_mean": mean,
            f"{name}_scatter": (mass * (placement - mean) ** 2).sum(),
        }
    return (
        placed(rows)
        .group_by("group")
        .agg(
            ordered_pairs=(weight * placement).filter(~positive).sum(),
            precision_sum=(weight * tp / (tp + fp)).filter(positive).sum(),
            ks=((tp / pl.col("positives")).fill_nan(0) - (fp / pl.col("negatives")).fill_nan(0)).abs().max(),
            **moments,
        )
    )


def bins(rows):
    number = pl.lit(pl.Series(score_edges(raw=False))).search_sorted(score, "left") - 1
    return (
        rows.filter(label != INVALID)
        .group_by("group", bin=number)
        .agg(
            positives=weight.filter(positive).sum(),
            negatives=weight.filter(label == 0).sum(),
            unlabelled=weight.filter(label == UNLABELLED).sum(),
            score_sum=(weight * score).filter(label >= 0).sum(),
            lowest=score.min(),
            highest=score.max(),
        )
    )


def confusion(rows, classes):
    predicted = pl.concat_list(map(score_column, range(classes))).list.arg_max()
    return rows.group_by("group", actual=label, predicted=predicted).agg(
        n=pl.len(), weight=weight.sum(), squares=(weight**2).sum()
    )


def against_the_rest(rows, number):
    balanced = weight / weight.sum().over("group", "label")
    two = rows.with_columns(score=score_column(number), label=(label == number).cast(pl.Int8), balanced=balanced)
    pairs = (
        placed(two).group_by("group").agg(balanced_pairs=(pl.col("balanced") * pl.col("placement") * ~positive).sum())
    )
    return ranking(two).select("group", "ordered_pairs", "precision_sum", position=number).join(pairs, on="group")


def paired_placements(rows):
    """For each group and class, the sums of the share of the other class that each row is rightly ordered against."""
    placement = pl.col("placement")
    won = pl.when(positive).then(1 - placement / pl.col("negatives")).otherwise(placement / pl.col("positives"))
    a, b = (placed(rows.with_columns(score=name)).select(won).to_series() for name in ("score", "other:score"))
    return (
        rows.with_columns(a=a, b=b, difference=a - b)
        .group_by("group", "label")
        .agg(
            (pl.col("a", "b") * weight).sum(),
            difference=(weight**2 * pl.col("difference")).sum(),
            square_difference=((weight * pl.col("difference")) ** 2).sum(),
        )
    )
