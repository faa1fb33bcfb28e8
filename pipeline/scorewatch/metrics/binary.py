"""Evaluate a two-class model: sweep every piece once for each slicing, then derive the tables."""

from functools import partial

import numpy as np
import polars as pl

from scorewatch.budget import in_threads
from scorewatch.config.settings import Settings
from scorewatch.metrics import intervals, notes
from scorewatch.metrics.catalogue import ratios
from scorewatch.metrics.cells import Cuts, bin_counts, merged_bins, threshold_sums
from scorewatch.metrics.edges import score_edges
from scorewatch.metrics.evaluation import Sample, Tables, class_table, frame_of, row_counts
from scorewatch.metrics.losses import squared_error, two_class_log_loss
from scorewatch.metrics.order import Ranked, by_score
from scorewatch.metrics.pieces import Piece, pieces
from scorewatch.metrics.ranking import Sweep, negative_precision_sum
from scorewatch.metrics.tally import Sums, Tally
from scorewatch.rows import UNLABELLED, Array, Rows, concat, keep, length

CELLS = ("tn", "fn", "fp", "tp")
SCALARS = ("ordered_pairs", "precision_sum", "negative_precision_sum", "ks", "log_loss", "brier", "score_sum", "graded")


def evaluate(sample: Sample, detail: bool) -> Tables:
    """`metrics`, and with `detail` the other tables too. Classes are numbered: 0 is negative."""
    settings = sample.settings
    thresholds = [settings.cutoff, *(sorted(set(settings.thresholds)) if detail else [])]
    cuts = Cuts(thresholds, score_edges(settings.raw) if detail else None, sample.score_bits)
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
    bins = _unlabelled_bins(sample, cuts) if detail and left_out["n_unlabelled"].any() else []
    labelled = (_two_class(sample, rows, labelled=True) for rows in sample.spool.drain())
    parts = pieces(labelled, sample.spool.size, sample.groups, sample.spool.scratch, sample.budget)
    for swept in in_threads(partial(_sweep, sample, cuts), parts, sample.budget.threads):
        for groups, sums, _ in swept:
            tally.add(groups, sums)
        if detail:
            _collect(bins, concat([counts for _, _, counts in swept]))
    with np.errstate(divide="ignore", invalid="ignore"):
        tables = {"metrics": _metrics(tally.sums, left_out, sample)}
        if detail:
            tables |= _class_tables(tally.sums, tables["metrics"])
        if thresholds[1:]:
            tables["threshold_metrics"] = _threshold_metrics(tally.sums["confusion"][:, 1:], thresholds[1:], settings)
    if bins:
        whole = len(bins) == 1 and len(sample.score_bits) == 1
        tables["score_counts"] = _score_counts(bins[0] if whole else merged_bins(concat(bins)), settings.raw)
    return tables


def _two_class(sample: Sample, rows: Rows, labelled: bool) -> Rows:
    wanted = ["score", "weight", *sample.groups, *(["score_bits"] if len(sample.score_bits) > 1 else [])]
    label = rows["label"]
    rows = {name: rows[name] for name in wanted if name in rows} | {"positive": label == 1}
    return keep(rows, label >= 0 if labelled else label == UNLABELLED)


def _collect(bins: list[Rows], counts: Rows) -> None:
    bins.append(counts)
    if len(bins) > 8 and sum(map(length, bins[1:])) > max(length(bins[0]), 1_000_000):
        bins[:] = [merged_bins(concat(bins))]


def _in_cells(rows: Rows, cuts: Cuts) -> Rows:
    rows = by_score(rows)
    return rows | cuts.cells_of(rows)


def _sweep(sample: Sample, cuts: Cuts, piece: Piece) -> list[tuple[Array, Sums, Rows]]:
    rows = _in_cells(piece.rows, cuts)
    if not sample.settings.raw:
        rows["log_loss"] = two_class_log_loss(rows["score"], rows["positive"])
    swept = []
    for column, ranked in Ranked.each(rows, sample.offsets):
        elsewhere, offset = piece.around(column, ranked), sample.offsets[column]
        sweep = Sweep(ranked, elsewhere)
        sums = sweep.ranking_sums() | {"ks": sweep.ks()}
        sums |= sweep.placement_moments(sums["ordered_pairs"])
        del sweep
        if "log_loss" in rows:
            sums["log_loss"] = ranked.weighted_total(ranked.column("log_loss"))
            sums["brier"] = ranked.weighted_total(squared_error(ranked.score, ranked.positive))
        sums |= threshold_sums(ranked, cuts)
        if column == "unit":
            sums["graded"] = np.logical_or.reduceat((ranked.score != 0) & (ranked.score != 1), ranked.starts[:-1])
        counts = {}
        if "bin" in rows:
            sums["negative_precision_sum"] = negative_precision_sum(ranked, elsewhere)
            counts = bin_counts(ranked, offset, labelled=True)
        swept.append((ranked.groups + offset, sums, counts))
    return swept


