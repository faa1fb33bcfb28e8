"""The way on from a stored file that is missing or damaged: `run --force` drops it, and computes its rows again."""

import datetime as dt
import logging
import shlex

import polars as pl

from scorewatch.errors import StoreError
from scorewatch.inputs.batches import Partition
from scorewatch.job.plan import Plan, Selection
from scorewatch.job.prune import remove
from scorewatch.job.state import RunState
from scorewatch.results.files import REPAIR, StoredFile
from scorewatch.results.store import Store
from scorewatch.results.tables import DAILY, PERIOD_TABLES, TABLES

log = logging.getLogger(__name__)


def drop_damaged_files(store: Store, selection: Selection, force: bool) -> list[StoredFile]:
    """Take them out of the store, and list them. Any run notices a wrong size, and a forced one reads the files too."""
    if not force:
        if store.damaged:
            names = f"{len(store.damaged)} stored file(s), such as {store.folder.name(store.damaged[0].path)},"
            raise StoreError(f"{names} are missing or cut short. {REPAIR}")
        return []
    file_set, damaged = store.file_set, list(store.damaged)
    for file in (file for file in set(file_set.files) - set(damaged) if _is_selected(file, selection)):
        try:
            file_set.with_files([file]).read(file.table)
        except StoreError:
            damaged.append(file)
    # The other parts of a label file's copy go too, so that the file is copied again.
    origins = {file.origin for file in damaged if file.origin and not file.origin.gone}
    file_set.files = [file for file in file_set.files if file not in damaged and file.origin not in origins]
    for file in damaged:
        log.warning("%s is damaged, and is dropped.", store.folder.name(file.path))
    if any(file.table == "partitions" for file in damaged):
        wholes = file_set.read("metrics", where=pl.col("slice") == "all")
        recovered = wholes.with_columns(status=pl.lit("ok"), new_labels=False, run_id=pl.lit("recovered"))
        file_set.replace("partitions", TABLES["partitions"].conform(recovered))
    return damaged


def _is_selected(file: StoredFile, selection: Selection) -> bool:
    if file.model is None or file.first is None or file.last is None:
        return True
    overlaps = (selection.first or dt.date.min) <= file.last and file.first <= (selection.last or dt.date.max)
    return overlaps and file.model in (selection.models or [file.model])


def rebuild(dropped: list[StoredFile], store: Store, state: RunState, plan: Plan) -> None:
    """Have what the dropped files held made again, as far as its input is still there."""
    for file in dropped:
        if file.model is None or file.first is None or file.last is None:
            continue
        state.review_again(file.model)
        for key in state.periods:
            if key[0] == file.model and PERIOD_TABLES[key[1]] == file.table and file.first <= key[2] <= file.last:
                state.note_period(key, "damaged")
        if file.table not in DAILY:
            continue
        held = {partition for partition in state.inputs if partition in Selection(file.first, file.last, [file.model])}
        for_good = sorted(held - plan.current - plan.stale.keys())
        if file.table == "metrics":
            _without_metrics(file, held, for_good, store, state)
        elif for_good:
            log.warning(
                "%d date(s), such as %s, have no input to make %s from.", len(for_good), for_good[0], file.table
            )
        state.note_damaged(held)
        for partition in held & plan.current:
            plan.current.remove(partition)
            plan.stale[partition] = "results damaged"


def _without_metrics(
    file: StoredFile, held: set[Partition], for_good: list[Partition], store: Store, state: RunState
) -> None:
    """The other tables mean nothing without `metrics`, so its dates start anew. Only `prune` gives one up."""
    if for_good:
        model = shlex.quote(for_good[0].model)
        raise StoreError(
            f"{store.folder.name(file.path)} is damaged, and {len(for_good)} of its dates have no input left. "
            "Restore it from a backup, or give them up with: "
            f"scorewatch prune --model {model} --from {file.first} --to {file.last}"
        )
    remove(store, state, held)
