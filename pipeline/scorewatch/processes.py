"""An executor of this process and forked copies of it. On small partitions, threads would wait on Python's lock."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from scorewatch.budget import Result
from scorewatch.errors import ScorewatchError

STOPS = {signal.SIGINT, signal.SIGTERM}


def fork_if_safe(count: int) -> Executor | None:
    """A forked copy lacks this process's other threads, and would wait for ever on them. So there must be none."""
    if sys.platform != "linux":
        return None
    for library in ("numpy", "pyarrow.parquet"):  # These start no thread, so one copy serves every process.
        importlib.import_module(library)
    try:
        if len(list(Path("/proc/self/task").iterdir())) == 1:
            return Processes(count)
    except (OSError, NotImplementedError):
        pass  # Some sandboxes have no shared semaphores.
    return None


class Processes(Executor):
    """A task runs here, where nothing need be copied, unless one already does. It then goes to a helper.

    A plain `ProcessPoolExecutor` leaves this process idle, and so needs one more. On two cores that took about
    0.2 s longer, and it would put a lone large partition in a helper, where Polars has few threads.
    """

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._here = ThreadPoolExecutor(1)  # one thread, so one heap to reuse
        self._helpers = ProcessPoolExecutor(count - 1, multiprocessing.get_context("fork"), _start_helper)
        self._load = Counter[Executor]()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)  # a helper must not run the driver's handlers
        try:
            self._helpers.submit(int)  # forks them all, while there is no other thread and no lock on the store
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        promised = Future[Result]()
        self._waiting.append((promised, partial(function, *args, **kwargs)))
        self._deal()
        return promised

    def _with_room(self) -> Executor | None:
        """Until the tasks run out, each helper has its next at hand: the driver may be too busy to send one."""
        if not self._load[self._here]:
            return self._here
        each = 2 if len(self._waiting) >= self._count else 1
        return self._helpers if self._load[self._helpers] < each * (self._count - 1) else None

    def _deal(self) -> None:
        while True:
            with self._lock:
                if not (self._waiting and (pool := self._with_room())):
                    return
                promised, task = self._waiting.popleft()
                if not promised.set_running_or_notify_cancel():
                    continue
                self._load[pool] += 1
            try:
                pool.submit(task).add_done_callback(partial(self._done, pool, promised))
            except RuntimeError as error:  # the pool is broken, or shut down
                promised.set_exception(_explained(error))

    def _done(self, pool: Executor, promised: Future[Any], done: Future[Any]) -> None:
        with self._lock:
            self._load[pool] -= 1
        if error := done.exception():
            promised.set_exception(_explained(error))
        else:
            promised.set_result(done.result())
        if not isinstance(error, BrokenProcessPool):  # a pool may hold its own lock while it breaks
            self._deal()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._here.shutdown(wait)
        self._helpers.shutdown(wait)


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, BrokenProcessPool):
        return ScorewatchError(
            "A worker process was killed, probably for lack of memory. Set a lower memory_limit under [execution]."
        )
    return error


def _start_helper() -> None:
    def end_with_the_driver() -> None:
        driver = multiprocessing.parent_process()
        assert driver
        driver.join()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_the_driver, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what an interrupt means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    os.environ.setdefault("POLARS_MAX_THREADS", "2")  # The other processes fill the other cores.
    importlib.import_module("polars")  # The driver is importing it too, so no task waits for this.
