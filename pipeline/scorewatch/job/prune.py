"""Remove stored results."""

from __future__ import annotations

import datetime as dt
import logging

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.periods import bounds, mark_of
from scorewatch.job.plan import Records, Selection
from scorewatch.job.state import by_model, read_records, require_models, sorted_records
from scorewatch.labels.ledger import Ledger, stored_labels, touched_by
from scorewatch.lazy import pl
from scorewatch.results.shelf import Shelf
from scorewatch.results.store import Store
from scorewatch.results.tables import PERIOD_TABLES, TABLES

log = logging.getLogger(__name__)


def prune(config: Config, selection: Selection | None, deleted_labels: bool, dry_run: bool) -> pl.DataFrame:
    """The partitions removed. With `deleted_labels`, the copies of label files that no longer exist go too."""
    Store.existing(config.output)
    with Store.for_writing(config.output) as store:
        records = read_records(store.shelf)
        require_models(selection or Selection(), {partition.model for partition in records})
        removed = {partition: record for partition, record in records.items() if selection and partition in selection}
        if deleted_labels:
            _forget_deleted_labels(config, store.shelf, records, dry_run)
        if not dry_run:
            remove(store, records, set(removed), pruned=True)
            if selection:
                store.shelf.replace("_outbox", store.shelf.read("_outbox").filter(~selection.condition()).to_dicts())
            store.shelf.replace("partitions", sorted_records(records))
            store.commit()
    return TABLES["partitions"].frame(sorted_records(removed)).select("model", "date", "n_rows")


def _forget_deleted_labels(config: Config, shelf: Shelf, records: Records, dry_run: bool) -> None:
    """The dates that lose labels go stale, as when a label file changes."""
    ledger, losing = Ledger(stored_labels(shelf)), set[Partition]()
    gone = [part for part in ledger.parts if part.gone]
    with executors.start(config.execution, allow_remote=False) as workers:
        for owner in {part.origin.owner for part in gone}:
            left = [part for part in ledger.of(owner) if not part.gone]
            losing |= touched_by(ledger.of(owner), left, owner, config, shelf, workers) & records.keys()
    for partition in losing:
        records[partition]["new_labels"] = True
    shelf.files = [file for file in shelf.files if not (file.origin and file.origin.gone)]
    log.info(
        "%s %s label(s) of deleted files. %d partition(s) lose labels at the next run, if their input is there.",
        "Would forget" if dry_run else "Forgot",
        f"{sum(part.file.rows for part in gone):,}",
        len(losing),
    )


def remove(store: Store, records: Records, partitions: set[Partition], pruned: bool = False) -> None:
    gone = by_model({partition: records.pop(partition) for partition in partitions})
    for model, own in gone.items():
        shelf, left = store.shelf.of(model), {p.date for p in records if p.date and p.model == model}
        _remove_dates(shelf, store.marks, model, {p.date for p in own if p.date}, left, pruned)
        store.swap(model, shelf.files)


def _remove_dates(
    shelf: Shelf, marks: dict[str, str], model: str, dates: set[dt.date], left: set[dt.date], pruned: bool
) -> None:
    for period in ("week", "month"):
        touched, living = ({bounds(period, date)[0] for date in some} for some in (dates, left))
        shelf.drop(PERIOD_TABLES[period], touched - living)
        for first in touched:
            mark = mark_of(period, first, model)
            if first in living and pruned:
                own = (str(date) for date in sorted(dates) if bounds(period, date)[0] == first)
                marks[f"pruned/{mark}"] = " ".join([*marks.get(f"pruned/{mark}", "").split(), *own])
            elif first not in living:
                marks.pop(mark, None)
                marks.pop(f"pruned/{mark}", None)
    for table in {file.table for file in shelf.files} - {"metrics_weekly", "metrics_monthly"}:
        shelf.drop(table, dates)
    marks.pop(f"review/{model}", None)  # its baseline may have moved
    if not left:
        shelf.files.clear()
        marks.pop(f"arrival/{model}", None)
        marks.pop(f"changed/{model}", None)
