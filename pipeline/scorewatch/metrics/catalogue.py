"""Every metric, once: its meaning, direction and, for a ratio of counts, the formula that Polars and DuckDB share."""

from functools import cache
from typing import Literal

import polars as pl
from msgspec import Struct

Z95 = 1.959963984540054  # the normal distribution's 97.5% point


class Metric(Struct, frozen=True):
    """One entry gives a metric its stored column, its help text, and its place in gates and the report."""

    name: str
    title: str
    meaning: str
    better: Literal["higher", "lower"] | None = "higher"
    formula: str | None = None  # SQL over tp, fp, fn and tn, as doubles
    interval: bool = False  # has `_low` and `_high` columns
    multiclass_only: bool = False

    @property
    def description(self) -> str:
        direction = f" {self.better.capitalize()} is better." if self.better else ""
        scope = " For several classes only." if self.multiclass_only else ""
        return self.meaning + direction + scope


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
COUNTS = ("tp", "fp", "fn", "tn")


@cache
def ratio(name: str) -> pl.Expr:
    """A metric from the Float64 columns tp, fp, fn and tn, by the text that DuckDB's macros hold. Null if undefined."""
    return pl.sql_expr(FORMULAS[name]).alias(name)
