"""What two-class and multiclass evaluation share: their input, and the count of rows left out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from scorewatch.budget import Budget
from scorewatch.config.settings import Settings
from scorewatch.metrics import notes
from scorewatch.metrics.adding import sums_at
from scorewatch.metrics.catalogue import ratios
from scorewatch.metrics.groups import Slicing, all_keys
from scorewatch.rows import INVALID, UNLABELLED, Array, Rows, Spool, keep
from scorewatch.sheets import Sheet

# Each table has a `group` column: a row number in the sample's `keys`.
Tables = dict[str, Sheet]


class Sample(Struct, frozen=True, dict=True):
    """Checked rows: `label`, `score` (or `score:0`, `score:1`, ...), any `weight`, and a column a slicing."""

    spool: Spool
    slicings: list[Slicing]
    settings: Settings
    score_bits: frozenset[int]  # the float widths that the scores were stored in
    budget: Budget

    @cached_property
    def keys(self) -> Sheet:
        return all_keys(self.slicings)

    @cached_property
    def groups(self) -> dict[str, int]:
        return {slicing.column: len(slicing) for slicing in self.slicings}

    @cached_property
    def offsets(self) -> dict[str, int]:
        """The number of each slicing's first group among all groups."""
        sizes = self.groups
        return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist()))

    @cached_property
    def group_count(self) -> int:
        return sum(self.groups.values())

    def stretches(self) -> Iterator[Spool]:
        """The rows in as many parts as keep every unit whole. Each can be swept alone, with one sort fewer."""
        chunks = self.spool.chunks
        units = [(int(unit.min()), int(unit.max())) for unit in (chunk.load(["unit"])["unit"] for chunk in chunks)]
        least_to_come = np.minimum.accumulate([low for low, _ in reversed(units)])[::-1].tolist()
        part, highest = Spool(self.spool.scratch), -1
        for (_, high), least in zip(units, least_to_come):
            if highest < least and part.size and part.size + chunks[0].size > self.budget.piece_rows:
                yield part
                part = Spool(self.spool.scratch)
            part.chunks.append(chunks.popleft())
            highest = max(highest, high)
        yield part

    def count(self, rows: Rows, *terms: Array) -> Array:
        """[count of rows, then each term's sum, group]"""
        return np.hstack([sums_at(rows[column], size, *terms) for column, size in self.groups.items()])

    def left_out(self) -> dict[str, Array]:
        # Of the unlabelled: their count, weights and squares. Without weights, the count stands for all three.
        waiting, invalid = np.zeros((3, self.group_count)), np.zeros(self.group_count)
        for chunk in self.spool.chunks:
            if chunk.load(["label"])["label"].min() < 0:
                rows = chunk.load(name for name in ("label", "weight", *self.groups) if name in chunk.columns)
                unlabelled = keep(rows, rows["label"] == UNLABELLED)
                weight = unlabelled.get("weight")
                waiting += self.count(unlabelled) if weight is None else self.count(unlabelled, weight, weight**2)
                invalid += self.count(keep(rows, rows["label"] == INVALID))[0]
        counts = {"n_unlabelled": waiting[0].astype(np.int64), "n_invalid": invalid.astype(np.int64)}
        return counts | {"unlabelled_weight": waiting[1], "unlabelled_squares": waiting[2]}


def class_table(classes: int, counts: dict[str, Array], ranking: dict[str, Array]) -> Sheet:
    """Each class against the rest, from [group, class] arrays."""
    counts = {name: values.ravel() for name, values in counts.items()}
    group, number = np.divmod(np.arange(len(counts["tp"]), dtype=np.uint32), classes)
    figures = ratios(counts, ("precision", "recall", "f1")) | {name: values.ravel() for name, values in ranking.items()}
    support, note = counts["tp"] + counts["fn"], notes.notes(notes.of_class(counts))
    return {"group": group, "class": number, "support": support, **figures, "note": note}


def row_counts(n: Array, left_out: dict[str, Array], weights: Array, squares: Array) -> dict[str, Array]:
    """`weights` and their `squares` are [group, class]."""
    n, unlabelled = n.astype(np.int64), left_out["n_unlabelled"]
    weight, square = weights.sum(axis=1), squares.sum(axis=1)
    return {
        "group": np.arange(len(n), dtype=np.uint32),
        "n_rows": n + unlabelled + left_out["n_invalid"],
        "n": n,
        "n_unlabelled": unlabelled,
        "n_invalid": left_out["n_invalid"],
        "label_coverage": n / (n + unlabelled),
        "weight": weight,
        "n_effective": _effective(weight, square),
        "n_effective_rarest": _effective(weights, squares).min(axis=1),
        "n_effective_valid": _effective(
            weight + left_out.get("unlabelled_weight", 0), square + left_out.get("unlabelled_squares", 0)
        ),
    }


def _effective(weight: Array, squares: Array) -> Array:
    return np.where(squares > 0, weight**2 / squares, 0)
