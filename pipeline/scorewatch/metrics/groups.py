"""Slicings: which group each row falls in, and what the groups are called."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scorewatch.rows import Array, run_bounds
from scorewatch.sheets import Coded, Sheet, Text, constant, stacked

GROUP_LIMIT = 1_000_000  # in one slicing of one partition
ALL = "all"


def cross(columns: Sequence[Coded[object]], exact: bool = True) -> tuple[Array, Array, list[Array]]:
    """Combine columns. Returns a code for each row, the codes in use, and each column's code within those.

    Unless `exact`, combinations that are few beside the rows are all taken to be in use, which saves a pass.
    """
    codes, size = columns[0].codes, len(columns[0].values)
    parts = [np.arange(size)]
    used = parts[0]
    for column in columns[1:]:
        width = len(column.values)
        if len(used) < size:
            dense = np.zeros(size, np.min_scalar_type(len(used)))
            dense[used] = np.arange(len(used))
            codes = dense.take(codes)
        size = len(used) * width
        if len(used) == 1:
            codes = column.codes
        else:
            narrow = np.min_scalar_type(-size - 1)
            codes = codes.astype(narrow) * width + column.codes.astype(narrow)
        if not exact and size * 50 <= len(codes):
            combinations = used = np.arange(size)
        elif size <= 8:
            combinations = used = np.flatnonzero([(codes == code).any() for code in range(size)])
        elif size <= 4 * len(codes) + 1000:
            combinations = used = np.flatnonzero(np.bincount(codes, minlength=size))
        else:
            combinations, codes = np.unique(codes, return_inverse=True)
            used, size = np.arange(len(combinations)), len(combinations)
        parts = [*(part.take(combinations // width) for part in parts), combinations % width]
    return codes, used, parts


def slice_name(columns: Sequence[str]) -> str:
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

    def keys(self) -> Sheet:
        order = np.fromiter(itertools.chain(*(known.values() for known in self._numbers)), np.intp).argsort()
        return {
            "unit": np.arange(self.units).repeat(list(map(len, self._numbers))).take(order),
            "slice": constant(self.name, len(order)),
            "slice_value": Coded(order, list(itertools.chain(*self._numbers))),
        }


def all_keys(slicings: Sequence[Slicing]) -> Sheet:
    """Each group of each slicing, in the order that every per-group array follows. Codes sort as their text."""
    return stacked([slicing.keys() for slicing in slicings])
