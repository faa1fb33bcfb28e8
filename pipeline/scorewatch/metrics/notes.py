"""Why a figure is null."""

from collections.abc import Mapping

import polars as pl

from scorewatch.metrics.catalogue import COUNTS

RAW = "raw scores have no log loss, Brier score or ECE"
NO_SCORE = "there is no score, so there are no ranking metrics or losses"
DECISIONS = "every score is 0 or 1, so ROC AUC describes decisions, not scores"
OFF_SUM = "some probabilities do not sum to 1, and are used as they are"


def note(reasons: Mapping[str, pl.Expr]) -> pl.Expr:
    """The column `note`: the texts whose condition holds in a row, joined in order, or null if none does."""
    return joined_texts(*(pl.when(applies).then(pl.lit(text)) for text, applies in reasons.items()))


def joined_texts(*texts: pl.Expr) -> pl.Expr:
    """The column `note`, from texts that may each be null."""
    return pl.concat_str(texts, separator="; ", ignore_nulls=True).replace("", None).alias("note")


def missing_classes() -> dict[str, pl.Expr]:
    """Why a ratio of the columns tp, fp, fn and tn is undefined, for `note`."""
    tp, fp, fn, tn = map(pl.col, COUNTS)
    positives, negatives, flagged, passed = tp + fn, fp + tn, tp + fp, fn + tn
    return {
        "no positives": (positives == 0) & (negatives > 0),
        "no negatives": (negatives == 0) & (positives > 0),
        "nothing is predicted positive": (flagged == 0) & (passed > 0),
        "nothing is predicted negative": (passed == 0) & (flagged > 0),
    }


def nothing_to_judge() -> dict[str, pl.Expr]:
    """Why a group has no figures at all, from its row counts and `weight`."""
    empty, waiting = pl.col("n") == 0, pl.col("n_unlabelled") > 0
    return {
        "no rows": pl.col("n_rows") == 0,
        "no labelled rows": empty & waiting,
        "no valid rows": empty & ~waiting & (pl.col("n_rows") > 0),
        "every weight is zero": ~empty & (pl.col("weight") == 0),
    }


def lacking_scores() -> dict[str, pl.Expr]:
    """Where decisions are logged: why the figures of the score are null, or of fewer rows than the counts."""
    unscored, valid = pl.col("n_unscored"), pl.col("n") + pl.col("n_unlabelled")
    return {
        NO_SCORE: (unscored > 0) & (unscored == valid),
        "ranking metrics and losses leave out the rows that have no score": (unscored > 0) & (unscored < valid),
    }


def of_class() -> dict[str, pl.Expr]:
    """Why a figure of one class against the rest is undefined."""
    tp, fp, fn, tn = map(pl.col, COUNTS)
    scored_pairs = pl.col("scored_positives") * pl.col("scored_negatives")
    return {
        "the class is absent": tp + fn == 0,
        "no other class is present": (tp + fn > 0) & (fp + tn == 0),
        "the class is never predicted": tp + fp == 0,
        "too few rows have a score": (tp + fn > 0) & (fp + tn > 0) & (scored_pairs == 0),
    }
