"""What the kernel's modules pass to one another: rows as named arrays, and what was asked for."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array, sums_at
from scorewatch.budget import Budget
from scorewatch.config.settings import Settings
from scorewatch.rows import Groups
from scorewatch.spool import Chunk, Scratch

Columns = dict[str, Array]  # all of one length


class Request(Struct, frozen=True):
    """The arguments of one call of `group_sums`."""

    groups: Groups
    settings: Settings
    budget: Budget
    scratch: Scratch
    detail: bool

    def select(self, rows: Columns, *names: str) -> Columns:
        """The named columns, the group columns and any weight."""
        return {name: rows[name] for name in (*names, "weight", *self.groups.sizes) if name in rows}

    def sums_by_group(self, rows: Columns, *terms: Array) -> Array:
        """[count of rows, then each term's sum; group]"""
        return np.hstack([sums_at(rows[column], size, *terms) for column, size in self.groups.sizes.items()])


def length(rows: Columns) -> int:
    """The number of rows."""
    return len(next(iter(rows.values()), ()))


def keep(rows: Columns, mask: Array) -> Columns:
    """The rows where the mask is true."""
    if mask.all():
        return rows
    kept = np.flatnonzero(mask)
    return {name: column.take(kept) for name, column in rows.items()}


def concat(parts: Sequence[Columns]) -> Columns:
    """The parts' rows, one after another."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def gather(column: Array, order: Array) -> Array:
    """The column's values at some positions, by the quickest route."""
    if column.dtype == np.uint8 and not column.max(initial=0):
        return column[: len(order)]  # the unit, where there is only one
    return column.take(order, mode="wrap")  # the quickest mode


def count_up_to(falling: Array, limits: Array, side: Literal["left", "right"] = "right") -> Array:
    """How many scores are at or below each limit or, on the `left` side, below it."""
    return np.searchsorted(falling[::-1], limits, side=side)


def drained(chunks: deque[Chunk], names: Sequence[str] | None = None) -> Iterator[Columns]:
    """Each chunk for the last time, so that its room can hold what is made from it."""
    while chunks:
        yield chunks.popleft().load(names)
