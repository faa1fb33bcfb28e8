"""Evaluate input with no store: nothing is remembered and nothing is left behind."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import polars as pl
from msgspec import Struct

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.errors import InputError
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory, require_slice_columns, take_inventory
from scorewatch.inputs.sources import Source
from scorewatch.job.evaluate import evaluate_task
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Unit, pack
from scorewatch.labels.ambiguity import ambiguous
from scorewatch.labels.store import LabelStore, refresh
from scorewatch.results.files import FileSet
from scorewatch.results.tables import TABLES
from scorewatch.storage.local import LocalFolder

Progress = Callable[[int, int], None]  # partitions done, and in all
Sink = Callable[[pl.DataFrame], None]  # takes the rows of `metrics` in order, so that none need be held
SINK_ROWS = 5000


class Evaluation(Struct):
    """What came of evaluating some input once."""

    metrics: pl.DataFrame  # empty if its rows went to a sink
    details: dict[str, pl.DataFrame]  # for a single group, on request: the other tables
    rows: Counter[str]  # n_unlabelled and n_invalid
    problems: list[str]


@contextlib.contextmanager
def scratch_files() -> Iterator[FileSet]:
    """An empty file set in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="scorewatch-") as folder:
        yield FileSet(LocalFolder(Path(folder)), 0)


@contextlib.contextmanager
def stateless(
    config: Config, sources: list[Source], allow_remote: bool = True, processes: Executor | None = None
) -> Iterator[tuple[executors.Workers, Inventory, LabelStore]]:
    """Workers, the partitions in the sources, and a temporary copy of any late labels."""
    late = any(settings.labels.input for settings in (config, *config.models.values()))
    with contextlib.ExitStack() as stack:
        # The copy of late labels is in a local folder, which other machines cannot see.
        workers = stack.enter_context(executors.start(config.execution, allow_remote and not late, processes))
        inventory = take_inventory(sources, config, workers, need_date=False)
        require_data(inventory, sources, config)
        require_slice_columns(inventory, config)
        file_set = stack.enter_context(scratch_files()) if late else None
        yield workers, inventory, refresh(config, inventory, file_set, file_set, workers) if file_set else LabelStore()


def require_data(inventory: Inventory, sources: list[Source], config: Config) -> None:
    """An input with no predictions is a wrong path more often than an empty table."""
    if not inventory.partitions and not inventory.problems:
        raise InputError(
            f"There are no predictions in {sources[0].name if len(sources) == 1 else config.input}. "
            "Expected Parquet, CSV or JSON Lines files, as in model=NAME/date=YYYY-MM-DD/part-0.parquet."
        )


def _without(metrics: pl.DataFrame, partitions: list[Partition]) -> pl.DataFrame:
    if not partitions:
        return metrics
    keys = pl.DataFrame(partitions, metrics.select("model", "date").schema, orient="row")
    return metrics.join(keys, on=keys.columns, how="anti", nulls_equal=True, maintain_order="left")


def evaluate_once(
    config: Config,
    sources: list[Source],
    report: bool = False,
    progress: Progress | None = None,
    sink: Sink | None = None,
    allow_remote: bool = True,
    processes: Executor | None = None,
) -> Evaluation:
    """The metrics of every partition in the sources. With `report`, a lone group also gets the other tables."""
    with stateless(config, sources, allow_remote, processes) as (workers, inventory, label_store):
        units = list(map(Unit.of, inventory.partitions))
        detail = report and len(units) == 1 and not config.of(units[0].model).slices
        tasks = pack(units, inventory, config, label_store, workers)
        order = [unit.order() for task in tasks for unit in task.units]
        ordered = order == sorted(order)
        held, results, done = [], [], 0
        changing: dict[Partition, pl.Series] = {}  # these may prove ambiguous, so from the first on, rows wait
        for task, result in zip(tasks, workers.map(partial(evaluate_task, detail=detail), tasks)):
            results.append(result)
            held.append(_without(result.tables.pop("metrics"), result.remarks.emptied))
            changing |= {task.units[number].partitions[0]: keys for number, keys in result.joined.changing.items()}
            if sink and ordered and not changing and sum(map(len, held)) >= SINK_ROWS:
                sink(pl.concat(held))
                held = []
            done += len(task.units)
            if progress:
                progress(done, len(units))
    metrics = pl.concat(held or [TABLES["metrics"].frame()])
    if refused := ambiguous(changing):
        keys = pl.DataFrame(list(refused), metrics.select("model", "date").schema, orient="row")
        metrics = metrics.join(keys, on=keys.columns, how="anti", maintain_order="left")
    if not ordered:
        metrics = metrics.sort("model", "date", maintain_order=True)
    if sink and metrics.height:
        sink(metrics)
    if sum(len(result.remarks.emptied) for result in results) < len(units):
        for result in results:
            result.remarks.emptied.clear()  # to leave out some partitions is just what a filter is for
    Remarks.tell(result.remarks for result in results)
    faults = [str(fault) for result in results for _, fault in sorted(result.faults.items())]
    counts = [counts for result in results for counts in result.counts.values()]
    rows = Counter({name: sum(one[name] for one in counts) for name in ("n_unlabelled", "n_invalid")})
    if counts:
        label_store.warn_if_unused(sum(one["n"] for one in counts))
    problems = list(dict.fromkeys([*inventory.problems, *label_store.problems, *faults, *map(str, refused.values())]))
    return Evaluation(metrics.clear() if sink else metrics, results[0].tables if detail else {}, rows, problems)
