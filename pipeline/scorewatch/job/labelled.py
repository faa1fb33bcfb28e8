"""A task's checked rows with their labels: what `run`, `eval` and `compare` all start from. No metric is made here."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.errors import Fault
from scorewatch.inputs.checks import Scan
from scorewatch.inputs.classes import Classes
from scorewatch.inputs.features import Feature
from scorewatch.inputs.groups import groups_of
from scorewatch.inputs.reading import read_rows
from scorewatch.job.conflicts import conflicting_ids
from scorewatch.job.duplicates import without_duplicates
from scorewatch.job.placeholders import Seen, glance_at_labels, placeholder_fault
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Task
from scorewatch.labels.index import OnIds
from scorewatch.labels.join import Joined, LabelJoin
from scorewatch.rows import Groups
from scorewatch.spool import Scratch, Spool


class LabelledRows(Struct):
    """Rows as `scorewatch.rows` describes them, and the names that their numbers stand for."""

    rows: Spool
    groups: Groups
    classes: Classes
    features: dict[str, Feature]
    decisions: list[str]  # the name of each predicted class
    faults: dict[int, Fault]  # by unit. Some rows of such a unit may be in the spool, and mean nothing
    remarks: Remarks
    filtered: Array  # by unit, how many rows `where` left out
    duplicates: Spool  # the rows that `drop_duplicates` left out
    joined: Joined


def labelled_rows(
    task: Task, scratch: Scratch, features: Sequence[str] = (), keep_ids: bool = False, on_ids: OnIds | None = None
) -> LabelledRows:
    """Read and check the task's files, and join any late labels. A unit's number is its place in `task.units`."""
    settings = task.settings
    late = bool(settings.labels.input)
    # In a week or a month, a row's label may depend on which day it is of.
    with_partitions = task.units[0].period != "day" and bool(settings.labels.result_changing())
    scan = Scan(settings, len(task.units), features, keep_ids or (late and task.labels.index is None), with_partitions)
    unit_of = {partition: number for number, unit in enumerate(task.units) for partition in unit.partitions}
    for partition, stage in task.labels.stages.items():
        if fault := stage.fault(partition, settings):
            scan.faults.setdefault(unit_of[partition], fault)
    spool = Spool(scratch, read_rows(task.files, unit_of, task.config, scan, task.budget))
    if settings.kind.logged:  # some files may have scores, and others none
        spool.pad({**dict.fromkeys(scan.score_columns, np.float64("nan")), "score_bits": np.uint8(64)})
    duplicates = Spool(scratch)
    if settings.drop_duplicates:
        spool, duplicates = without_duplicates(spool, task.budget, keep_ids or late)
    joined = Joined()
    if late:
        join = LabelJoin(task.labels, [unit.partitions for unit in task.units], settings, scan.classes)
        spool, joined = join.apply(spool, task.budget, keep_ids, on_ids), join.found
    noted = _check_labels(task, scan, scratch)
    if len(scan.faults) == len(task.units):
        spool = Spool(scratch)
    remarks = Remarks(scan.missing, joined.conflicts, conflicting_ids(task, joined), noted)
    return LabelledRows(
        spool,
        groups_of(scan.slicings),
        scan.classes,
        scan.features,
        list(scan.decisions.names),
        scan.faults,
        remarks,
        scan.filtered,
        duplicates,
        joined,
    )


def _check_labels(task: Task, scan: Scan, scratch: Scratch) -> dict[str, set[str]]:
    """Fail the days whose labels make no sense together. Returns what is to be noted of weeks and months."""

    @cache
    def on_oldest_date(model: str) -> Seen:
        oldest = task.for_oldest(model)
        return labelled_rows(oldest, scratch).classes.seen(0) if late else glance_at_labels(oldest)

    late = bool(task.settings.labels.input)
    column, noted = task.settings.labels.label or task.settings.columns.label, dict[str, set[str]]()
    for number, unit in enumerate(task.units):
        fault = scan.classes.fault(number, column)
        if fault and unit.period != "day":  # each of its days has passed on its own
            noted.setdefault(f"the days of a {unit.period} have different negative labels", set()).add(unit.model)
            continue
        if unit.period == "day" and task.oldest:
            fault = fault or placeholder_fault(scan.classes, number, column, partial(on_oldest_date, unit.model), late)
        if unit.period == "day":
            fault = fault or scan.decisions.fault(number)
        if fault:
            scan.faults.setdefault(number, fault)
    return noted
