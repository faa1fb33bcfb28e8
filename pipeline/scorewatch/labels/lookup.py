"""Find some keys in stored files. Most files hold none of them, so the first aim is to turn those away cheaply."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.budget import in_threads
from scorewatch.labels.order import leading_bits, sorted_by_key
from scorewatch.labels.parts import Part

# A filter has 16 to 32 slots for each wanted key, so about one other key in 20 passes it, and one in 400 both.
# Past 16 MB it would fall out of the processor's cache.
SPARE_FILTER_BITS, LARGEST_FILTER_BITS = 4, 24
BLOCK_ROWS = 65_536  # keys that are filtered at a time, within the cache
SAMPLED_ONE_IN = 64  # of those that pass, to tell whether the rest are worth a search


class Lookup:
    """Some wanted keys, of which there is at least one.

    A stored key must pass a filter on its first bits, which sorted keys walk through in order, and one on its last.
    The few that remain are searched for.
    """

    def __init__(self, keys: pl.Series, exact: bool = True) -> None:
        """Unless `exact`, a few other keys may be found too. That saves most searching where a join follows anyway."""
        self._exact = exact
        ordered = sorted_by_key(keys.to_frame("key"))["key"].to_numpy()
        self._keys = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        self._bits = min(len(self._keys).bit_length() + SPARE_FILTER_BITS, LARGEST_FILTER_BITS)
        self._by_start, self._by_end = np.zeros((2, 2**self._bits), bool)
        self._by_start[self._starts(self._keys)] = self._by_end[self._ends(self._keys)] = True

    def search(self, parts: Sequence[Part], threads: int = 1) -> Iterator[tuple[int, pl.DataFrame]]:
        """The number of each part that holds any of the keys, and the `key` and `row` of each that it holds."""
        likely = [number for number, part in enumerate(parts) if self._may_be_in(part)]
        for number, found in zip(likely, in_threads(self._in, (parts[number] for number in likely), threads)):
            if found is not None:
                yield number, found

    def rows(
        self, parts: Sequence[Part], columns: Sequence[str], threads: int = 1
    ) -> Iterator[tuple[Part, pl.DataFrame]]:
        """Each part that holds any of the keys, and some columns of those rows."""
        for number, found in self.search(parts, threads):
            yield parts[number], parts[number].read(columns)[found["row"]]

    def _may_be_in(self, part: Part) -> bool:
        """Ids that rise with time are told by their range, with no file opened."""
        span = part.file.span
        if span is None or span.least is None:
            return False
        after = self._keys.searchsorted(span.least)
        return bool(after < len(self._keys) and self._keys[after] <= span.greatest)

    def _ends(self, keys: Array) -> Array:
        return np.asarray(keys & 2**self._bits - 1)

    def _starts(self, keys: Array) -> Array:
        return leading_bits(keys, int(self._keys[0]), int(self._keys[-1]), self._bits)

    def _are_wanted(self, keys: Array) -> Array:
        return np.asarray(self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys)

    def _are_mostly_wanted(self, keys: Array) -> bool:
        return bool(2 * self._are_wanted(keys).sum() > len(keys))

    def _in(self, part: Part) -> pl.DataFrame | None:
        stored, keys, rows = pl.Series(part.arrow(["key"])["key"]).to_numpy(), [], []
        for start in range(0, len(stored), BLOCK_ROWS):
            block = stored[start : start + BLOCK_ROWS]
            passed = np.flatnonzero(self._by_start.take(self._starts(block), mode="clip"))
            passed = passed[self._by_end.take(self._ends(block.take(passed)))]
            if self._exact or not self._are_mostly_wanted(block.take(passed[::SAMPLED_ONE_IN])):
                passed = passed[self._are_wanted(block.take(passed))]
            keys.append(block.take(passed))
            rows.append(passed + start)
        if not any(map(len, rows)):
            return None
        return pl.DataFrame({"key": np.concatenate(keys), "row": np.concatenate(rows).astype(np.uint32)})
