"""The sums of a model of several classes: one confusion matrix, and one sweep for each class against the rest."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from msgspec.structs import replace

from scorewatch.arrays import Array, sums_where_filled
from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Settings
from scorewatch.kernel.columns import Columns, Request, gather, keep, length
from scorewatch.kernel.losses import multiclass_losses
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import Piece, pieces
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.sweep import RANKING_SUMS, Sweep
from scorewatch.kernel.totals import ADD, KEY, GroupTotals, KeyedTotals
from scorewatch.rows import HIGHEST_SCORE, PREDICTED_CLASS, score_column
from scorewatch.spool import Chunk

SUM_TOLERANCE = 1e-3  # probabilities that were rounded to four places still pass as summing to 1
LOSS_SUMS = {"log_loss": ADD, "brier": ADD, "off_sum": ADD}
CELL_SUMS = {"cell": KEY, "n": ADD, "weight": ADD, "squares": ADD}
CLASS_SUMS = RANKING_SUMS | {"balanced_pairs": ADD}


def with_prediction(rows: Columns, settings: Settings) -> Columns:
    """Add each row's predicted class, the first on a tie, and that class's score."""
    best = rows[score_column(0)].copy()
    predicted = np.zeros(len(best), np.int16)
    for number in range(1, len(settings.classes)):
        score = rows[score_column(number)]
        np.maximum(predicted, (score > best) * np.int16(number), out=predicted)
        np.maximum(best, score, out=best)
    return rows | {PREDICTED_CLASS: predicted, HIGHEST_SCORE: best}


def sums(batches: Iterable[Columns], request: Request) -> dict[str, Columns]:
    """`groups`, the occupied cells of `confusion`, and `classes`, from rows `with_prediction`."""
    groups, classes, budget = len(request.groups), len(request.settings.classes), request.budget
    losses, cells = GroupTotals(groups, LOSS_SUMS), KeyedTotals(CELL_SUMS, lambda counts: counts["cell"])
    chunks = []
    for rows, own_cells, own_losses in in_threads(partial(_count, request), batches, budget.threads):
        if length(rows):
            chunks.append(request.scratch.hold(rows))
            cells.add(own_cells)
            losses.add(np.arange(groups), own_losses)
    confusion = cells.columns()
    place = np.unravel_index(confusion.pop("cell"), (groups, classes, classes))
    confusion |= {name: part.astype(np.uint32) for name, part in zip(("group", "actual", "predicted"), place)}
    support = np.bincount(place[0] * classes + place[1], confusion["weight"], groups * classes)
    # Few rows sweep their classes side by side; many share out each class's pieces.
    together = budget.threads if sum(chunk.size for chunk in chunks) <= budget.whole_rows else 1
    shared = replace(request, budget=Budget(budget.threads // together, budget.memory // together))
    swept = list(in_threads(partial(_against_the_rest, chunks, shared, support), range(classes), together))
    ranking = {name: np.column_stack([one[name] for one in swept]).ravel() for name in swept[0]}
    ranking["position"] = np.tile(np.arange(classes, dtype=np.uint32), groups)
    return {"groups": losses.columns(), "confusion": confusion, "classes": ranking}


def _count(request: Request, batch: Columns) -> tuple[Columns, list[Columns], Columns]:
    """The labelled rows, their confusion cells, and their losses in each group."""
    classes = len(request.settings.classes)
    names = list(map(score_column, range(classes)))
    rows = keep(request.select(batch, "label", PREDICTED_CLASS, *names), batch["label"] >= 0)
    label, weight = rows["label"], rows.get("weight")
    cell = label.astype(np.int64) * classes + rows.pop(PREDICTED_CLASS)
    cells, weights = [], [] if weight is None else [weight, weight**2]
    for column, offset in request.groups.offsets.items():
        key = rows[column].astype(np.int64) * classes**2 + cell
        keys, (n, *masses) = sums_where_filled(key, request.groups.sizes[column] * classes**2, *weights)
        cells.append(dict(zip(CELL_SUMS, (keys + offset * classes**2, n, *(masses or [n, n])))))
    if request.settings.raw:
        return rows, cells, {}
    scores = [rows[name] for name in names]
    losses = multiclass_losses(scores, label)
    if weight is not None:
        losses = {name: loss * weight for name, loss in losses.items()}
    losses["off_sum"] = np.abs(sum(scores) - 1) > SUM_TOLERANCE
    return rows, cells, dict(zip(losses, request.sums_by_group(rows, *losses.values())[1:]))


def _against_the_rest(chunks: list[Chunk], request: Request, support: Array, number: int) -> Columns:
    """One class's ranking sums. `support` is the weight of each class in each group, flattened."""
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
