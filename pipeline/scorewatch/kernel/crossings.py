"""Slicings that are counted together: rows are sorted or counted once by cell, and a group is the sum of its cells."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.kernel.columns import Columns, length
from scorewatch.rows import Groups

ROWS_PER_CELL = 3000  # with fewer, searching each cell costs more than sorting the rows once more


class Crossing(Struct, frozen=True):
    """The combinations of some slicings' groups that have rows."""

    cell: Array  # of each row
    groups: Array  # [slicing, cell]

    @property
    def cells(self) -> int:
        return int(self.groups.shape[1])


def crossings(rows: Columns, groups: Groups) -> Iterator[Crossing]:
    """Crossings that cover each slicing once."""
    nothing = Crossing(np.zeros(length(rows), np.uint8), np.empty((0, 1), np.intp))
    so_far = nothing
    for column in sorted(groups.sizes, key=groups.sizes.__getitem__):
        own = rows[column], groups.sizes[column], groups.offsets[column]
        if so_far is not nothing and so_far.cells * groups.sizes[column] <= length(rows):
            crossed = _crossed(so_far, *own)
            if crossed.cells * ROWS_PER_CELL <= length(rows):
                so_far = crossed
                continue
        if so_far is not nothing:
            yield so_far
        so_far = _crossed(nothing, *own)
    yield so_far


def _crossed(crossing: Crossing, group: Array, size: int, offset: int) -> Crossing:
    pair = crossing.cell.astype(np.intp) * size + group
    filled = np.flatnonzero(np.bincount(pair))
    numbers = np.zeros(filled[-1] + 1, np.min_scalar_type(len(filled)))
    numbers[filled] = np.arange(len(filled))
    return Crossing(numbers.take(pair), np.vstack([crossing.groups[:, filled // size], filled % size + offset]))
