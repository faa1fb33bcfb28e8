"""Results in the making, as plain arrays: NaN is an undefined figure, dates are day numbers, and text is coded."""

import datetime as dt
import itertools
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array

EPOCH = dt.date(1970, 1, 1)
Value = TypeVar("Value", covariant=True)


class Coded(Struct, Generic[Value], frozen=True):
    """A column as small integers into a list of values, which may repeat or go unused."""

    codes: Array
    values: Sequence[Value]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Value:
        return self.values[int(self.codes[row])]

    def take(self, index: Array) -> "Coded[Value]":
        if len(self.values) == 1:
            return Coded(np.zeros(len(index), np.int32), self.values)
        return Coded(self.codes.take(index), self.values)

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
Column = Array | Text
Sheet = dict[str, Column]


def text_of(values: Sequence[str | None]) -> Text:
    """Each value is listed once, in order and null last, so the codes sort as the text does."""
    distinct: dict[Any, bool] = dict.fromkeys(values, True)
    null = [None] * distinct.pop(None, False)
    listed = sorted(distinct) + null
    numbers = dict(zip(listed, range(len(listed))))
    return Coded(np.fromiter(map(numbers.__getitem__, values), np.int32, len(values)), listed)


def constant(value: str | None, rows: int) -> Text:
    return Coded(np.zeros(rows, np.int32), [value])


def day_numbers(dates: Sequence[dt.date]) -> Array:
    return np.array([(date - EPOCH).days for date in dates], np.int32)


def numbers(sheet: Sheet, name: str) -> Array:
    column = sheet[name]
    assert isinstance(column, np.ndarray), name
    return column


def text(sheet: Sheet, name: str) -> Text:
    column = sheet[name]
    assert isinstance(column, Coded), name
    return column


def stacked(sheets: Sequence[Sheet]) -> Sheet:
    """Sheets with the same columns, one below another."""
    if len(sheets) == 1:
        return sheets[0]
    whole: Sheet = {}
    for name, first in sheets[0].items():
        if isinstance(first, Coded):
            parts = [text(sheet, name) for sheet in sheets]
            offsets = np.cumsum([0, *(len(part.values) for part in parts)])
            codes = np.concatenate([part.codes + offset for part, offset in zip(parts, offsets)])
            whole[name] = text_of(list(itertools.chain(*(part.values for part in parts)))).take(codes)
        else:
            whole[name] = np.concatenate([numbers(sheet, name) for sheet in sheets])
    return whole
