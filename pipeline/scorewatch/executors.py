"""Where tasks run: threads, forked processes or a Dask cluster, behind one `Executor`."""

import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct

from scorewatch.budget import Budget, Item, Result, in_order
from scorewatch.config.settings import Execution
from scorewatch.errors import ScorewatchError, missing_extra
from scorewatch.processes import fork_if_safe

CGROUP = Path("/sys/fs/cgroup")
# What the interpreter and its libraries hold before any row is read.
RESIDENT_BYTES = 200_000_000
PROCESS_BYTES = 80_000_000  # the same for each forked process, less what it shares


class Workers(Struct, frozen=True):
    executor: Executor
    count: int
    memory: int
    remote: bool = False

    def budget(self, share: float = 0) -> Budget:
        """A task that is a large `share` of all the work gets that share of the threads."""
        threads = 1 if self.remote else max(1, min(self.count, math.ceil(self.count * share - 0.25)))
        return Budget(threads, self.memory * threads // self.count)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return in_order(self.executor, function, items, ahead=4 * self.count)


@contextlib.contextmanager
def start(execution: Execution, allow_remote: bool = True, processes: Executor | None = None) -> Iterator[Workers]:
    """The workers of a job: a Dask cluster if one is set, else the `processes` from `fork`, else threads."""
    count, memory = _count_and_memory(execution)
    if execution.dask and allow_remote:
        with _cluster(execution, count, memory) as workers:
            yield workers
    elif processes:
        yield Workers(processes, count, memory - (count - 1) * PROCESS_BYTES)
    else:
        with ThreadPoolExecutor(count) as threads:
            yield Workers(threads, count, memory)


def _count_and_memory(execution: Execution) -> tuple[int, int]:
    limit = execution.memory_bytes() or usable_memory() // 2
    return execution.workers or usable_cores(), max(limit - RESIDENT_BYTES, limit // 4)


@contextlib.contextmanager
def fork(execution: Execution) -> Iterator[Executor | None]:
    """Worker processes for `start`, or None where they would be unsafe or take too much of the memory.

    Call it before Polars is imported, which starts threads, and before a store is locked, or they would hold the lock.
    """
    count, memory = _count_and_memory(execution)
    processes = None
    if not execution.dask and 0 < (count - 1) * PROCESS_BYTES <= memory // 3:
        processes = fork_if_safe(count)
    with processes or contextlib.nullcontext():
        yield processes


@contextlib.contextmanager
def _cluster(execution: Execution, count: int, memory: int) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("dask") from error
    with contextlib.ExitStack() as stack:
        address = execution.dask
        if address == "local":
            address = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=count,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=0,
                    silence_logs=logging.ERROR,
                    env={"POLARS_MAX_THREADS": "1"},
                )
            )
        try:
            client = stack.enter_context(distributed.Client(address, timeout=15, set_as_default=False))
            client.wait_for_workers(1, timeout=300)
        except (OSError, ValueError) as error:
            raise ScorewatchError(f"Cannot use the Dask scheduler at {execution.dask}: {error}") from error
        if execution.dask != "local":
            # On a cluster the limit is each worker's.
            nodes = client.scheduler_info(n_workers=-1)["workers"].values()
            count = sum(node["nthreads"] for node in nodes)
            limits = [
                (execution.memory_bytes() or node["memory_limit"] // 2 or memory) // node["nthreads"] for node in nodes
            ]
            memory = min(limits) * count
        try:
            yield Workers(client.get_executor(pure=False), count, memory, remote=True)
        except distributed.KilledWorker as error:
            raise ScorewatchError(f"Dask workers keep dying on one task. Lower memory_limit. ({error})") from error


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def usable_memory() -> int:
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([machine, *_cgroup_numbers("memory.max"), *_cgroup_numbers("memory/memory.limit_in_bytes")])


def _cgroup_numbers(*names: str) -> list[int]:
    """A container's limit, or nothing where none is set."""
    try:
        words = [word for name in names for word in (CGROUP / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
