"""Counts between cuts of the score: the confusion matrices, calibration gaps and stored bins."""

from dataclasses import dataclass

import numpy as np

from scorewatch.metrics.edges import DECILES, as_stored
from scorewatch.metrics.order import Ranked, count_up_to
from scorewatch.metrics.tally import Sums
from scorewatch.rows import Array, Rows


class Cuts:
    """The scores at which tables need counts. A `cell` lies between thresholds and deciles, a `bin` between edges."""

    def __init__(self, thresholds: list[float], edges: Array | None, score_bits: frozenset[int]) -> None:
        cuts = np.array(sorted({*thresholds, *DECILES, np.inf}))
        self.cell_count = len(cuts)
        self.first_above = np.searchsorted(cuts, thresholds) + 1
        self.decile_starts = np.append(0, np.searchsorted(cuts, DECILES) + 1)
        nominal = {"cell": cuts} if edges is None else {"cell": cuts, "bin": edges[1:]}
        self._limits = [(name, bits, as_stored(at, bits)) for name, at in nominal.items() for bits in score_bits]

    def cells_of(self, rows: Rows) -> Rows:
        """`rows` are in score order. They need `score_bits` only where widths are mixed."""
        cells: Rows = {}
        for name, bits, limits in self._limits:
            sizes = np.diff(count_up_to(rows["score"], limits), prepend=0)
            cell = np.repeat(np.arange(len(limits), dtype=np.min_scalar_type(-len(limits)))[::-1], sizes[::-1])
            cells[name] = np.where(rows["score_bits"] == bits, cell, cells[name]) if name in cells else cell
        return cells


@dataclass(frozen=True)
class Runs:
    """Stretches of ranked rows that share a group and a cell."""

    bounds: Array
    group: Array  # an index into the ranked groups
    cell: Array

    @classmethod
    def of(cls, ranked: Ranked, column: str) -> "Runs":
        cell = ranked.column(column)
        bounds = np.flatnonzero(ranked.changes(cell))
        per_group = np.diff(np.searchsorted(bounds, ranked.starts))
        return cls(bounds, np.repeat(np.arange(len(per_group), dtype=np.int32), per_group), cell.take(bounds[:-1]))


def threshold_sums(ranked: Ranked, cuts: Cuts) -> Sums:
    """`confusion` is [group, threshold, (tn, fn, fp, tp)]; the other confusions are at the first threshold."""
    runs = Runs.of(ranked, "cell")
    place = runs.group.astype(np.int64) * cuts.cell_count + runs.cell

    def grid(values: Array) -> Array:
        return np.bincount(place, values, len(ranked.groups) * cuts.cell_count).reshape(-1, cuts.cell_count)

    def confusion(negatives: Array, positives: Array, first_above: Array) -> Array:
        classes = [grid(negatives), grid(positives)]
        below = [cells.cumsum(axis=1)[:, first_above - 1] for cells in classes]
        above = [cells[:, ::-1].cumsum(axis=1)[:, -1 - first_above] for cells in classes]
        return np.stack([*below, *above], axis=-1)

    negatives, positives = ranked.masses(runs.bounds)
    sums = {"confusion": confusion(negatives, positives, cuts.first_above)}
    if ranked.weight is None:
        sums["row_confusion"] = sums["square_confusion"] = sums["confusion"][:, 0]
    else:
        squares = [np.add.reduceat(np.square(weight), runs.bounds[:-1]) for weight in ranked.class_weights]
        sums["row_confusion"] = confusion(*ranked.counts(runs.bounds), cuts.first_above[:1])[:, 0]
        sums["square_confusion"] = confusion(squares[0], squares[1], cuts.first_above[:1])[:, 0]
    with np.errstate(invalid="ignore", over="ignore"):
        scores = grid(ranked.score_sums(runs.bounds))
        sums["score_sum"] = scores.sum(axis=1)
        sums["calibration_gaps"] = np.add.reduceat(grid(positives) - scores, cuts.decile_starts, axis=1)
    return sums


def bin_counts(ranked: Ranked, first_group: int, labelled: bool) -> Rows:
    """The occupied bins of each group."""
    runs = Runs.of(ranked, "bin")
    firsts = runs.bounds[:-1]
    negatives, positives = ranked.masses(runs.bounds)
    nothing = np.zeros(len(firsts))
    return {
        "group": (ranked.groups + first_group).astype(np.uint32).take(runs.group),
        "bin": runs.cell.astype(np.int16, copy=False),
        "negatives": negatives.astype(float, copy=False) if labelled else nothing,
        "positives": positives.astype(float, copy=False),
        "unlabelled": nothing if labelled else negatives.astype(float, copy=False),
        "score_sum": ranked.score_sums(runs.bounds) if labelled else nothing,
        "highest": ranked.score.take(firsts),
        "lowest": ranked.score.take(runs.bounds[1:] - 1),
    }


def merged_bins(parts: Rows) -> Rows:
    """Add up the bins that several pieces each hold a part of."""
    key = parts["group"].astype(np.int64) * 2**16 - parts["bin"]
    order = np.argsort(key, kind="stable")
    firsts = np.flatnonzero(np.diff(key.take(order), prepend=-(2**17)))
    rules = {"group": np.maximum, "bin": np.maximum, "lowest": np.minimum, "highest": np.maximum}
    return {name: rules.get(name, np.add).reduceat(column.take(order), firsts) for name, column in parts.items()}
