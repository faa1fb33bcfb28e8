"""How the sums of several pieces become one.

Rows that exceed the memory limit are swept in pieces, and a figure that is merged in the wrong way would be wrong
only then. So nothing is added by default: each sum is declared with its `Merge`, and any other is an error.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrays import Array
from scorewatch.kernel.columns import Columns, concat, length

MERGED_FROM_ROWS = 1_000_000  # fewer rows of keyed sums take too little memory to be worth merging early


class Merge(Struct, frozen=True):
    """How two pieces' values of one sum combine, and its value for no rows."""

    combine: Any  # takes two arrays. For keyed sums it is a NumPy ufunc
    start: float = 0
    columns: tuple[str, ...] = ()

    def split(self, *columns: str) -> "Merge":
        """For a sum that is several numbers for each group: the columns that they become."""
        return replace(self, columns=columns)


def _pooled(left: Array, right: Array) -> Array:
    """Merge [mass, mean, scatter about the mean] without the cancellation of raw sums of squares."""
    mass = left[:, 0] + right[:, 0]
    share = right[:, 0] / np.where(mass > 0, mass, 1)
    shift = right[:, 1] - left[:, 1]
    return np.column_stack([mass, left[:, 1] + shift * share, left[:, 2] + right[:, 2] + shift**2 * left[:, 0] * share])


ADD, MAX, MIN, POOL_MOMENTS = Merge(np.add), Merge(np.maximum, -np.inf), Merge(np.minimum, np.inf), Merge(_pooled)
KEY = Merge(np.maximum)  # for a column that is part of the key, and so the same in all the rows that are merged
Declared = Mapping[str, Merge]


def _require_declared(sums: Columns, declared: Declared) -> None:
    if undeclared := sums.keys() - declared.keys():
        raise ValueError(f"Declare how the pieces of {sorted(undeclared)} merge: see scorewatch.kernel.totals.")


class GroupTotals:
    """Sums that every group has."""

    def __init__(self, groups: int, declared: Declared) -> None:
        self._groups, self._declared = groups, declared
        self.sums = {
            name: np.full((groups, len(merge.columns)) if merge.columns else groups, merge.start, float, order="F")
            for name, merge in declared.items()
        }

    def add(self, groups: Array, sums: Columns) -> None:
        """`groups` are rising, and each sum has a row for each."""
        _require_declared(sums, self._declared)
        consecutive = len(groups) and groups[-1] - groups[0] == len(groups) - 1
        at = slice(groups[0], groups[-1] + 1) if consecutive else groups
        with np.errstate(invalid="ignore"):  # sums of raw scores may be infinite
            for name, values in sums.items():
                self.sums[name][at] = self._declared[name].combine(self.sums[name][at], values)

    def columns(self) -> Columns:
        columns: Columns = {"group": np.arange(self._groups, dtype=np.uint32)}
        for name, values in self.sums.items():
            names = self._declared[name].columns
            columns.update(zip(names, values.T) if names else {name: values})
        return columns


class KeyedTotals:
    """Sums for only those bins or cells that have rows, in memory that follows their number and not the pieces'."""

    def __init__(self, declared: Declared, key: Callable[[Columns], Array]) -> None:
        self._declared, self._key = declared, key
        self._parts: list[Columns] = []
        self._may_repeat = False

    def add(self, parts: list[Columns], may_repeat: bool = True) -> None:
        """If no part `may_repeat` a key, its own or another's, then merging is skipped."""
        for part in parts:
            _require_declared(part, self._declared)
        self._may_repeat |= may_repeat
        self._parts += parts
        sizes = list(map(length, self._parts))
        if self._may_repeat and sum(sizes[1:]) > max([*sizes[:1], MERGED_FROM_ROWS]):
            self._parts = [self.columns()]

    def columns(self) -> Columns:
        if not self._parts:
            return {name: np.empty(0, np.uint32 if merge is KEY else float) for name, merge in self._declared.items()}
        sums = concat(self._parts)
        return merged_by_key(self._key(sums), sums, self._declared) if self._may_repeat else sums


def merged_by_key(key: Array, sums: Columns, declared: Declared) -> Columns:
    """One row for each distinct key, in their order."""
    _require_declared(sums, declared)
    order = np.argsort(key, kind="stable")
    ordered = key.take(order)
    firsts = np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
    with np.errstate(invalid="ignore"):  # sums of raw scores may be infinite
        return {name: declared[name].combine.reduceat(one.take(order, axis=0), firsts) for name, one in sums.items()}
