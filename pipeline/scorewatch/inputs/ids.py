"""Ids, which match as text whatever type stored them, and the twelve bytes that stand for one in joins and in stores.

    id                       key           check
    7, 7.0 or "7"            7             0
    null or ""               0             NO_ID
    any other, or several    64 bits of its hash, and 32 more that are odd

A UUID is hashed as its lower-case text, however it was written.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.inputs.hashing import Hashes, bytes_of, hashed
from scorewatch.inputs.values import UnusableColumn, as_utf8, series_of, spelt

NO_ID = 2  # the `check` of a null id, which matches nothing
KEY = ["key", "check"]
UUID_BYTES, UUID_LENGTH = 16, 36
UUID_PATTERN = "^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"
UUID_DIGITS = [place for place in range(UUID_LENGTH) if place not in (8, 13, 18, 23)]
HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)  # the two digits of each byte
LONGEST_NUMBER = len(str(-(2**63)))


def keys_of(column: Any) -> pl.DataFrame:
    """The `key` and `check` of each id in an Arrow column."""
    if pa.types.is_integer(column.type):
        numbers = pl.Series(column).cast(pl.Int64, strict=False)
        if numbers.null_count() == column.null_count:
            null = numbers.is_null().to_numpy() if column.null_count else None
            return _frame(numbers.fill_null(0).to_numpy(), np.zeros(len(numbers), np.int32), null)
    text = as_utf8(column) if column.type in (pa.string(), pa.large_string()) else _arrow(spelt_ids(column))
    chunks = [_keys_of_text(chunk) for chunk in getattr(text, "chunks", [text]) if len(chunk)]
    return pl.concat(chunks, rechunk=True) if chunks else _frame(np.zeros(0, np.int64), np.zeros(0, np.int32), None)


def combined(keys: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The keys of an id of several columns, from those of each. If any of them is null, so is the id."""
    if len(keys) == 1:
        return keys[0]
    hashes = Hashes(np.full(keys[0].height, -len(keys)))  # no text has a negative length, which is its seed
    for part in (part for own in keys for part in own):
        hashes.add(part.cast(pl.Int64).to_numpy().view(np.uint64))
    return _frame(*hashes.result(), null=np.logical_or.reduce([own["check"].to_numpy() == NO_ID for own in keys]))


def spelt_ids(column: Any) -> pl.Series:
    """An Arrow column of ids as the text that they match by, letter case aside."""
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return _uuid_text(series_of(column.cast(column.type.storage_type)))
    ids = series_of(column)
    if ids.dtype.is_float() and (ids.abs().fill_nan(None) > 2 ** (53 if ids.dtype == pl.Float64 else 24)).any():
        raise UnusableColumn("holds ids as floats too large to be exact. Store them as integers or text")
    return _binary_text(ids) if ids.dtype == pl.Binary else spelt(ids)


def _keys_of_text(text: Any) -> pl.DataFrame:
    """Most columns can be seen from their bytes to need none of the slower steps."""
    content, bounds = bytes_of(text)
    lengths = np.diff(bounds)
    if (lengths == UUID_LENGTH).any() and (content - np.uint8(ord("A"))).min() < len("ABCDEF"):
        written = pl.Series(text)
        is_uuid = written.str.contains(UUID_PATTERN).fill_null(False)
        content, bounds = bytes_of(_arrow(written.str.to_lowercase().zip_with(is_uuid, written)))
    key, check = hashed(content, bounds)
    short = np.flatnonzero((lengths > 0) & (lengths <= LONGEST_NUMBER))
    if (content[bounds[short]] <= ord("9")).any():  # digits and the minus sign come before the letters
        written = pl.Series(text)
        numbers = written.cast(pl.Int64, strict=False)
        is_number = numbers.cast(pl.String).eq(written).fill_null(False).to_numpy()  # 007 and +7 are text
        key, check = np.where(is_number, numbers.fill_null(0).to_numpy(), key), np.where(is_number, 0, check)
    null = lengths == 0
    if text.null_count:
        null |= pl.Series(text).is_null().to_numpy()
    return _frame(key, check, null)


def _frame(key: Array, check: Array, null: Array | None) -> pl.DataFrame:
    if null is not None and null.any():
        key, check = np.where(null, 0, key), np.where(null, NO_ID, check)
    return pl.DataFrame({"key": key, "check": check})


def _arrow(text: pl.Series) -> Any:
    return text.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def _binary_text(ids: pl.Series) -> pl.Series:
    """Sixteen bytes are a UUID, unless they are printable ASCII, which the variant byte of a standard UUID never is."""
    rows = ids.bin.size().eq(UUID_BYTES).arg_true()
    if len(rows):
        sixteens = bytes_of(_arrow(ids[rows]))[0].reshape(-1, UUID_BYTES)
        unprintable = (sixteens < ord(" ")) | (sixteens > ord("~"))
        rows = rows.gather(np.flatnonzero(unprintable.any(axis=1)))
    if len(rows) == ids.count():
        return _uuid_text(ids)
    is_uuid = pl.int_range(len(ids), eager=True, dtype=pl.UInt32).is_in(rows.implode())
    return _uuid_text(ids.set(~is_uuid, None)).zip_with(is_uuid, spelt(ids.set(is_uuid, None)))


def _uuid_text(ids: pl.Series) -> pl.Series:
    """Each is sixteen bytes, or null."""
    content, _ = bytes_of(_arrow(ids.fill_null(bytes(UUID_BYTES))))
    letters = np.full((len(ids), UUID_LENGTH), ord("-"), np.uint8)
    letters[:, UUID_DIGITS] = HEX_PAIRS.take(content).view(np.uint8).reshape(-1, len(UUID_DIGITS))
    bounds = np.arange(len(ids) + 1, dtype=np.int64) * UUID_LENGTH
    text = pl.Series(pa.LargeStringArray.from_buffers(len(ids), pa.py_buffer(bounds), pa.py_buffer(letters)))
    return text.set(ids.is_null(), None) if ids.null_count() else text
