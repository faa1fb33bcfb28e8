"""The order that every ranking metric needs: by group, then from the highest score, positives first."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array, sums_between
from scorewatch.kernel.columns import Columns, gather


class Ranked(Struct, dict=True):
    """Columns already in score order, seen group by group. Columns are gathered when first asked for."""

    rows: Columns
    groups: Array  # the groups that have rows
    starts: Array  # where each begins, and last the number of rows
    order: Array | None
    any_ties: bool = True

    @classmethod
    def of(cls, rows: Columns, column: str) -> "Ranked":
        ids = rows[column]
        highest = int(ids.max())
        if ids.min() == highest:
            return cls(rows, np.array([highest]), np.array([0, len(ids)]), None)
        order, ends = _regrouped(ids, highest)
        groups = np.flatnonzero(np.diff(ends, prepend=0))
        return cls(rows, groups, np.append(0, ends[groups]), order)

    @classmethod
    def each(cls, rows: Columns, columns: Iterable[str]) -> Iterator[tuple[str, "Ranked"]]:
        """For group columns whose groups all lie within the first one's."""
        any_ties = bool((rows["score"][1:] == rows["score"][:-1]).any())
        for place, column in enumerate(columns):
            ranked = cls.of(rows, column)
            if not place and ranked.order is not None:
                # With each unit's rows together, the later slicings gather from nearby.
                rows = {name: ranked.column(name) for name in rows}
                ranked = cls(rows, ranked.groups, ranked.starts, None)
            ranked.any_ties = any_ties
            yield column, ranked

    def column(self, name: str) -> Array:
        return self.rows[name] if self.order is None else gather(self.rows[name], self.order)

    @cached_property
    def score(self) -> Array:
        return self.column("score")

    @cached_property
    def positive(self) -> Array:
        return self.column("positive")

    @cached_property
    def weight(self) -> Array | None:
        return self.column("weight") if "weight" in self.rows else None

    @cached_property
    def new_score(self) -> Array:
        """True where a row opens a group or a run of equal scores, and once more after the last row."""
        return self.changes(self.score) if self.any_ties else np.ones(len(self.positive) + 1, bool)

    @cached_property
    def positives_before(self) -> Array:
        counts = np.zeros(len(self.positive) + 1, np.int32)
        counts[1:] = self.positive
        return np.cumsum(counts, out=counts)

    def changes(self, values: Array) -> Array:
        flags = np.empty(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=flags[1:-1])
        flags[self.starts] = True
        return flags

    def masses(self, bounds: Array) -> tuple[Array, Array]:
        """The weight of the negatives and of the positives between consecutive bounds."""
        if self.weight is None:
            positives = np.diff(gather(self.positives_before, bounds))
            return np.diff(bounds) - positives, positives
        of_positives = self.weight * self.positive
        return sums_between(self.weight - of_positives, bounds), sums_between(of_positives, bounds)


def _regrouped(ids: Array, highest: int) -> tuple[Array, Array]:
    """The stable order by group, and where each group ends in it."""
    if highest < 5:
        members = [np.flatnonzero(ids == group) for group in range(highest + 1)]
        return np.concatenate(members), np.cumsum(list(map(len, members)))
    positions = 2 ** (len(ids) - 1).bit_length()
    packed = np.min_scalar_type((highest + 1) * positions - 1)
    if highest < (2**8 if packed.itemsize <= 4 else 2**16):  # where a radix sort beats sorting group and position
        order = np.argsort(ids.astype(np.min_scalar_type(highest), copy=False), kind="stable")
        if highest * 100 > len(ids):
            return order, np.bincount(ids).cumsum()
        return order, np.searchsorted(ids, np.arange(highest + 1, dtype=ids.dtype), side="right", sorter=order)
    key = ids.astype(packed)
    key *= positions
    key |= np.arange(len(ids), dtype=packed)
    key.sort()
    ends = np.searchsorted(key, np.arange(highest + 1, dtype=packed) * positions + (positions - 1), side="right")
    key &= positions - 1
    return key.astype(np.intp), ends
