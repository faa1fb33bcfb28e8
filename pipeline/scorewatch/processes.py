"""An executor of this process and forked copies of it. On small partitions, threads would wait on Python's lock."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any

from scorewatch.budget import Result
from scorewatch.errors import ScorewatchError

STOPS = {signal.SIGINT, signal.SIGTERM}


class Processes(ThreadPoolExecutor):
    """A task runs here, where nothing need be copied, unless one already does. It then goes to a helper."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._here, self._busy_here = ThreadPoolExecutor(1), threading.Lock()  # one thread, so one heap to reuse
        self._helpers = ProcessPoolExecutor(count - 1, multiprocessing.get_context("fork"), _settle_in)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)  # a helper must not run the driver's handlers
        try:
            self._helpers.submit(int)  # forks them all, while there is no other thread and no lock on the store
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return super().submit(self._run, function, *args, **kwargs)

    def _run(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        if self._busy_here.acquire(blocking=False):
            try:
                return self._here.submit(function, *args, **kwargs).result()
            finally:
                self._busy_here.release()
        try:
            return self._helpers.submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            raise ScorewatchError(
                "A worker process was killed, probably for lack of memory. Set a lower memory_limit under [execution]."
            ) from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._here.shutdown(wait)
        self._helpers.shutdown(wait)


def _settle_in() -> None:
    def end_with_the_driver() -> None:
        driver = multiprocessing.parent_process()
        assert driver
        driver.join()
        os._exit(1)

    threading.Thread(target=end_with_the_driver, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what an interrupt means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
    os.environ.setdefault("POLARS_MAX_THREADS", "2")
