"""Remove stored results."""

import datetime as dt
import logging

import polars as pl

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.one_shot import scratch_files
from scorewatch.job.periods import bounds
from scorewatch.job.plan import Selection, by_model
from scorewatch.job.state import RunState, require_models
from scorewatch.labels.store import LabelStore
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import DAILY, PERIOD_TABLES

log = logging.getLogger(__name__)


def prune(config: Config, selection: Selection | None, deleted_labels: bool, dry_run: bool) -> pl.DataFrame:
    """The partitions removed. With `deleted_labels`, the copies of label files that no longer exist go too."""
    Store.existing(config.output)
    with Store.for_writing(config.output) as store:
        state = RunState(store)
        require_models(selection or Selection(), {partition.model for partition in state.partitions})
        chosen = selection.condition() if selection else pl.lit(False)
        removed = store.read("partitions").filter(chosen).select("model", "date", "n_rows")
        if deleted_labels:
            _forget_deleted_labels(config, store.file_set, state, dry_run)
        if not dry_run:
            remove(store, state, {Partition(*key) for key in removed["model", "date"].iter_rows()}, pruned=True)
            store.replace("_outbox", store.read("_outbox").filter(~chosen))
            left = list({partition.model for partition in state.partitions})
            store.replace("_messages", store.read("_messages").filter(pl.col("model").is_in(left)))
            state.save()
            store.commit()
    return removed


def _forget_deleted_labels(config: Config, file_set: FileSet, state: RunState, dry_run: bool) -> None:
    """The dates that lose labels go stale, as when a label file changes."""
    with executors.start(config.execution, allow_remote=False) as workers, scratch_files() as scratch:
        labels = LabelStore.open(file_set, scratch if dry_run else file_set, workers)
        gone = [part for part in labels.parts if part.gone]
        for owner in {part.origin.owner for part in gone}:
            labels.change(owner, [part for part in labels.of(owner) if not part.gone], config, file_set, workers)
    losing = labels.touched & state.partitions.keys()
    state.note_new_labels(losing)
    labels.put_in(file_set)
    log.info(
        "%s %s label(s) of deleted files. %d partition(s) lose labels at the next run, if their input is there.",
        "Would forget" if dry_run else "Forgot",
        f"{sum(part.file.rows for part in gone):,}",
        len(losing),
    )


def remove(store: Store, state: RunState, partitions: set[Partition], pruned: bool = False) -> None:
    """Take some dates out of every table. If they are `pruned`, their weeks and months will say so."""
    for model, records in by_model({partition: state.partitions[partition] for partition in partitions}).items():
        dates = {record.date for record in records.values()}
        left = {record.date for record in state.partitions.values() if record.model == model} - dates
        file_set = store.file_set.of(model)
        ended = []
        for period in ("week", "month"):
            touched, living = ({bounds(period, date)[0] for date in some} for some in (dates, left))
            file_set.drop(PERIOD_TABLES[period], touched - living)
            ended += [(model, period, first) for first in touched - living]
            for first in touched & living if pruned else ():
                state.note_pruned((model, period, first), (date for date in dates if bounds(period, date)[0] == first))
        # With the gaps between them, the dates cover whole files, which then need not be read.
        span = {min(dates) + dt.timedelta(day) for day in range((max(dates) - min(dates)).days + 1)}
        for table in {file.table for file in file_set.files} - {PERIOD_TABLES["week"], PERIOD_TABLES["month"]}:
            file_set.drop(table, span - left if table in DAILY else dates)
        store.swap({model: file_set.files if left else []})
        state.review_again(model)  # its baseline may have moved
        state.forget(records, ended)
