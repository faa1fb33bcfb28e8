"""Ids, which match as text whatever type stored them, and the fixed-width keys that stand for them in a join."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrow import to_arrow, to_numpy, to_series
from scorewatch.config.settings import digest
from scorewatch.inputs.values import UnusableColumn, float_bits, series_of, spelt
from scorewatch.rows import Rows, length
from scorewatch.sheets import Sheet, constant

NO_ID = 2  # the `check` of a null id, which matches nothing. A number's is 0, and a text's is odd
KEY = ["key", "check"]


def ids_of(column: Any) -> Sheet:
    """Each id as a `number` if it spells a whole one, and else as `text`. With any text, also as its keys."""
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return {"number": to_arrow(to_numpy(column, np.int64)), "text": pa.nulls(len(column), pa.string())}
    series = series_of(column)
    if series.dtype.is_float() and (series.abs().fill_nan(None) > 2 ** (24 if float_bits(column) < 64 else 53)).any():
        raise UnusableColumn("holds ids as floats too large to be exact. Store them as integers or text")
    if series.dtype.is_integer() and (whole := series.cast(pl.Int64, strict=False)).null_count() == series.null_count():
        number, text = whole, pl.Series(dtype=pl.String).clear(len(whole))
    else:
        text = spelt(series)
        number = text.cast(pl.Int64, strict=False)
        if number.count():
            number = number.set(number.cast(pl.String).ne_missing(text), None)
        if (no_text := number.is_not_null() | text.eq_missing("")).any():
            text = text.set(no_text, None)
    oldest = pl.CompatLevel.oldest()
    as_read = column.type in (pa.string(), pa.large_string()) and text.null_count() == column.null_count
    ids: Sheet = {
        "number": number.to_arrow(compat_level=oldest),
        "text": column if as_read else text.to_arrow(compat_level=oldest),
    }
    return {**ids, **_hashed(number, text), "hasher": constant(hasher(), len(text))} if text.count() else ids


def keys_of(ids: Any) -> Rows:
    """96 bits for each id: the number itself, or two hashes of the text. `ids` are as `ids_of` gives them."""
    if "key" in ids:
        return {name: ids[name] for name in KEY}
    if not ids["number"].null_count:
        return {"key": to_numpy(ids["number"]), "check": np.zeros(length(ids), np.int8)}
    return _hashed(to_series(ids["number"]), to_series(ids["text"]))


def _hashed(number: pl.Series, text: pl.Series) -> Rows:
    key, check = (text.hash(seed).reinterpret(signed=True) for seed in (1, 2))
    keys = {"key": key.to_numpy(), "check": (check.to_numpy() >> 32).astype(np.int32) | 1}
    if not text.null_count():
        return keys
    without_text = number.is_null().to_numpy() * np.int32(NO_ID)
    return {
        "key": number.zip_with(number.is_not_null(), key).to_numpy(),
        "check": np.where(text.is_null().to_numpy(), without_text, keys["check"]),
    }


@cache
def hasher() -> str:
    """Polars' hashes may differ by release or processor. Stored keys hold only while this sample of them does."""
    texts = pl.Series(["é0123456789"[:size] * times for size in range(1, 12) for times in (1, 3, 30)])
    return digest(*(keys.tolist() for keys in _hashed(pl.Series(dtype=pl.Int64), texts).values()))
