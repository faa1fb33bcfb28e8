"""Every stored table: what a row is, and each column's type and meaning."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct

from scorewatch.arrow import to_arrow
from scorewatch.metrics.catalogue import FORMULAS, METRICS
from scorewatch.sheets import EPOCH, Column, Sheet, text_of

Record = dict[str, Any]  # a row of a small table, as Python values
Content: TypeAlias = "pl.DataFrame | Sheet | list[Sheet]"
Columns = dict[str, tuple[Any, str]]
TEXT, COUNT, NUMBER, DATE, FLAG = pa.string(), pa.int64(), pa.float64(), pa.date32(), pa.bool_()
TIME, SMALL_COUNT, SHORT_HASH = pa.timestamp("us"), pa.int16(), pa.int32()
CODED = pa.dictionary(pa.int32(), TEXT)
GROUP = ["slice", "slice_value"]
KEYS = ["model", "date", *GROUP]
PERIOD_TABLES = {"day": "metrics", "week": "metrics_weekly", "month": "metrics_monthly"}


class Table(Struct, frozen=True, dict=True):
    meaning: str
    columns: Columns
    never_null: tuple[str, ...] = ()  # saying so makes a long table quicker to write

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(pa.schema((name, kind) for name, (kind, _) in self.columns.items()))

    def sheet(self, records: Sequence[Record]) -> Sheet:
        return {name: _column(kind, [one[name] for one in records]) for name, (kind, _) in self.columns.items()}

    def frame(self, records: Sequence[Record] = ()) -> pl.DataFrame:
        return pl.DataFrame(records, schema=self.schema)

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Exactly this table's columns. Those that the frame lacks are null."""
        given = {column.name: column for column in frame.get_columns()}
        return pl.DataFrame(
            given[name].cast(dtype) if name in given else pl.Series(name, dtype=dtype).clear(frame.height)
            for name, dtype in self.schema.items()
        )

    def checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The declared columns in their order and types. Text may stay an Enum, which is quicker to copy and to write.

        A frame that lacks one is a fault of ours, which would otherwise be stored as a column of nulls.
        """
        given = frame.schema
        if missing := [name for name in self.columns if name not in given]:
            raise ValueError(f"The rows lack the declared column(s) {missing}. The table is: {self.meaning}")
        casts = {
            name: dtype
            for name, dtype in self.schema.items()
            if given[name] != dtype and not (dtype == pl.String and given[name] in (pl.Enum, pl.Categorical))
        }
        declared = frame[list(self.columns)]
        return declared.cast(pl.Schema(casts)) if casts else declared

    def arrow(self, rows: Content) -> Any:
        """The same as an Arrow table. A sheet's text stays a dictionary, which is quicker to copy and to write."""
        if isinstance(rows, list):
            return pa.concat_tables(map(self.arrow, rows or [{}]))
        if not isinstance(rows, dict):
            table = self.checked(rows).to_arrow(compat_level=pl.CompatLevel.oldest())
            fields = (field.with_nullable(field.name not in self.never_null) for field in table.schema)
            return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
        columns = [
            to_arrow(rows[name], kind)
            if name in rows
            else pa.nulls(len(next(iter(rows.values()), ())), CODED if kind == TEXT else kind)
            for name, (kind, _) in self.columns.items()
        ]
        fields = (
            pa.field(name, column.type, name not in self.never_null) for name, column in zip(self.columns, columns)
        )
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _column(kind: Any, values: list[Any]) -> Column:
    if kind == TEXT:
        return text_of(values)
    if kind in (DATE, TIME):
        start, tick = (EPOCH, dt.timedelta(1)) if kind == DATE else (dt.datetime(1970, 1, 1), dt.timedelta.resolution)
        values = [value and (value - start) // tick for value in values]
    return np.array(values, float)  # None becomes NaN, and microseconds are exact until the year 2255


def _metrics(*names: str, intervals: bool = False) -> Columns:
    columns: Columns = {}
    for name in names:
        columns[name] = NUMBER, METRICS[name].description
        if intervals and METRICS[name].interval:
            columns |= _bounds(name, "95% interval")
    return columns


def _bounds(name: str, of: str) -> Columns:
    return {f"{name}_low": (NUMBER, f"Lower end of its {of}."), f"{name}_high": (NUMBER, f"Upper end of its {of}.")}


_PARTITION: Columns = {"model": (TEXT, "The model's name."), "date": (DATE, "The date of the predictions.")}
_KEYS: Columns = _PARTITION | {
    "slice": (TEXT, "The column or columns that rows are grouped by; 'all' for the whole partition."),
    "slice_value": (TEXT, "The group; 'all' for the whole partition, null where the column is null."),
}
_ROWS: Columns = {
    "n_rows": (COUNT, "All rows: n + n_unlabelled + n_invalid."),
    "n": (COUNT, "Rows evaluated."),
    "n_unlabelled": (COUNT, "Valid rows that have no label yet."),
    "n_invalid": (COUNT, "Rows with a null or NaN score or weight, or with conflicting labels."),
    "label_coverage": (NUMBER, "Share of the valid rows that have a label."),
}
_CLASSES: Columns = {
    "positives": (NUMBER, "Positive rows, by weight."),
    "negatives": (NUMBER, "Negative rows, by weight."),
}
_COUNTS: Columns = {
    "threshold": (NUMBER, "A row is predicted positive when its score is above this."),
    "tp": (NUMBER, "Positives predicted positive, by weight."),
    "fp": (NUMBER, "Negatives predicted positive, by weight."),
    "fn": (NUMBER, "Positives predicted negative, by weight."),
    "tn": (NUMBER, "Negatives predicted negative, by weight."),
}
_NOTE: Columns = {"note": (TEXT, "Why a figure is null, and anything else to know about the row.")}
_SETTINGS: Columns = {"settings": (TEXT, "The settings that made the figures: a key of the `settings` table.")}
_RUN: Columns = {"run_id": (TEXT, "A key of the `runs` table.")}
_METRICS: Columns = {
    **_KEYS,
    **_ROWS,
    "weight": (NUMBER, "The evaluated rows' total weight; equal to n without weights."),
    "n_effective": (NUMBER, "Unweighted rows that would be as informative: (sum of weights)^2 / sum of squares."),
    "n_effective_rarest": (NUMBER, "The same, for the class that has least."),
    "n_effective_valid": (NUMBER, "The same, for the evaluated and the unlabelled rows together."),
    **_CLASSES,
    **_COUNTS,
    **_metrics(*METRICS, intervals=True),
    "roc_auc_se": (NUMBER, "DeLong's standard error of roc_auc."),
    "roc_auc_error": (NUMBER, "The most that roc_auc can be off, where it had to come from score_counts."),
    **_NOTE,
    "score_type": (TEXT, "'probability' or 'raw'."),
    **_SETTINGS,
}
_IDS: Columns = {
    "number": (COUNT, "An id that is a whole number."),
    "text": (TEXT, "Any other id."),
    "key": (COUNT, "Where there is text, each id's two keys, which are far quicker to read. They may be missing."),
    "check": (SHORT_HASH, ""),
    "hasher": (TEXT, "Which hash function made them."),
}
SHARES = [f"share_{number}" for number in range(8)]
ESTIMATED = ("roc_auc", "precision", "recall", "f1", "accuracy")

# A name that starts with an underscore is working state, and is not shown to readers.
TABLES = {
    "metrics": Table("Every metric for each model, date and group.", _METRICS),
    "metrics_weekly": Table("The same from each week's pooled rows; `date` is the Monday.", _METRICS),
    "metrics_monthly": Table("The same from each month's pooled rows; `date` is the 1st.", _METRICS),
    "threshold_metrics": Table(
        "Exact counts and ratios at each of the configured `thresholds`.",
        _KEYS | _COUNTS | _metrics(*FORMULAS, "cost") | _NOTE,
    ),
    "class_metrics": Table(
        "Each class against the rest.",
        {
            **_KEYS,
            "class": (TEXT, "The class's name."),
            "position": (COUNT, "Its place in [classes]; of two classes, 0 is the negative and 1 the positive."),
            "support": (NUMBER, "Rows of the class, by weight."),
            **_metrics("precision", "recall", "f1", "roc_auc", "average_precision"),
            **_NOTE,
        },
    ),
    "confusion": Table(
        "The confusion matrix. With more than two classes, empty cells have no row.",
        {
            **_KEYS,
            "actual": (TEXT, "The label."),
            "predicted": (TEXT, "The predicted class."),
            "n": (COUNT, "Rows."),
            "weight": (NUMBER, "Their weight; equal to n without weights."),
        },
    ),
    "score_counts": Table(
        "Rows in each occupied score bin of a two-class model. Bins are the same everywhere, so they add up.",
        {
            **_KEYS,
            "bin": (SMALL_COUNT, "The bin's number, rising with the score. Raw scores have a numbering of their own."),
            "score_low": (NUMBER, "The bin holds scores above this."),
            "score_high": (NUMBER, "The bin holds scores up to and including this."),
            **_CLASSES,
            "unlabelled": (NUMBER, "Unlabelled rows, by weight."),
            "score_sum": (NUMBER, "Sum of the labelled rows' scores, by weight."),
            "only_score": (NUMBER, "The score, where all the bin's rows have the same."),
        },
        never_null=("model", "date", "slice", "bin", "score_low", "score_high", *_CLASSES, "unlabelled"),
    ),
    "feature_counts": Table(
        "Rows in each bin or category of a monitored feature. A row with neither counts the nulls.",
        {
            **_KEYS,
            "feature": (TEXT, "The column."),
            "category": (TEXT, "The value, for a categorical feature."),
            "value_low": (NUMBER, "The bin's lower edge, for a numeric feature."),
            "value_high": (NUMBER, "The bin's upper edge."),
            "mean": (NUMBER, "The mean value in the bin."),
            "n": (COUNT, "Rows."),
            "weight": (NUMBER, "Their weight."),
        },
    ),
    "drift": Table(
        "How far the score and each feature have moved.",
        {
            **_KEYS,
            "feature": (TEXT, "'score' or a configured column."),
            "reference": (TEXT, "'baseline' or 'previous' (the model's date before)."),
            "psi": (NUMBER, "Population stability index."),
            "js": (NUMBER, "Jensen-Shannon distance, base 2: from 0 to 1."),
            "ks": (NUMBER, "Widest gap between the two distribution functions; null for categories."),
            "ks_error": (NUMBER, "The most by which the rows' own ks can exceed it."),
            "wasserstein": (NUMBER, "Mean distance moved, in the feature's units; null for categories."),
            "p_value": (NUMBER, "Kolmogorov-Smirnov's, or chi-squared's for categories. It knows only sampling error."),
        },
    ),
    "estimates": Table(
        "Performance expected from the scores alone, calibrated on earlier labelled dates.",
        {
            **_KEYS,
            **{
                column: described
                for name in ESTIMATED
                for column, described in (_metrics(name) | _bounds(name, "95% band")).items()
            },
            **_NOTE,
        },
    ),
    "alerts": Table(
        "One row on each date that an alert holds.",
        {
            **_KEYS,
            "kind": (TEXT, "'performance', 'drift' or 'data'."),
            "metric": (TEXT, "What changed."),
            "value": (NUMBER, "What was seen."),
            "expected": (NUMBER, "What the baseline led us to expect."),
            "since": (DATE, "The date on which this incident was first raised."),
            "message": (TEXT, "What, where, how much and since when."),
        },
    ),
    "partitions": Table(
        "The state of each model and date.",
        {
            **_PARTITION,
            "status": (TEXT, "'ok', or 'failed' if the last attempt was; earlier results then stay."),
            "error": (TEXT, "Why it failed."),
            "files": (COUNT, "Input files."),
            **_ROWS,
            "label_delay": (COUNT, "How many days behind the model's latest date it was when it last gained labels."),
            "new_labels": (FLAG, "Labels have changed since it was computed."),
            **_SETTINGS,
            "computed_at": (TIME, "When its figures were computed, in UTC."),
            **_RUN,
            "fingerprint": (TEXT, "A digest of each input file's name and version."),
        },
    ),
    "restatements": Table(
        "Each figure that a later run changed.",
        {
            **_KEYS,
            "period": (TEXT, "'day', 'week' or 'month'."),
            "metric": (TEXT, "The column that changed."),
            "old_value": (NUMBER, "What it was."),
            "new_value": (NUMBER, "What it became; null if the group is gone."),
            "reason": (TEXT, "Why it was recomputed."),
            "restated_at": (TIME, "When, in UTC."),
            **_RUN,
        },
    ),
    "runs": Table(
        "Each run of the job.",
        {
            "run_id": (TEXT, "The run's name."),
            "started_at": (TIME, "In UTC."),
            "seconds": (NUMBER, "Time until its last commit."),
            "status": (TEXT, "'ok', 'failed' (some input could not be evaluated) or 'unfinished'."),
            "computed": (COUNT, "Partitions computed."),
            "unchanged": (COUNT, "Partitions left alone."),
            "failed": (COUNT, "Partitions that failed."),
            "n_rows": (COUNT, "Rows in the computed partitions."),
            "new_alerts": (COUNT, "Incidents that it was the first to raise."),
            "version": (TEXT, "The version of scorewatch."),
            "config": (TEXT, "The config as JSON, without the webhook."),
        },
    ),
    "settings": Table(
        "Each set of settings that has made results.",
        {"settings": (TEXT, "Its digest."), "definition": (TEXT, "The settings that change results, as JSON.")},
    ),
    "_files": Table(
        "The partitions within each input file whose path does not tell.",
        {"path": (TEXT, ""), "version": (TEXT, ""), **_PARTITION},
    ),
    "_eroded": Table("The partitions whose input has been deleted, wholly or in part.", _PARTITION),
    "_ids": Table("The ids of each date, to tell which dates a new label touches.", _PARTITION | _IDS),
    "_labels": Table("A copy of each label file.", _IDS | {"model": (TEXT, ""), "label": (TEXT, ""), "at": (TIME, "")}),
    "_shares": Table(
        "The share of each group's rows at the baseline's landmarks, which is what drift alerts watch.",
        _KEYS
        | {"feature": (TEXT, ""), "size": (NUMBER, ""), "categories": (TEXT, "")}
        | dict.fromkeys(SHARES, (NUMBER, "")),
    ),
    "_outbox": Table("Alerts that the webhook has yet to accept.", _PARTITION | {"alert": (TEXT, "")}),
}
PUBLIC = [name for name in TABLES if not name.startswith("_")]
