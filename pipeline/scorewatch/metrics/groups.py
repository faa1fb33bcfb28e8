"""Slicings: which group each row falls in, and what the groups are called."""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from scorewatch.rows import Array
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
        self._numbers: dict[tuple[int, str | None], int] = defaultdict(itertools.count().__next__)
        self._numbers |= {} if columns else {(unit, ALL): unit for unit in range(units)}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._numbers)

    def assign(self, unit: Array, columns: Sequence[Text]) -> Array:
        codes, used, (units, *parts) = cross([Coded(unit, range(self.units)), *columns], exact=False)
        if len(columns) == 1:
            names = Coded(parts[0], columns[0].values).tolist()
        else:
            spelt = [np.array(list(map(_escaped, c.values)), object).take(part) for c, part in zip(columns, parts)]
            names = list(map(",".join, zip(*spelt)))
        with self._lock:
            known, before = self._numbers, len(self._numbers)
            numbers = np.fromiter(map(known.__getitem__, zip(units.tolist(), names)), np.intp, len(names))
            if len(known) > max(before, GROUP_LIMIT):
                sizes = Counter(unit for unit, _ in known)
                self.overfull |= {unit for unit, size in sizes.items() if size > GROUP_LIMIT}
            table = np.zeros(used[-1] + 1, np.min_scalar_type(len(known)))
        table[used] = numbers
        return Coded(codes, range(len(table))).mapped(table, table.dtype)

    def keys(self) -> Sheet:
        units, names = zip(*self._numbers) if self._numbers else ((), ())
        return {
            "unit": np.array(units, np.intp),
            "slice": constant(self.name, len(units)),
            "slice_value": Coded(np.arange(len(names)), names),
        }


def all_keys(slicings: Sequence[Slicing]) -> Sheet:
    """Each group of each slicing, in the order that every per-group array follows. Codes sort as their text."""
    return stacked([slicing.keys() for slicing in slicings])
