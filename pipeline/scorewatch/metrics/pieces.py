"""Cut rows into score ranges that can be swept one by one and added up exactly."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from msgspec import Struct

from scorewatch.budget import Budget, in_threads
from scorewatch.metrics.adding import sums_at
from scorewatch.metrics.order import Ranked, count_up_to
from scorewatch.metrics.sorting import by_score
from scorewatch.rows import Array, Chunk, Rows, Scratch, Spool, concat, keep, length

GroupCounts = Mapping[str, int]  # each group column, and how many groups it numbers
Census = dict[str, Array]  # for each group column: [group, class] -> weight
MOST_SIEVES = 8  # each reads every row


class Elsewhere(Struct, frozen=True):
    """Each group's weight outside a piece, as [group, class]."""

    above: Array
    tied: Array  # other pieces share a score only when it alone fills more than a piece
    below: Array


class Piece(Struct, frozen=True):
    rows: Rows
    elsewhere: dict[str, Elsewhere] | None = None

    def around(self, column: str, ranked: Ranked) -> Elsewhere | None:
        if self.elsewhere is None:
            return None
        rest = self.elsewhere[column]
        return Elsewhere(rest.above[ranked.groups], rest.tied[ranked.groups], rest.below[ranked.groups])


def pieces(parts: Iterable[Rows], size: int, groups: GroupCounts, scratch: Scratch, budget: Budget) -> Iterator[Piece]:
    """`parts` hold about `size` rows with `score`, `positive` and the group columns. Pieces come highest first."""
    if size > budget.whole_rows * min(budget.threads, MOST_SIEVES):
        yield from _from_sorted_runs(parts, size, groups, scratch, budget)
    elif filled := [rows for rows in parts if length(rows)]:
        if size > budget.rows_at_once:
            yield from _sieved(filled, groups, budget)
        else:
            whole, filled = Piece(concat(filled)), []
            yield whole


def _sieved(parts: list[Rows], groups: GroupCounts, budget: Budget) -> Iterator[Piece]:
    """Rows that fit in memory: each piece picks its range of scores out of them all."""

    def sieve(limits: tuple[float, float]) -> tuple[Rows, Census]:
        low, high = limits  # NaN is no limit
        rows = concat([keep(rows, ~((rows["score"] <= low) | (rows["score"] > high))) for rows in parts])
        return rows, _census([rows], groups)

    sample = np.sort(np.concatenate([rows["score"][::97] for rows in parts]))
    count = min(-(-sum(map(length, parts)) // budget.piece_rows), MOST_SIEVES)
    cuts = [np.nan, *(sample[len(sample) * number // count] for number in range(1, count)), np.nan]
    ranges = list(in_threads(sieve, reversed(list(itertools.pairwise(cuts))), budget.threads))
    parts.clear()
    totals, above = _added([census for _, census in ranges], groups), _added([], groups)
    for rows, inside in ranges:
        if length(rows):
            yield _placed(rows, inside, inside, above, totals)
        above = _added([above, inside], groups)


def _from_sorted_runs(
    parts: Iterable[Rows], size: int, groups: GroupCounts, scratch: Scratch, budget: Budget
) -> Iterator[Piece]:
    """Any number of rows: sorted in runs that may spill, of which each piece takes a span."""
    # A piece costs time for each group and each run, so it grows with their number. Threads stall on small ones.
    piece_rows = min(budget.whole_rows, max(2 * budget.piece_rows, 8 * max(groups.values()), size // 250))
    runs, samples, stride = Spool(scratch), [np.empty(0)], max(1, piece_rows**2 // (8 * size))
    totals = above = _added([], groups)
    merged = _batched(parts, min(budget.whole_rows, max(piece_rows, size // 150)))
    for run, census in in_threads(lambda rows: (by_score(rows), _census([rows], groups)), merged, budget.threads):
        runs.add(run)
        samples.append(run["score"][stride // 2 :: stride].copy())
        totals = _added([totals, census], groups)
    for spans in _ranges(list(runs.chunks), np.concatenate(samples), piece_rows // stride):
        if sum(stop - start for _, start, stop in spans) <= 2 * piece_rows:
            rows = concat(list(_loaded(spans)))
            inside = _census([rows], groups)
            yield _placed(rows, inside, inside, above, totals)
        else:  # one score, which more rows have than a piece can hold
            inside = _census(_loaded(spans), groups)
            for rows in _batched(_loaded(spans), piece_rows):
                yield _placed(rows, _census([rows], groups), inside, above, totals)
        above = _added([above, inside], groups)
    runs.clear()


def _placed(rows: Rows, own: Census, in_range: Census, above: Census, totals: Census) -> Piece:
    below = {column: totals[column] - above[column] - in_range[column] for column in own}
    below = {column: rest * (rest > 1e-12 * totals[column]) for column, rest in below.items()}  # less is rounding
    return Piece(
        rows, {column: Elsewhere(above[column], in_range[column] - own[column], below[column]) for column in own}
    )


def _added(censuses: list[Census], groups: GroupCounts) -> Census:
    return {column: sum((one[column] for one in censuses), np.zeros((count, 2))) for column, count in groups.items()}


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


def _loaded(spans: list[tuple[Chunk, int, int]]) -> Iterator[Rows]:
    return itertools.starmap(lambda run, start, stop: run.load(None, start, stop), spans)


def _batched(parts: Iterable[Rows], size: int) -> Iterator[Rows]:
    waiting: list[Rows] = []
    held = 0
    for rows in parts:
        waiting.append(rows)
        held += length(rows)
        if held >= size * 0.8:
            yield concat(waiting)
            waiting, held = [], 0
    if held:
        yield concat(waiting)


def _census(parts: Iterable[Rows], groups: GroupCounts) -> Census:
    census = _added([], groups)
    for rows in parts:
        for column, count in groups.items():
            if count == 1 and "weight" not in rows:
                positives = np.count_nonzero(rows["positive"])
                census[column] += length(rows) - positives, positives
            else:
                cell = rows[column].astype(np.min_scalar_type(2 * count)) * 2 + rows["positive"]
                weights = [rows["weight"]] if "weight" in rows else []
                census[column] += sums_at(cell, 2 * count, *weights)[-1].reshape(count, 2)
    return census
