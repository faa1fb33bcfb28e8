"""Every metric, once: its meaning, direction and, for a ratio of counts, the formula that Polars and DuckDB share."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import polars as pl

Z95 = 1.959963984540054  # the normal distribution's 97.5% point


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str
    better: Literal["higher", "lower"] | None = "higher"
    formula: str | None = None  # SQL over tp, fp, fn and tn, as doubles
    interval: bool = False  # has `_low` and `_high` columns
    multiclass_only: bool = False


METRICS = {
    metric.name: metric
    for metric in [
        Metric(
            "accuracy",
            "Accuracy",
            "Share of rows predicted rightly.",
            formula="(tp + tn) / nullif(tp + fp + fn + tn, 0)",
            interval=True,
        ),
        Metric(
            "balanced_accuracy",
            "Balanced accuracy",
            "Mean of the classes' recalls.",
            formula="(tp / nullif(tp + fn, 0) + tn / nullif(tn + fp, 0)) / 2",
        ),
        Metric(
            "precision",
            "Precision",
            "Share of predicted positives that are positive.",
            formula="tp / nullif(tp + fp, 0)",
            interval=True,
        ),
        Metric("recall", "Recall", "Share of positives found.", formula="tp / nullif(tp + fn, 0)", interval=True),
        Metric("specificity", "Specificity", "Share of negatives left alone.", formula="tn / nullif(tn + fp, 0)"),
        Metric("fpr", "False positive rate", "Share of negatives flagged.", "lower", "fp / nullif(tn + fp, 0)"),
        Metric("npv", "NPV", "Share of predicted negatives that are negative.", formula="tn / nullif(tn + fn, 0)"),
        Metric("f1", "F1", "Harmonic mean of precision and recall.", formula="2 * tp / nullif(2 * tp + fp + fn, 0)"),
        Metric(
            "mcc",
            "MCC",
            "Matthews correlation of prediction and label, from -1 to 1.",
            formula="(tp * tn - fp * fn) / nullif(sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)), 0)",
        ),
        Metric(
            "kappa",
            "Kappa",
            "Cohen's agreement beyond chance.",
            formula="2 * (tp * tn - fp * fn) / nullif((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn), 0)",
        ),
        Metric("roc_auc", "ROC AUC", "Chance that a positive outscores a negative; a tie counts half.", interval=True),
        Metric("average_precision", "Average precision", "Mean precision at each positive's score."),
        Metric("ks", "KS", "Widest gap between the two classes' score distributions."),
        Metric("log_loss", "Log loss", "Mean of -ln(probability given to the true class).", "lower"),
        Metric("brier", "Brier score", "Mean squared error of the probabilities.", "lower"),
        Metric("ece", "ECE", "Mean gap between score and positive rate over ten equal-width bins.", "lower"),
        Metric("mean_score", "Mean score", "Mean score of the evaluated rows.", None),
        Metric(
            "positive_rate",
            "Positive rate",
            "Share of evaluated rows that are positive.",
            None,
            "(tp + fn) / nullif(tp + fp + fn + tn, 0)",
        ),
        Metric("cost", "Cost", "Total cost of the errors, at the configured prices.", "lower"),
        Metric("precision_weighted", "Weighted precision", "Precision averaged by support.", multiclass_only=True),
        Metric("recall_weighted", "Weighted recall", "Recall averaged by support.", multiclass_only=True),
        Metric("f1_weighted", "Weighted F1", "F1 averaged by support.", multiclass_only=True),
        Metric("roc_auc_weighted", "Weighted ROC AUC", "ROC AUC averaged by support.", multiclass_only=True),
        Metric("roc_auc_ovo", "Hand-Till AUC", "Mean ROC AUC over all pairs of classes.", multiclass_only=True),
    ]
}
FORMULAS = {name: metric.formula for name, metric in METRICS.items() if metric.formula}
RAW_NOTE = "raw scores have no log loss, Brier score or ECE"
COUNTS = ("tp", "fp", "fn", "tn")


@cache
def ratio(name: str) -> pl.Expr:
    return pl.sql_expr(FORMULAS[name]).alias(name)


def ratios() -> list[pl.Expr]:
    return [ratio(name) for name in FORMULAS]


def reasons(*notes: pl.Expr) -> pl.Expr:
    """Join the notes that apply into one, or null."""
    joined = pl.concat_str(notes, separator="; ", ignore_nulls=True)
    return pl.when(joined != "").then(joined).alias("note")


def note(condition: pl.Expr, text: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(text))


def nothing_to_judge(weight: pl.Expr) -> pl.Expr:
    return (
        pl.when(pl.col("n_rows") == 0)
        .then(pl.lit("no rows"))
        .when((pl.col("n") == 0) & (pl.col("n_unlabelled") > 0))
        .then(pl.lit("no labelled rows"))
        .when(pl.col("n") == 0)
        .then(pl.lit("no valid rows"))
        .when(weight == 0)
        .then(pl.lit("every weight is zero"))
    )


def empty_cells(unjudged: bool = False) -> list[pl.Expr]:
    """Why a ratio of counts is undefined."""
    tp, fp, fn, tn = map(pl.col, COUNTS)
    judged = tp + fp + fn + tn > 0
    return [
        *([note(~judged, "no labelled rows")] if unjudged else []),
        note(judged & (tp + fn == 0), "no positives"),
        note(judged & (fp + tn == 0), "no negatives"),
        note(judged & (tp + fp == 0), "nothing is predicted positive"),
        note(judged & (fn + tn == 0), "nothing is predicted negative"),
    ]


@cache
def class_columns() -> tuple[pl.Expr, ...]:
    """One class against the rest, from its four counts."""
    tp, fp, fn, tn = map(pl.col, COUNTS)
    why = reasons(
        note(tp + fn == 0, "the class is absent"),
        note((tp + fn > 0) & (fp + tn == 0), "no other class is present"),
        note(tp + fp == 0, "the class is never predicted"),
    )
    return (tp + fn).alias("support"), ratio("precision"), ratio("recall"), ratio("f1"), why
