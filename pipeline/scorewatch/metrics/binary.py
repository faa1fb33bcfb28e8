"""The results of a two-class model, from its sums."""

from functools import cache

import polars as pl

from scorewatch.config.settings import Cost, Settings, TaskKind
from scorewatch.metrics import common, intervals, notes
from scorewatch.metrics.catalogue import COUNTS, FORMULAS, METRICS, ratio
from scorewatch.metrics.common import NULL, Frames, at_most_one, effective_rows, nonzero


def tables(sums: Frames, settings: Settings) -> Frames:
    """`metrics`, and each other table whose sums are there."""
    found = {"metrics": sums["groups"]}
    for step in _metric_steps(settings.kind, settings.cutoff, settings.raw, settings.cost):
        found["metrics"] = found["metrics"].with_columns(step)
    if "classes" in sums:
        found |= {"class_metrics": common.class_metrics(sums["classes"]), "confusion": sums["confusion"]}
    if "thresholds" in sums:
        empty = "no labelled rows with a score" if settings.kind.logged else "no labelled rows"
        why = {empty: pl.sum_horizontal(COUNTS) == 0} | notes.missing_classes()
        found["threshold_metrics"] = sums["thresholds"].with_columns(
            **_at_a_threshold(settings.cost), note=notes.note(why)
        )
    if "bins" in sums:
        found["score_counts"] = _score_counts(sums["bins"], settings.raw)
    return found


def _at_a_threshold(prices: Cost | None) -> dict[str, pl.Expr]:
    cost = pl.col("fp") * prices.fp + pl.col("fn") * prices.fn if prices else NULL
    return {name: ratio(name) for name in FORMULAS} | {"cost": cost}


@cache  # building the expressions takes as long as running them, and every task has the same
def _metric_steps(kind: TaskKind, cutoff: float, raw: bool, prices: Cost | None) -> list[list[pl.Expr]]:
    """The columns of `metrics`, in three steps. Each may use the kernel's sums and the steps before it."""
    tp, fp, fn, tn = map(pl.col, COUNTS)
    tp2, fp2, fn2, tn2 = (pl.col(f"{count}_squares") for count in COUNTS)
    weight, mean_score, auc = map(pl.col, ("scored_weight", "mean_score", "roc_auc"))
    first = {
        "n": pl.sum_horizontal(f"{count}_rows" for count in COUNTS),
        "positives": tp + fn,
        "negatives": tn + fp,
        "weight": (tp + fn) + (tn + fp),
        "scored_weight": pl.col("scored_positives") + pl.col("scored_negatives"),
        "squares": tp2 + fn2 + tn2 + fp2,
        "n_effective_rarest": pl.min_horizontal(effective_rows(tp + fn, tp2 + fn2), effective_rows(tn + fp, tn2 + fp2)),
        **_at_a_threshold(prices),
        **common.ranking_metrics(),
    }
    probability_weight = NULL if raw else nonzero(weight)
    second = {
        "ks": pl.when(auc.is_not_null()).then(at_most_one(pl.col("ks"))),
        "log_loss": pl.col("log_loss") / probability_weight,
        "brier": pl.col("brier") / probability_weight,
        "ece": pl.sum_horizontal(pl.selectors.starts_with("gap_").abs()) / probability_weight,
        "mean_score": pl.col("score_sum") / nonzero(weight),
        "roc_auc_se": intervals.delong_error(),
        **common.row_counts(),
    }
    why = {
        **notes.nothing_to_judge(),
        **notes.missing_classes(),
        "the AUC's interval needs two rows of each class": auc.is_not_null() & pl.col("roc_auc_se").is_null(),
        "infinite scores have no mean": ~mean_score.is_finite(),
        notes.DECISIONS: (pl.col("graded") <= 0) & (weight > 0),
        notes.RAW: pl.lit(raw),
        **(notes.lacking_scores() if kind.logged else {}),
    }
    third = {
        "note": notes.note(why),
        "mean_score": pl.when(mean_score.is_finite()).then(mean_score),
        "threshold": NULL if kind.logged else pl.lit(cutoff, pl.Float64),
        **{name: NULL for name, metric in METRICS.items() if metric.multiclass_only},
        **intervals.auc_bounds(),
    }
    shares = {
        "accuracy": (tp + tn, fp + fn, tp2 + tn2, fp2 + fn2),
        "precision": (tp, fp, tp2, fp2),
        "recall": (tp, fn, tp2, fn2),
    }
    steps = [own | wilson for own, wilson in zip((first, second, third), intervals.wilson_steps(shares))]
    return [[column.alias(name) for name, column in step.items()] for step in steps]


def _score_counts(bins: pl.DataFrame, raw: bool) -> pl.DataFrame:
    if raw:  # infinite scores may have no sum
        bins = bins.with_columns(pl.col("score_sum").fill_nan(None))
    return bins.with_columns(only_score=pl.when(pl.col("lowest") == pl.col("highest")).then("lowest"))
