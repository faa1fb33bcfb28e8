"""Evaluate input with no store: nothing is remembered and nothing is left behind."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import Struct

from scorewatch import executors
from scorewatch.arrow import to_frame
from scorewatch.config.settings import Config
from scorewatch.errors import InputError
from scorewatch.inputs.inventory import Inventory, require_slice_columns, take_inventory
from scorewatch.inputs.sources import Source
from scorewatch.job.evaluate import Evaluated, evaluate_task
from scorewatch.job.remarks import Remarks
from scorewatch.job.tasks import Task, Unit, pack
from scorewatch.labels.store import LabelStore, refresh
from scorewatch.metrics.evaluation import Tables
from scorewatch.results.files import FileSet
from scorewatch.results.tables import TABLES
from scorewatch.storage.local import LocalFolder

Progress = Callable[[int, int], None]  # partitions done, and in all
Sink = Callable[[Any], None]  # takes the rows of `metrics` in order, as Arrow tables, so that none need be held
SINK_ROWS = 5000


class Evaluation(Struct):
    metrics: Any  # an Arrow table; empty if its rows went to a sink
    details: Tables  # for a single group, on request: the other tables
    rows: Counter[str]  # n_unlabelled and n_invalid
    problems: list[str]


@contextlib.contextmanager
def scratch_files() -> Iterator[FileSet]:
    with tempfile.TemporaryDirectory(prefix="scorewatch-") as folder:
        yield FileSet(LocalFolder(Path(folder)), 0)


@contextlib.contextmanager
def stateless(
    config: Config, sources: list[Source], allow_remote: bool = True, processes: Executor | None = None
) -> Iterator[tuple[executors.Workers, Inventory, LabelStore]]:
    late = any(settings.labels.input for settings in (config, *config.models.values()))
    with contextlib.ExitStack() as stack:
        # The copy of late labels is in a local folder, which other machines cannot see.
        workers = stack.enter_context(executors.start(config.execution, allow_remote and not late, processes))
        inventory = take_inventory(sources, config, workers, need_date=False)
        require_data(inventory, sources, config)
        require_slice_columns(inventory, config)
        file_set = stack.enter_context(scratch_files()) if late else None
        yield workers, inventory, refresh(config, file_set, file_set, workers) if file_set else LabelStore()


def require_data(inventory: Inventory, sources: list[Source], config: Config) -> None:
    if not inventory.partitions and not inventory.problems:
        raise InputError(
            f"There are no predictions in {sources[0].name if len(sources) == 1 else config.input}. "
            "Expected Parquet files, as in model=NAME/date=YYYY-MM-DD/part-0.parquet."
        )


def evaluate_once(
    config: Config,
    sources: list[Source],
    report: bool = False,
    progress: Progress | None = None,
    sink: Sink | None = None,
    allow_remote: bool = True,
    processes: Executor | None = None,
) -> Evaluation:
    with stateless(config, sources, allow_remote, processes) as (workers, inventory, label_store):
        units = list(map(Unit.of, inventory.partitions))
        detail = report and len(units) == 1 and not config.of(units[0].model).slices
        tasks = pack(units, inventory, config, label_store, workers)
        order = [unit.order() for task in tasks for unit in task.units]
        ordered = order == sorted(order)
        held, results, done = [], [], 0
        for task, (part, result) in zip(tasks, workers.map(partial(_evaluate, detail), tasks)):
            results.append(result)
            held.append(part)
            if sink and ordered and sum(map(len, held)) >= SINK_ROWS:
                sink(pa.concat_tables(held))
                held = []
            done += len(task.units)
            if progress:
                progress(done, len(units))
    metrics = pa.concat_tables(held or [TABLES["metrics"].arrow({})])
    if not ordered:
        metrics = TABLES["metrics"].arrow(to_frame(metrics).sort("model", "date", maintain_order=True))
    if sink and metrics.num_rows:
        sink(metrics)
    Remarks.tell(result.remarks for result in results)
    faults = [str(fault) for result in results for _, fault in sorted(result.faults.items())]
    counts = [counts for result in results for counts in result.counts.values()]
    rows = Counter({name: sum(one[name] for one in counts) for name in ("n_unlabelled", "n_invalid")})
    if counts:
        label_store.warn_if_unused(sum(one["n"] for one in counts))
    problems = list(dict.fromkeys([*inventory.problems, *label_store.problems, *faults]))
    return Evaluation(metrics.slice(0, 0) if sink else metrics, results[0].tables if detail else {}, rows, problems)


def _evaluate(detail: bool, task: Task) -> tuple[Any, Evaluated]:
    result = evaluate_task(task, detail)
    return TABLES["metrics"].arrow(result.tables.pop("metrics")), result
