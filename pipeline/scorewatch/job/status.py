"""Where the stored results and the input disagree, and what settles it. Nothing is changed."""

import logging
import shlex
from collections import defaultdict
from typing import NamedTuple

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.inputs.batches import Partition
from scorewatch.job.inspection import Inspection, look
from scorewatch.job.plan import Selection
from scorewatch.job.records import Cause
from scorewatch.job.state import RunState
from scorewatch.monitor.history import BASELINE_DATES, History
from scorewatch.monitor.review import history_of
from scorewatch.monitor.unwatched import unwatched
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES
from scorewatch.storage import open_folder

log = logging.getLogger(__name__)
FROM_RECORDS = ("n_rows", "label_coverage", "computed_at")


class Standing(NamedTuple):
    """A partition's status, and the detail that explains it."""

    status: str
    detail: str | None = None


def standings(state: RunState, found: Inspection | None) -> dict[Partition, Standing]:
    """Of every partition with something to say. Without an inspection, that is what the last run found."""
    losses = {
        partition: (Cause(one.loss), bool(one.loss_seen_in)) for partition, one in state.inputs.items() if one.loss
    }
    if found:
        losses = {partition: (loss.cause, bool(loss.seen_in)) for partition, loss in found.plan.losses.items()}
    said = {partition: _of_a_loss(partition, *loss) for partition, loss in losses.items()}
    for partition, reason in found.plan.stale.items() if found else ():
        said[partition] = Standing("stale", reason)
    for partition, fault in found.plan.unreadable.items() if found else ():
        said[partition] = Standing("failed", fault.without_values)
    for partition, record in state.partitions.items():
        if record.error:
            said[partition] = Standing("failed", record.error)
    return said


def _of_a_loss(partition: Partition, cause: Cause, has_files: bool) -> Standing:
    only_this = f"--model {shlex.quote(partition.model)} --from {partition.date} --to {partition.date}"
    if cause == Cause.MISSING:
        return Standing(
            "kept", f"its input is gone. Put it back, or remove its results with: scorewatch prune {only_this}"
        )
    if cause == Cause.EXPIRED and has_files:
        return Standing(
            "kept", f"part of its input has expired. To count only what is left: scorewatch run --force {only_this}"
        )
    if cause == Cause.EXPIRED:
        return Standing("ok", "its input is gone, as it has expired")
    return Standing("stale", "its rows have moved to other dates" if cause == Cause.MOVED else "input changed")


def warn_of_kept_results(state: RunState, found: Inspection) -> None:
    """For a run: tell once of each date whose results stand against its input."""
    before, news = standings(state, None), defaultdict(list)
    for partition, loss in sorted(found.plan.losses.items()):
        standing = _of_a_loss(partition, loss.cause, bool(loss.seen_in))
        if standing.status == "kept" and standing != before.get(partition) and partition not in found.plan.stale:
            news[loss.cause].append((partition, standing.detail))
    for kept in news.values():
        log.warning("The results of %d date(s) are kept, such as %s: %s", len(kept), *kept[-1])
    gone = found.plan.lost(Cause.EXPIRED) - found.plan.stale.keys()
    if late := sorted(found.labels.touched & gone):
        log.warning(
            "New labels for %d date(s), such as %s, came after the input expired, and are not applied.",
            len(late),
            late[-1],
        )


def dry_run(config: Config, selection: Selection, force: bool) -> tuple[pl.DataFrame, list[str]]:
    """The partitions that a run would compute and why, and the problems that it would meet before that."""
    store = Store(open_folder(config.output))
    found = look(config, RunState(store), store.file_set, selection, force)
    rows = [(*partition, why) for partition, why in found.plan.stale.items() if partition in selection]
    frame = pl.DataFrame(rows, schema={"model": pl.String, "date": pl.Date, "reason": pl.String}, orient="row")
    return frame, [*found.problems, *map(str, found.plan.unreadable.values())]


def status(config: Config, selection: Selection) -> pl.DataFrame:
    """One row for each partition, stored or not. Without an input, staleness cannot be told."""
    store = Store(open_folder(config.output)) if config.input else Store.existing(config.output)
    state = RunState(store)
    found = look(config, state, store.file_set, selection) if config.input else None
    for problem in found.problems if found else ():
        log.warning("%s", problem)
    said = dict.fromkeys(state.partitions, Standing("ok"))
    said |= dict.fromkeys(_waiting_for_labels(config, state, store.file_set), Standing("waiting for labels"))
    said |= standings(state, found)
    rows = [
        (*partition, *said[partition], *(getattr(state.partitions.get(partition), name, None) for name in FROM_RECORDS))
        for partition in sorted(said)
        if partition in selection
    ]
    stored = TABLES["partitions"].schema
    schema = {name: stored.get(name, pl.String) for name in ("model", "date", "status", "detail", *FROM_RECORDS)}
    frame = pl.DataFrame(rows, schema=schema, orient="row")
    limits = {model: _unwatched(config, model, store.file_set) for model in frame["model"].unique()}
    is_latest = pl.col("date") == pl.col("date").max().over("model")
    return frame.with_columns(unwatched=pl.when(is_latest).then(pl.col("model").replace(limits)))


def _unwatched(config: Config, model: str, file_set: FileSet) -> str | None:
    settings = config.of(model)
    if settings.is_retired():
        return f"it was retired on {settings.retired}"
    history = history_of(
        file_set.of(model), model, settings, file_set.of(settings.replaces) if settings.replaces else None
    )
    return "; ".join(unwatched(history)) if history.dates else None


def _waiting_for_labels(config: Config, state: RunState, file_set: FileSet) -> set[Partition]:
    waiting = set[Partition]()
    for model in {record.model for record in state.partitions.values() if record.n_unlabelled}:
        history = History(file_set.of(model), model, config.of(model))
        # A short history cannot tell a model that labels only a sample from one whose labels are late.
        can_tell = len(history.dates) > BASELINE_DATES or history.settings.labels.delay_days is not None
        done = history.mature
        if history.settings.labels.missing is None:  # or else a date waits for the label table, however long
            done = done | history.labels_ended
        late = ~(done & can_tell) & (history.overall("n_unlabelled") > 0)
        waiting |= {Partition(model, date) for date, is_late in zip(history.dates, late) if is_late}
    return waiting
