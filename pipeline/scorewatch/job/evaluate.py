"""One task, from files to tables: read and check, join labels, sweep, name the rows. Every interface comes here."""

from __future__ import annotations

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct, field

from scorewatch.inputs.checks import Findings
from scorewatch.inputs.reading import read_rows
from scorewatch.job.naming import with_names
from scorewatch.job.tasks import Task
from scorewatch.labels.join import LabelJoin
from scorewatch.metrics import binary, multiclass, notes
from scorewatch.metrics.evaluation import Sample, Tables
from scorewatch.metrics.features import feature_counts
from scorewatch.rows import Array, Scratch, Spool
from scorewatch.sheets import Sheet

log = logging.getLogger(__name__)
REMNANT = "remnant"  # in place of a fault: the unit is left out, and nothing is wrong
ROW_COUNTS = ("n_rows", "n", "n_unlabelled", "n_invalid", "label_coverage")


class Remarks(Struct):
    """What the user should hear of, gathered over tasks so that each thing is said once."""

    missing: dict[str, set[str]] = field(default_factory=dict)  # a slice or feature -> the files that lack it
    conflicts: int = 0
    conflicting_ids: list[str] = field(default_factory=list)
    noted: dict[str, set[str]] = field(default_factory=dict)  # a note -> the models that have it

    @staticmethod
    def tell(remarks: Iterable[Remarks]) -> None:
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


class Evaluated(Struct):
    tables: Tables
    faults: dict[int, str]  # by unit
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
    noted: dict[str, set[str]] = {}
    for number, unit in enumerate(task.units):
        fault = findings.classes.fault(number, settings.labels.label or settings.columns.label)
        if fault and unit.period == "day":
            findings.faults.setdefault(number, fault)
        elif fault:  # each of its days has passed on its own
            noted.setdefault(f"the days of a {unit.period} have different negative labels", set()).add(unit.model)
    _refuse_placeholders(task, findings)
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


def _refuse_placeholders(task: Task, findings: Findings) -> None:
    """A day of nothing but -1 is all negative for a -1/1 model. For a 0/1 model it is waiting for its labels."""

    @cache
    def has_zeros(model: str) -> bool:
        partition, sources = task.oldest[model]
        other = Findings(settings, 1)
        rows = read_rows({source: [partition] for source in sources}, {partition: 0}, task.config, other, task.budget)
        return any("0" in other.classes.values_of(0) for _ in rows)

    settings = task.settings
    if settings.classes or settings.positive_label is not None or settings.labels.input:
        return
    for number, unit in enumerate(task.units):
        seen = findings.classes.values_of(number)
        if seen.keys() == {"-1"} and unit.period == "day" and unit.model in task.oldest and has_zeros(unit.model):
            findings.faults.setdefault(
                number,
                f"{seen['-1']}: column {settings.columns.label!r} holds only '-1', but {task.oldest[unit.model][0]} "
                "has 0. Set unknown labels to null or, if -1 is the negative class here, set positive_label = 1.",
            )


def evaluate_task(task: Task, detail: bool, on_ids: Callable[[Array, Any], None] | None = None) -> Evaluated:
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