def _unlabelled_bins(sample: Sample, cuts: Cuts) -> list[Rows]:
    def count(rows: Rows) -> Rows:
        slicings = Ranked.each(_in_cells(rows, cuts), sample.offsets)
        return concat([bin_counts(ranked, sample.offsets[column], labelled=False) for column, ranked in slicings])

    waiting = filter(length, (_two_class(sample, chunk.load(), labelled=False) for chunk in sample.spool.chunks))
    bins: list[Rows] = []
    for counts in in_threads(count, waiting, sample.budget.threads):
        _collect(bins, counts)
    return bins


def _metrics(sums: Sums, left_out: dict[str, Array], sample: Sample) -> pl.DataFrame:
    settings = sample.settings
    tn, fn, fp, tp = sums["confusion"][:, 0].T
    tn2, fn2, fp2, tp2 = sums["square_confusion"].T
    positives, negatives = tp + fn, tn + fp
    weight = positives + negatives
    probability_weight = weight * (np.nan if settings.raw else 1)
    auc = np.minimum(sums["ordered_pairs"] / np.where(positives * negatives > 0, positives * negatives, np.nan), 1)
    mean_score = sums["score_sum"] / weight
    units = np.concatenate([slicing.unit_of_group() for slicing in sample.slicings])
    columns = {
        **row_counts(sums["row_confusion"].sum(axis=1), left_out, weight, tn2 + fn2 + fp2 + tp2),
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
        notes.DECISIONS: (sums["graded"].take(units) == 0) & (weight > 0),
        notes.RAW: np.full(len(weight), settings.raw),
    }
    return frame_of(columns | _derived(columns, settings), why)


def _derived(counts: dict[str, Array], settings: Settings) -> dict[str, Array]:
    prices = settings.cost
    return ratios(counts) | ({"cost": counts["fp"] * prices.fp + counts["fn"] * prices.fn} if prices else {})


def _threshold_metrics(confusion: Array, thresholds: list[float], settings: Settings) -> pl.DataFrame:
    groups, cells = np.arange(len(confusion), dtype=np.uint32), confusion.reshape(-1, 4)
    keys = {"group": groups.repeat(len(thresholds)), "threshold": np.tile(np.array(thresholds, float), len(groups))}
    counts = dict(zip(CELLS, cells.T))
    why = {"no labelled rows": cells.sum(axis=1) == 0} | notes.empty_cells(counts)
    return frame_of(keys | counts | _derived(counts, settings), why)


def _class_tables(sums: Sums, metrics: pl.DataFrame) -> Tables:
    cells = sums["confusion"][:, 0]
    groups = np.arange(len(cells), dtype=np.uint32)
    negative_precision = np.minimum(sums["negative_precision_sum"] / metrics["negatives"].to_numpy(), 1)
    # Seen from the negative class, the matrix is turned half a circle.
    counts = dict(zip(CELLS, np.stack([cells[:, ::-1], cells], axis=1).reshape(-1, 4).T))
    ranking = {
        "roc_auc": metrics["roc_auc"].to_numpy().repeat(2),
        "average_precision": np.column_stack([negative_precision, metrics["average_precision"].to_numpy()]),
    }
    confusion = {
        "group": groups.repeat(4),
        "actual": np.tile([0, 1, 0, 1], len(groups)),
        "predicted": np.tile([0, 0, 1, 1], len(groups)),
        "n": sums["row_confusion"].ravel().astype(np.int64),
        "weight": cells.ravel(),
    }
    return {
        "class_metrics": class_table(2, counts, ranking),
        "confusion": frame_of(confusion),
    }


def _score_counts(bins: Rows, raw: bool) -> pl.DataFrame:
    edges = score_edges(raw)
    return pl.DataFrame(
        {
            **{name: bins[name] for name in ("group", "bin", "positives", "negatives", "unlabelled")},
            "score_low": edges.take(bins["bin"]),
            "score_high": edges[1:].take(bins["bin"]),
            "score_sum": pl.Series(bins["score_sum"], nan_to_null=True),
            "lowest": bins["lowest"],
            "highest": bins["highest"],
        }
    ).with_columns(only_score=pl.when(pl.col("lowest") == pl.col("highest")).then("lowest"))
