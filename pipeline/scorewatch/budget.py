"""A task's share of the machine, and a map that keeps within it."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from msgspec import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")

# A row's footprint while it is sorted and swept, with room for the pieces queued behind it.
WORKING_BYTES_PER_ROW = 300


class Budget(Struct, frozen=True):
    """One task's share of the machine."""

    threads: int
    memory: int

    @property
    def spool_bytes(self) -> int:
        """Little, because the allocator may keep a spool's memory while the next one fills."""
        return self.memory // 3

    @property
    def whole_rows(self) -> int:
        """As many rows as one thread sweeps at once."""
        return max(1000, min(2_500_000, self.memory // 2 // self.threads // WORKING_BYTES_PER_ROW))

    @property
    def rows_at_once(self) -> int:
        """More rows than this are cut into pieces, so that they fit and every thread has some."""
        return self.whole_rows if self.threads == 1 else min(self.whole_rows, 2 * self.piece_rows)

    @property
    def piece_rows(self) -> int:
        """The size of the pieces of anything larger: small enough to stay in the processor's cache."""
        return min(250_000, self.whole_rows)


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map inside one task, holding only a few items at a time."""
    items = iter(items)
    opening = deque(itertools.islice(items, 2 if threads > 1 else 0))
    items = itertools.chain((opening.popleft() for _ in range(len(opening))), items)
    if len(opening) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from in_order(pool, function, items, ahead=threads + 1)


def in_order(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Map through an executor, with at most `ahead` items under way, so that results do not pile up."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
