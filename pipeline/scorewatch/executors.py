"""Where tasks run: threads, forked processes or a Dask cluster, behind one `Executor`."""

import contextlib
import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct

from scorewatch.budget import Budget, Item, Result, in_order
from scorewatch.config.settings import Execution
from scorewatch.errors import ScorewatchError, missing_extra
from scorewatch.processes import fork_if_safe

PROCESS = Path("/proc/self")
# What the interpreter and its libraries hold before any row is read.
RESIDENT_BYTES = 200_000_000
PROCESS_BYTES = 80_000_000  # the same for each forked process, less what it shares


class Workers(Struct, frozen=True):
    """An executor, how many tasks it runs at once, and the bytes of memory that they share."""

    executor: Executor
    count: int
    memory: int
    remote: bool = False

    def budget(self, share: float = 0) -> Budget:
        """A task that is a large `share` of all the work gets that share of the threads."""
        threads = 1 if self.remote else max(1, min(self.count, math.ceil(self.count * share - 0.25)))
        return Budget(threads, self.memory * threads // self.count)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in the order of `items`, of which only a few are taken ahead."""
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
    """The cores that the process may run on, or its quota of processor time if that is less."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        if quota := _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def usable_memory() -> int:
    """The machine's memory in bytes, or the lowest limit on the process."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):  # Past `high`, a process is stalled.
            limits += _numbers(group / name)
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those above it, in both versions. See cgroups(7) and proc(5).

    Containers, systemd units and Slurm jobs set their limits on any of them.
    """
    try:
        memberships, mounts = (os.fsdecode((PROCESS / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    # Version 2 has one hierarchy, which names no controller. Version 1 has one for each set of controllers.
    for kind, names in (("cgroup2", ""), ("cgroup", rf"[^:\n]*\b{controller}\b[^:\n]*")):
        for own in re.findall(rf"(?m)^\d+:{names}:(.*)$", memberships):
            for root, place in re.findall(rf"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - {kind} ", mounts):
                # A container is often shown only the part of the hierarchy that starts at `root`.
                below = Path(own).relative_to(root) if Path(own).is_relative_to(root) else Path()
                yield from (Path(place, group) for group in (below, *below.parents))


def _numbers(*files: Path) -> list[int]:
    """Nothing where no limit is set: the files are missing, or say `max` or -1."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
