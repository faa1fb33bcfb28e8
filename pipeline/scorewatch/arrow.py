"""Between NumPy, Arrow and Polars, through buffers and the C interface.

PyArrow's own converters first import pandas and `pyarrow.compute`, which takes longer than a small job.
"""

from __future__ import annotations

import itertools
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.sheets import Coded, Column, Sheet, Text


def to_numpy(column: Any, dtype: type[np.generic] | None = None, null: float = 0) -> Array:
    """Floats, integers or booleans, with `null` where there is no value. The result may be read-only."""

    def bits(buffer: Any, start: int, stop: int) -> Array:
        unpacked = np.unpackbits(np.frombuffer(buffer, np.uint8)[start // 8 : -(-stop // 8)], bitorder="little")
        return unpacked[start % 8 :][: stop - start]

    def values(chunk: Any) -> Array:
        (validity, data), start, stop = chunk.buffers(), chunk.offset, chunk.offset + len(chunk)
        stored = bits(data, start, stop) if kind == pa.bool_() else np.frombuffer(data, own, stop)[start:]
        return np.where(bits(validity, start, stop), stored, np.array(null, wanted)) if chunk.null_count else stored

    kind = column.type
    own = _dtype(kind)
    wanted = np.dtype(dtype or own)
    parts = [values(chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)] or [np.empty(0, own)]
    return (
        parts[0].astype(wanted, copy=False)
        if len(parts) == 1
        else np.concatenate(parts, dtype=wanted, casting="unsafe")
    )


def to_coded(codes: Any, values: list[str | None]) -> Text:
    """`codes` are places in `values`, or null."""
    return Coded(to_numpy(codes, null=len(values)), [*values, None] if codes.null_count else values)


def to_sheet(table: Any) -> Sheet:
    """A table of numbers, dates and dictionaries of text."""
    sheet: Sheet = {}
    for name, column in zip(table.column_names, table.columns):
        if pa.types.is_dictionary(column.type):
            array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            sheet[name] = to_coded(array.indices, array.dictionary.to_pylist())
        else:
            sheet[name] = to_numpy(column, np.float64, np.nan) if column.null_count else to_numpy(column)
    return sheet


def to_arrow(column: Column, kind: Any = None) -> Any:
    """NaN becomes null, and text a dictionary. Numbers are cast to `kind`."""
    if isinstance(column, Coded):
        dictionary, places = _dictionary(tuple(column.values))
        codes = column.codes if places is None else places.take(column.codes)
        valid = None if places is None else codes >= 0
        indices = _array(pa.int32(), np.asarray(codes if valid is None else codes * valid, np.int32), valid)
        return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)
    if not isinstance(column, np.ndarray):
        return column  # already Arrow's
    kind = kind or pa.from_numpy_dtype(column.dtype)
    stored = _dtype(kind)
    if column.dtype.kind != "f":
        return _array(kind, column.astype(stored, copy=False), None)
    values = column if stored.kind == "f" else np.nan_to_num(column)
    return _array(kind, values.astype(stored, copy=False), column == column)


@lru_cache(maxsize=16)  # a task's tables share their keys
def _dictionary(values: tuple[str | None, ...]) -> tuple[Any, Array | None]:
    """The distinct texts, as Parquet's writer wants them, and each value's place among them unless it is its own."""
    distinct: dict[Any, None] = dict.fromkeys(values)
    distinct.pop(None, None)
    spelt = list(map(str.encode, distinct))
    offsets = np.fromiter(itertools.chain([0], map(len, spelt)), np.int32).cumsum(dtype=np.int32)
    dictionary = pa.Array.from_buffers(pa.string(), len(spelt), [None, *map(pa.py_buffer, (offsets, b"".join(spelt)))])
    if len(distinct) == len(values):
        return dictionary, None
    places: dict[str | None, int] = {None: -1, **dict(zip(distinct, range(len(distinct))))}
    return dictionary, np.array([places[value] for value in values], np.int32)


@cache
def _dtype(kind: Any) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{max(kind.bit_width // 8, 1)}")


def _array(kind: Any, values: Array, valid: Array | None) -> Any:
    validity = (
        None
        if valid is None or np.count_nonzero(valid) == len(valid)
        else pa.py_buffer(np.packbits(valid, bitorder="little"))
    )
    data = np.packbits(values, bitorder="little") if kind.bit_width == 1 else np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [validity, pa.py_buffer(data)])


def to_series(column: Any) -> pl.Series:
    chunks = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return pl.Series(SimpleNamespace(__arrow_c_stream__=chunks.__arrow_c_stream__))


def to_frame(table: Any) -> pl.DataFrame:
    """An Arrow table, with its dictionaries as plain text."""
    frame = pl.DataFrame(SimpleNamespace(__arrow_c_stream__=table.__arrow_c_stream__))
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            frame.replace_column(place, frame.to_series(place).cast(pl.String))
    return frame


def frame_of(sheet: Sheet) -> pl.DataFrame:
    return to_frame(pa.Table.from_arrays(list(map(to_arrow, sheet.values())), list(sheet)))
