"""A week or month from stored daily results, for when some day's rows can no longer be read."""

import polars as pl

from scorewatch.job.periods import StalePeriod, bounds
from scorewatch.metrics import catalogue, common, multiclass, notes
from scorewatch.results.connection import connect_to
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, TABLES


def from_stored(file_set: FileSet, stale: StalePeriod) -> pl.DataFrame:
    """The period's rows of `metrics`, each with a note on what the stored counts cannot give."""
    unit = stale.unit
    assert unit.date
    first, last = bounds(unit.period, unit.date)
    dates = [partition.date for partition in unit.partitions if partition.date]
    days = file_set.read("metrics", dates=dates)
    with connect_to(file_set) as connection:
        pooled = connection.sql("from pooled_metrics(?, ?)", params=[first, last]).pl()
    pooled = pooled.sort(pl.col("slice") != "all", *GROUP, nulls_last=True)
    gone = ", ".join(map(str, stale.unavailable))
    source = pl.lit(f"the input of {gone} is no longer as it was, so this row is made from stored counts")
    bound = pl.format(
        "ranking metrics come from score_counts, and roc_auc is within {}", (pl.col("roc_auc_error") * 1e6).ceil() / 1e6
    )
    kinds = file_set.task_kinds()
    if all(kinds[digest].several_classes for digest in days["settings"].unique()):
        pooled = _with_class_figures(pooled, file_set.read("confusion", dates=dates))
        bound = pl.when(pl.col("scored_weight") > 0).then(pl.lit("ranking metrics of several classes need the rows"))
    covered = days.group_by("slice").agg(days=pl.col("date").n_unique())
    partial = pl.col("days") < len(unit.partitions)
    mixed = days["settings"].n_unique() > 1
    remarks = [
        pl.lit(unit.note, pl.String),
        source,
        bound,
        pl.lit("intervals need the rows"),
        pl.when(partial).then(pl.format(f"only {{}} of its {len(unit.partitions)} days have this slice", "days")),
        pl.lit("its days were computed under different settings" if mixed else None, pl.String),
        notes.note(notes.missing_classes() | notes.lacking_scores()),
    ]
    pooled = pooled.join(covered, on="slice", maintain_order="left").with_columns(
        notes.joined_texts(*remarks),
        date=pl.lit(first),
        score_type=pl.lit(days["score_type"][-1]),
        settings=pl.lit(None if mixed else days["settings"][0], pl.String),
    )
    return TABLES["metrics"].conform(pooled)


def _with_class_figures(pooled: pl.DataFrame, confusion: pl.DataFrame) -> pl.DataFrame:
    """Sums of the days' confusion matrices give every figure but those of ranking, which stay null."""
    names = sorted({*confusion["actual"], *confusion["predicted"]}) or [""]
    groups = pooled.select(GROUP).with_row_index("group")
    cells = confusion.join(groups, on=GROUP, nulls_equal=True).with_columns(
        pl.col("actual", "predicted").cast(pl.Enum(names)).to_physical().cast(pl.Int64), squares="weight"
    )
    classes = groups.join(pl.DataFrame({"position": range(len(names))}), how="cross", maintain_order="left_right")
    unranked = common.nulls("ordered_pairs", "precision_sum", "scored_positives")
    classes = multiclass.class_metrics(cells, classes.with_columns(unranked))
    figures = common.without_nan(multiclass.overall_metrics(classes))
    return pooled.with_columns(column for column in figures if column.name in catalogue.METRICS)
