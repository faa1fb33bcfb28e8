"""The sums of a two-class model: every piece is sorted once, and swept once for each slicing."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from scorewatch.arrays import Array
from scorewatch.budget import in_threads
from scorewatch.kernel.bins import bin_counts, bin_numbers, bin_totals, unlabelled_bins, with_edges
from scorewatch.kernel.columns import Columns, Request, drained, keep, length
from scorewatch.kernel.confusion import Confusion, has_score
from scorewatch.kernel.cuts import float_widths
from scorewatch.kernel.means import CELLS, ScoreRanges, mean_sums
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import Piece, pieces
from scorewatch.kernel.refining import Sorted, refined
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.sweep import SWEEP_SUMS, Sweep, negative_precision_sum
from scorewatch.kernel.totals import ADD, MAX, GroupTotals, KeyedTotals, merged_by_key
from scorewatch.rows import UNLABELLED
from scorewatch.score_bins import score_edges
from scorewatch.spool import Chunk

OWN_SUMS = {"graded": MAX, "negative_precision_sum": ADD}


class _Swept(NamedTuple):
    sums: list[tuple[Array, Columns]]  # some groups, and their sums
    bins: list[Columns]
    whole_groups: bool  # no other piece has rows of these groups
    rows: Sequence[Chunk]  # with detail: the piece's rows in score order, or the runs that it was cut from


def sums(batches: Iterable[Columns], request: Request) -> dict[str, Columns]:
    """`groups` and, with detail, `bins`, `classes`, `confusion` and any `thresholds`."""
    settings, bins = request.settings, bin_totals()
    decided = Confusion(request, classes=2) if settings.kind.logged else None
    chunks, score_bits, waiting = _set_aside(_scored(batches, decided) if decided else batches, request, bins)
    thresholds = sorted(set(settings.thresholds)) if request.detail else []
    ranges = ScoreRanges(settings.cutoff, thresholds, score_bits)
    totals = GroupTotals(len(request.groups), ranges.declared | SWEEP_SUMS | OWN_SUMS)
    held: dict[int, Sorted] = {}
    for swept in in_threads(
        partial(_sweep, request, ranges), _pieces(chunks, request, score_bits), request.budget.threads
    ):
        for groups, own in swept.sums:
            totals.add(groups, own)
        held |= {id(chunk): Sorted(chunk, score_bits, labelled=True) for chunk in swept.rows}
        # Scores of two widths can take turns around a bin's edge, so that one group has that bin twice.
        bins.add(swept.bins, may_repeat=not swept.whole_groups or len(score_bits) > 1)
    totals.sums["graded"] = totals.sums["graded"].take(request.groups.names["unit"].to_numpy())
    tn, fn, fp, tp = totals.sums["confusion"].T
    scored = {"scored_positives": tp + fn, "scored_negatives": tn + fp}
    found = {}
    if request.detail:
        fixed = with_edges(bins.columns(), score_edges(settings.raw))
        found["bins"] = refined(fixed, [*held.values(), *waiting], _for_refining(totals.sums, waiting), request)
    if decided:
        totals.sums |= decided.of_two_classes()
    if thresholds:
        cells = totals.sums.pop("at_thresholds").reshape(-1, len(CELLS))
        found["thresholds"] = _long(len(request.groups), threshold=thresholds) | dict(zip(CELLS, cells.T))
    if request.detail:
        found |= _of_each_class(totals.sums | scored)
    return found | {"groups": totals.columns() | scored}


def _for_refining(totals: Columns, waiting: list[Sorted]) -> Columns:
    tn, fn, fp, tp = totals["row_confusion"].T
    unlabelled = np.zeros(len(tn))
    for part in waiting:
        counts = np.bincount(part.rows.load(["unit"])["unit"])
        unlabelled[: len(counts)] += counts
    rows = {"negative_rows": tn + fp, "positive_rows": tp + fn, "unlabelled_rows": unlabelled}
    return rows | {"ordered_pairs": totals["ordered_pairs"]}


def _scored(batches: Iterable[Columns], decided: Confusion) -> Iterator[Columns]:
    """Count every decision, and pass on the rows that have a score."""
    for batch in batches:
        decided.add(decided.count(batch))
        if (scored := has_score(batch)).any():
            yield keep(batch, scored)


def _set_aside(
    batches: Iterable[Columns], request: Request, bins: KeyedTotals
) -> tuple[deque[Chunk], set[int], list[Sorted]]:
    """Hold the labelled rows, and count the others' bins. Also gives the former's float widths, and those others."""

    def split(batch: Columns) -> tuple[Columns, list[Sorted], list[Columns]]:
        label = batch["label"]
        rows = request.select(batch, "score", "score_bits") | {"positive": label == 1}
        if not (request.detail and (label == UNLABELLED).any()):
            return keep(rows, label >= 0), [], []
        unlabelled, widths, counts = unlabelled_bins(keep(rows, label == UNLABELLED), request)
        return keep(rows, label >= 0), [Sorted(request.scratch.hold(unlabelled), widths, labelled=False)], counts

    chunks, score_bits, waiting = deque[Chunk](), set[int](), list[Sorted]()
    for labelled, unlabelled, counts in in_threads(split, batches, request.budget.threads):
        bins.add(counts, may_repeat=bool(counts))
        waiting += unlabelled
        if length(labelled):
            chunks.append(request.scratch.hold(labelled))
            score_bits |= float_widths(labelled)
    return chunks, score_bits, waiting


def _pieces(chunks: deque[Chunk], request: Request, score_bits: set[int]) -> Iterator[Piece]:
    for part in _whole_units(chunks, request.budget.piece_rows):
        names = [name for name in part[0].columns if name != "score_bits" or len(score_bits) > 1]
        size = sum(chunk.size for chunk in part)
        yield from pieces(drained(part, names), size, request.groups.sizes, request.scratch, request.budget)


def _whole_units(chunks: deque[Chunk], rows: int) -> Iterator[deque[Chunk]]:
    """Parts of about that many rows, or more to keep a unit whole. Each can be swept alone, with one sort fewer."""
    units = [(int(unit.min()), int(unit.max())) for unit in (chunk.load(["unit"])["unit"] for chunk in chunks)]
    least_to_come = list(itertools.accumulate((low for low, _ in reversed(units)), min))[::-1]
    part, size, highest = deque[Chunk](), 0, -1
    for (_, high), least in zip(units, least_to_come):
        if highest < least and size and size + chunks[0].size > rows:
            yield part
            part, size = deque(), 0
        size, highest = size + chunks[0].size, max(highest, high)
        part.append(chunks.popleft())
    if part:
        yield part


def _sweep(request: Request, ranges: ScoreRanges, piece: Piece) -> _Swept:
    rows, offsets, raw = by_score(piece.rows), request.groups.offsets, request.settings.raw
    piece.rows.clear()  # so that the sweep reuses their memory
    kept = piece.runs or [request.scratch.hold(rows)] if request.detail else []
    swept = _Swept([], [], piece.outside is None, kept)
    sliced = dict(list(request.groups.sizes.items())[1:]) or request.groups.sizes
    for column, groups, means in mean_sums(rows, sliced, ranges, raw):
        if not swept.sums and column != "unit":  # any slicing's groups add up to their units
            unit = request.groups.names["unit"].to_numpy().take(groups + offsets[column]).astype(np.intp)
            swept.sums.append((np.flatnonzero(np.bincount(unit)), merged_by_key(unit, means, ranges.declared)))
        swept.sums.append((groups + offsets[column], means))
    if request.detail:
        rows["bin"] = bin_numbers(rows, raw, ranges.score_bits)
    for column, ranked in Ranked.each(rows, offsets):
        outside = piece.around(column, ranked)
        own = Sweep(ranked, outside).all_sums()
        if column == "unit":
            own["graded"] = _graded(ranked)
        if request.detail:
            own["negative_precision_sum"] = negative_precision_sum(ranked, outside)
            swept.bins.append(bin_counts(ranked, offsets[column], labelled=True))
        swept.sums.append((ranked.groups + offsets[column], own))
    return swept


def _graded(ranked: Ranked) -> Array:
    """Whether each group has a score other than 0 and 1. Its highest mostly tells."""
    graded: Array = ~np.isin(ranked.score.take(ranked.starts[:-1]), (0, 1))
    if graded.all():
        return graded
    return np.logical_or.reduceat((ranked.score != 0) & (ranked.score != 1), ranked.starts[:-1])


def _of_each_class(totals: Columns) -> dict[str, Columns]:
    cells = totals["confusion"]
    # Seen from the negative class, the matrix is turned half a circle.
    both_ways = np.stack([cells[:, ::-1], cells], axis=1).reshape(-1, len(CELLS))
    scored = np.column_stack([totals["scored_negatives"], totals["scored_positives"]])
    classes = {
        **_long(len(cells), position=[0, 1]),
        **dict(zip(CELLS, both_ways.T)),
        "scored_positives": scored.ravel(),
        "scored_negatives": scored[:, ::-1].ravel(),
        "ordered_pairs": totals["ordered_pairs"].repeat(2),
        "precision_sum": np.column_stack([totals["negative_precision_sum"], totals["precision_sum"]]).ravel(),
    }
    confusion = _long(len(cells), actual=[0, 1, 0, 1], predicted=[0, 0, 1, 1])
    confusion |= {"n": totals["row_confusion"].ravel(), "weight": cells.ravel()}
    return {"classes": classes, "confusion": confusion}


def _long(groups: int, **keys: list[float] | list[int]) -> Columns:
    """The keys of a table that has the same few rows for every group."""
    each = len(next(iter(keys.values())))
    tiled = {name: np.tile(values, groups) for name, values in keys.items()}
    return {"group": np.arange(groups, dtype=np.uint32).repeat(each), **tiled}
