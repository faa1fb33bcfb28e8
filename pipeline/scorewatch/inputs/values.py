"""One meaning for a value, whatever type stored it: as text, as a number or as a time."""

from __future__ import annotations

import datetime as dt
import re
from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.inputs.coded import Coded, Text

EXACT_INTEGERS = 2**53
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
UNTYPED = {b"scorewatch": b"untyped"}  # on the Arrow field of a column from a format that has only text
YEAR_FIRST = re.compile(r"(\d{4})(?:([-/._])(\d{1,2})\2(\d{1,2})|(\d\d)(\d\d)(?:\.0+)?)([T ].+)?")


class UnusableColumn(Exception):
    """The message completes "column X ..."."""


def series_of(column: Any) -> pl.Series:
    """An Arrow column of single values, as the plain type that Polars has for them."""
    if isinstance(column.type, pa.BaseExtensionType):
        if column.type.extension_name == "pandas.period":
            raise UnusableColumn("holds pandas periods. Turn them into dates or text")
        is_uuid = column.type.extension_name == "arrow.uuid"
        stored = series_of(column.cast(column.type.storage_type))
        return stored.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-") if is_uuid else stored
    if pa.types.is_nested(column.type):
        raise UnusableColumn(f"holds {column.type}, not single values. Flatten it into plain columns")
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal256(column.type):
        return _without_zeros(series_of(column.cast(pa.string())))
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # The values are instants in any zone, and Polars knows fewer zones than Arrow, such as no +05:30.
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    return _to_series(as_utf8(column) if column.type in TEXT_TYPES else column)


def spelt(series: pl.Series) -> pl.Series:
    """1, 1.0 and 1.00 are all "1"; a midnight timestamp is its date; NaN is null."""
    dtype = series.dtype
    if dtype.is_float():
        series = series.fill_nan(None)
        whole = series.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((whole == series).fill_null(False), series.cast(pl.String))
    if dtype.is_decimal():
        return _without_zeros(series.cast(pl.String))
    if isinstance(dtype, pl.Datetime):
        moment = series.dt.convert_time_zone("UTC") if dtype.time_zone else series
        return moment.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if isinstance(dtype, pl.Duration):
        return series.dt.to_string("iso")
    if dtype == pl.Binary:
        return pl.Series(
            [None if value is None else value.decode(errors="backslashreplace") for value in series], dtype=pl.String
        )
    return series.cast(pl.String)


def _without_zeros(decimals: pl.Series) -> pl.Series:
    return decimals.str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1")


