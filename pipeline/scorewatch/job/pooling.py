"""A week or month from stored daily results, for when some day's rows can no longer be read."""

import numpy as np
import polars as pl

from scorewatch.arrow import frame_of
from scorewatch.job.periods import StalePeriod, bounds
from scorewatch.metrics import catalogue, multiclass, notes
from scorewatch.results.connection import connect_to
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, TABLES


def from_stored(file_set: FileSet, stale: StalePeriod) -> pl.DataFrame:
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
    if days["threshold"].null_count() == days.height:
        pooled = _with_class_figures(pooled, file_set.read("confusion", dates=dates))
        bound = pl.lit("ranking metrics of several classes need the rows")
    covered = days.group_by("slice").agg(days=pl.col("date").n_unique())
    partial = pl.col("days") < len(unit.partitions)
    mixed = days["settings"].n_unique() > 1
    undefined = notes.notes(notes.empty_cells({name: pooled[name].to_numpy() for name in catalogue.COUNTS}))
    remarks = [
        pl.lit(unit.note, pl.String),
        source,
        bound,
        pl.lit("intervals need the rows"),
        pl.when(partial).then(pl.format(f"only {{}} of its {len(unit.partitions)} days have this slice", "days")),
        pl.lit("its days were computed under different settings" if mixed else None, pl.String),
        pl.lit(pl.Series(undefined.tolist(), dtype=pl.String)),
    ]
    pooled = pooled.join(covered, on="slice", maintain_order="left").with_columns(
        note=pl.concat_str(remarks, separator="; ", ignore_nulls=True),
        date=pl.lit(first),
        score_type=pl.lit(days["score_type"][-1]),
        settings=pl.lit(None if mixed else days["settings"][0], pl.String),
    )
    return TABLES["metrics"].conform(pooled)


def _with_class_figures(pooled: pl.DataFrame, confusion: pl.DataFrame) -> pl.DataFrame:
    names = sorted({*confusion["actual"], *confusion["predicted"]}) or [""]
    cells = confusion.join(pooled.select(GROUP).with_row_index("group"), on=GROUP, nulls_equal=True).with_columns(
        pl.col("actual", "predicted").cast(pl.Enum(names)).to_physical(), square="weight"
    )
    unknown = np.full((pooled.height, len(names)), np.nan)
    left_out = {name: pooled[name].to_numpy() for name in ("n_unlabelled", "n_invalid")}
    counts = {name: cells[name].to_numpy() for name in ("group", "actual", "predicted", *multiclass.MASSES)}
    tables = multiclass.tables_of(counts, names, left_out, {"roc_auc": unknown, "average_precision": unknown})
    figures = {name: column for name, column in tables["metrics"].items() if name in catalogue.METRICS}
    return pooled.with_columns(frame_of(figures))
