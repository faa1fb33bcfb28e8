"""The results of a model of several classes, from its confusion matrix and each class's ranking sums."""

import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.metrics import common, intervals, notes
from scorewatch.metrics.catalogue import COUNTS, FORMULAS, METRICS
from scorewatch.metrics.common import NULL, Frames, at_most_one, effective_rows, nonzero, nulls

CLASSES_NAMED = 5  # in one note
AVERAGED = ("precision", "recall", "f1", "roc_auc", "average_precision")
CLASS_KEY = ["group", "position"]


def tables(sums: Frames, settings: Settings) -> Frames:
    """`metrics`, `class_metrics` and `confusion`. What only two classes have is null."""
    classes = class_metrics(sums["confusion"], sums["classes"])
    support, scored = pl.col("support"), pl.col("scored_positives")
    present = (scored > 0).sum().cast(pl.Float64)
    name = pl.lit(pl.Series(list(settings.classes))).gather(pl.col("position"))
    by_class = (
        classes.with_columns(name=name)
        .group_by("group", maintain_order=True)
        .agg(
            pl.col("n", "squares", "tp", "fn", "tp_squares", "fn_squares").sum(),
            scored_weight=scored.sum(),
            n_effective_rarest=effective_rows(support, pl.col("squares")).min(),
            roc_auc_ovo=(pl.col("balanced_pairs") / nonzero(scored)).sum() / nonzero(present * (present - 1)),
            absent=pl.col("name").filter(support == 0),
            unpredicted=pl.col("name").filter(pl.col("tp") + pl.col("fp") == 0),
        )
    )
    frame = sums["groups"].hstack(by_class.drop("group")).hstack(overall_metrics(classes).drop("group"))
    tp, fn, tp2, fn2 = map(pl.col, ("tp", "fn", "tp_squares", "fn_squares"))
    probability_weight = NULL if settings.raw else nonzero(pl.col("scored_weight"))
    frame = intervals.with_wilson(frame, {"accuracy": (tp, fn, tp2, fn2)}).with_columns(
        at_most_one(pl.col("roc_auc_ovo")), pl.col("log_loss", "brier") / probability_weight, **common.row_counts()
    )
    note = notes.joined_texts(
        notes.note(notes.nothing_to_judge()),
        _skipped(pl.col("absent"), "absent"),
        _skipped(pl.col("unpredicted"), "never predicted"),
        notes.note({notes.OFF_SUM: pl.col("off_sum") > 0, notes.RAW: pl.lit(settings.raw), **notes.lacking_scores()}),
    )
    bounds = [f"{name}_{end}" for name, metric in METRICS.items() if metric.interval for end in ("low", "high")]
    lacking = [name for name in (*METRICS, *bounds) if name not in frame.columns]
    metrics = frame.with_columns(note, *nulls(*COUNTS, "positives", "negatives", "threshold", "roc_auc_se", *lacking))
    return {"metrics": metrics, "class_metrics": classes, "confusion": sums["confusion"]}


def class_metrics(confusion: pl.DataFrame, classes: pl.DataFrame) -> pl.DataFrame:
    """Each class against the rest. `classes` has a row for every group and position, with its ranking sums."""
    right, weight, squares = pl.col("actual") == pl.col("predicted"), pl.col("weight"), pl.col("squares")
    cells = confusion.with_columns(
        tp=weight * right, fn=weight * ~right, tp_squares=squares * right, fn_squares=squares * ~right
    )
    of_label = ["n", "squares", "tp", "fn", "tp_squares", "fn_squares"]
    by_label = cells.group_by("group", position="actual").agg(pl.col(of_label).sum())
    by_prediction = cells.group_by("group", position="predicted").agg(fp=pl.sum("fn"))
    for counts in (by_label, by_prediction):
        classes = classes.join(counts, on=CLASS_KEY, how="left", maintain_order="left")
    classes = classes.with_columns(pl.col(*of_label, "fp").fill_null(0))
    tn = _of_other_classes(pl.col("tp") + pl.col("fn")).over("group") - pl.col("fp")
    scored_negatives = _of_other_classes(pl.col("scored_positives")).over("group")
    return common.class_metrics(classes.with_columns(tn=tn.clip(lower_bound=0), scored_negatives=scored_negatives))


def overall_metrics(classes: pl.DataFrame) -> pl.DataFrame:
    """Each group's `weight`, and the metrics that follow from its `class_metrics`. Means skip undefined figures."""
    support, predicted, hits = pl.col("support"), pl.col("tp") + pl.col("fp"), pl.sum("tp")
    beyond_chance = hits * support.sum() - (support * predicted).sum()

    def disagreement(left: pl.Expr, right: pl.Expr) -> pl.Expr:
        """The weight of the pairs of rows, one drawn from each side, whose classes differ."""
        return (left * _of_other_classes(right)).sum()

    weighted = {}
    for name in AVERAGED:
        weight = support if name in FORMULAS else pl.col("scored_positives")
        weighted[f"{name}_weighted"] = (pl.col(name) * weight).sum() / nonzero(
            weight.filter(pl.col(name).is_not_null()).sum()
        )
    return classes.group_by("group", maintain_order=True).agg(
        pl.col(AVERAGED).mean(),
        weight=support.sum(),
        accuracy=hits / nonzero(support.sum()),
        balanced_accuracy=pl.mean("recall"),
        mcc=beyond_chance / nonzero(disagreement(support, support) * disagreement(predicted, predicted)).sqrt(),
        kappa=beyond_chance / nonzero(disagreement(support, predicted)),
        **weighted,
    )


def _of_other_classes(weight: pl.Expr) -> pl.Expr:
    return (weight.sum() - weight).clip(lower_bound=0)


def _skipped(names: pl.Expr, why: str) -> pl.Expr:
    """The note on a list of the classes that the means skip."""
    count = names.list.len().cast(pl.Int64)
    more = pl.when(count > CLASSES_NAMED).then(pl.format(" and {} more", count - CLASSES_NAMED)).otherwise(pl.lit(""))
    listed = names.list.head(CLASSES_NAMED).list.join(", ")
    text = pl.format(f"averages skip what is undefined for classes {why}: {{}}{{}}", listed, more)
    return pl.when(count > 0, pl.col("weight") > 0).then(text)
