"""Two models on the same rows: the sums behind each metric's difference, and behind its variance."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from scorewatch.arrays import Array, sums_at
from scorewatch.budget import Result, in_threads
from scorewatch.config.settings import Settings, TaskKind
from scorewatch.kernel.columns import Columns, Request, drained
from scorewatch.kernel.cuts import FLOAT_WIDTHS, as_stored
from scorewatch.kernel.losses import multiclass_losses, two_class_losses
from scorewatch.kernel.multiclass import with_prediction
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import Piece, pieces
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.sweep import Sweep
from scorewatch.kernel.totals import ADD, GroupTotals
from scorewatch.rows import OTHER, PREDICTED_CLASS, score_column
from scorewatch.spool import Chunk

PAIRED_SUMS = dict.fromkeys(
    ("n", "weight", "squares", "a", "b", "difference", "square_difference", "a_better", "b_better"), ADD
)
Found = tuple[str, Array, Columns]  # a metric, some groups, and their sums


def sums(batches: Iterable[Columns], request: Request, versus: Settings) -> dict[str, Columns]:
    """PAIRED_SUMS for each metric that both models have. `a` and `b` add up what each row adds to that metric.

    For `roc_auc` that is the row's placement, and a group has two rows: its negatives', then its positives'.
    """
    groups, outcomes = request.groups, _OUTCOMES[request.settings.kind]

    def scored(rows: Columns) -> tuple[Columns, list[Found]]:
        other = rows | {name.removeprefix(OTHER): rows[name] for name in rows if name.startswith(OTHER)}
        a, b = outcomes(rows, request.settings), outcomes(other, versus)
        found = []
        for metric in a.keys() & b.keys():
            for column, size in groups.sizes.items():
                own = _sums(a[metric], b[metric], rows[column], size, rows.get("weight"))
                found.append((metric, np.arange(size) + groups.offsets[column], own))
        return rows, found

    totals = defaultdict[str, GroupTotals](partial(GroupTotals, len(groups), PAIRED_SUMS))
    ranked = deque[Chunk]()
    for rows, found in in_threads(scored, batches, request.budget.threads):
        for metric, present, own in found:
            totals[metric].add(present, own)
        if "score" in rows:
            pairs = request.select(rows, "score", OTHER + "score") | {"positive": rows["label"] == 1}
            ranked.append(request.scratch.hold(pairs))
    placements = {"roc_auc": _placement_sums(ranked, request)} if ranked else {}
    return placements | {metric: total.columns() for metric, total in totals.items()}


def _two_class_outcomes(rows: Columns, settings: Settings) -> Columns:
    score, positive = rows["score"], rows["label"] == 1
    cuts = np.zeros(max(FLOAT_WIDTHS) + 1)
    for bits in FLOAT_WIDTHS:
        cuts[bits] = as_stored(np.array([settings.cutoff]), bits)[0]
    right = (score > cuts.take(rows["score_bits"])) == positive
    return {"accuracy": right} | ({} if settings.raw else two_class_losses(score, positive))


def _multiclass_outcomes(rows: Columns, settings: Settings) -> Columns:
    scores = [rows[score_column(number)] for number in range(len(settings.classes))]
    right = with_prediction(rows, settings)[PREDICTED_CLASS] == rows["label"]
    return {"accuracy": right} | ({} if settings.raw else multiclass_losses(scores, rows["label"]))


_OUTCOMES = {TaskKind.BINARY: _two_class_outcomes, TaskKind.MULTICLASS: _multiclass_outcomes}


def _sums(a: Array, b: Array, group: Array, count: int, weight: Array | None) -> Columns:
    difference = np.subtract(a, b, dtype=float)
    terms = {"a": a, "b": b, "difference": difference, "square_difference": difference**2}
    if weight is not None:
        square = weight**2
        terms = {name: term * by for (name, term), by in zip(terms.items(), (weight, weight, square, square))}
        terms |= {"weight": weight, "squares": square}
    elif a.dtype == bool:
        terms |= {"a_better": difference > 0, "b_better": difference < 0}
    if count == 1:
        n, *added = np.array([[len(group)], *([term.sum()] for term in terms.values())], float)
    else:
        n, *added = sums_at(group, count, *terms.values())
    return {"n": n, "weight": n, "squares": n} | dict(zip(terms, added))


def _placement_sums(pairs: deque[Chunk], request: Request) -> Columns:
    """DeLong's test needs each row's placement under both models.

    So one sweep writes the first model's beside each row, and a second sweep, in the other model's order, compares.
    """
    groups, size = request.groups, sum(chunk.size for chunk in pairs)

    def placements(piece: Piece, rows: Columns, column: str) -> Array:
        ranked = Ranked.of(rows, column)
        won = Sweep(ranked, piece.around(column, ranked)).pairs_won()
        if ranked.order is not None:
            won[ranked.order] = won.copy()
        return won

    def first(piece: Piece) -> Columns:
        rows = by_score(piece.rows)
        rows |= {f"won {column}": placements(piece, rows, column) for column in groups.sizes}
        rows["score"] = rows.pop(OTHER + "score")
        return rows

    def second(piece: Piece) -> dict[str, Columns]:
        rows, found = by_score(piece.rows), {}
        for column, count in groups.sizes.items():
            stratum = rows[column].astype(np.int64) * 2 + rows["positive"]
            won = placements(piece, rows, column)
            found[column] = _sums(rows[f"won {column}"], won, stratum, 2 * count, rows.get("weight"))
        return found

    def swept(work: Callable[[Piece], Result], chunks: deque[Chunk]) -> Iterator[Result]:
        parts = pieces(drained(chunks), size, groups.sizes, request.scratch, request.budget)
        return in_threads(work, parts, request.budget.threads)

    totals = GroupTotals(2 * len(groups), PAIRED_SUMS)
    for found in swept(second, deque(map(request.scratch.hold, swept(first, pairs)))):
        for column, own in found.items():
            totals.add(np.arange(2 * groups.sizes[column]) + 2 * groups.offsets[column], own)
    return totals.columns() | {"group": np.arange(len(groups), dtype=np.uint32).repeat(2)}
