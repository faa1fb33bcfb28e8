"""The work that `run` hands to workers: write a task's tables, then fold one model's new files into its old ones."""

from __future__ import annotations

import datetime as dt
from typing import Any

import polars as pl
from msgspec import Struct, field

from scorewatch.errors import Fault
from scorewatch.job import restatements
from scorewatch.job.evaluate import evaluate_task
from scorewatch.job.periods import StalePeriod
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Task, Unit
from scorewatch.monitor.review import Review, Reviewed, review
from scorewatch.results.files import FileSet, StoredFile
from scorewatch.results.tables import KEYS, PERIOD_TABLES

DAILY_TABLES = ("metrics", "threshold_metrics", "class_metrics", "confusion", "score_counts", "feature_counts")


class Written(Struct):
    files: list[StoredFile]
    counts: dict[int, dict[str, Any]]
    faults: dict[int, Fault]
    remarks: Remarks


def evaluate_and_write(file_set: FileSet, task: Task) -> Written:
    file_set, period = file_set.empty(), task.units[0].period
    models = pl.Series(
        [unit.model for unit in task.units], dtype=pl.Enum({unit.model: None for unit in task.units}.keys())
    )
    units = pl.DataFrame({"model": models, "date": [unit.date for unit in task.units]})

    def write(table: str, rows: pl.DataFrame) -> None:
        by_model = rows.partition_by("model") if models.n_unique() > 1 else [rows]
        for own in filter(len, by_model):
            file_set.add(table, own, own["model"][0])

    def index(ids: pl.DataFrame) -> None:
        write("_ids", ids.hstack(units[ids["unit"]]))

    result = evaluate_task(task, detail=period == "day", on_ids=index if period == "day" else None)
    for table, rows in result.tables.items():
        write(PERIOD_TABLES[period] if table == "metrics" else table, rows)
    return Written(file_set.files, result.counts, result.faults, result.remarks)


class Settlement(Struct):
    model: str
    file_set: FileSet  # the model's files so far
    run_id: str
    now: dt.datetime
    fresh: list[StoredFile] = field(default_factory=list)
    computed: list[Unit] = field(default_factory=list)
    failed: list[dt.date] = field(default_factory=list)
    pooled: list[StalePeriod] = field(default_factory=list)
    review: Review | None = None


def settle(work: Settlement) -> tuple[list[StoredFile], Reviewed]:
    """The model's files from now on, and what its review found."""
    file_set = FileSet(work.file_set.folder, work.file_set.generation, list(work.file_set.files))
    fresh = FileSet(file_set.folder, file_set.generation, list(work.fresh))
    for period, table in PERIOD_TABLES.items():
        units = [unit for unit in work.computed if unit.period == period]
        if pooled := [stale for stale in work.pooled if stale.unit.period == period]:
            from scorewatch.job.pooling import from_stored  # DuckDB is slow to import, and seldom needed here

            fresh.add(table, pl.concat([from_stored(file_set, stale) for stale in pooled]), work.model)
            units += [stale.unit for stale in pooled]
        if not units:
            continue
        reasons = {unit.date: unit.reason for unit in units if unit.date}
        _restate(file_set, fresh, period, {date: why for date, why in reasons.items() if why != "new"}, work)
        for name in (*DAILY_TABLES, "_ids") if period == "day" else (table,):
            file_set.drop(name, [date for date, why in reasons.items() if why != "new"])
            file_set.files += fresh.find(name)
    file_set.drop("_ids", work.failed)  # they are read again until they succeed
    raised = review(file_set, work.review) if work.review else Reviewed(pl.DataFrame(), pl.DataFrame(), [])
    file_set.compact()
    return file_set.files, raised


def _restate(file_set: FileSet, fresh: FileSet, period: str, reasons: dict[dt.date, str], work: Settlement) -> None:
    table = PERIOD_TABLES[period]
    columns = [*KEYS, *restatements.OVERALL]
    if not reasons or not (old := file_set.read(table, columns, reasons)).height:
        return
    new = fresh.read(table, columns, old["date"].unique().to_list())
    changed = restatements.changes(old, new).with_columns(
        period=pl.lit(period),
        reason=pl.col("date").replace_strict(reasons, return_dtype=pl.String),
        restated_at=pl.lit(work.now),
        run_id=pl.lit(work.run_id),
    )
    file_set.add("restatements", changed, work.model)
