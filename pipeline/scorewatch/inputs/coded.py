"""Columns as small integer codes into a list of values. They are private to `inputs`.

Labels, slices, models and dates have few distinct values, so each is examined once, and rows are touched only by
arithmetic on their codes. Polars takes 4 ns a row to make a Categorical of Parquet's dictionary and 20 ns to find
the distinct pairs of two such columns, where a whole evaluation takes about 50.
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array

Value = TypeVar("Value", covariant=True)


class Coded(Struct, Generic[Value], frozen=True):
    """Each row's place in `values`, which may repeat or go unused."""

    codes: Array
    values: Sequence[Value]

    def __getitem__(self, row: int) -> Value:
        return self.values[int(self.codes[row])]

    def tolist(self) -> list[Value]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def mapped(self, outcomes: Sequence[object] | Array, dtype: type[np.generic] | np.dtype[np.generic]) -> Array:
        """For each row, the outcome that stands at its value's place."""
        table = np.asarray(outcomes, dtype)
        if (table == table[0]).all():
            return np.full(len(self.codes), table[0])
        if (table == np.arange(len(table))).all():
            return self.codes.astype(dtype)
        return table.take(self.codes)


Text = Coded[str | None]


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