def coded(column: Any) -> Text:
    """Spell each distinct value once, not each row's."""
    kind = column.type
    if column.null_count == len(column):
        return Coded(np.zeros(len(column), np.uint8), [None])
    if pa.types.is_dictionary(kind):
        if kind.index_type != pa.int32():  # several files' values together may outgrow a narrow index
            column = column.cast(pa.dictionary(pa.int32(), kind.value_type))
        array = column.combine_chunks()
        return _with_null(_to_series(array.indices), _texts(array.dictionary))
    if pa.types.is_boolean(kind):
        return _with_null(_to_series(column).cast(pl.UInt8), ["false", "true"])
    if pa.types.is_integer(kind):
        filled = _to_numpy(column, 0)
        low, high = int(filled.min()), int(filled.max())
        if high - low < max(100, len(filled) // 50):
            above_low = (filled - low).view(f"u{filled.itemsize}") if low else filled  # a difference may wrap
            codes = above_low.astype(np.min_scalar_type(low - high - 2), copy=False)
            values = list(map(str, range(low, high + 1)))
            if column.null_count:
                codes = np.where(_to_series(column).is_null().to_numpy(), codes.dtype.type(len(values)), codes)
            return Coded(codes, [*values, *[None] * bool(column.null_count)])
    series = series_of(column)
    plain = series.cast(pl.Float32) if series.dtype == pl.Float16 else series
    return coded(pa.chunked_array([plain.to_arrow().dictionary_encode()]))


def _to_series(column: Any) -> pl.Series:
    """Through Arrow's C interface. Given PyArrow's own object, Polars first imports `pyarrow.compute`, in 0.1 s."""
    chunks = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return pl.Series(SimpleNamespace(__arrow_c_stream__=chunks.__arrow_c_stream__))


def _with_null(codes: pl.Series, values: list[str | None]) -> Text:
    if codes.null_count():
        return Coded(codes.fill_null(len(values)).to_numpy(), [*values, None])
    return Coded(codes.to_numpy(), values)


def _to_numpy(column: Any, null: float) -> Array:
    """Through Polars, because PyArrow's own converter first imports pandas."""
    series = _to_series(column.combine_chunks() if getattr(column, "num_chunks", 1) > 1 else column)
    return (series.fill_null(null) if series.null_count() else series).to_numpy()


def _texts(distinct: Any) -> list[str | None]:
    texts: list[str | None]
    texts = as_utf8(distinct).to_pylist() if distinct.type in TEXT_TYPES else spelt(series_of(distinct)).to_list()
    if "".join(filter(None, texts)).isascii():
        return texts
    return [text and normalize("NFC", text) for text in texts]  # é is one letter, however typed


def as_utf8(text: Any) -> Any:
    """Parquet's reader takes a text column at its word, and other bytes crash Polars."""
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        raise UnusableColumn("holds text that is not UTF-8. Write the file again from decoded text") from None
    return text


def _stored_type(column: Any) -> Any:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def is_integer(column: Any) -> bool:
    """Whether a column holds integers, in a dictionary or not."""
    return bool(pa.types.is_integer(_stored_type(column)))


def is_number(column: Any) -> bool:
    """Whether a column holds numbers of any type."""
    kind = _stored_type(column)
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def float_bits(column: Any) -> int:
    """The width of a column's floats. Any other number is read as a float of 64 bits."""
    kind = _stored_type(column)
    return int(kind.bit_width) if pa.types.is_floating(kind) else 64


def numbers(column: Any) -> tuple[Array, Array | None]:
    """Float64 values with NaN for null, and a mask of the text that is no number."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return _to_numpy(column, np.nan).astype(float, copy=False), None
    series = series_of(column)
    if series.dtype.is_temporal():
        raise UnusableColumn(f"holds {series.dtype}, not numbers")
    if series.dtype.is_float() or series.dtype.is_integer() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy(), None
    # Decimals go through text too: that rounds them correctly, so 0.3 equals the threshold 0.3.
    parsed, unparsed = _parsed(spelt(series).str.strip_chars())
    return parsed.to_numpy(), None if unparsed is None else unparsed.to_numpy()


def _parsed(text: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The numbers in some text, and a mask of what is neither a number nor a word for a missing one."""
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() == text.null_count():
        return parsed, None
    # An exponent moves the point exactly. Dividing 29 by 100 would not give the threshold 0.29.
    parsed = text.str.replace(r"\s?%$", "e-2").cast(pl.Float64, strict=False)
    return parsed, parsed.is_null() & ~is_missing(text)


def is_missing(text: pl.Series) -> pl.Series:
    """Whether each cell is null, or a word that some program writes for null."""
    return text.str.to_lowercase().is_in(MISSING_WORDS).fill_null(True)


def typed(table: Any, name: str) -> Any:
    """A column for use as values rather than as names.

    A CSV file has only text. Such a column becomes integers, floats or booleans if all its cells are.
    Codes such as 007, and whole numbers too long for 64 bits, keep it text.
    """
    column = table[name]
    if table.field(name).metadata != UNTYPED:
        return column
    text = _to_series(column)
    cells = text.set(is_missing(text), None)
    if not cells.count():
        return pa.chunked_array([pa.nulls(len(cells))])
    if cells.str.contains(r"^(?i:true|false)$").all():
        return pa.chunked_array([(cells.str.to_lowercase() == "true").to_arrow()])
    if cells.str.contains(r"^[-+]?0\d").any():
        return column
    if cells.str.contains(r"^[-+]?\d+$").all():
        parsed = cells.cast(pl.Int64, strict=False)
    else:
        parsed, _ = _parsed(cells)
    return pa.chunked_array([parsed.to_arrow()]) if parsed.count() == cells.count() else column


@lru_cache(maxsize=4096)
def moment_of(text: str) -> dt.datetime | None:
    """Only spellings that start with the year: 01-02-2026 could be either of two dates."""
    if not (parts := YEAR_FIRST.fullmatch(text.strip())):
        return None
    month, day, time = parts[3] or parts[5], parts[4] or parts[6], (parts[7] or "").replace(" UTC", "Z")
    try:
        return dt.datetime.fromisoformat(f"{parts[1]}-{month:0>2}-{day:0>2}{time}")
    except ValueError:
        return None
