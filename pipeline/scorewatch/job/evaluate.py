"""One task, from files to tables: read and check, join labels, sweep, name the rows. Every interface comes here."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec import Struct

from scorewatch.errors import Fault
from scorewatch.inputs.checks import Findings
from scorewatch.inputs.classes import Classes
from scorewatch.inputs.reading import read_rows
from scorewatch.job.naming import with_names
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Task
from scorewatch.labels.join import LabelJoin
from scorewatch.metrics import binary, multiclass, notes
from scorewatch.metrics.evaluation import Sample, Tables
from scorewatch.metrics.features import feature_counts
from scorewatch.rows import Array, Scratch, Spool
from scorewatch.sheets import Sheet

REMNANT = Fault.of("remnant")  # in place of a fault: the unit is left out, and nothing is wrong
ROW_COUNTS = ("n_rows", "n", "n_unlabelled", "n_invalid", "label_coverage")


class Evaluated(Struct):
    tables: Tables
    faults: dict[int, Fault]  # by unit
    remarks: Remarks
    counts: dict[int, dict[str, Any]]  # of each unit that did not fail: its ROW_COUNTS


def read_sample(task: Task, findings: Findings, scratch: Scratch) -> tuple[Sample, Remarks]:
    settings = task.settings
    unit_of = {partition: number for number, unit in enumerate(task.units) for partition in unit.partitions}
    spool = Spool(scratch, read_rows(task.files, unit_of, task.config, findings, task.budget))
    join = LabelJoin(
        task.labels, settings.labels.input, [unit.model for unit in task.units], findings.classes, findings.keep_ids
    )
    if settings.labels.input:
        spool = join.apply(spool, task.budget)
    noted = _check_labels(task, findings, scratch)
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


def _check_labels(task: Task, findings: Findings, scratch: Scratch) -> dict[str, set[str]]:
    """Fail the days whose labels make no sense together. Returns what is to be noted of weeks and months."""

    @cache
    def on_oldest_date(model: str) -> Classes:
        found = Findings(task.settings, 1)
        read_sample(task.for_oldest(model), found, scratch)[0].spool.clear()
        return found.classes

    column, noted = task.settings.labels.label or task.settings.columns.label, dict[str, set[str]]()
    for number, unit in enumerate(task.units):
        fault = findings.classes.fault(number, column)
        if fault and unit.period != "day":  # each of its days has passed on its own
            noted.setdefault(f"the days of a {unit.period} have different negative labels", set()).add(unit.model)
            continue
        if unit.period == "day" and task.oldest:
            fault = fault or findings.classes.placeholders(number, column, partial(on_oldest_date, unit.model))
        if fault:
            findings.faults.setdefault(number, fault)
    return noted


def evaluate_task(task: Task, detail: bool, on_ids: Callable[[Array, Sheet], None] | None = None) -> Evaluated:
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
    counts = {}
    for unit, (note, *figures) in _wholes(tables["metrics"], findings):
        counts[unit] = {name: None if math.isnan(value) else value for name, value in zip(ROW_COUNTS, figures)}
        for told in (notes.DECISIONS, notes.OFF_SUM):
            if note and told in note:
                remarks.noted.setdefault(told, set()).add(task.units[unit].model)
    named = with_names(tables if detail else {"metrics": tables["metrics"]}, sample, task, findings)
    return Evaluated(named, findings.faults, remarks, counts)


def _wholes(metrics: Sheet, findings: Findings) -> Iterable[tuple[int, tuple[Any, ...]]]:
    """Each unit that did not fail, with its note and ROW_COUNTS. The first groups are the whole units."""
    sound = [unit for unit in range(findings.units) if unit not in findings.faults]
    return zip(sound, zip(*(metrics[name].take(np.array(sound, np.intp)).tolist() for name in ("note", *ROW_COUNTS))))
