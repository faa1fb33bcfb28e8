"""Slicings: which group each row falls in, and what the groups are called."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from scorewatch.arrays import Array, run_bounds
from scorewatch.inputs.coded import Coded, Text, cross
from scorewatch.rows import Groups

GROUP_LIMIT = 1_000_000  # in one slicing of one partition
ALL = "all"


def slice_name(columns: Sequence[str]) -> str:
    """The stored `slice` for a slicing by these columns."""
    if list(columns) == [ALL]:
        return "\\" + ALL
    return ",".join(map(_escaped, columns)) or ALL


def _escaped(value: str | None) -> str:
    return "\\N" if value is None else value.replace("\\", "\\\\").replace(",", "\\,")


class Slicing:
    """Numbers the groups of one slicing as batches of rows arrive, from any thread. Some may end up with no rows.

    A *unit* is what one set of results describes: a partition, or a week or month of them.
    """

    def __init__(self, columns: tuple[str, ...], units: int) -> None:
        self.columns, self.name, self.units = columns, slice_name(columns), units
        self.column = f"by:{self.name}" if columns else "unit"
        self.overfull: set[int] = set()
        number = itertools.count().__next__
        self._numbers: list[dict[str | None, int]] = [
            defaultdict(number) if columns else {ALL: unit} for unit in range(units)
        ]
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return sum(map(len, self._numbers))

    def assign(self, unit: Array, columns: Sequence[Text]) -> Array:
        """Each row's group number, given its unit and its values in the slicing's columns."""
        codes, used, (units, *parts) = cross([Coded(unit, range(self.units)), *columns], exact=False)
        if len(columns) == 1:
            names = Coded(parts[0], columns[0].values).tolist()
        else:
            spelt = [np.array(list(map(_escaped, c.values)), object).take(part) for c, part in zip(columns, parts)]
            names = list(map(",".join, zip(*spelt)))
        bounds, numbers = run_bounds(units).tolist(), list[int]()
        with self._lock:
            for number, start, stop in zip(units[bounds[:-1]].tolist(), bounds, bounds[1:]):
                numbers += map(self._numbers[number].__getitem__, names[start:stop])
                if len(self._numbers[number]) > GROUP_LIMIT:
                    self.overfull.add(number)
            table = np.zeros(used[-1] + 1, np.min_scalar_type(len(self)))
        table[used] = np.fromiter(numbers, table.dtype)
        return Coded(codes, range(len(table))).mapped(table, table.dtype)

    def members(self) -> tuple[Array, list[str | None]]:
        """The unit and the slice_value of each group, in the order of their numbers."""
        order = np.fromiter(itertools.chain(*(known.values() for known in self._numbers)), np.intp).argsort()
        units = np.arange(self.units, dtype=np.uint32).repeat(list(map(len, self._numbers)))
        return units.take(order), Coded(order, list(itertools.chain(*self._numbers))).tolist()


def groups_of(slicings: Sequence[Slicing]) -> Groups:
    """The groups that the slicings have met so far."""
    units, values = zip(*(slicing.members() for slicing in slicings))
    sizes = {slicing.column: len(slicing) for slicing in slicings}
    slicing_of_group = np.arange(len(sizes), dtype=np.uint32).repeat(list(sizes.values()))
    names = [
        pl.Series("unit", np.concatenate(units)),
        pl.Series("slice", [slicing.name for slicing in slicings]).gather(slicing_of_group),
        pl.Series("slice_value", list(itertools.chain(*values)), pl.String),
    ]
    return Groups(sizes, pl.DataFrame(names))
