"""Evaluate a model of several classes: one confusion matrix, and one sweep for each class against the rest."""

from functools import partial

import numpy as np

from scorewatch.budget import Budget, in_threads
from scorewatch.metrics import intervals, notes
from scorewatch.metrics.adding import sums_where_filled
from scorewatch.metrics.evaluation import Sample, Tables, class_table, row_counts
from scorewatch.metrics.losses import multiclass_losses
from scorewatch.metrics.order import Ranked, gather
from scorewatch.metrics.pieces import Piece, pieces
from scorewatch.metrics.ranking import Sweep
from scorewatch.metrics.sorting import by_score
from scorewatch.metrics.tally import Sums, Tally, by_key
from scorewatch.rows import Array, Chunk, Rows, concat, keep
from scorewatch.sheets import Coded, Sheet, Text, numbers, text

SUM_TOLERANCE = 1e-3
CLASSES_NAMED = 5  # in one note
MASSES = ("n", "weight", "square")  # of a cell of the confusion matrix
AVERAGED = ("precision", "recall", "f1", "roc_auc", "average_precision")


def score_column(number: int) -> str:
    return f"score:{number}"


def most_probable(rows: Rows, classes: int) -> tuple[Array, Array]:
    """Each row's predicted class, the first on a tie, and its score."""
    best = rows[score_column(0)].copy()
    predicted = np.zeros(len(best), np.int16)
    for number in range(1, classes):
        score = rows[score_column(number)]
        np.maximum(predicted, (score > best) * np.int16(number), out=predicted)
        np.maximum(best, score, out=best)
    return predicted, best


