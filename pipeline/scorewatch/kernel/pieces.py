"""Cut rows into score ranges that can be swept one by one and added up exactly."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrays import Array, sums_at
from scorewatch.budget import Budget, in_threads
from scorewatch.kernel.columns import Columns, concat, count_up_to, keep, length
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.sorting import by_score
from scorewatch.spool import Chunk, Scratch

GroupCounts = Mapping[str, int]  # each group column, and how many groups it numbers
ClassWeights = dict[str, Array]  # for each group column: [group, class] -> weight
MOST_FILTERS = 8  # each reads every row, so beyond this many it is quicker to sort the rows in runs
SAMPLE_STRIDE = 97  # a prime, so that the sample does not fall in step with a pattern in the rows


class OutsideWeight(Struct, frozen=True):
    """Each group's weight outside a piece, as [group, class]."""

    above: Array
    tied: Array  # other pieces share a score only when it alone fills more than a piece
    below: Array


class Piece(Struct, frozen=True):
    """The rows in one range of scores. Unless they are all the rows, it knows the weight `outside` them."""

    rows: Columns
    outside: dict[str, OutsideWeight] | None = None
    runs: Sequence[Chunk] = ()  # if it was cut from sorted runs: all the rows, for whoever must read them again

    def around(self, column: str, ranked: Ranked) -> OutsideWeight | None:
        if self.outside is None:
            return None
        rest = self.outside[column]
        return OutsideWeight(rest.above[ranked.groups], rest.tied[ranked.groups], rest.below[ranked.groups])


def pieces(
    parts: Iterable[Columns], size: int, groups: GroupCounts, scratch: Scratch, budget: Budget
) -> Iterator[Piece]:
    """`parts` hold about `size` rows with `score`, `positive` and the group columns. Pieces come highest first."""
    if size > budget.whole_rows * min(budget.threads, MOST_FILTERS):
        yield from _from_sorted_runs(parts, size, groups, scratch, budget)
    elif filled := [rows for rows in parts if length(rows)]:
        if size > budget.rows_at_once:
            yield from _by_filtering(filled, groups, budget)
        else:
            whole, filled = Piece(concat(filled)), []
            yield whole


