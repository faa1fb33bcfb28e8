"""Remove stored results."""

from __future__ import annotations

import datetime as dt
import logging

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.periods import bounds, mark_of
from scorewatch.job.plan import Records, Selection
from scorewatch.job.state import by_model, read_records, require_models, sorted_records
from scorewatch.labels.store import LabelStore, stored_labels, touched_by
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import PERIOD_TABLES, TABLES

log = logging.getLogger(__name__)


def prune(config: Config, selection: Selection | None, deleted_labels: bool, dry_run: bool) -> pl.DataFrame:
    """The partitions removed. With `deleted_labels`, the copies of label files that no longer exist go too."""
    Store.existing(config.output)
    with Store.for_writing(config.output) as store:
        records = read_records(store.file_set)
        require_models(selection or Selection(), {partition.model for partition in records})
        removed = {partition: record for partition, record in records.items() if selection and partition in selection}
        if deleted_labels:
            _forget_deleted_labels(config, store.file_set, records, dry_run)
        if not dry_run:
            remove(store, records, set(removed), pruned=True)
            if selection:
                store.file_set.replace(
                    "_outbox", store.file_set.read("_outbox").filter(~selection.condition()).to_dicts()
                )
            store.file_set.replace("partitions", sorted_records(records))
            store.commit()
    return TABLES["partitions"].frame(sorted_records(removed)).select("model", "date", "n_rows")


def _forget_deleted_labels(config: Config, file_set: FileSet, records: Records, dry_run: bool) -> None:
    """The dates that lose labels go stale, as when a label file changes."""
    label_store, losing = LabelStore(stored_labels(file_set)), set[Partition]()
    gone = [part for part in label_store.parts if part.gone]
    with executors.start(config.execution, allow_remote=False) as workers:
        for owner in {part.origin.owner for part in gone}:
            left = [part for part in label_store.of(owner) if not part.gone]
            losing |= touched_by(label_store.of(owner), left, owner, config, file_set, workers) & records.keys()
    for partition in losing:
        records[partition]["new_labels"] = True
    file_set.files = [file for file in file_set.files if not (file.origin and file.origin.gone)]
    log.info(
        "%s %s label(s) of deleted files. %d partition(s) lose labels at the next run, if their input is there.",
        "Would forget" if dry_run else "Forgot",
        f"{sum(part.file.rows for part in gone):,}",
        len(losing),
    )


def remove(store: Store, records: Records, partitions: set[Partition], pruned: bool = False) -> None:
    gone = by_model({partition: records.pop(partition) for partition in partitions})
    for model, own in gone.items():
        file_set, left = store.file_set.of(model), {p.date for p in records if p.date and p.model == model}
        _remove_dates(file_set, store.marks, model, {p.date for p in own if p.date}, left, pruned)
        store.swap(model, file_set.files)


def _remove_dates(
    file_set: FileSet, marks: dict[str, str], model: str, dates: set[dt.date], left: set[dt.date], pruned: bool
) -> None:
    for period in ("week", "month"):
        touched, living = ({bounds(period, date)[0] for date in some} for some in (dates, left))
        file_set.drop(PERIOD_TABLES[period], touched - living)
        for first in touched:
            mark = mark_of(period, first, model)
            if first in living and pruned:
                own = (str(date) for date in sorted(dates) if bounds(period, date)[0] == first)
                marks[f"pruned/{mark}"] = " ".join([*marks.get(f"pruned/{mark}", "").split(), *own])
            elif first not in living:
                marks.pop(mark, None)
                marks.pop(f"pruned/{mark}", None)
    for table in {file.table for file in file_set.files} - {"metrics_weekly", "metrics_monthly"}:
        file_set.drop(table, dates)
    marks.pop(f"review/{model}", None)  # its baseline may have moved
    if not left:
        file_set.files.clear()
        marks.pop(f"arrival/{model}", None)
        marks.pop(f"changed/{model}", None)
