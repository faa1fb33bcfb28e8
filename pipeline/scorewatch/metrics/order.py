"""Put rows in the order that every ranking metric needs: by group, then score, then class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scorewatch.rows import Array, Rows, take


def by_score(rows: Rows) -> Rows:
    """Rising `score`; among equal scores, rows that are not `positive` come first.

    NumPy sorts values several times faster than indices, so each row's class and position
    replace the lowest bits of its score. Scores that differ only in those bits are mended after.
    """
    score, positive = rows["score"], rows["positive"]
    position_bits = len(score).bit_length()
    low_bits = (2 << position_bits) - 1
    key = (score + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    if key.min() < 0:
        key ^= (key >> 63) & np.iinfo(np.int64).max
    key &= ~low_bits
    tag = np.left_shift(positive, position_bits, dtype=np.uint32)
    tag |= np.arange(len(score), dtype=np.uint32)
    key |= tag
    key.sort()
    order = key & (low_bits >> 1)
    ranked = score.take(order)
    if (descents := np.flatnonzero(ranked[1:] < ranked[:-1])).size:
        stems = np.unique(key[descents] & ~low_bits)
        at = _spans(np.searchsorted(key, stems), np.searchsorted(key, stems | low_bits, side="right"))
        mended = at[np.lexsort((positive[order[at]], ranked[at]))]
        order[at], ranked[at] = order[mended], ranked[mended]
    return take({name: column for name, column in rows.items() if name != "score"}, order) | {"score": ranked}


def _spans(starts: Array, stops: Array) -> Array:
    sizes = stops - starts
    positions: Array = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return positions


@dataclass
class Ranked:
    """Rows already in score order, seen group by group. Columns are gathered when first asked for."""

    rows: Rows
    groups: Array  # the groups that have rows
    starts: Array  # where each begins, and last the number of rows
    order: Array | None

    @classmethod
    def of(cls, rows: Rows, column: str) -> "Ranked":
        ids = rows[column]
        highest = int(ids.max())
        if ids.min() == highest:
            return cls(rows, np.array([highest]), np.array([0, len(ids)]), None)
        sizes = np.bincount(ids)
        groups = np.flatnonzero(sizes)
        return cls(rows, groups, np.append(0, sizes[groups].cumsum()), _stable_order(ids, highest))

    def column(self, name: str) -> Array:
        return self.rows[name] if self.order is None else self.rows[name].take(self.order)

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
        return self.changes(self.score)

    @cached_property
    def positives_before(self) -> Array:
        counts = np.zeros(len(self.positive) + 1, np.int32)
        np.cumsum(self.positive, dtype=np.int32, out=counts[1:])
        return counts

    @cached_property
    def class_weights(self) -> tuple[Array, Array]:
        assert self.weight is not None
        of_positives = self.weight * self.positive
        return self.weight - of_positives, of_positives

    def changes(self, values: Array) -> Array:
        flags = np.empty(len(values) + 1, bool)
        np.not_equal(values[1:], values[:-1], out=flags[1:-1])
        flags[self.starts] = True
        return flags

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)

    def counts(self, bounds: Array) -> tuple[Array, Array]:
        """Negative and positive rows between consecutive bounds."""
        positives = np.diff(self.positives_before.take(bounds)).astype(np.float64)
        return np.diff(bounds) - positives, positives

    def masses(self, bounds: Array) -> tuple[Array, Array]:
        """The same, by weight."""
        if self.weight is None:
            return self.counts(bounds)
        negative, positive = self.class_weights
        return np.add.reduceat(negative, bounds[:-1]), np.add.reduceat(positive, bounds[:-1])

    def score_sums(self, bounds: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):  # raw scores may be infinite
            return np.add.reduceat(self.score if self.weight is None else self.score * self.weight, bounds[:-1])


def _stable_order(ids: Array, highest: int) -> Array:
    if highest < 2**16:
        return np.argsort(ids.astype(np.min_scalar_type(highest), copy=False), kind="stable")  # a radix sort
    key = ids.astype(np.int64) << 32 | np.arange(len(ids))
    key.sort()
    return key & 0xFFFFFFFF


def sums_before(values: Array, starts: Array) -> Array:
    """The sum of each element's predecessors in its segment.

    Each segment opens by taking the previous one's sum back out, so a light group that
    follows a heavy one keeps its precision.
    """
    shifted = np.empty_like(values)
    shifted[1:] = values[:-1]
    firsts = starts[:-1]
    shifted[firsts] = 0
    if len(firsts) == 1:
        return np.cumsum(shifted, out=shifted)
    shifted[firsts[1:]] = -np.add.reduceat(shifted, firsts)[:-1]
    np.cumsum(shifted, out=shifted)
    if (residue := shifted[firsts]).any():
        shifted -= np.repeat(residue, np.diff(starts))
    return shifted
