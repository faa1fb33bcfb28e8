"""Ids, which match as text whatever type stored them, and the fixed-width keys that stand for them in a join."""

from functools import cache

import polars as pl

from scorewatch.config.settings import digest
from scorewatch.inputs.values import UnusableColumn, spelt

NO_ID = 2  # the `check` of a null id, which matches nothing. A number's is 0, and a text's is odd
KEY = ["key", "check"]


def ids_of(column: pl.Series) -> pl.DataFrame:
    """Each id as a `number` if it spells a whole one, and else as `text`.

    With any text, the keys are there too, with the `hasher` that made them. Otherwise those columns are null.
    """
    if (
        column.dtype.is_float()
        and (column.abs().fill_nan(None) > 2 ** (53 if column.dtype == pl.Float64 else 24)).any()
    ):
        raise UnusableColumn("holds ids as floats too large to be exact. Store them as integers or text")
    if column.dtype.is_integer() and (whole := column.cast(pl.Int64, strict=False)).count() == column.count():
        number, text = whole, pl.Series(dtype=pl.String).clear(len(whole))
    else:
        text = spelt(column)
        number = text.cast(pl.Int64, strict=False)
        if number.count():
            number = number.set(number.cast(pl.String).ne_missing(text), None)
        if (no_text := number.is_not_null() | text.eq_missing("")).any():
            text = text.set(no_text, None)
    ids = pl.DataFrame({"number": number, "text": text})
    made_by = pl.Enum([hasher()])
    if text.count():
        return ids.hstack(keys_of(ids)).with_columns(hasher=pl.lit(hasher(), made_by))
    return ids.with_columns(key=pl.lit(None, pl.Int64), check=pl.lit(None, pl.Int32), hasher=pl.lit(None, made_by))


def keys_of(ids: pl.DataFrame) -> pl.DataFrame:
    """96 bits for each id: its `number`, or two hashes of its `text`. Keys that `ids_of` has made are reused."""
    if "key" in ids.columns and not ids["key"].null_count():
        return ids.select(KEY)
    number = ids["number"]
    if not number.null_count():
        return ids.select(key="number", check=pl.lit(0, pl.Int8))
    key, check = (ids["text"].hash(seed).reinterpret(signed=True) for seed in (1, 2))
    odd = (check // 2**32).cast(pl.Int32) | 1
    if not ids["text"].null_count():
        return pl.DataFrame({"key": key, "check": odd})
    without_text = pl.col("number").is_null().cast(pl.Int32) * NO_ID
    return ids.select(
        key=pl.coalesce("number", key), check=pl.when(pl.col("text").is_null()).then(without_text).otherwise(odd)
    )


@cache
def hasher() -> str:
    """Polars' hashes may differ by release or processor. Stored keys hold only while this sample of them does."""
    texts = ["é0123456789"[:size] * times for size in range(1, 12) for times in (1, 3, 30)]
    return digest(*(keys.to_list() for keys in keys_of(pl.DataFrame({"number": None, "text": texts}))))
