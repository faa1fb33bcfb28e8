"""Every stored table: what a row is, and each column's type and meaning."""

import polars as pl

from scorewatch.metrics.catalogue import FORMULAS, METRICS
from scorewatch.results.alert_tables import ALERT_TABLES
from scorewatch.results.schema import COUNT, DATE, FLAG, NUMBER, SHORT_HASH, SMALL_COUNT, TEXT, TIME, Columns, Table

GROUP = ["slice", "slice_value"]
KEYS = ["model", "date", *GROUP]
PERIOD_TABLES = {"day": "metrics", "week": "metrics_weekly", "month": "metrics_monthly"}


def _metrics(*names: str, intervals: bool = False) -> Columns:
    columns: Columns = {}
    for name in names:
        columns[name] = NUMBER, METRICS[name].description
        if intervals and METRICS[name].interval:
            columns |= _bounds(name, "95% interval")
    return columns


def _state(**kinds: pl.DataType) -> Columns:
    return {name: (kind, "") for name, kind in kinds.items()}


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
    "n_invalid": (
        COUNT,
        "Rows with no prediction (a score, or a logged decision) or weight, or with conflicting labels.",
    ),
    "label_coverage": (NUMBER, "Share of the valid rows that have a label."),
}
_CLASSES: Columns = {
    "positives": (NUMBER, "Positive rows, by weight."),
    "negatives": (NUMBER, "Negative rows, by weight."),
}
_COUNTS: Columns = {
    "threshold": (NUMBER, "A row is predicted positive when its score is above this. Null if the decision is logged."),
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
    "n_unscored": (COUNT, "Valid rows that have a logged decision and no score."),
    "scored_weight": (NUMBER, "The weight of the evaluated rows that have a score, which ranking and losses are of."),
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
_OLD_IDS = _state(number=COUNT, text=TEXT, key=COUNT, check=SHORT_HASH, hasher=TEXT)
_LABEL = _state(model=TEXT, label=TEXT, at=TIME)
ESTIMATED = ("roc_auc", "precision", "recall", "f1", "accuracy")

# A name that starts with an underscore is working state, and is not shown to readers.
TABLES = {
    "metrics": Table("Every metric for each model, date and group.", _METRICS),
    "metrics_weekly": Table("The same from each week's pooled rows; `date` is the Monday.", _METRICS),
    "metrics_monthly": Table("The same from each month's pooled rows; `date` is the 1st.", _METRICS),
    "reference_metrics": Table(
        "The same for each model's `[drift] reference`, which has no date.",
        {name: column for name, column in _METRICS.items() if name != "date"},
    ),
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
        "Rows in each occupied score bin of a two-class model. Any dates and groups add up by `bin`.",
        {
            **_KEYS,
            "bin": (SMALL_COUNT, "The fixed bin's number, rising with the score. The parts of a split bin share it."),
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
            "category": (TEXT, "The value, for a categorical feature. Those that few rows have are '(rare values)'."),
            "value_low": (NUMBER, "The bin's lower edge, for a numeric feature."),
            "value_high": (NUMBER, "The bin's upper edge. It equals value_low where the bin holds a single value."),
            "mean": (NUMBER, "The mean value in the bin."),
            "n": (COUNT, "Rows."),
            "weight": (NUMBER, "Their weight."),
            "fitted": (
                FLAG,
                "True for a bin fitted to its group's values; null for the fixed bins up to 0.3.0.",
            ),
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
            "ks_error": (NUMBER, "The most by which the rows' own ks can differ from it."),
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
    **ALERT_TABLES,
    "partitions": Table(
        "The state of each model and date.",
        {
            **_PARTITION,
            "status": (TEXT, "'ok', or 'failed' if the last attempt was; earlier results then stay."),
            "error": (TEXT, "Why it failed."),
            "files": (COUNT, "Input files."),
            **_ROWS,
            "n_filtered": (COUNT, "Rows that `where` left out. They are not in n_rows."),
            "n_duplicates": (COUNT, "Rows that `drop_duplicates` left out. They are not in n_rows."),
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
            "config": (TEXT, "The config as JSON, without the webhook and `notify`."),
        },
    ),
    "settings": Table(
        "Each set of settings that has made results.",
        {"settings": (TEXT, "Its digest."), "definition": (TEXT, "The settings that change results, as JSON.")},
    ),
    "_files": Table(
        "The partitions within each input file whose path does not tell.",
        _state(path=TEXT, version=TEXT, model=TEXT, date=DATE, n_rows=COUNT),
    ),
    "_inputs": Table(
        "What each date was computed from: see `InputRecord`.",
        _PARTITION
        | _state(files=TEXT, checksum=COUNT, rows_before=COUNT, checksum_before=COUNT)
        | _state(loss=TEXT, loss_seen_in=TEXT, rows_left=COUNT, damaged=FLAG)
        | _state(label_basis=TEXT, first_label=COUNT, conflicts=COUNT, read_order=TEXT),
    ),
    "_periods": Table(
        "What each week and month was made from: see `PeriodRecord`.",
        _state(model=TEXT, period=TEXT, date=DATE, made_from=TEXT, from_rows=FLAG, pruned=TEXT),
    ),
    "_models": Table(
        "How far each model has been reviewed: see `ModelRecord`.",
        _state(model=TEXT, baseline_digest=TEXT, alerts_digest=TEXT, changed_since=DATE)
        | _state(latest_date=DATE, latest_arrived_at=TIME, days_behind=COUNT, relabelled_since=DATE)
        | _state(reference_digest=TEXT),
    ),
    "_eroded": Table("Up to format 2: the partitions that had lost input.", _PARTITION),
    "_ids": Table("Up to format 2: the ids of each date.", _PARTITION | _OLD_IDS),
    "_labels": Table("Up to format 2: a copy of each label file.", _OLD_IDS | _LABEL),
    "_id_index": Table(
        "The keys of each date's ids: see `labels.index`.",
        _state(date=DATE, key=COUNT, check=SHORT_HASH, place=COUNT),
        never_null=("date", "key", "check", "place"),
    ),
    "_label_copies": Table(
        "A copy of each label file. The label is null if the file only lists positives.",
        _state(key=COUNT, check=SHORT_HASH) | _LABEL,
        never_null=("key", "check"),
    ),
    "_outbox": Table("Alerts that the webhook has yet to accept.", _PARTITION | {"alert": (TEXT, "")}),
}
# Where each table's rows for a model's validation set go. The two long ones keep a `date`, which is 0001-01-01.
REFERENCE_TABLES = {
    "metrics": "reference_metrics",
    "score_counts": "_reference_scores",
    "feature_counts": "_reference_features",
}
TABLES |= {"_reference_scores": TABLES["score_counts"], "_reference_features": TABLES["feature_counts"]}
# What evaluating a date yields. When a date is computed again, its rows in these tables are replaced.
FROM_FEATURES = ("feature_counts", "_id_index", "_ids")  # of those, the ones that stand when only labels change
DAILY = ("metrics", "threshold_metrics", "class_metrics", "confusion", "score_counts", *FROM_FEATURES)
PUBLIC = [name for name in TABLES if not name.startswith("_")]
