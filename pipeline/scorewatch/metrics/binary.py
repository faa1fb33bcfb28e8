"""Evaluate a two-class model: sweep every piece once for each slicing, then derive the tables."""

from functools import partial

import numpy as np

from scorewatch.budget import in_threads
from scorewatch.config.settings import Settings
from scorewatch.metrics import intervals, notes
from scorewatch.metrics.bins import BinCollector, bin_counts, bin_numbers
from scorewatch.metrics.catalogue import ratios
from scorewatch.metrics.evaluation import Sample, Tables, class_table, row_counts
from scorewatch.metrics.means import Cells, mean_sums
from scorewatch.metrics.order import Ranked
from scorewatch.metrics.pieces import Piece, pieces
from scorewatch.metrics.ranking import Sweep, negative_precision_sum
from scorewatch.metrics.sorting import by_score
from scorewatch.metrics.tally import Sums, Tally, by_key
from scorewatch.rows import UNLABELLED, Array, Rows, keep, length
from scorewatch.sheets import Sheet, numbers

CELLS = ("tn", "fn", "fp", "tp")
SCALARS = ("ordered_pairs", "precision_sum", "negative_precision_sum", "ks", "log_loss", "brier", "score_sum", "graded")


def evaluate(sample: Sample, detail: bool) -> Tables:
    """`metrics`, and with `detail` the other tables too. Classes are numbered: 0 is negative."""
    settings = sample.settings
    thresholds = [settings.cutoff, *(sorted(set(settings.thresholds)) if detail else [])]
    cells, bins = Cells(thresholds, sample.score_bits), BinCollector(settings.raw, sample.score_bits)
    tally = Tally(
        sample.group_count,
        confusion=(len(thresholds), 4),
        row_confusion=(4,),
        square_confusion=(4,),
        calibration_gaps=(10,),
        positive_moments=(3,),
        negative_moments=(3,),
        **dict.fromkeys(SCALARS, ()),
    )
    left_out = sample.left_out()
    if detail and left_out["n_unlabelled"].any():
        _count_unlabelled(sample, bins)
    parts = (
        piece
        for spool in sample.stretches()
        for piece in pieces(
            map(partial(_two_class, sample, labelled=True), spool.drain()),
            spool.size,
            sample.groups,
            spool.scratch,
            sample.budget,
        )
    )
    for swept, counts, whole_groups in in_threads(partial(_sweep, sample, cells, detail), parts, sample.budget.threads):
        for groups, sums in swept:
            tally.add(groups, sums)
        bins.add(counts, whole_groups)
    with np.errstate(divide="ignore", invalid="ignore"):
        tables = {"metrics": _metrics(tally.sums, left_out, sample)}
        if detail:
            tables |= _class_tables(tally.sums, tables["metrics"])
        if thresholds[1:]:
            tables["threshold_metrics"] = _threshold_metrics(tally.sums["confusion"][:, 1:], thresholds[1:], settings)
    if (score_counts := bins.table()) is not None:
        tables["score_counts"] = score_counts
    return tables


def _two_class(sample: Sample, rows: Rows, labelled: bool) -> Rows:
    wanted = ["score", "weight", *sample.groups, *(["score_bits"] if len(sample.score_bits) > 1 else [])]
    label = rows["label"]
    rows = {name: rows[name] for name in wanted if name in rows} | {"positive": label == 1}
    return keep(rows, label >= 0 if labelled else label == UNLABELLED)


def _sweep(
    sample: Sample, cells: Cells, detail: bool, piece: Piece
) -> tuple[list[tuple[Array, Sums]], list[Rows], bool]:
    rows, offsets = by_score(piece.rows), sample.offsets
    piece.rows.clear()  # so that the sweep reuses their memory
    swept: list[tuple[Array, Sums]] = []
    sliced = dict(list(sample.groups.items())[1:]) or sample.groups
    for column, groups, sums in mean_sums(rows, sliced, cells, sample.settings.raw):
        if not swept and column != "unit":  # any slicing's groups add up to their units
            unit = numbers(sample.keys, "unit").take(groups + offsets[column])
            with np.errstate(invalid="ignore"):  # raw scores may be infinite
                swept.append((np.flatnonzero(np.bincount(unit)), by_key(unit, sums)))
        swept.append((groups + offsets[column], sums))
    if detail:
        rows["bin"] = bin_numbers(rows, sample.settings.raw, sample.score_bits)
    counts = []
    for column, ranked in Ranked.each(rows, offsets):
        elsewhere = piece.around(column, ranked)
        sums = Sweep(ranked, elsewhere).all_sums()
        if column == "unit":
            sums["graded"] = _graded(ranked)
        if detail:
            sums["negative_precision_sum"] = negative_precision_sum(ranked, elsewhere)
            counts.append(bin_counts(ranked, offsets[column], labelled=True))
        swept.append((ranked.groups + offsets[column], sums))
    return swept, counts, piece.elsewhere is None


def _graded(ranked: Ranked) -> Array:
    """Whether each group has a score other than 0 and 1. Its highest mostly tells."""
    graded: Array = ~np.isin(ranked.score.take(ranked.starts[:-1]), (0, 1))
    if graded.all():
        return graded
    return np.logical_or.reduceat((ranked.score != 0) & (ranked.score != 1), ranked.starts[:-1])


