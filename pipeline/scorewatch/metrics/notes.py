"""Why a figure is null."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from scorewatch.metrics.catalogue import COUNTS
from scorewatch.metrics.groups import cross
from scorewatch.rows import Array
from scorewatch.sheets import Coded, Text

Reasons = dict[str, Array]  # a text, and the rows that it applies to
RAW = "raw scores have no log loss, Brier score or ECE"
DECISIONS = "every score is 0 or 1, so ROC AUC describes decisions, not scores"
OFF_SUM = "some probabilities do not sum to 1, and are used as they are"


def notes(reasons: Reasons) -> Text:
    """Each row's texts joined, or null. Only the few distinct combinations are spelt out."""
    code = np.zeros(len(next(iter(reasons.values()))), np.intp)
    for bit, applies in enumerate(reasons.values()):
        code[applies] |= 1 << bit
    occurs = np.bincount(code, minlength=1) > 0
    texts = [
        "; ".join(text for bit, text in enumerate(reasons) if found >> bit & 1) or None
        for found in np.flatnonzero(occurs).tolist()
    ]
    return Coded((occurs.cumsum() - 1).take(code), texts)


def joined(*columns: Text) -> Text:
    """For notes that differ from row to row."""
    codes, used, parts = cross(columns)
    texts = zip(*(Coded(part, column.values).tolist() for part, column in zip(parts, columns)))
    return Coded(np.searchsorted(used, codes), ["; ".join(filter(None, some)) or None for some in texts])


def nothing_to_judge(rows: Mapping[str, Array]) -> Reasons:
    empty, waiting = rows["n"] == 0, rows["n_unlabelled"] > 0
    return {
        "no rows": rows["n_rows"] == 0,
        "no labelled rows": empty & waiting,
        "no valid rows": empty & ~waiting & (rows["n_rows"] > 0),
        "every weight is zero": ~empty & (rows["weight"] == 0),
    }


def empty_cells(counts: Mapping[str, Array]) -> Reasons:
    tp, fp, fn, tn = (counts[name] for name in COUNTS)
    judged = tp + fp + fn + tn > 0
    return {
        "no positives": judged & (tp + fn == 0),
        "no negatives": judged & (fp + tn == 0),
        "nothing is predicted positive": judged & (tp + fp == 0),
        "nothing is predicted negative": judged & (fn + tn == 0),
    }


def of_class(counts: Mapping[str, Array]) -> Reasons:
    tp, fp, fn, tn = (counts[name] for name in COUNTS)
    return {
        "the class is absent": tp + fn == 0,
        "no other class is present": (tp + fn > 0) & (fp + tn == 0),
        "the class is never predicted": tp + fp == 0,
    }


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
