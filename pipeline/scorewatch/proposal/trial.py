"""Try a drafted config on the sampled files, through the very code that `eval` and `run` use."""

from collections import defaultdict
from functools import partial

import polars as pl
from msgspec import Struct

from scorewatch.config.load import load
from scorewatch.inputs.discover import discover_predictions
from scorewatch.inputs.sources import Source
from scorewatch.job.evaluate import evaluate_task
from scorewatch.job.one_shot import stateless
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Unit, pack
from scorewatch.proposal.draft import TOP, Draft
from scorewatch.results.tables import TABLES

MOST_CONFLICTS = 0.01  # of the repeats. Retries agree on their label, and one customer's several orders do not


class Trial(Struct, frozen=True):
    """What a config gives on the sample."""

    metrics: pl.DataFrame  # a row for each model, over all its sampled dates
    duplicates: int
    problems: list[str]
    remarks: list[Remarks]


def try_with_duplicates(draft: Draft, files: list[Source]) -> Trial:
    """Try the draft, and set `drop_duplicates` in it if the rows that repeat look like retries."""
    counted = try_draft(draft, files)
    if not draft.has("columns", "id") or counted.metrics.is_empty():
        return counted
    draft.set(TOP, "drop_duplicates", True)
    dropped = try_draft(draft, files)
    repeats = f"{dropped.duplicates:,} sampled rows repeat an id and a score"
    conflicts = sum(dropped.metrics["n_invalid"]) - sum(counted.metrics["n_invalid"])
    if not dropped.duplicates or dropped.problems != counted.problems:
        draft.suggest(TOP, "drop_duplicates", True, "if requests can be retried")
    elif conflicts > MOST_CONFLICTS * dropped.duplicates:
        draft.suggest(TOP, "drop_duplicates", True, f"{repeats}, but their labels differ")
        draft.findings["retries"] = f"{repeats}. Their labels differ, so they all count"
    else:
        draft.set(TOP, "drop_duplicates", True, repeats)
        draft.findings["retries"] = f"{repeats}, and count once"
        return dropped
    return counted


def try_draft(draft: Draft, files: list[Source]) -> Trial:
    """The draft's paths must be as seen from the working folder."""
    config, paths = load(draft.tree()), {file.path for file in files}
    assert config.input
    sources = [source for source in discover_predictions(config.input, config) if source.path in paths]
    with stateless(config, sources, allow_remote=False) as (workers, inventory, labels):
        own = defaultdict(list)
        for partition in inventory.partitions:
            own[partition.model].append(partition)
        units = [Unit(model, partitions[0].date, tuple(partitions)) for model, partitions in own.items()]
        results = list(
            workers.map(partial(evaluate_task, detail=False), pack(units, inventory, config, labels, workers))
        )
    metrics = pl.concat([TABLES["metrics"].frame(), *(result.tables["metrics"] for result in results)])
    faults = [str(fault) for result in results for fault in result.faults.values()]
    return Trial(
        metrics.filter(slice="all").sort("model"),
        sum(counts["n_duplicates"] for result in results for counts in result.counts.values()),
        list(dict.fromkeys([*inventory.problems, *labels.problems, *faults])),
        [result.remarks for result in results],
    )
