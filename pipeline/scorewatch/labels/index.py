"""A hash index of ids. Built once, it answers each stored file in time that follows that file's size.

Its arrays are private to this module. A Polars join builds its table anew for each batch of files, and with one in
its place, finding the labels of five million rows took 1.7 times as long.
"""

import numpy as np
import polars as pl

from scorewatch.arrays import Array, spans
from scorewatch.inputs.ids import KEY, NO_ID

LARGEST_FILTER_BITS = 24  # 16 MB


def _scrambled(key: Array) -> Array:
    """32 well-mixed bits, since ids often share a remainder."""
    mixed = key.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed >>= np.uint64(32)
    return mixed.view(np.int64)


def _sorted_pairs(slots: Array, rows: Array) -> Array:
    """Each slot above its row in one number, since values sort much faster than indices."""
    pairs: Array = slots << 32 | rows
    pairs.sort()
    return pairs


class IdIndex:
    """Of rows with `key` and `check`. An id may repeat."""

    def __init__(self, wanted: pl.DataFrame) -> None:
        ids = {name: wanted[name].to_numpy() for name in KEY}
        rows = np.flatnonzero(ids["check"] != NO_ID)
        bits = len(rows).bit_length()
        self._shift = 32 - bits
        mixed = _scrambled(ids["key"].take(rows))
        # Most ids of most files are not here. A table that is mostly empty turns them away in one step.
        self._filter_shift = max(self._shift - 3, 32 - LARGEST_FILTER_BITS)
        self._filter = np.zeros(2 ** (32 - self._filter_shift), bool)
        self._filter[mixed >> self._filter_shift] = True
        slots = _sorted_pairs(mixed >> self._shift, rows)
        self._starts = np.zeros(2**bits + 1, np.int32)
        np.cumsum(np.bincount(slots >> 32, minlength=2**bits), out=self._starts[1:])
        self._rows = np.bitwise_and(slots, 2**32 - 1, out=slots)
        self._ids = {name: ids[name].take(self._rows) for name in KEY}
        self._any_text = bool(self._ids["check"].any())

    def find(self, keys: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Every pair of equal ids: its row among these, and its row among the indexed."""
        ids = {name: keys[name].to_numpy() for name in KEY}
        mixed = _scrambled(ids["key"])
        rows = np.flatnonzero(self._filter.take(mixed >> self._filter_shift))
        pairs = _sorted_pairs(mixed.take(rows) >> self._shift, rows)  # so the index is walked in order
        slots = pairs >> 32
        starts, stops = self._starts.take(slots), self._starts[1:].take(slots)
        asked, held = (pairs & 2**32 - 1).repeat(stops - starts), spans(starts, stops)
        for name in ("key", "check") if self._any_text or ids["check"].any() else ("key",):
            equal = np.flatnonzero(self._ids[name].take(held) == ids[name].take(asked))
            asked, held = asked.take(equal), held.take(equal)
        return pl.Series(asked.astype(np.uint32)), pl.Series(self._rows.take(held).astype(np.uint32))
