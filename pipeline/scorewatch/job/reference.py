"""Evaluate each model's `[drift] reference`, and keep its counts, so that the file is read only when it changes."""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from scorewatch.config.settings import Config, Labels, digest
from scorewatch.errors import InputError
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.discover import discover
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source, has_column
from scorewatch.job.evaluate import evaluate_task
from scorewatch.job.records import fingerprint
from scorewatch.job.state import RunState
from scorewatch.job.tasks import Task, Unit, pack
from scorewatch.labels.store import LabelStore
from scorewatch.monitor.history import REFERENCE_DATE
from scorewatch.results.files import FileSet, StoredFile
from scorewatch.results.tables import REFERENCE_TABLES

NO_COLUMN = "(a reference has no date)"


def refresh_references(
    config: Config, models: Iterable[str], state: RunState, file_set: FileSet, workers: Workers, force: bool
) -> list[str]:
    """Bring these models' `REFERENCE_TABLES` up to date. Returns any problems, in which case what is stored stays."""
    problems = []
    stored = {file.model for file in file_set.find(REFERENCE_TABLES["metrics"])}
    for model in models:
        settings, record = config.of(model), state.model(model)
        made_from, files = None, []
        try:
            if settings.drift.reference:
                sources = _sources(config, model)
                made_from = digest(settings.drift.reference, fingerprint(sources), settings.id)
            if (
                made_from == record.reference_digest
                and (model in stored) == bool(made_from)
                and not (force and made_from)
            ):
                continue
            if made_from:
                task = _task(config, model, sources, workers)
                files = _evaluate(task, file_set.empty(), workers)
                state.note_settings([task.settings])
        except InputError as error:
            if not settings.is_retired():
                problems.append(f"The reference of {model} cannot be used. {error}")
            continue
        others = (file for file in file_set.files if file.model != model or file.table not in REFERENCE_TABLES.values())
        file_set.files = [*others, *files]
        state.note_reviewed(replace(record, reference_digest=made_from))
    return problems


def _sources(config: Config, model: str) -> list[Source]:
    """The reference's files, placed in one partition. Under `model=` folders, only the model's own count."""
    location = config.of(model).drift.reference
    sources = [source for source in discover(location, config.columns) if source.model in (None, model)]
    if not sources:
        raise InputError(f"{location} has no files for it.")
    for source in sources:
        if source.error:
            raise InputError(source.error)
        source.date = REFERENCE_DATE
    return sources


def _task(config: Config, model: str, sources: list[Source], workers: Workers) -> Task:
    """Its labels are a column of its own, even where production's come late. Any date column is passed over."""
    for source in sources:
        if not has_column(source, config.columns.model):
            source.model = model
    settings = replace(config.of(model), labels=Labels())
    alone = replace(config, columns=replace(config.columns, date=NO_COLUMN), models={model: settings})
    partition = Partition(model, REFERENCE_DATE)
    [task] = pack([Unit.of(partition)], Inventory({partition: sources}), alone, LabelStore(), workers)
    return task


def _evaluate(task: Task, file_set: FileSet, workers: Workers) -> list[StoredFile]:
    [result] = workers.map(partial(evaluate_task, detail=True), [task])
    model = task.units[0].model
    for fault in result.faults.values():
        raise InputError(str(fault))
    if not result.counts[0]["n"] + result.counts[0]["n_unlabelled"]:
        raise InputError(f"{task.settings.drift.reference} has no valid rows for it.")
    for table, own_table in REFERENCE_TABLES.items():
        if table in result.tables:
            file_set.add(own_table, result.tables[table], model)
    return file_set.files
