"""Columns that need no order: confusion counts, losses and calibration gaps.

They are taken once, for the crossing of as many slicings as stays small, and then added up for each.
"""

import math

import numpy as np

from scorewatch.arrays import Array, run_bounds, sums_at
from scorewatch.kernel.columns import Columns
from scorewatch.kernel.cuts import range_numbers
from scorewatch.kernel.losses import two_class_losses
from scorewatch.kernel.pieces import GroupCounts
from scorewatch.kernel.totals import ADD
from scorewatch.score_bins import DECILES

CELLS = ("tn", "fn", "fp", "tp")
MEAN_SUMS = {
    "confusion": ADD.split(*CELLS),
    "row_confusion": ADD.split(*(f"{cell}_rows" for cell in CELLS)),
    "square_confusion": ADD.split(*(f"{cell}_squares" for cell in CELLS)),
    "calibration_gaps": ADD.split(*(f"gap_{decile}" for decile in range(len(DECILES) + 1))),
    **dict.fromkeys(("score_sum", "log_loss", "brier"), ADD),
}
Present = dict[str, tuple[Array, Array]]  # for each group column: its groups, and each row's place among them


class ScoreRanges:
    """The ranges of the score between the thresholds and the deciles, rising. Each is one cell of a grid of sums."""

    def __init__(self, cutoff: float, thresholds: list[float], score_bits: set[int]) -> None:
        self.limits = np.array(sorted({cutoff, *thresholds, *DECILES, np.inf}))
        self.score_bits = score_bits
        self.declared = dict(MEAN_SUMS)
        if thresholds:
            self.declared["at_thresholds"] = ADD.split(*CELLS * len(thresholds))
        below = self.limits <= np.array([cutoff, *thresholds])[:, None]
        self.sides = np.stack([below, ~below], axis=1).astype(float)  # [threshold, below or above it, cell]
        self.decile_ends = np.searchsorted(self.limits, DECILES) + 1


def mean_sums(rows: Columns, groups: GroupCounts, ranges: ScoreRanges, raw: bool) -> list[tuple[str, Array, Columns]]:
    """For each group column: the groups that have rows, and their sums. `rows` are in score order."""
    positive, kinds = rows["positive"], 2 * len(ranges.limits)
    cell = range_numbers(rows, ranges.limits, ranges.score_bits)
    present = {name: _renumbered(rows[name], count, len(cell) // kinds) for name, count in groups.items()}
    with np.errstate(invalid="ignore", over="ignore"):  # raw scores may be infinite
        terms = {"score": rows["score"]} | ({} if raw else two_class_losses(rows["score"], positive))
        if (weight := rows.get("weight")) is not None:
            terms = {name: term * weight for name, term in terms.items()} | {"weight": weight, "square": weight**2}
        if all(count == 1 for count in groups.values()):
            grids = dict.fromkeys(groups, _of_one_group(terms, cell, positive, len(ranges.limits)))
        else:
            kind, grids = cell * np.int16(2) + positive, {}
            for crossing in _crossings(present, len(cell) // kinds // 8):
                grids |= _of_each_group(terms, kind, kinds, crossing)
        return [(name, present[name][0], _sums(sums, ranges)) for name, sums in grids.items()]


def _of_each_group(terms: Columns, kind: Array, kinds: int, crossing: Present) -> dict[str, Columns]:
    """For each column, the sums as [cell, class, group]. A row's `kind` is its cell and class."""
    shape = (kinds, *(len(groups) for groups, _ in crossing.values()))
    size = math.prod(shape)
    place = kind.astype(np.min_scalar_type(-size - 1))
    for groups, places in crossing.values():
        place *= len(groups)
        place += places.astype(place.dtype)
    margins: dict[str, Columns] = {column: {} for column in crossing}
    for name, grid in zip(("rows", *terms), sums_at(place, size, *terms.values()).reshape(-1, *shape)):
        for axis, column in enumerate(crossing, start=1):
            others = tuple(other for other in range(1, len(shape)) if other != axis)
            margins[column][name] = (grid.sum(others) if others else grid).reshape(-1, 2, shape[axis])
    return margins


def _of_one_group(terms: Columns, cell: Array, positive: Array, cells: int) -> Columns:
    """The same with no scattering, as a cell's rows lie together. Only masses need to be split by class."""
    firsts = run_bounds(cell)[:-1]

    def grid(*of_each_class: Array) -> Array:
        sums = np.zeros((cells, 2, 1))
        for number, term in enumerate(of_each_class):
            sums[:, number, 0] = np.bincount(cell[firsts], np.add.reduceat(term, firsts), cells)
        return sums

    classes = ~positive, positive
    return {"rows": grid(*classes)} | {
        name: grid(*(term * own for own in classes)) if name in ("weight", "square") else grid(term)
        for name, term in terms.items()
    }


def _renumbered(ids: Array, count: int, affordable: int) -> tuple[Array, Array]:
    """Groups, and each row's place among them. A few groups are all listed; of many, only those with rows."""
    if count <= max(affordable, 1000):
        return np.arange(count), ids
    occurs = np.bincount(ids) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1).take(ids)


def _crossings(present: Present, largest: int) -> list[Present]:
    crossings: list[Present] = [{}]
    size = 1
    for column, (groups, places) in present.items():
        if size > 1 and (size * len(groups) > largest or len(crossings[-1]) > 16):
            crossings.append({})
            size = 1
        crossings[-1][column] = groups, places
        size *= len(groups)
    return crossings


def _sums(grids: Columns, ranges: ScoreRanges) -> Columns:
    """From [cell, class, group] grids."""

    def confusion(grid: Array, thresholds: slice = slice(1)) -> Array:
        """[group, CELLS at each threshold]. The first threshold is the one in force."""
        halves: Array = ranges.sides[thresholds].reshape(-1, len(grid)) @ grid.reshape(len(grid), -1)
        return halves.reshape(-1, grid.shape[-1]).T

    weight, scores = grids.get("weight", grids["rows"]), grids["score"].sum(axis=1)
    gaps = weight[:, 1] - scores
    sums = {
        "confusion": confusion(weight),
        "score_sum": scores.sum(axis=0),
        "calibration_gaps": np.stack([part.sum(axis=0) for part in np.split(gaps, ranges.decile_ends)]).T,
    }
    for name, grid in (("row_confusion", "rows"), ("square_confusion", "square")):
        sums[name] = confusion(grids[grid]) if "weight" in grids else sums["confusion"]
    if "at_thresholds" in ranges.declared:
        sums["at_thresholds"] = confusion(weight, slice(1, None))
    return sums | {name: grids[name].sum(axis=(0, 1)) for name in ("log_loss", "brier") if name in grids}
