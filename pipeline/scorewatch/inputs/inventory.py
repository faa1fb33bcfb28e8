"""Which partitions the input holds, and in which files."""

import datetime as dt
import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from msgspec import Struct, field

from scorewatch.config.settings import Config, digest
from scorewatch.errors import Fault, InputError
from scorewatch.executors import Workers
from scorewatch.inputs.batches import DEFAULT_MODEL, Partition, Place, batches, missing_column, partitions_of
from scorewatch.inputs.sources import Source, has_column

log = logging.getLogger(__name__)
Surveys = Mapping[str, tuple[str, list[Place]]]  # path -> the version surveyed, and what it held


class Inventory(Struct, dict=True):
    partitions: dict[Partition, list[Source]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)  # about rows that belong to no known partition
    surveys: dict[str, tuple[str, list[Place]]] = field(default_factory=dict)

    @cached_property
    def oldest(self) -> dict[str, Partition]:
        """Of each model."""
        return {partition.model: partition for partition in sorted(self.partitions, reverse=True)}


def take_inventory(
    sources: list[Source], config: Config, workers: Workers, need_date: bool, known: Surveys | None = None
) -> Inventory:
    """A file whose path lacks the model or the date is surveyed: its key columns are read, once for each version."""
    known, inventory = known or {}, Inventory()
    zones = (
        config.timezone,
        {name: model.timezone for name, model in config.models.items() if model.timezone != config.timezone},
    )
    keyed_by = digest(config.columns.model, config.columns.date, zones)
    places: dict[Source, list[Place]] = {s: [(s.model, s.date)] for s in sources if s.model and s.date}
    unplaced = [source for source in sources if source not in places]
    places |= {s: known[s.path][1] for s in unplaced if known.get(s.path, [None])[0] == keyed_by + s.version}
    unknown = [source for source in unplaced if source not in places]
    unsound = set()
    for source, (found, problems) in zip(unknown, workers.map(partial(_survey, config), unknown)):
        if found is None:
            # What it held before, or what its path says, must not be evaluated without it.
            found = known[source.path][1] if source.path in known else [(None, source.date)] if source.date else []
            source.error = problems[0].without_values
        places[source] = found
        inventory.problems += map(str, problems)
        if problems:
            unsound.add(source)
    inventory.surveys = {s.path: ("" if s in unsound else keyed_by + s.version, places[s]) for s in unplaced}
    # A column that the user has named must be there.
    named = config.columns.model != "model" or any(model for found in places.values() for model, _ in found)
    dated = need_date or config.columns.date != "date" or any(date for found in places.values() for _, date in found)
    for source in sources:
        for model, date in places[source]:
            if (model or not named) and (date or not dated):
                inventory.partitions[Partition(model or DEFAULT_MODEL, date)].append(source)
            elif not source.error:
                key = "date" if model or not named else "model"
                name = getattr(config.columns, key)
                inventory.problems.append(
                    f"{source.name}: has no {key}, in a {name}= folder or a {name!r} column. "
                    f'If it goes by another name, set {key} = "NAME" under [columns].'
                )
    for source in (source for source in unsound if source.error and source.date and not source.model):
        for partition, files in inventory.partitions.items():
            files += [source] * (partition.date == source.date and source not in files)
    inventory.problems = list(dict.fromkeys(inventory.problems))
    for model in sorted(config.models.keys() - {partition.model for partition in inventory.partitions}):
        log.warning("[models.%s] matches no model in the input.", model)
    return inventory


def _survey(config: Config, source: Source) -> tuple[list[Place] | None, list[Fault]]:
    """The places of a file's rows, or None if it cannot be read, and what is wrong."""
    errors: list[Fault] = []
    found: set[Place | Fault] = set()
    try:
        if source.is_ours():
            return [], []
        if not any(
            name.casefold() in map(str.casefold, map(str.strip, source.columns()))
            for name in (config.columns.model, config.columns.date)
        ):
            return [(source.model, source.date)], []
    except InputError as error:
        return None, [error.fault]
    wanted = {config.columns.model: True, config.columns.date: False}
    for batch in batches([source], wanted, 1_000_000, lambda _, fault: errors.append(fault)):
        places = partitions_of(batch, config)
        found.update(places.values[code] for code in np.flatnonzero(np.bincount(places.codes)).tolist())
    if errors:
        return None, errors
    return sorted((p for p in found if not isinstance(p, Fault)), key=str), sorted(
        str(p) for p in found if isinstance(p, Fault)
    )


def require_slice_columns(inventory: Inventory, config: Config) -> None:
    """Older files may lack a slice or a feature. If every file does, its name is a mistake."""
    needed: dict[str, list[list[Source]]] = defaultdict(list)
    columns: dict[str, list[str]] = {}
    for partition in sorted(inventory.partitions, key=lambda partition: partition.date or dt.date.min, reverse=True):
        if partition.model not in columns:
            settings = config.of(partition.model)
            columns[partition.model] = [
                *{name for slicing in settings.slicings for name in slicing},
                *settings.drift.features,
            ]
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
