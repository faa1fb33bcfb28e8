"""Two models on the same rows: the sums behind each metric's difference, and behind its variance."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from scorewatch.arrays import Array, sums_at
from scorewatch.budget import Result, in_threads
from scorewatch.config.settings import Settings
from scorewatch.kernel.columns import Columns, Request, drained, keep, length
from scorewatch.kernel.confusion import has_score
from scorewatch.kernel.cuts import FLOAT_WIDTHS, as_stored
from scorewatch.kernel.losses import multiclass_losses, two_class_losses
from scorewatch.kernel.multiclass import with_prediction
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import Piece, pieces
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.sweep import Sweep
from scorewatch.kernel.totals import ADD, GroupTotals
from scorewatch.rows import OTHER, PREDICTED_CLASS, Groups, score_column
from scorewatch.spool import Chunk

PAIRED_SUMS = dict.fromkeys(
    ("n", "weight", "squares", "a", "b", "difference", "square_difference", "a_better", "b_better"), ADD
)
Found = tuple[str, Array, Columns]  # a metric, some groups, and their sums


def sums(batches: Iterable[Columns], request: Request, versus: Settings) -> dict[str, Columns]:
    """PAIRED_SUMS for each metric that both models have. `a` and `b` add up what each row adds to that metric.

    For `roc_auc` that is the row's placement, and a group has two rows: its negatives', then its positives'.
    """
    groups, settings = request.groups, request.settings

    def scored(rows: Columns) -> tuple[Columns, list[Found]]:
        a, b = _sides(rows)
        found = _of_groups(rows, groups, {"accuracy": _right(a, settings)}, {"accuracy": _right(b, versus)})
        if settings.kind.logged or versus.kind.logged:  # the rest is of the pairs in which both have a score
            rows = keep(rows, has_score(a) & has_score(b))
            a, b = _sides(rows)
        if length(rows) and not (settings.raw or versus.raw):
            found += _of_groups(rows, groups, _losses(a, settings), _losses(b, versus))
        return rows, found

    totals = defaultdict[str, GroupTotals](partial(GroupTotals, len(groups), PAIRED_SUMS))
    ranked = deque[Chunk]()
    for rows, found in in_threads(scored, batches, request.budget.threads):
        for metric, present, own in found:
            totals[metric].add(present, own)
        if length(rows) and not settings.kind.several_classes:
            pairs = request.select(rows, "score", OTHER + "score") | {"positive": rows["label"] == 1}
            ranked.append(request.scratch.hold(pairs))
    placements = {"roc_auc": _placement_sums(ranked, request)} if ranked else {}
    return placements | {metric: total.columns() for metric, total in totals.items()}


def _sides(pairs: Columns) -> tuple[Columns, Columns]:
    """Each model's own columns, with the label that they share."""
    other = {name.removeprefix(OTHER): values for name, values in pairs.items() if name.startswith(OTHER)}
    return pairs, other | {"label": pairs["label"]}


def _right(rows: Columns, settings: Settings) -> Array:
    """Whether each row's predicted class is its label."""
    if settings.kind.logged:
        predicted = rows["prediction"]
    elif settings.kind.several_classes:
        predicted = with_prediction(rows, settings)[PREDICTED_CLASS]
    else:
        cuts = np.zeros(max(FLOAT_WIDTHS) + 1)
        for bits in FLOAT_WIDTHS:
            cuts[bits] = as_stored(np.array([settings.cutoff]), bits)[0]
        predicted = rows["score"] > cuts.take(rows["score_bits"])
    right: Array = predicted == rows["label"]
    return right


def _losses(rows: Columns, settings: Settings) -> Columns:
    if settings.kind.several_classes:
        return multiclass_losses([rows[score_column(number)] for number in range(len(settings.classes))], rows["label"])
    return two_class_losses(rows["score"], rows["label"] == 1)


def _of_groups(rows: Columns, groups: Groups, a: Columns, b: Columns) -> list[Found]:
    """The sums of each metric, given what each row adds to it under either model."""
    found = []
    for metric in a:
        for column, size in groups.sizes.items():
            own = _sums(a[metric], b[metric], rows[column], size, rows.get("weight"))
            found.append((metric, np.arange(size) + groups.offsets[column], own))
    return found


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
