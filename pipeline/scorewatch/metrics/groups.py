"""Slicings: which group each row falls in, and what the groups are called."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from scorewatch.rows import Array

Value = TypeVar("Value", covariant=True)
GROUP_LIMIT = 1_000_000  # in one slicing of one partition
ALL = "all"


@dataclass(frozen=True)
class Coded(Generic[Value]):
    """A column as small integers into a list of values, which may repeat or go unused."""

    codes: Array
    values: Sequence[Value]

    def mapped(self, outcomes: Sequence[object] | Array, dtype: type[np.generic] | np.dtype[np.generic]) -> Array:
        """For each row, the outcome that stands at its value's place."""
        table = np.asarray(outcomes, dtype)
        return np.full(len(self.codes), table[0]) if len(table) == 1 else table.take(self.codes)


def cross(columns: Sequence[Coded[object]]) -> tuple[Array, Array, list[Array]]:
    """Combine columns. Returns a code for each row, the codes in use, and each column's code within those."""
    codes, size = columns[0].codes, len(columns[0].values)
    parts = [np.arange(size)]
    used = parts[0]
    for column in columns[1:]:
        width = len(column.values)
        if width == 1 and len(columns) > 2:
            parts.append(np.zeros(len(used), np.int64))
            continue
        if len(used) < size:
            dense = np.zeros(size, np.int64)
            dense[used] = np.arange(len(used))
            codes = dense.take(codes)
        size = len(used) * width
        codes = column.codes if len(used) == 1 else codes.astype(np.int64) * width + column.codes
        if size <= 4 * len(codes) + 1000:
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
    """Numbers the groups of one slicing as batches of rows arrive, from any thread.

    A *unit* is what one set of results describes: a partition, or a week or month of them.
    """

    def __init__(self, columns: tuple[str, ...], units: int) -> None:
        self.columns, self.name, self.units = columns, slice_name(columns), units
        self.column = f"by:{self.name}" if columns else "unit"
        self.overfull: set[int] = set()
        self._numbers: dict[tuple[int, str | None], int] = {} if columns else {(u, ALL): u for u in range(units)}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._numbers)

    def assign(self, unit: Array, columns: Sequence[Coded[str | None]]) -> Array:
        codes, used, (units, *parts) = cross([Coded(unit, range(self.units)), *columns])
        if len(columns) == 1:
            names = [columns[0].values[code] for code in parts[0].tolist()]
        else:
            spelt = [np.array(list(map(_escaped, c.values)), object).take(part) for c, part in zip(columns, parts)]
            names = list(map(",".join, zip(*spelt)))
        with self._lock:
            known, before = self._numbers, len(self._numbers)
            numbers = [known.setdefault(key, len(known)) for key in zip(units.tolist(), names)]
            if len(known) > max(before, GROUP_LIMIT):
                sizes = Counter(unit for unit, _ in known)
                self.overfull |= {unit for unit, size in sizes.items() if size > GROUP_LIMIT}
            table = np.zeros(used[-1] + 1, np.min_scalar_type(len(known)))
        table[used] = numbers
        return table.take(codes)

    def unit_of_group(self) -> Array:
        return np.array([unit for unit, _ in self._numbers], np.uint32)

    def keys(self) -> pl.DataFrame:
        values = pl.Series([value for _, value in self._numbers], dtype=pl.String)
        names = pl.Series([self.name]).new_from_index(0, len(values))
        return pl.DataFrame({"unit": self.unit_of_group(), "slice": names, "slice_value": values})


def all_keys(slicings: Sequence[Slicing]) -> pl.DataFrame:
    """One row for each group of each slicing, in the order that every per-group array follows."""
    return pl.concat([slicing.keys() for slicing in slicings]).rechunk()
