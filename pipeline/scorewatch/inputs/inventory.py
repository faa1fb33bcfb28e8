"""Which partitions the input holds, and in which files."""

import datetime as dt
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from msgspec import Struct, field

from scorewatch.config.settings import Config
from scorewatch.errors import Fault, InputError
from scorewatch.executors import Workers
from scorewatch.inputs.batches import DEFAULT_MODEL, Partition, Place, batches, missing_column
from scorewatch.inputs.expressions import check_expressions, expressions_of
from scorewatch.inputs.placing import Placer
from scorewatch.inputs.sources import Source, Wanted, has_column

log = logging.getLogger(__name__)
SURVEY_ROWS = 1_000_000  # read at once


class Survey(Struct, frozen=True):
    """What one version of a file holds, where its path does not tell."""

    version: str  # empty if the file had a fault, so that it is read again
    rows: dict[Place, int | None]  # None where they were not counted


class Inventory(Struct, dict=True):
    """The input's files, by the partitions that they have rows of."""

    partitions: dict[Partition, list[Source]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)  # about rows that belong to no known partition
    surveys: dict[str, Survey] = field(default_factory=dict)  # by path

    @cached_property
    def of_model(self) -> dict[str, list[Partition]]:
        """Each model's partitions, oldest first."""
        grouped: dict[str, list[Partition]] = {}
        for partition in sorted(self.partitions):
            grouped.setdefault(partition.model, []).append(partition)
        return grouped

    @cached_property
    def oldest(self) -> dict[str, Partition]:
        """Each model's first partition."""
        return {model: partitions[0] for model, partitions in self.of_model.items()}

    @cached_property
    def partitions_in(self) -> dict[Source, list[Partition]]:
        """The partitions that each file has rows of."""
        held: dict[Source, list[Partition]] = {}
        for partition, sources in self.partitions.items():
            for source in sources:
                held.setdefault(source, []).append(partition)
        return held

    def surveyed_rows(self, source: Source, partition: Partition) -> int | None:
        """The partition's rows in a file, if that is known without reading it."""
        survey = self.surveys.get(source.path)
        if not survey or not survey.version:
            return None
        return survey.rows.get(partition, survey.rows.get((None, partition.date)))


def take_inventory(
    sources: list[Source], config: Config, workers: Workers, need_date: bool, known: Mapping[str, Survey] | None = None
) -> Inventory:
    """A file whose path lacks the model or the date is surveyed: its key columns are read, once for each version."""
    check_expressions(config)
    inventory = Inventory()
    unplaced = [source for source in sources if not (source.model and source.date)]
    _survey_all(inventory, unplaced, config, workers, known or {})
    _place(inventory, sources, config, need_date)
    # A file that cannot be read, in a folder that gives only its date, may hold any model's rows of that date.
    for source in (source for source in unplaced if source.error and source.date and not source.model):
        for partition, files in inventory.partitions.items():
            if partition.date == source.date and source not in files:
                files.append(source)
    inventory.partitions, inventory.problems = dict(inventory.partitions), list(dict.fromkeys(inventory.problems))
    for model in sorted(config.models.keys() - inventory.of_model.keys()):
        if not config.models[model].retired:
            log.warning("[models.%s] matches no model in the input.", model)
    return inventory


def _survey_all(
    inventory: Inventory, sources: list[Source], config: Config, workers: Workers, known: Mapping[str, Survey]
) -> None:
    keyed_by, unknown = Placer(config).id, []
    for source in sources:
        if source.path in known and known[source.path].version == keyed_by + source.version:
            inventory.surveys[source.path] = known[source.path]
        else:
            unknown.append(source)
    for source, (rows, faults) in zip(unknown, workers.map(partial(_survey, config), unknown)):
        if rows is None:
            # What it held before, or what its path says, must not be evaluated without it.
            source.error = faults[0].without_values
            rows = {(None, source.date): None} if source.date else {}
            rows = known[source.path].rows if source.path in known else rows
        inventory.surveys[source.path] = Survey("" if faults else keyed_by + source.version, rows)
        inventory.problems += map(str, faults)


