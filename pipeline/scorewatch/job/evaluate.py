"""One task, from files to tables: read and check, join labels, sweep, name the rows. Every interface comes here."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from scorewatch.inputs.checks import Findings
from scorewatch.inputs.reading import read_rows
from scorewatch.job.tasks import Task
from scorewatch.labels.join import LabelJoin
from scorewatch.metrics import binary, multiclass, notes
from scorewatch.metrics.evaluation import Sample, Tables
from scorewatch.metrics.features import feature_counts
from scorewatch.metrics.groups import all_keys
from scorewatch.results.tables import KEYS
from scorewatch.rows import Array, Scratch, Spool

log = logging.getLogger(__name__)
REMNANT = "remnant"  # in place of a fault: the unit is left out, and nothing is wrong


@dataclass
class Remarks:
    """What the user should hear of, gathered over tasks so that each thing is said once."""

    missing: dict[str, set[str]] = field(default_factory=dict)  # a slice or feature -> the files that lack it
    conflicts: int = 0
    conflicting_ids: list[str] = field(default_factory=list)
    noted: dict[str, set[str]] = field(default_factory=dict)  # a note -> the models that have it

    @staticmethod
    def tell(remarks: Iterable["Remarks"]) -> None:
        missing, noted = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        conflicts, examples = 0, list[str]()
        for one in remarks:
            for merged, own in ((missing, one.missing), (noted, one.noted)):
                for key, names in own.items():
                    merged[key] |= names
            conflicts, examples = conflicts + one.conflicts, examples + one.conflicting_ids
        for name, files in missing.items():
            log.warning(
                "Column %r is missing from %d file(s), such as %s. Their rows count as null.",
                name,
                len(files),
                min(files),
            )
        for note, models in noted.items():
            log.warning("For %s, %s.", ", ".join(sorted(models)), note)
        if conflicts:
            shown = ", ".join(sorted(set(examples))[:10])
            log.warning(
                "%d row(s) have conflicting labels and are left out as invalid. Among their ids: %s", conflicts, shown
            )


@dataclass
class Evaluated:
    tables: Tables
    faults: dict[int, str]  # by unit
    remarks: Remarks


def read_sample(task: Task, findings: Findings, scratch: Scratch) -> tuple[Sample, Remarks]:
    settings = task.settings
    unit_of = {partition: number for number, unit in enumerate(task.units) for partition in unit.partitions}
    spool = Spool(scratch, read_rows(task.files, unit_of, task.config, findings, task.budget))
    join = LabelJoin(
        task.labels, settings.labels.input, [unit.model for unit in task.units], findings.classes, findings.keep_ids
    )
    if settings.labels.input:
        spool = join.apply(spool, task.budget)
    noted: dict[str, set[str]] = {}
    for number, unit in enumerate(task.units):
        fault = findings.classes.fault(number, settings.labels.label or settings.columns.label)
        if fault and unit.period == "day":
            findings.faults.setdefault(number, fault)
        elif fault:  # each of its days has passed on its own
            noted.setdefault(f"the days of a {unit.period} have different negative labels", set()).add(unit.model)
    if any(unit.least_rows for unit in task.units):
        rows = sum(
            (np.bincount(chunk.load(["unit"])["unit"], minlength=findings.units) for chunk in spool.chunks),
            np.zeros(findings.units),
        )
        for number in np.flatnonzero(rows < [unit.least_rows for unit in task.units]).tolist():
            findings.faults.setdefault(number, REMNANT)
    if len(findings.faults) == findings.units:
        spool.clear()
    sample = Sample(spool, findings.slicings, settings, frozenset(findings.score_bits), task.budget)
    return sample, Remarks(findings.missing, join.conflicts, join.examples, noted)


def evaluate_task(task: Task, detail: bool, on_ids: Callable[[Array, pl.DataFrame], None] | None = None) -> Evaluated:
    """`metrics` for each unit that did not fail and, with `detail`, every other table."""
    settings = task.settings
    findings = Findings(settings, len(task.units), settings.drift.features if detail else ())
    findings.on_ids = on_ids
    with contextlib.closing(Scratch(task.budget.spool_bytes)) as scratch:
        sample, remarks = read_sample(task, findings, scratch)
        features = (
            feature_counts(sample, findings.categories)
            if detail and (settings.classes or findings.categories)
            else None
        )
        tables = multiclass.evaluate(sample) if settings.classes else binary.evaluate(sample, detail)
    if features is not None:
        tables["feature_counts"] = features
    tables = _named(tables if detail else {"metrics": tables["metrics"]}, task, findings)
    for model, note in tables["metrics"]["model", "note"].head(findings.units - len(findings.faults)).iter_rows():
        for told in (notes.DECISIONS, notes.OFF_SUM):
            if note and told in note:
                remarks.noted.setdefault(told, set()).add(model)
    tables["metrics"] = _in_order(tables["metrics"], task)
    return Evaluated(tables, findings.faults, remarks)


def _named(tables: Tables, task: Task, findings: Findings) -> Tables:
    """Replace group and class numbers by keys and names, and leave out empty groups and the units that failed."""
    units = pl.DataFrame(
        [(unit.model, unit.date, unit.note) for unit in task.units],
        schema={"model": pl.String, "date": pl.Date, "remark": pl.String},
        orient="row",
    )
    keys = all_keys(findings.slicings)
    unit_of_group = keys["unit"].to_numpy()
    keys = keys.hstack(units[unit_of_group])
    sound = (tables["metrics"]["n_rows"] > 0).to_numpy() | (np.arange(keys.height) < findings.units)
    sound &= ~np.isin(unit_of_group, list(findings.faults))
    names = pl.Series(
        [name for unit in range(findings.units) for name in findings.classes.names(unit)], dtype=pl.String
    )
    # The long tables repeat each key many times, and codes are quicker than text to copy and to write.
    coded_keys = pl.DataFrame([_as_codes(keys[name]) for name in KEYS]) if len(tables) > 1 else keys
    named = {}
    for table, frame in tables.items():
        frame = frame if sound.all() else frame.filter(sound.take(frame["group"].to_numpy()))
        group = frame["group"].to_numpy()
        if "class" in frame.columns:
            frame = frame.with_columns(position="class")
        for column in {"class", "actual", "predicted"} & set(frame.columns):
            first = unit_of_group.take(group) * (len(names) // findings.units)
            frame = frame.with_columns(names.gather(first + frame[column].to_numpy()).alias(column))
        named[table] = frame.hstack(keys[group] if table == "metrics" else coded_keys[group])
    return named


def _as_codes(column: pl.Series) -> pl.Series:
    return column.cast(pl.Enum(column.drop_nulls().unique())) if column.dtype == pl.String else column


def _in_order(metrics: pl.DataFrame, task: Task) -> pl.DataFrame:
    if any(unit.note for unit in task.units):
        metrics = metrics.with_columns(notes.joined(pl.col("remark"), pl.col("note")))
    made_by = {"score_type": task.settings.score_type, "settings": task.settings.id}
    metrics = metrics.hstack(
        [pl.Series(name, [text]).new_from_index(0, metrics.height) for name, text in made_by.items()]
    )
    if len(task.settings.slicings) == 1:
        return metrics
    by_value = metrics["slice_value"].arg_sort(nulls_last=True).to_numpy()
    place = metrics["unit"].to_numpy().astype(np.int64) << 32 | metrics["slice"].rle_id().to_numpy()
    return metrics[by_value[np.argsort(place[by_value], kind="stable")]]
