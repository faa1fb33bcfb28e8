"""The audit: set every stored group against figures that DuckDB computes anew from the input."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import msgspec
import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config, Settings
from scorewatch.errors import Fault
from scorewatch.inputs.batches import Partition
from scorewatch.job.inspection import inspect
from scorewatch.job.one_shot import scratch_files
from scorewatch.job.periods import bounds
from scorewatch.job.plan import Selection
from scorewatch.job.recompute import recompute, stored_figures
from scorewatch.job.records import Cause
from scorewatch.job.state import RunState, require_models
from scorewatch.job.tasks import Task, Unit, pack
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import KEYS, TABLES

log = logging.getLogger(__name__)
TOLERANCE = 1e-9  # the two engines add up in different orders
DATES_NAMED = 10
DIFFERENCES = pl.Schema(
    {name: TABLES["metrics"].schema[name] for name in KEYS}
    | {"period": pl.String(), "metric": pl.String(), "stored": pl.Float64(), "recomputed": pl.Float64()}
)


def verify(config: Config, selection: Selection) -> tuple[pl.DataFrame, list[str]]:
    """The figures that differ, and what could not be read. Each date is judged under the settings that made it."""
    store = Store.existing(config.output)
    state = RunState(store)
    require_models(selection, {partition.model for partition in state.partitions})
    chosen = {partition for partition, record in state.partitions.items() if record.run_id and partition in selection}
    definitions = dict(store.read("settings").iter_rows())
    differences = [pl.DataFrame(schema=DIFFERENCES)]
    with scratch_files() as scratch, executors.start(config.execution, allow_remote=False) as workers:
        found = inspect(config, state, store.file_set, scratch, workers, selection, force=False)
        whole = chosen & found.inventory.partitions.keys() - found.plan.lost(Cause.EXPIRED)
        problems, alike = found.problems, defaultdict(list)
        for made_by, unit in _units(state, whole):
            alike[made_by].append(unit)
        for made_by, units in alike.items():
            models = {unit.model: _as_stored(definitions[made_by], config.of(unit.model)) for unit in units}
            as_stored = msgspec.structs.replace(config, models=models)
            found.labels.note_stages(found.inventory, as_stored)
            tasks = pack(units, found.inventory, as_stored, found.labels, workers)
            for differing, faults in workers.map(partial(_differences, store.file_set), tasks):
                differences.append(differing)
                problems += map(str, faults)
    _tell_unchecked(chosen - whole)
    log.info("Checked %d of %d stored date(s).", len(whole), len(chosen))
    in_order = pl.concat(differences).sort("model", "date", "period", pl.col("slice") != "all", *KEYS[2:], "metric")
    return in_order, list(dict.fromkeys(problems))


def _units(state: RunState, days: set[Partition]) -> Iterator[tuple[str, Unit]]:
    """The days, and each week and month that was made from the rows of none but those, with their settings."""
    for partition in sorted(days):
        yield state.partitions[partition].settings or "", Unit.of(partition)
    computed = state.of_each_model()
    for (model, period, first), record in state.periods.items():
        own = Selection(*bounds(period, first))
        members = tuple(day for day, stored in computed.get(model, {}).items() if stored.run_id and day in own)
        made_by = {state.partitions[day].settings or "" for day in members}
        if record.made_from and record.from_rows and days.issuperset(members) and len(made_by) == 1:
            yield made_by.pop(), Unit(model, first, members, period=period)


def _as_stored(definition: str, now: Settings) -> Settings:
    """The settings that made some results. Where the labels are is not among them, so that is as it is now."""
    stored = json.loads(definition)
    del stored["features"]
    stored.pop("categorical", None)
    stored.pop("logged", None)  # it follows from the columns
    labels = msgspec.structs.replace(now.labels, **stored.pop("labels", {"match": "latest", "missing": None}))
    if not stored.pop("late_labels"):
        labels = msgspec.structs.replace(labels, input="")
    return msgspec.structs.replace(msgspec.convert(stored, Settings), labels=labels)


def _differences(file_set: FileSet, task: Task) -> tuple[pl.DataFrame, list[Fault]]:
    recomputed, faults = recompute(task)
    sound = msgspec.structs.replace(task, units=[unit for at, unit in enumerate(task.units) if at not in faults])
    if not sound.units:
        return pl.DataFrame(schema=DIFFERENCES), list(faults.values())
    stored = stored_figures(file_set, sound)
    period = task.units[0].period
    if period != "day":  # a period has only the columns of `metrics`
        recomputed = recomputed.filter(pl.col("metric").is_in(stored["metric"].unique().implode()))
    both = stored.join(recomputed, on=[*KEYS, "metric"], how="full", coalesce=True, nulls_equal=True)
    # A count of no rows has no row in SQL. A metric that is undefined must be so on both sides.
    is_count = ~pl.col("metric").is_in(["roc_auc", "log_loss"])
    ours, theirs = (
        pl.when(is_count).then(pl.col(name).fill_null(0)).otherwise(name) for name in ("stored", "recomputed")
    )
    agree = ours.is_close(theirs, rel_tol=TOLERANCE, abs_tol=TOLERANCE).fill_null(ours.is_null() & theirs.is_null())
    return both.filter(~agree).with_columns(period=pl.lit(period))[DIFFERENCES.names()], list(faults.values())


def _tell_unchecked(partitions: set[Partition]) -> None:
    dates_of = defaultdict(list)
    for model, date in sorted(partitions):
        dates_of[model].append(str(date))
    for model, dates in dates_of.items():
        named = ", ".join(dates) if len(dates) <= DATES_NAMED else f"{len(dates)} dates from {dates[0]} to {dates[-1]}"
        log.warning("Unchecked, as their input is gone wholly or in part: %s of %s.", named, model)
