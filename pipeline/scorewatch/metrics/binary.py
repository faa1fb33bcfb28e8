"""The results of a two-class model, from its sums."""

import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.metrics import common, intervals, notes
from scorewatch.metrics.catalogue import COUNTS, FORMULAS, METRICS, ratio
from scorewatch.metrics.common import Frames, at_most_one, effective_rows, nonzero, nulls
from scorewatch.score_bins import score_edges


def tables(sums: Frames, settings: Settings) -> Frames:
    """`metrics`, and each other table whose sums are there."""
    found = {"metrics": _metrics(sums["groups"], settings)}
    if "classes" in sums:
        found |= {"class_metrics": common.class_metrics(sums["classes"]), "confusion": sums["confusion"]}
    if "thresholds" in sums:
        why = {"no labelled rows": pl.sum_horizontal(COUNTS) == 0} | notes.missing_classes()
        found["threshold_metrics"] = sums["thresholds"].with_columns(*_at_a_threshold(settings), notes.note(why))
    if "bins" in sums:
        found["score_counts"] = _score_counts(sums["bins"], settings.raw)
    return found


def _at_a_threshold(settings: Settings) -> list[pl.Expr]:
    prices = settings.cost
    cost = pl.col("fp") * prices.fp + pl.col("fn") * prices.fn if prices else pl.lit(None, pl.Float64)
    return [*map(ratio, FORMULAS), cost.alias("cost")]


def _metrics(sums: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    tp, fp, fn, tn = map(pl.col, COUNTS)
    tp2, fp2, fn2, tn2 = (pl.col(f"{count}_squares") for count in COUNTS)
    weight, mean_score, auc = map(pl.col, ("weight", "mean_score", "roc_auc"))
    frame = sums.with_columns(
        *_at_a_threshold(settings),
        n=pl.sum_horizontal(f"{count}_rows" for count in COUNTS),
        positives=tp + fn,
        negatives=tn + fp,
        weight=(tp + fn) + (tn + fp),
        squares=tp2 + fn2 + tn2 + fp2,
        n_effective_rarest=pl.min_horizontal(effective_rows(tp + fn, tp2 + fn2), effective_rows(tn + fp, tn2 + fp2)),
        **common.ranking_metrics(),
    )
    probability_weight = pl.lit(None, pl.Float64) if settings.raw else nonzero(weight)
    frame = frame.with_columns(
        ks=pl.when(auc.is_not_null()).then(at_most_one(pl.col("ks"))),
        log_loss=pl.col("log_loss") / probability_weight,
        brier=pl.col("brier") / probability_weight,
        ece=pl.sum_horizontal(pl.selectors.starts_with("gap_").abs()) / probability_weight,
        mean_score=pl.col("score_sum") / nonzero(weight),
        roc_auc_se=intervals.delong_error(),
        **common.row_counts(),
    )
    shares = {
        "accuracy": (tp + tn, fp + fn, tp2 + tn2, fp2 + fn2),
        "precision": (tp, fp, tp2, fp2),
        "recall": (tp, fn, tp2, fn2),
    }
    why = {
        **notes.nothing_to_judge(),
        **notes.missing_classes(),
        "the AUC's interval needs two rows of each class": auc.is_not_null() & pl.col("roc_auc_se").is_null(),
        "infinite scores have no mean": ~mean_score.is_finite(),
        notes.DECISIONS: (pl.col("graded") <= 0) & (weight > 0),
        notes.RAW: pl.lit(settings.raw),
    }
    return intervals.with_wilson(frame, shares).with_columns(
        *nulls(*(name for name, metric in METRICS.items() if metric.multiclass_only)),
        notes.note(why),
        mean_score=pl.when(mean_score.is_finite()).then(mean_score),
        threshold=pl.lit(settings.cutoff, pl.Float64),
        **intervals.auc_bounds(),
    )


def _score_counts(bins: pl.DataFrame, raw: bool) -> pl.DataFrame:
    edges, number = pl.Series(score_edges(raw)), bins["bin"].cast(pl.UInt32)
    return bins.with_columns(
        score_low=edges.gather(number),
        score_high=edges[1:].gather(number),
        only_score=pl.when(pl.col("lowest") == pl.col("highest")).then("lowest"),
    ).drop("lowest", "highest")
