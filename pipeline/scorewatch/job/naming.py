"""Replace a task's group and class numbers by keys and names."""

import numpy as np

from scorewatch.inputs.checks import Findings
from scorewatch.job.tasks import Task
from scorewatch.metrics import notes
from scorewatch.metrics.evaluation import Sample, Tables
from scorewatch.results.tables import GROUP
from scorewatch.rows import Array, keep, length, take
from scorewatch.sheets import Coded, Sheet, constant, day_numbers, numbers, text, text_of


def with_names(tables: Tables, sample: Sample, task: Task, findings: Findings) -> Tables:
    """Empty groups and the units that failed are left out."""
    unit = numbers(sample.keys, "unit")
    keys: Sheet = {
        "model": text_of([one.model for one in task.units]).take(unit),
        **{name: sample.keys[name] for name in GROUP},
    }
    if dates := [one.date for one in task.units if one.date]:  # all units have one, or none has
        keys["date"] = day_numbers(dates).take(unit)
    sound = (numbers(tables["metrics"], "n_rows") > 0) | (np.arange(len(unit)) < findings.units)
    if findings.faults:
        sound &= ~np.isin(unit, list(findings.faults))
    named = {"metrics": _in_order(tables.pop("metrics") | keys, sound, sample, task)}
    if not tables:
        return named
    names = text_of([name for number in range(findings.units) for name in findings.classes.names(number)])
    for table, sheet in tables.items():
        sheet = sheet if sound.all() else keep(sheet, sound.take(numbers(sheet, "group")))
        group = numbers(sheet, "group").astype(np.intp)
        if "class" in sheet:
            sheet["position"] = sheet["class"]
        for column in {"class", "actual", "predicted"} & sheet.keys():
            sheet[column] = names.take(unit.take(group) * (len(names) // findings.units) + numbers(sheet, column))
        named[table] = sheet | take(keys, group)
    return named


def _in_order(metrics: Sheet, sound: Array, sample: Sample, task: Task) -> Sheet:
    unit = numbers(sample.keys, "unit")
    if any(one.note for one in task.units):
        metrics["note"] = notes.joined(Coded(unit, [one.note for one in task.units]), text(metrics, "note"))
    slicing = np.arange(len(sample.groups)).repeat(list(sample.groups.values()))
    order = np.lexsort((text(metrics, "slice_value").codes, slicing, unit))
    metrics = take(metrics, order[sound.take(order)])
    made_by = {"score_type": task.settings.score_type, "settings": task.settings.id}
    return metrics | {name: constant(value, length(metrics)) for name, value in made_by.items()}
