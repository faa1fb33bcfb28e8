"""The work that `run` hands to workers: write a task's tables, then fold one model's new files into its old ones."""

import datetime as dt
from functools import partial
from typing import Any

import polars as pl
from msgspec import Struct, field

from scorewatch.errors import Fault
from scorewatch.job import restatements
from scorewatch.job.evaluate import Evaluated, evaluate_task
from scorewatch.job.periods import StalePeriod
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Task, Unit
from scorewatch.labels.join import Joined
from scorewatch.labels.parts import INDEX
from scorewatch.metrics.results import enum_of
from scorewatch.monitor.review import Review, Reviewed, review
from scorewatch.results.files import FileSet, StoredFile
from scorewatch.results.tables import DAILY, FROM_FEATURES, KEYS, PERIOD_TABLES


class Written(Struct):
    """The files that a task wrote, and what became of each of its units."""

    files: list[StoredFile]
    counts: dict[int, dict[str, Any]]
    faults: dict[int, Fault]
    remarks: Remarks
    joined: Joined
    features_kept: bool  # only the tables that depend on labels were written


def evaluate_and_write(file_set: FileSet, task: Task) -> Written:
    """Evaluate a task, and write each model's rows to new files."""
    file_set, period = file_set.empty(), task.units[0].period
    models = pl.Series([unit.model for unit in task.units])
    units = pl.DataFrame({"model": models.cast(enum_of(models)), "date": [unit.date for unit in task.units]})

    def write(table: str, rows: pl.DataFrame) -> None:
        for own in filter(len, rows.partition_by("model") if models.n_unique() > 1 else [rows]):
            file_set.add(table, own, own["model"][0])

    def write_ids(ids: pl.DataFrame) -> None:
        write(INDEX, ids.hstack(units[ids["unit"]]))

    kept = bool(task.units[0].features_kept)
    on_ids = write_ids if period == "day" and not kept else None
    result = evaluate_task(task, period == "day", on_ids, on_features=partial(write, "feature_counts"))
    if kept and not _leaves_out_the_same_rows(task, result):
        return evaluate_and_write(file_set, task.in_full())
    for table, rows in result.tables.items():
        write(PERIOD_TABLES[period] if table == "metrics" else table, rows)
    return Written(file_set.files, result.counts, result.faults, result.remarks, result.joined, kept)


def _leaves_out_the_same_rows(task: Task, result: Evaluated) -> bool:
    return all(
        task.units[number].features_kept == (counts["n_invalid"], result.joined.conflict_sums.get(number, 0))
        for number, counts in result.counts.items()
    )


class ModelUpdate(Struct):
    """All that one commit changes in one model's results."""

    model: str
    file_set: FileSet  # the model's files so far
    run_id: str
    now: dt.datetime
    fresh: list[StoredFile] = field(default_factory=list)
    computed: list[Unit] = field(default_factory=list)
    failed: list[dt.date] = field(default_factory=list)
    features_kept: set[dt.date | None] = field(default_factory=set)  # the computed days that only gained labels
    pooled: list[StalePeriod] = field(default_factory=list)  # periods to make from stored counts
    review: Review | None = None


def apply_update(update: ModelUpdate) -> tuple[list[StoredFile], Reviewed | None]:
    """The model's files from now on, and what its review found."""
    file_set, fresh = update.file_set.with_files(update.file_set.files), update.file_set.with_files(update.fresh)
    if undeclared := {file.table for file in fresh.files} - {*DAILY, *PERIOD_TABLES.values()}:
        raise ValueError(f"Nothing would commit the table(s) {sorted(undeclared)}. List them in DAILY.")
    for table in DAILY if update.failed else ():
        fresh.drop(table, update.failed)  # a date may be found to fail after some of its rows are written
    for period, table in PERIOD_TABLES.items():
        units = [unit for unit in update.computed if unit.period == period]
        if pooled := [stale for stale in update.pooled if stale.unit.period == period]:
            from scorewatch.job.pooling import from_stored  # DuckDB is slow to import, and seldom needed here

            fresh.add(table, pl.concat([from_stored(file_set, stale) for stale in pooled]), update.model)
            units += [stale.unit for stale in pooled]
        again = {unit.date: unit.reason for unit in units if unit.date and unit.reason != "new"}
        _restate(file_set, fresh, period, again, update)
        for name in DAILY if period == "day" else (table,):
            file_set.drop(name, again.keys() - update.features_kept if name in FROM_FEATURES else again)
            file_set.files += fresh.find(name)
    reviewed = review(file_set, update.review) if update.review else None
    file_set.compact()
    return file_set.files, reviewed


def _restate(file_set: FileSet, fresh: FileSet, period: str, reasons: dict[dt.date, str], update: ModelUpdate) -> None:
    table = PERIOD_TABLES[period]
    columns = [*KEYS, *restatements.OVERALL]
    if not reasons or not (old := file_set.read(table, columns, reasons)).height:
        return
    new = fresh.read(table, columns, old["date"].unique().to_list())
    changed = restatements.changes(old, new).with_columns(
        period=pl.lit(period),
        reason=pl.col("date").replace_strict(reasons, return_dtype=pl.String),
        restated_at=pl.lit(update.now),
        run_id=pl.lit(update.run_id),
    )
    file_set.add("restatements", changed, update.model)
