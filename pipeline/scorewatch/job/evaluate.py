"""One task, from files to result frames: labelled rows, their sums, their metrics. Every interface comes here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
from msgspec import Struct

from scorewatch.errors import Fault
from scorewatch.inputs.features import settled
from scorewatch.job.contents import checksums, rows_by_unit
from scorewatch.job.feature_counts import feature_tables
from scorewatch.job.labelled import LabelledRows, labelled_rows
from scorewatch.job.remarks import Remarks, inverted_units
from scorewatch.job.tasks import Task
from scorewatch.kernel import FeatureCounts, group_sums
from scorewatch.labels.index import OnIds
from scorewatch.labels.join import Joined
from scorewatch.metrics import notes
from scorewatch.metrics.results import enum_of, result_tables
from scorewatch.results.tables import KEYS, TABLES
from scorewatch.spool import Scratch

ROW_COUNTS = ("n_rows", "n", "n_unlabelled", "n_invalid", "label_coverage")
CLASS_NAMES = {"position": "class", "actual": "actual", "predicted": "predicted"}  # a class's number -> its name


class Evaluated(Struct):
    """What came of one task."""

    tables: dict[str, pl.DataFrame]  # as declared. Except in `metrics`, text keys are Enums
    faults: dict[int, Fault]  # by unit
    remarks: Remarks
    counts: dict[int, dict[str, Any]]  # of each unit that did not fail: its ROW_COUNTS, checksum and rows left out
    joined: Joined


def evaluate_task(
    task: Task, detail: bool, on_ids: OnIds | None = None, on_features: Callable[[pl.DataFrame], None] | None = None
) -> Evaluated:
    """`metrics` for each unit that did not fail and, with `detail`, every other table.

    `feature_counts` may be too long to hold. With `on_features`, that is given its rows part by part instead.
    """
    settings, scratch = task.settings, Scratch(task.budget.spool_bytes)
    with_features = detail and not task.units[0].features_kept
    read = labelled_rows(task, scratch, settings.drift.features if with_features else (), on_ids=on_ids)
    checksum = checksums(task, read.rows, read.duplicates) if detail else {}
    rows = map(partial(settled, read.features.values()), read.rows.drain())
    features = FeatureCounts(read.groups, task.budget, scratch)
    sums = group_sums(
        rows, read.groups, settings, task.budget, scratch, detail, features=features if with_features else None
    )
    tables = result_tables(sums, settings)
    metrics = tables.pop("metrics").hstack(_keys(task, read))
    # Empty groups are left out, except for a whole unit, and so are all the groups of a unit that failed.
    wanted = (metrics["n_rows"] > 0) | (metrics["group"] < len(task.units))
    if read.faults:
        wanted &= ~metrics["unit"].is_in(list(read.faults))
    named = {"metrics": _in_order(metrics.filter(wanted), task)}
    with_names = partial(_with_names, keys=metrics[["unit", *KEYS]], wanted=wanted, read=read, units=len(task.units))
    if detail:
        named |= with_names(tables)
        parts = (with_names({"part": part})["part"] for part in feature_tables(features, read))
        if on_features:
            for part in parts:
                on_features(part)
        elif held := list(parts):
            named["feature_counts"] = pl.concat(held)
    named = {name: TABLES[name].checked(table) for name, table in named.items()}
    counts, duplicates = {}, rows_by_unit(read.duplicates)
    wholes = metrics.head(len(task.units))[["note", *ROW_COUNTS]].cast(dict.fromkeys(ROW_COUNTS[:-1], pl.Int64))
    for number, (note, *figures) in enumerate(wholes.iter_rows()):
        if number not in read.faults:
            counts[number] = dict(zip(ROW_COUNTS, figures), checksum=checksum.get(number))
            counts[number] |= {"n_filtered": int(read.filtered[number]), "n_duplicates": duplicates[number]}
            if counts[number]["n_filtered"] and not counts[number]["n_rows"]:
                read.remarks.emptied += task.units[number].partitions
            for told in (notes.DECISIONS, notes.OFF_SUM):
                if note and told in note:
                    read.remarks.noted.setdefault(told, set()).add(task.units[number].model)
    for number in inverted_units(metrics.head(len(task.units))):
        if number not in read.faults:
            read.remarks.inverted += task.units[number].partitions
    return Evaluated(named, read.faults, read.remarks, counts, read.joined)


def _keys(task: Task, read: LabelledRows) -> pl.DataFrame:
    """Each group's unit, model, date, slice and slice_value."""
    models = pl.Series("model", [unit.model for unit in task.units], pl.String)
    dates = pl.Series("date", [unit.date for unit in task.units], pl.Date)
    unit = read.groups.names["unit"]
    return read.groups.names.hstack([models.gather(unit), dates.gather(unit)])


def _in_order(metrics: pl.DataFrame, task: Task) -> pl.DataFrame:
    """By unit, then by slicing in the config's order, then by name. A unit's own note comes before a row's."""
    if any(unit.note for unit in task.units):
        own = pl.Series([unit.note for unit in task.units], dtype=pl.String).gather(metrics["unit"])
        metrics = metrics.with_columns(notes.joined_texts(pl.lit(own), pl.col("note")))
    return metrics.sort("unit", pl.col("slice").rle_id(), "slice_value", nulls_last=True)


def _with_names(
    tables: dict[str, pl.DataFrame], keys: pl.DataFrame, wanted: pl.Series, read: LabelledRows, units: int
) -> dict[str, pl.DataFrame]:
    """Give the longer tables their groups' keys and their classes' names."""
    keys = keys.with_columns(keys[name].cast(enum_of(keys[name])) for name in ("model", "slice", "slice_value"))
    names = pl.Series([name for unit in range(units) for name in read.classes.names(unit)])
    names, classes = names.cast(enum_of(names)), len(names) // units
    named = {}
    for table, rows in tables.items():
        if not wanted.all() and not (kept := wanted.gather(rows["group"])).all():
            rows = rows.filter(kept)
        numbered = {number: name for number, name in CLASS_NAMES.items() if number in rows.columns}
        if numbered:
            first = keys["unit"].gather(rows["group"]) * classes
            rows = rows.with_columns(
                names.gather(first + rows[number]).alias(name) for number, name in numbered.items()
            )
        named[table] = rows.hstack(keys[KEYS][rows["group"]])
    return named
