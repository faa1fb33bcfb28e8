"""The sums of a model of several classes: one confusion matrix, and one sweep for each class against the rest."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from msgspec.structs import replace

from scorewatch.arrays import Array
from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Settings
from scorewatch.kernel.columns import Columns, Request, gather, keep, length
from scorewatch.kernel.confusion import Confusion, has_score
from scorewatch.kernel.losses import multiclass_losses
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import Piece, pieces
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.sweep import RANKING_SUMS, Sweep
from scorewatch.kernel.totals import ADD, GroupTotals
from scorewatch.rows import HIGHEST_SCORE, PREDICTED_CLASS, score_column
from scorewatch.spool import Chunk

SUM_TOLERANCE = 1e-3  # probabilities that were rounded to four places still pass as summing to 1
LOSS_SUMS = {"log_loss": ADD, "brier": ADD, "off_sum": ADD}
CLASS_SUMS = RANKING_SUMS | {"balanced_pairs": ADD}


def with_prediction(rows: Columns, settings: Settings) -> Columns:
    """Add each row's highest score and, unless it has one, its predicted class: that score's, the first on a tie."""
    if score_column(0) not in rows:
        return rows
    best = rows[score_column(0)].copy()
    predicted = np.zeros(len(best), np.int16)
    for number in range(1, len(settings.classes)):
        score = rows[score_column(number)]
        np.maximum(predicted, (score > best) * np.int16(number), out=predicted)
        np.maximum(best, score, out=best)
    return {PREDICTED_CLASS: predicted} | rows | {HIGHEST_SCORE: best}


def sums(batches: Iterable[Columns], request: Request) -> dict[str, Columns]:
    """`groups`, the occupied cells of `confusion`, and `classes`, from rows `with_prediction`."""
    groups, classes, budget = len(request.groups), len(request.settings.classes), request.budget
    losses, cells, scored_cells = (
        GroupTotals(groups, LOSS_SUMS),
        Confusion(request, classes),
        Confusion(request, classes),
    )

    def count(batch: Columns) -> tuple[list[Columns], list[Columns], Columns, Columns]:
        scored = keep(batch, has_score(batch)) if request.settings.kind.logged else batch
        counted = cells.count(batch)
        return counted, counted if scored is batch else cells.count(scored), *_with_losses(request, scored)

    chunks = []
    for own_cells, own_scored_cells, rows, own_losses in in_threads(count, batches, budget.threads):
        cells.add(own_cells)
        scored_cells.add(own_scored_cells)
        if length(rows):
            chunks.append(request.scratch.hold(rows))
            losses.add(np.arange(groups), own_losses)
    scored = scored_cells.columns()
    support = np.bincount(
        scored["group"].astype(np.int64) * classes + scored["actual"], scored["weight"], groups * classes
    )
    # Few rows sweep their classes side by side; many share out each class's pieces.
    together = budget.threads if sum(chunk.size for chunk in chunks) <= budget.whole_rows else 1
    shared = replace(request, budget=Budget(budget.threads // together, budget.memory // together))
    swept = list(in_threads(partial(_against_the_rest, chunks, shared, support), range(classes), together))
    ranking = {name: np.column_stack([one[name] for one in swept]).ravel() for name in swept[0]}
    ranking["position"] = np.tile(np.arange(classes, dtype=np.uint32), groups)
    ranking["scored_positives"] = support.astype(float)
    return {"groups": losses.columns(), "confusion": cells.columns(), "classes": ranking}


def _with_losses(request: Request, scored: Columns) -> tuple[Columns, Columns]:
    """The labelled rows, and their losses in each group."""
    names = list(map(score_column, range(len(request.settings.classes))))
    rows = keep(request.select(scored, "label", *names), scored["label"] >= 0)
    if request.settings.raw or not length(rows):
        return rows, {}
    scores = [rows[name] for name in names]
    losses = multiclass_losses(scores, rows["label"])
    if "weight" in rows:
        losses = {name: loss * rows["weight"] for name, loss in losses.items()}
    losses["off_sum"] = np.abs(sum(scores) - 1) > SUM_TOLERANCE
    return rows, dict(zip(losses, request.sums_by_group(rows, *losses.values())[1:]))


def _against_the_rest(chunks: list[Chunk], request: Request, support: Array, number: int) -> Columns:
    """One class's ranking sums. `support` is the scored weight of each class in each group, flattened."""
    own, groups, classes = score_column(number), request.groups, len(request.settings.classes)
    share = 1 / np.where(support > 0, support, np.inf)

    def two_class(chunk: Chunk) -> Columns:
        rows = chunk.load(name for name in (own, "label", "weight", *groups.sizes) if name in chunk.columns)
        return {"score": rows.pop(own), "positive": rows["label"] == number, **rows}

    def sweep_piece(piece: Piece) -> list[tuple[Array, Columns]]:
        swept = []
        for column, ranked in Ranked.each(by_score(piece.rows), groups.sizes):
            sweep, present = Sweep(ranked, piece.around(column, ranked)), ranked.groups + groups.offsets[column]
            # Hand and Till's mean over the other classes is one AUC in which each of them weighs 1.
            place = np.repeat(present * classes, np.diff(ranked.starts))
            place += ranked.column("label")
            balanced = gather(share, place)
            _, tied, gap = sweep.steps.masses(balanced if ranked.weight is None else balanced * ranked.weight)
            swept.append((present, sweep.ranking_sums() | {"balanced_pairs": sweep.ordered_pairs(tied, gap)}))
        return swept

    totals, size = GroupTotals(len(groups), CLASS_SUMS), sum(chunk.size for chunk in chunks)
    parts = pieces(map(two_class, chunks), size, groups.sizes, request.scratch, request.budget)
    for swept in in_threads(sweep_piece, parts, request.budget.threads):
        for present, found in swept:
            totals.add(present, found)
    return totals.columns()
