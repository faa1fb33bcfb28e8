"""Judge the gates on the stored results, as far as those still describe the input."""

import logging
from functools import cache, partial

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.errors import InputError
from scorewatch.inputs.batches import Partition
from scorewatch.job.inspection import Inspection, look
from scorewatch.job.plan import Selection
from scorewatch.job.records import Cause
from scorewatch.job.state import RunState
from scorewatch.job.status import Standing, standings
from scorewatch.monitor import gates
from scorewatch.results.store import Store
from scorewatch.storage import open_folder

log = logging.getLogger(__name__)


def check(config: Config, selection: Selection) -> pl.DataFrame:
    """A gate fails on a date whose rows have been replaced or taken away. Other disagreements get a warning."""
    store = Store(open_folder(config.output))
    verdicts = gates.check(store.file_set, config, selection.models)
    state = RunState(store)
    found = _look(config, state, store)
    judged = {*verdicts["model"], *verdicts["versus"]}
    said = standings(state, found)
    disagreeing = {p: one for p, one in said.items() if p.model in judged and one.status in ("stale", "kept")}
    if disagreeing:
        latest = max(disagreeing, key=lambda partition: (partition.date, partition.model))
        log.warning("%d date(s) do not match the input. %s", len(disagreeing), _told(latest, disagreeing[latest]))
    rows = verdicts.to_dicts()
    is_outdated = cache(partial(_is_outdated, config, state, found))
    for row in rows:
        for partition in (Partition(row["model"], row["date"]), Partition(row["versus"], row["date"])):
            if partition in disagreeing and is_outdated(partition):
                row.update(value=None, passed=False, note=_told(partition, disagreeing[partition]))
    return pl.DataFrame(rows, verdicts.schema)


def _look(config: Config, state: RunState, store: Store) -> Inspection | None:
    """The machine that checks may have the store and not the input. What the last run found then stands."""
    if not (config.input and state.partitions):
        return None
    try:
        found = look(config, state, store.file_set, Selection())
    except InputError as error:
        log.warning("The results cannot be set against the input. %s", error)
        return None
    if not found.inventory.partitions:
        log.warning("The results cannot be set against the input, as there are no predictions in %s.", config.input)
        return None
    return found


def _told(partition: Partition, standing: Standing) -> str:
    remedy = ". Bring it up to date with: scorewatch run" if standing.status == "stale" else ""
    return f"{partition} is {standing.status}: {standing.detail}{remedy}"


def _is_outdated(config: Config, state: RunState, found: Inspection | None, partition: Partition) -> bool:
    """Whether rows that it counts are no longer in the input. Gaining files or labels is how a live log looks."""
    if not found:
        return state.inputs[partition].loss != Cause.EXPIRED
    counted, present = state.partitions[partition].fingerprint or "", found.plan.fingerprints.get(partition, "")
    if partition in found.plan.lost(Cause.EXPIRED) or set(counted.split()) <= set(present.split()):
        return False
    if not present:
        return True
    from scorewatch.job.verify import verify  # DuckDB is slow to import, and seldom needed here

    # Files that were only copied or compacted still give the same figures.
    differences, problems = verify(config, Selection(partition.date, partition.date, [partition.model]))
    return bool(differences.height or problems)
