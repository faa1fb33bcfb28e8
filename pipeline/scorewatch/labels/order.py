"""Rows in the order of their keys. Polars joins two sorted columns ten times as fast as two unsorted ones."""

import numpy as np
import polars as pl

from scorewatch.arrays import Array


def sorted_by_key(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows in the order of `key`, and marked so for Polars."""
    keys = rows["key"].to_numpy()
    if (keys[1:] < keys[:-1]).any():
        rows = rows.rechunk()[_order(keys)]
    return rows.with_columns(rows["key"].set_sorted())


def leading_bits(keys: Array, least: int, greatest: int, bits: int) -> Array:
    """Where each key lies between two bounds, as a number of at most so many bits. Outside them it means nothing."""
    above_least: Array = (keys - np.int64(least)).view(np.uint64)
    above_least >>= max((greatest - least).bit_length() - bits, 0)
    return above_least.view(np.int64)


def _order(keys: Array) -> Array:
    """Values sort three times as fast as indices, so each row's number rides in the low bits of its key."""
    row_bits = len(keys).bit_length()
    order = leading_bits(keys, int(keys.min()), int(keys.max()), 63 - row_bits)
    order <<= row_bits
    order |= np.arange(len(keys))
    order.sort()
    order &= 2**row_bits - 1
    nearly = keys.take(order)
    if (nearly[1:] < nearly[:-1]).any():  # a few differ only in the bits that made way
        order = order.take(nearly.argsort(kind="stable"))
    return order.astype(np.uint32)
