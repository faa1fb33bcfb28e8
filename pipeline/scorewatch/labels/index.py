"""A hash index of ids. Built once, it answers each stored file in time that follows that file's size."""

import numpy as np

from scorewatch.inputs.ids import NO_ID
from scorewatch.metrics.order import spans
from scorewatch.rows import Array, Rows

LARGEST_SIEVE_BITS = 24


def scrambled(key: Array) -> Array:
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

    def __init__(self, ids: Rows) -> None:
        rows = np.flatnonzero(ids["check"] != NO_ID)
        bits = len(rows).bit_length()
        self._shift = 32 - bits
        mixed = scrambled(ids["key"].take(rows))
        # Most ids of most files are not here. A table that is mostly empty turns them away in one step.
        self._sieve_shift = max(self._shift - 3, 32 - LARGEST_SIEVE_BITS)
        self._sieve = np.zeros(2 ** (32 - self._sieve_shift), bool)
        self._sieve[mixed >> self._sieve_shift] = True
        slots = _sorted_pairs(mixed >> self._shift, rows)
        self._starts = np.zeros(2**bits + 1, np.int32)
        np.cumsum(np.bincount(slots >> 32, minlength=2**bits), out=self._starts[1:])
        self._rows = np.bitwise_and(slots, 2**32 - 1, out=slots)
        self._ids = {name: ids[name].take(self._rows) for name in ("key", "check")}
        self._any_text = bool(self._ids["check"].any())

    def find(self, ids: Rows) -> tuple[Array, Array]:
        """Every pair of equal ids: its row among these, and its row among the indexed."""
        mixed = scrambled(ids["key"])
        rows = np.flatnonzero(self._sieve.take(mixed >> self._sieve_shift))
        pairs = _sorted_pairs(mixed.take(rows) >> self._shift, rows)  # so the index is walked in order
        slots = pairs >> 32
        starts, stops = self._starts.take(slots), self._starts[1:].take(slots)
        asked, held = (pairs & 2**32 - 1).repeat(stops - starts), spans(starts, stops)
        for name in ("key", "check") if self._any_text or ids["check"].any() else ("key",):
            equal = np.flatnonzero(self._ids[name].take(held) == ids[name].take(asked))
            asked, held = asked.take(equal), held.take(equal)
        return asked, self._rows.take(held)
