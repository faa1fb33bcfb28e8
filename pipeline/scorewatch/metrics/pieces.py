"""Cut rows into score ranges that can be swept one by one and added up exactly."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from scorewatch.budget import Budget, in_threads
from scorewatch.metrics.order import Ranked, by_score, count_up_to
from scorewatch.rows import Array, Chunk, Rows, Scratch, Spool, concat, length

GroupCounts = Mapping[str, int]  # each group column, and how many groups it numbers
Census = dict[str, Array]  # for each group column: [group, class] -> weight


@dataclass(frozen=True)
class Elsewhere:
    """Each group's weight outside a piece, as [group, class]."""

    above: Array
    tied: Array  # other pieces share a score only when it alone fills more than a piece
    below: Array


@dataclass(frozen=True)
class Piece:
    rows: Rows
    elsewhere: dict[str, Elsewhere] | None = None

    def around(self, column: str, ranked: Ranked) -> Elsewhere | None:
        if self.elsewhere is None:
            return None
        rest = self.elsewhere[column]
        return Elsewhere(rest.above[ranked.groups], rest.tied[ranked.groups], rest.below[ranked.groups])


def pieces(parts: Iterable[Rows], size: int, groups: GroupCounts, scratch: Scratch, budget: Budget) -> Iterator[Piece]:
    """`parts` hold about `size` rows with `score`, `positive` and the group columns. Pieces come highest first."""
    if size <= budget.rows_at_once:
        if whole := [rows for rows in parts if length(rows)]:
            yield Piece(concat(whole))
        return
    # A piece costs time for each group and each run, so it grows with their number.
    piece_rows = min(budget.whole_rows, max(budget.piece_rows, 8 * max(groups.values()), size // 400))
    runs, samples = Spool(scratch), []
    totals = {column: np.zeros((count, 2)) for column, count in groups.items()}
    stride = max(1, piece_rows**2 // (8 * size))
    merged = _batched(parts, min(piece_rows, budget.whole_rows))
    for run, census in in_threads(lambda rows: (by_score(rows), _census([rows], groups)), merged, budget.threads):
        runs.add(run)
        samples.append(run["score"][stride // 2 :: stride].copy())
        totals = {column: totals[column] + census[column] for column in groups}
    above = {column: np.zeros_like(total) for column, total in totals.items()}
    for spans in _ranges(list(runs.chunks), np.concatenate([np.empty(0), *samples]), piece_rows // stride):
        whole_range = sum(stop - start for _, start, stop in spans) <= 2 * piece_rows
        batches = [concat(list(_loaded(spans)))] if whole_range else _batched(_loaded(spans), piece_rows)
        inside = _census(batches if whole_range else _loaded(spans), groups)
        for rows in batches:
            own = inside if whole_range else _census([rows], groups)
            yield Piece(
                rows,
                {
                    column: Elsewhere(
                        above[column],
                        inside[column] - own[column],
                        np.maximum(totals[column] - above[column] - inside[column], 0),
                    )
                    for column in groups
                },
            )
        above = {column: above[column] + inside[column] for column in groups}
    runs.clear()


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
    census = {column: np.zeros((count, 2)) for column, count in groups.items()}
    for rows in parts:
        for column, count in groups.items():
            cell = rows[column].astype(np.min_scalar_type(2 * count)) * 2 + rows["positive"]
            census[column] += np.bincount(cell, rows.get("weight"), 2 * count).reshape(count, 2)
    return census