def _survey(config: Config, source: Source) -> tuple[dict[Place, int | None] | None, list[Fault]]:
    """A file's rows in each place, or None if it cannot be read, and what is wrong."""
    placer, keys = Placer(config), (config.columns.model, config.columns.date)
    try:
        if source.is_ours():
            return {}, []
        columns = {name.strip().casefold() for name in source.columns()}
        if not placer.derives_keys and columns.isdisjoint(map(str.casefold, keys)):
            return {(source.model, source.date or source.fallback_date): None}, []
    except InputError as error:
        return None, [error.fault]
    errors: list[Fault] = []

    def count(wanted: Wanted) -> Counter[Place | Fault]:
        found = Counter[Place | Fault]()
        for batch in batches([source], wanted, SURVEY_ROWS, lambda _, fault: errors.append(fault)):
            places = placer.places(batch)
            counts = np.bincount(places.codes)
            for code in np.flatnonzero(counts).tolist():
                if (place := places.values[code]) is not None:
                    found[place] += int(counts[code])
        return found

    # Rows are counted whether or not `where` keeps them, so its columns are read only for rows that have no place.
    found = count(placer.wanted(excusing=False))
    if placer.has_filters and any(isinstance(place, Fault) for place in found):
        found = count(placer.wanted())
    if errors:
        return None, errors
    in_order = sorted(found, key=str)
    faults = [place for place in in_order if isinstance(place, Fault)]
    return {place: found[place] for place in in_order if not isinstance(place, Fault)}, faults


def _place(inventory: Inventory, sources: list[Source], config: Config, need_date: bool) -> None:
    """Once any file has a model or a date, or the user has named its column, every file needs one."""
    places: dict[Source, list[Place]] = {}
    for source in sources:
        survey = inventory.surveys.get(source.path)
        places[source] = list(survey.rows) if survey else [(source.model, source.date)]
    everywhere = [place for found in places.values() for place in found]
    need_model = config.columns.model != "model" or any(model for model, _ in everywhere)
    need_date = need_date or config.columns.date != "date" or any(date for _, date in everywhere)
    for source, found in places.items():
        for model, date in found:
            lacking = "model" if need_model and not model else "date" if need_date and not date else None
            if not lacking:
                inventory.partitions[Partition(model or DEFAULT_MODEL, date)].append(source)
            elif not source.error:
                name = getattr(config.columns, lacking)
                inventory.problems.append(
                    f"{source.name}: has no {lacking}, in a {name}= folder or a {name!r} column. "
                    f'If it goes by another name, set {lacking} = "NAME" under [columns].'
                )


def require_slice_columns(inventory: Inventory, config: Config) -> None:
    """Older files may lack a slice or a feature. If every file does, its name is a mistake."""
    needed: dict[str, list[list[Source]]] = defaultdict(list)
    columns: dict[str, list[str]] = {}
    for partition in sorted(inventory.partitions, key=lambda partition: partition.date or dt.date.min, reverse=True):
        if partition.model not in columns:
            settings = config.of(partition.model)
            names = [*{name for slicing in settings.slicings for name in slicing}, *settings.drift.features]
            columns[partition.model] = [name for name in names if not expressions_of(settings).named(name)]
        for name in columns[partition.model]:
            needed[name].append(inventory.partitions[partition])
    for name, groups in needed.items():
        lacking = None
        for source in dict.fromkeys(source for group in groups for source in group):
            try:
                if has_column(source, name):
                    break
                lacking = lacking or source
            except InputError:
                continue  # its own partition will fail
        else:
            if lacking:
                raise InputError(
                    missing_column(lacking, name, "No other file has it either. Correct the slice or feature.")
                )