def evaluate(sample: Sample) -> Tables:
    classes, groups = len(sample.settings.classes), sample.group_count
    sums = {name: np.zeros(groups) for name in ("log_loss", "brier", "off_sum")}
    cells = [{"cell": np.empty(0, np.int64), **dict.fromkeys(MASSES, np.empty(0))}]
    for counted, losses in in_threads(partial(_count, sample), sample.spool.chunks, sample.budget.threads):
        cells = [_added([*cells, *counted])] if len(cells) > 100 else [*cells, *counted]
        sums = {name: sums[name] + losses.get(name, 0) for name in sums}
    confusion = _added(cells)
    place = np.unravel_index(confusion.pop("cell"), (groups, classes, classes))
    confusion |= dict(zip(("group", "actual", "predicted"), place))
    support = _grid(confusion, "actual", "weight", groups, classes)
    # Small samples sweep their classes side by side; a large one shares out each class's pieces.
    together = sample.budget.threads if sample.spool.size <= sample.budget.whole_rows else 1
    budget = Budget(sample.budget.threads // together, sample.budget.memory // together)
    swept = list(in_threads(partial(_against_the_rest, sample, support, budget), range(classes), together))
    ranking = {name: np.column_stack([one[name] for one in swept]) for name in swept[0]}
    with np.errstate(divide="ignore", invalid="ignore"):
        rest = _others(support)
        present = (support > 0).sum(axis=1)
        per_class = {
            "roc_auc": np.minimum(ranking["ordered_pairs"] / np.where(support * rest > 0, support * rest, np.nan), 1),
            "average_precision": np.minimum(ranking["precision_sum"] / support, 1),
        }
        weight = support.sum(axis=1) * (np.nan if sample.settings.raw else 1)
        pair_sum = np.nansum(ranking["balanced_pairs"] / support, axis=1)
        overall = {
            "roc_auc_ovo": np.minimum(pair_sum / np.where(present > 1, present * (present - 1), np.nan), 1),
            "log_loss": sums["log_loss"] / weight,
            "brier": sums["brier"] / weight,
        }
    tables = tables_of(confusion, list(sample.settings.classes), sample.left_out(), per_class)
    more = notes.notes({notes.OFF_SUM: sums["off_sum"] > 0, notes.RAW: np.full(groups, sample.settings.raw)})
    tables["metrics"] |= {**overall, "note": notes.joined(text(tables["metrics"], "note"), more)}
    return tables


def _added(cells: list[Rows]) -> Rows:
    together = concat(cells)
    return by_key(together["cell"], together, cell=np.maximum)


def _grid(confusion: Rows, side: str, value: str, groups: int, classes: int) -> Array:
    place = confusion["group"].astype(np.int64) * classes + confusion[side]
    return np.bincount(place, confusion[value], groups * classes).astype(float).reshape(groups, classes)


def _others(grid: Array) -> Array:
    others: Array = np.maximum(grid.sum(axis=1, keepdims=True) - grid, 0)
    return others


def _count(sample: Sample, chunk: Chunk) -> tuple[list[Rows], Sums]:
    rows = chunk.load()
    rows = keep(rows, rows["label"] >= 0)
    classes, label, weight = len(sample.settings.classes), rows["label"], rows.get("weight")
    cell = label.astype(np.int64) * classes + most_probable(rows, classes)[0]
    cells, weights = [], [] if weight is None else [weight, weight**2]
    for column, offset in sample.offsets.items():
        key = rows[column].astype(np.int64) * classes**2 + cell
        keys, (n, *masses) = sums_where_filled(key, sample.groups[column] * classes**2, *weights)
        cells.append({"cell": keys + offset * classes**2, **dict(zip(MASSES, (n, *(masses or [n, n]))))})
    if sample.settings.raw:
        return cells, {}
    scores = [rows[score_column(number)] for number in range(classes)]
    losses = {
        name: loss if weight is None else loss * weight for name, loss in multiclass_losses(scores, label).items()
    }
    losses["off_sum"] = np.abs(sum(scores) - 1) > SUM_TOLERANCE
    return cells, dict(zip(losses, sample.count(rows, *losses.values())[1:]))


def _against_the_rest(sample: Sample, support: Array, budget: Budget, number: int) -> Sums:
    def two_class(chunk: Chunk) -> Rows:
        rows = chunk.load(name for name in (own, "label", "weight", *sample.groups) if name in chunk.columns)
        rows = keep(rows, rows["label"] >= 0)
        return {"score": rows.pop(own), "positive": rows["label"] == number, **rows}

    def sweep_piece(piece: Piece) -> list[tuple[Array, Sums]]:
        rows, swept = by_score(piece.rows), []
        for column, ranked in Ranked.each(rows, sample.offsets):
            sweep, offset = Sweep(ranked, piece.around(column, ranked)), sample.offsets[column]
            # Hand and Till's mean over the other classes is one AUC in which each of them weighs 1.
            place = np.repeat((ranked.groups + offset) * support.shape[1], np.diff(ranked.starts))
            place += ranked.column("label")
            balanced = gather(share, place)
            _, tied, gap = sweep.steps.masses(balanced if ranked.weight is None else balanced * ranked.weight)
            swept.append(
                (ranked.groups + offset, sweep.ranking_sums() | {"balanced_pairs": sweep.ordered_pairs(tied, gap)})
            )
        return swept

    own = score_column(number)
    share = 1 / np.where(support > 0, support, np.inf).ravel()
    tally = Tally(sample.group_count, ordered_pairs=(), precision_sum=(), balanced_pairs=())
    parts = pieces(map(two_class, sample.spool.chunks), sample.spool.size, sample.groups, sample.spool.scratch, budget)
    for swept in in_threads(sweep_piece, parts, budget.threads):
        for groups, sums in swept:
            tally.add(groups, sums)
    return tally.sums


def tables_of(confusion: Rows, names: list[str], left_out: dict[str, Array], ranking: Sums) -> Tables:
    """Everything that follows from the confusion counts and each class's [group, class] ranking figures."""
    groups, classes = len(left_out["n_invalid"]), len(names)
    grid = partial(_grid, groups=groups, classes=classes)
    right, wrong = (keep(confusion, (confusion["actual"] == confusion["predicted"]) == hit) for hit in (True, False))
    tp, fn, fp = grid(right, "actual", "weight"), grid(wrong, "actual", "weight"), grid(wrong, "predicted", "weight")
    support, predicted = tp + fn, tp + fp
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": np.maximum(_others(support) - fp, 0)}
    class_metrics = class_table(classes, counts, ranking)
    hits, weight = tp.sum(axis=1), support.sum(axis=1)
    hit_squares, miss_squares = (grid(cells, "actual", "square").sum(axis=1) for cells in (right, wrong))
    with np.errstate(divide="ignore", invalid="ignore"):
        beyond_chance = hits * weight - (support * predicted).sum(axis=1)
        spread = [
            (side * _others(other)).sum(axis=1)
            for side, other in ((support, support), (predicted, predicted), (support, predicted))
        ]
        columns = {
            **row_counts(
                grid(confusion, "actual", "n").sum(axis=1), left_out, support, grid(confusion, "actual", "square")
            ),
            **intervals.wilson("accuracy", hits, fn.sum(axis=1), hit_squares, miss_squares),
            "accuracy": hits / weight,
            "mcc": beyond_chance / np.sqrt(np.where(spread[0] * spread[1] > 0, spread[0] * spread[1], np.nan)),
            "kappa": beyond_chance / np.where(spread[2] > 0, spread[2], np.nan),
        }
        for name in AVERAGED:
            values = numbers(class_metrics, name).reshape(groups, classes)
            defined = ~np.isnan(values)
            columns[name] = np.nansum(values, axis=1) / defined.sum(axis=1)
            columns[f"{name}_weighted"] = np.nansum(values * support, axis=1) / (support * defined).sum(axis=1)
    judged = weight[:, None] > 0
    note = notes.joined(
        notes.notes(notes.nothing_to_judge(columns)),
        _skipped(judged & (support == 0), names, "absent"),
        _skipped(judged & (predicted == 0), names, "never predicted"),
    )
    metrics: Sheet = {**columns, "balanced_accuracy": columns["recall"], "note": note}
    return {"metrics": metrics, "class_metrics": class_metrics, "confusion": {**confusion}}


def _skipped(undefined: Array, names: list[str], why: str) -> Text:
    """`undefined` is [group, class]."""

    def spelt(packed: Array) -> str | None:
        classes = np.flatnonzero(np.unpackbits(packed)).tolist()
        listed = ", ".join(names[number] for number in classes[:CLASSES_NAMED])
        more = f" and {len(classes) - CLASSES_NAMED} more" * (len(classes) > CLASSES_NAMED)
        return f"averages skip what is undefined for classes {why}: {listed}{more}" if classes else None

    patterns, codes = np.unique(np.packbits(undefined, axis=1), axis=0, return_inverse=True)
    return Coded(codes.ravel(), list(map(spelt, patterns)))
