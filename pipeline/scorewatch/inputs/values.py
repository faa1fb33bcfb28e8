"""One meaning for a value, whatever type stored it: as text, as a number, as a time or as an id."""

import datetime as dt
import re
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.metrics.groups import Coded
from scorewatch.rows import Array, Rows

EXACT_INTEGERS = 2**53
NO_ID = 2  # the `check` of a null id, which matches nothing
MISSING_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
YEAR_FIRST = re.compile(r"(\d{4})(?:([-/._])(\d{1,2})\2(\d{1,2})|(\d\d)(\d\d)(?:\.0+)?)([T ].+)?")


class UnusableColumn(Exception):
    """The message completes "column X ..."."""


def series_of(column: Any) -> pl.Series:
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
    # Through Arrow's C interface: Polars' own way in for PyArrow imports all of pyarrow.compute.
    chunks = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return pl.Series(SimpleNamespace(__arrow_c_stream__=chunks.__arrow_c_stream__))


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


def coded(column: Any) -> Coded[str | None]:
    """Spell each distinct value once, not each row's."""
    if pa.types.is_dictionary(column.type):
        if column.type.index_type != pa.int32():  # several files' values together may outgrow a narrow index
            column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
        array = column.combine_chunks()
        values = spelt(series_of(array.dictionary)).str.normalize("NFC").to_list()  # é is one letter, however typed
        return _with_nulls(series_of(array.indices), values)
    series = series_of(column)
    if series.null_count() == len(series):
        return Coded(np.zeros(len(series), np.uint8), [None])
    if series.dtype == pl.Boolean:
        return _with_nulls(series.cast(pl.UInt8), ["false", "true"])
    if series.dtype.is_integer() and series.dtype != pl.Int128:
        filled = (series.fill_null(strategy="max") if series.has_nulls() else series).to_numpy()
        low, high = int(filled.min()), int(filled.max())
        if high - low < 100:
            codes = (filled - low if low else filled).astype(np.int8, copy=False)
            values = list(map(str, range(low, high + 1)))
            if series.has_nulls():
                return Coded(np.where(series.is_null().to_numpy(), np.int8(len(values)), codes), [*values, None])
            return Coded(codes, values)
    plain = series.cast(pl.Float32) if series.dtype == pl.Float16 else series
    return coded(pa.chunked_array([plain.to_arrow().dictionary_encode()]))


def _with_nulls(codes: pl.Series, values: list[Any]) -> Coded[str | None]:
    if codes.has_nulls():
        codes, values = codes.cast(pl.Int32).fill_null(len(values)), [*values, None]
    return Coded(codes.to_numpy(), values)


def is_number(column: Any) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def float_bits(series: pl.Series) -> int:
    return 16 if series.dtype == pl.Float16 else 32 if series.dtype == pl.Float32 else 64


def numbers(series: pl.Series) -> tuple[Array, Array | None]:
    """Float64 values with NaN for null, and a mask of the text that is no number."""
    if series.dtype.is_temporal():
        raise UnusableColumn(f"holds {series.dtype}, not numbers")
    if series.dtype.is_float() or series.dtype.is_integer() or series.dtype in (pl.Boolean, pl.Null):
        return series.cast(pl.Float64).to_numpy(), None
    # Decimals go through text too: that rounds them correctly, so 0.3 equals the threshold 0.3.
    text = spelt(series).str.strip_chars()
    parsed = text.cast(pl.Float64, strict=False)
    if parsed.null_count() == text.null_count():
        return parsed.to_numpy(), None
    unparsed = parsed.is_null() & ~text.str.to_lowercase().is_in(MISSING_WORDS).fill_null(True)
    return parsed.to_numpy(), unparsed.to_numpy()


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


def not_a_date(text: str | None) -> str:
    return f"{text!r} is not an unambiguous date. Write dates as YYYY-MM-DD"


def local_times(series: pl.Series, timezone: str) -> pl.Series:
    """Wall-clock times in `timezone`; null where there is none. A time with no zone is taken as written."""
    if isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone:
        return series.dt.convert_time_zone(timezone).dt.replace_time_zone(None).dt.cast_time_unit("us")
    if series.dtype == pl.Date or isinstance(series.dtype, pl.Datetime):
        return series.cast(pl.Datetime("us"))
    import zoneinfo

    zone, distinct = zoneinfo.ZoneInfo(timezone), coded(pa.chunked_array([series.to_arrow()]))
    moments = (moment_of(text) if text else None for text in distinct.values)
    local = [moment.astimezone(zone).replace(tzinfo=None) if moment and moment.tzinfo else moment for moment in moments]
    return pl.Series(local, dtype=pl.Datetime("us")).gather(distinct.codes)


def ids(series: pl.Series) -> pl.DataFrame:
    """Ids match as text. Those that spell a whole number are kept as one, which joins several times faster."""
    if series.dtype.is_float() and (series.abs().fill_nan(None) > 2 ** (24 if float_bits(series) < 64 else 53)).any():
        raise UnusableColumn("holds ids as floats too large to be exact. Store them as integers or text")
    if (
        series.dtype.is_integer()
        and (number := series.cast(pl.Int64, strict=False)).null_count() == series.null_count()
    ):
        return pl.DataFrame({"number": number}).with_columns(text=pl.lit(None, pl.String))
    text, parsed = pl.col("text"), pl.col("text").cast(pl.Int64, strict=False)
    return (
        pl.DataFrame({"text": spelt(series)})
        .with_columns(number=pl.when(parsed.cast(pl.String) == text).then(parsed))
        .select("number", text=pl.when(pl.col("number").is_null() & (text != "")).then(text))
    )


def id_keys(ids: pl.DataFrame) -> Rows:
    """128 bits for each id: the number itself, or two hashes of the text. Never stored, as hashes may change."""
    number, text = ids["number"], ids["text"]
    if not number.has_nulls():
        return {"key": number.to_numpy(), "check": np.zeros(len(number), np.int64)}
    first, second = (text.hash(seed).reinterpret(signed=True) for seed in (1, 2))
    check = np.where(text.is_null().to_numpy(), number.is_null().to_numpy() * NO_ID, second.to_numpy() | 1)
    return {"key": number.zip_with(number.is_not_null(), first).to_numpy(), "check": check}
