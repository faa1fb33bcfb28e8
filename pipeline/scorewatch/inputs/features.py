"""Monitored features as numbers or categories: the `number:` and `category:` columns of checked rows.

A column's type says which it is. A CSV file has no types, so there a feature is numeric on the dates on which most
of its cells are numbers and none is a code such as 007. That is known only once every batch has been read. Until
then each cell goes to the column that it looks like, and `settled` moves those that turn out to be in the wrong one.
"""

import threading
from collections.abc import Collection

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.categories import NULL_CODE
from scorewatch.inputs import times, values
from scorewatch.inputs.batches import Batch
from scorewatch.inputs.coded import Coded, Text
from scorewatch.inputs.vocabulary import Vocabulary
from scorewatch.rows import CATEGORY, NUMBER

CODE = r"^[-+]?(0\d+|\d{17,})$"  # digits that would not survive as a number: 007, or more than a float holds
TIME = r"^\d{4}-\d\d-\d\d"


def numbers_in(text: pl.Series) -> Array:
    """The number that each text spells, or NaN. A date or time is its seconds since 1970."""
    numbers, unparsed = values.numbers(pa.chunked_array([text.to_arrow()]))
    if unparsed is not None and (is_time := text.str.contains(TIME).fill_null(False)).any():
        moments, _ = times.readings(text.set(~is_time, None), "UTC")
        return np.where(unparsed, _seconds(moments), numbers)
    return numbers


def _seconds(column: pl.Series) -> Array:
    if column.dtype == pl.Time:
        column = column.cast(pl.Duration("ns"))
    microseconds = column.dt.total_microseconds() if column.dtype == pl.Duration else column.dt.epoch("us")
    seconds: Array = microseconds.cast(pl.Float64).to_numpy() / 1e6
    return seconds


class Feature:
    """Reads one feature from a task's batches, from any thread."""

    def __init__(self, name: str, units: int, declared_categorical: bool) -> None:
        self.name, self.vocabulary, self._declared = name, Vocabulary(), declared_categorical
        self._numbers = np.zeros(units, np.int64)  # the cells of each unit that are numbers,
        self._words = np.zeros(units, np.int64)  # that are not, though their column might be numeric,
        self._names = np.zeros(units, np.int64)  # and that show that it is not
        self._lock = threading.Lock()

    def columns(self, batch: Batch, unit: Array, unit_rows: Array) -> dict[str, Array]:
        """Either column or both, or neither where there are no values. May raise `UnusableColumn`."""
        if self.name in batch.columns and not self._declared:
            column = batch.table[self.name]
            if batch.table.field(self.name).metadata == values.UNTYPED:
                return self._from_untyped(batch.series(self.name), unit)
            if values.is_number(column) or pa.types.is_temporal(column.type):
                with self._lock:
                    self._numbers += unit_rows
                return {NUMBER + self.name: _numbers(column)}
        codes = self.vocabulary.codes(batch.coded(self.name))
        named = unit_rows if codes.all() else np.bincount(unit[codes != NULL_CODE], minlength=len(unit_rows))
        with self._lock:
            self._names += named
        return {CATEGORY + self.name: codes}

    def _from_untyped(self, text: pl.Series, unit: Array) -> dict[str, Array]:
        is_code = text.str.contains(CODE).fill_null(False).to_numpy()
        numbers = np.where(is_code, np.nan, numbers_in(text))
        is_number = ~np.isnan(numbers)
        rest = text.set(pl.Series(is_number), None)
        is_word = ~values.is_missing(rest).to_numpy()
        with self._lock:
            for tally, mask in ((self._numbers, is_number), (self._words, is_word), (self._names, is_code)):
                tally += np.bincount(unit[mask], minlength=len(tally))
        return {NUMBER + self.name: numbers, CATEGORY + self.name: self.vocabulary.codes(_coded(rest))}

    @property
    def is_categorical(self) -> Array:
        """For each unit, once all batches are read."""
        categorical: Array = (self._names > 0) | (self._words > self._numbers)
        return categorical

    def settled(self, rows: dict[str, Array]) -> dict[str, Array]:
        """The feature's columns of some rows, once all batches are read: each one that any unit needs."""
        unit, categorical = rows["unit"], self.is_categorical
        numbers, codes = rows.get(NUMBER + self.name), rows.get(CATEGORY + self.name)
        columns = {}
        if not categorical.all():
            columns[NUMBER + self.name] = np.full(len(unit), np.nan, np.float32) if numbers is None else numbers
        if categorical.any():
            codes = np.full(len(unit), NULL_CODE, np.uint8) if codes is None else codes
            if numbers is not None and (moved := categorical.take(unit) & ~np.isnan(numbers)).any():
                spelt = self.vocabulary.codes(_coded(pl.Series(np.where(moved, numbers, np.nan))))
                codes = np.where(moved, spelt, codes)
            columns[CATEGORY + self.name] = codes
        return columns


def _numbers(column: pa.ChunkedArray) -> Array:
    """As float32 where that loses nothing, since it takes half the room and half the time to sort."""
    if pa.types.is_temporal(column.type):
        return _seconds(values.series_of(column))
    if pa.types.is_float32(column.type):
        return values.series_of(column).to_numpy()
    numbers, _ = values.numbers(column)
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32)
    return narrow if ((narrow == numbers) | np.isnan(narrow)).all() else numbers


def _coded(series: pl.Series) -> Text:
    if series.null_count() == len(series):
        return Coded(np.zeros(len(series), np.uint8), [None])
    return values.coded(pa.chunked_array([series.to_arrow()]))


def settled(features: Collection[Feature], frame: pl.DataFrame) -> pl.DataFrame:
    """Checked rows in which the features have the same columns as in every other frame of the task."""
    if not features:
        return frame
    rows = {column.name: column.to_numpy() for column in frame}
    columns = {name: column for name, column in rows.items() if not name.startswith((NUMBER, CATEGORY))}
    for feature in features:
        columns |= feature.settled(rows)
    return pl.DataFrame(columns)