def _by_filtering(parts: list[Columns], groups: GroupCounts, budget: Budget) -> Iterator[Piece]:
    """Columns that fit in memory: each piece picks its range of scores out of them all."""

    def in_range(limits: tuple[float, float]) -> tuple[Columns, ClassWeights]:
        low, high = limits  # NaN is no limit
        rows = concat([keep(rows, ~((rows["score"] <= low) | (rows["score"] > high))) for rows in parts])
        return rows, _class_weights([rows], groups)

    sample = np.sort(np.concatenate([rows["score"][::SAMPLE_STRIDE] for rows in parts]))
    count = min(-(-sum(map(length, parts)) // budget.piece_rows), MOST_FILTERS)
    cuts = [np.nan, *(sample[len(sample) * number // count] for number in range(1, count)), np.nan]
    ranges = list(in_threads(in_range, reversed(list(itertools.pairwise(cuts))), budget.threads))
    parts.clear()
    totals, above = _added([weights for _, weights in ranges], groups), _added([], groups)
    for rows, inside in ranges:
        if length(rows):
            yield _placed(rows, inside, inside, above, totals)
        above = _added([above, inside], groups)


def _from_sorted_runs(
    parts: Iterable[Columns], size: int, groups: GroupCounts, scratch: Scratch, budget: Budget
) -> Iterator[Piece]:
    """Any number of rows: sorted in runs that may spill, of which each piece takes a span."""
    # A piece costs time for each group and each run, so it grows with their number. Threads stall on small ones.
    piece_rows = min(budget.whole_rows, max(2 * budget.piece_rows, 8 * max(groups.values()), size // 250))
    runs, samples, stride = list[Chunk](), [np.empty(0)], max(1, piece_rows**2 // (8 * size))
    totals = above = _added([], groups)
    merged = _batched(parts, min(budget.whole_rows, max(piece_rows, size // 150)))
    for run, weights in in_threads(
        lambda rows: (by_score(rows), _class_weights([rows], groups)), merged, budget.threads
    ):
        runs.append(scratch.hold(run))
        samples.append(run["score"][stride // 2 :: stride].copy())
        totals = _added([totals, weights], groups)
    for spans in _ranges(runs, np.concatenate(samples), piece_rows // stride):
        if sum(stop - start for _, start, stop in spans) <= 2 * piece_rows:
            rows = concat(list(_loaded(spans)))
            inside = _class_weights([rows], groups)
            yield replace(_placed(rows, inside, inside, above, totals), runs=runs)
        else:  # one score, which more rows have than a piece can hold
            inside = _class_weights(_loaded(spans), groups)
            for rows in _batched(_loaded(spans), piece_rows):
                yield replace(_placed(rows, _class_weights([rows], groups), inside, above, totals), runs=runs)
        above = _added([above, inside], groups)


def _placed(
    rows: Columns, own: ClassWeights, in_range: ClassWeights, above: ClassWeights, totals: ClassWeights
) -> Piece:
    below = {column: totals[column] - above[column] - in_range[column] for column in own}
    below = {column: rest * (rest > 1e-12 * totals[column]) for column, rest in below.items()}  # less is rounding
    return Piece(
        rows, {column: OutsideWeight(above[column], in_range[column] - own[column], below[column]) for column in own}
    )


def _added(parts: list[ClassWeights], groups: GroupCounts) -> ClassWeights:
    return {column: sum((one[column] for one in parts), np.zeros((count, 2))) for column, count in groups.items()}


def _ranges(runs: list[Chunk], sample: Array, step: int) -> Iterator[list[tuple[Chunk, int, int]]]:
    """Each score range as spans of the sorted runs. A score that fills much of a piece gets a range to itself."""
    sample.sort()
    step = max(step // 4, 1)
    marks = sample[::step]
    crowded = np.unique(marks[1:][marks[1:] == marks[:-1]])
    limits = np.union1d(marks[4::4], crowded)
    alone = np.isin(limits, crowded)
    bounds = []
    for run in runs:
        score = run.load(["score"])["score"]
        before, after = count_up_to(score, limits, "left"), count_up_to(score, limits)
        rising = [0, *np.column_stack([np.where(alone, before, after), after]).ravel().tolist(), run.size]
        bounds.append([run.size - count for count in reversed(rising)])
    for index in range(2 * len(limits) + 1):
        if spans := [(run, at[index], at[index + 1]) for run, at in zip(runs, bounds) if at[index] < at[index + 1]]:
            yield spans


def _loaded(spans: list[tuple[Chunk, int, int]]) -> Iterator[Columns]:
    return (run.load(None, start, stop) for run, start, stop in spans)


def _batched(parts: Iterable[Columns], size: int) -> Iterator[Columns]:
    waiting: list[Columns] = []
    held = 0
    for rows in parts:
        waiting.append(rows)
        held += length(rows)
        if held >= size * 0.8:
            yield concat(waiting)
            waiting, held = [], 0
    if held:
        yield concat(waiting)


def _class_weights(parts: Iterable[Columns], groups: GroupCounts) -> ClassWeights:
    weights = _added([], groups)
    for rows in parts:
        for column, count in groups.items():
            if count == 1 and "weight" not in rows:
                positives = np.count_nonzero(rows["positive"])
                weights[column] += length(rows) - positives, positives
            else:
                cell = rows[column].astype(np.min_scalar_type(2 * count)) * 2 + rows["positive"]
                terms = [rows["weight"]] if "weight" in rows else []
                weights[column] += sums_at(cell, 2 * count, *terms)[-1].reshape(count, 2)
    return weights