def _count_unlabelled(sample: Sample, bins: BinCollector) -> None:
    def count(rows: Rows) -> list[Rows]:
        rows = by_score(rows)
        rows["bin"] = bin_numbers(rows, sample.settings.raw, sample.score_bits)
        return [
            bin_counts(ranked, sample.offsets[column], labelled=False)
            for column, ranked in Ranked.each(rows, sample.offsets)
        ]

    waiting = filter(length, (_two_class(sample, chunk.load(), labelled=False) for chunk in sample.spool.chunks))
    for counts in in_threads(count, waiting, sample.budget.threads):
        bins.add(counts, whole_groups=False)


def _metrics(sums: Sums, left_out: dict[str, Array], sample: Sample) -> Sheet:
    settings = sample.settings
    tn, fn, fp, tp = sums["confusion"][:, 0].T
    tn2, fn2, fp2, tp2 = sums["square_confusion"].T
    positives, negatives = tp + fn, tn + fp
    weight = positives + negatives
    probability_weight = weight * (np.nan if settings.raw else 1)
    auc = np.minimum(sums["ordered_pairs"] / np.where(positives * negatives > 0, positives * negatives, np.nan), 1)
    mean_score = sums["score_sum"] / weight
    columns = {
        **row_counts(
            sums["row_confusion"].sum(axis=1),
            left_out,
            np.stack([negatives, positives]).T,
            np.stack([tn2 + fp2, tp2 + fn2]).T,
        ),
        **{"positives": positives, "negatives": negatives, "tp": tp, "fp": fp, "fn": fn, "tn": tn},
        **intervals.wilson("accuracy", tp + tn, fp + fn, tp2 + tn2, fp2 + fn2),
        **intervals.wilson("precision", tp, fp, tp2, fp2),
        **intervals.wilson("recall", tp, fn, tp2, fn2),
        **intervals.delong(auc, negatives, positives, sums["negative_moments"], sums["positive_moments"]),
        "roc_auc": auc,
        "average_precision": np.minimum(sums["precision_sum"] / positives, 1),
        "ks": np.where(np.isnan(auc), np.nan, np.minimum(sums["ks"], 1)),
        "log_loss": sums["log_loss"] / probability_weight,
        "brier": sums["brier"] / probability_weight,
        "ece": np.abs(sums["calibration_gaps"]).sum(axis=1) / probability_weight,
        "mean_score": np.where(np.isinf(mean_score), np.nan, mean_score),
        "threshold": np.full(len(weight), settings.cutoff),
    }
    why = notes.nothing_to_judge(columns) | notes.empty_cells(columns)
    why |= {
        "the AUC's interval needs two rows of each class": ~np.isnan(auc) & np.isnan(columns["roc_auc_se"]),
        "infinite scores have no mean": (weight > 0) & ~np.isfinite(mean_score),
        notes.DECISIONS: (sums["graded"].take(numbers(sample.keys, "unit")) == 0) & (weight > 0),
        notes.RAW: np.full(len(weight), settings.raw),
    }
    return {**columns, **_derived(columns, settings), "note": notes.notes(why)}


def _derived(counts: dict[str, Array], settings: Settings) -> dict[str, Array]:
    prices = settings.cost
    return ratios(counts) | ({"cost": counts["fp"] * prices.fp + counts["fn"] * prices.fn} if prices else {})


def _threshold_metrics(confusion: Array, thresholds: list[float], settings: Settings) -> Sheet:
    groups, cells = np.arange(len(confusion), dtype=np.uint32), confusion.reshape(-1, 4)
    keys = {"group": groups.repeat(len(thresholds)), "threshold": np.tile(np.array(thresholds, float), len(groups))}
    counts = dict(zip(CELLS, cells.T))
    why = {"no labelled rows": cells.sum(axis=1) == 0} | notes.empty_cells(counts)
    return {**keys, **counts, **_derived(counts, settings), "note": notes.notes(why)}


def _class_tables(sums: Sums, metrics: Sheet) -> Tables:
    cells = sums["confusion"][:, 0]
    groups = np.arange(len(cells), dtype=np.uint32)
    negative_precision = np.minimum(sums["negative_precision_sum"] / numbers(metrics, "negatives"), 1)
    # Seen from the negative class, the matrix is turned half a circle.
    counts = dict(zip(CELLS, np.stack([cells[:, ::-1], cells], axis=1).reshape(-1, 4).T))
    ranking = {
        "roc_auc": numbers(metrics, "roc_auc").repeat(2),
        "average_precision": np.column_stack([negative_precision, numbers(metrics, "average_precision")]),
    }
    confusion: Sheet = {
        "group": groups.repeat(4),
        "actual": np.tile([0, 1, 0, 1], len(groups)),
        "predicted": np.tile([0, 0, 1, 1], len(groups)),
        "n": sums["row_confusion"].ravel().astype(np.int64),
        "weight": cells.ravel(),
    }
    return {"class_metrics": class_table(2, counts, ranking), "confusion": confusion}
