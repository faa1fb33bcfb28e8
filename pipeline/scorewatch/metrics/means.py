"""Sums that need no order: confusion counts, losses and calibration gaps.

They are taken once, for the crossing of as many slicings as stays small, and then added up for each.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from scorewatch.metrics.edges import DECILES, cells_of
from scorewatch.metrics.losses import two_class_losses
from scorewatch.metrics.pieces import GroupCounts
from scorewatch.metrics.tally import Sums
from scorewatch.rows import Array, Rows

# Consecutive rows are added into separate lanes: no addition waits for the last, and rounding errors stay small.
LANE_ROWS, CACHED_SUMS = 4096, 25_000
BLOCK_ROWS = 16_384  # whose terms stay in the processor's cache
Present = dict[str, tuple[Array, Array]]  # for each group column: its groups, and each row's place among them


class Cells:
    """The ranges of the score between the thresholds and the deciles, rising."""

    def __init__(self, thresholds: list[float], score_bits: frozenset[int]) -> None:
        self.limits = np.array(sorted({*thresholds, *DECILES, np.inf}))
        self.score_bits = score_bits
        below = self.limits <= np.array(thresholds)[:, None]
        self.sides = np.stack([below, ~below], axis=1).astype(float)  # [threshold, below or above it, cell]
        self.decile_ends = np.searchsorted(self.limits, DECILES) + 1


def mean_sums(rows: Rows, groups: GroupCounts, cells: Cells, raw: bool) -> list[tuple[str, Array, Sums]]:
    """For each group column: the groups that have rows, and their sums. `rows` are in score order."""
    size, kinds = len(rows["score"]), 2 * len(cells.limits)
    kind = cells_of(rows, cells.limits, cells.score_bits) * np.int16(2) + rows["positive"]
    present = {column: _renumbered(rows[column], count, size // kinds) for column, count in groups.items()}
    grids = [_Grid(crossing, kind, kinds) for crossing in _crossings(present, size // kinds // 8)]
    with np.errstate(invalid="ignore", over="ignore"):  # raw scores may be infinite
        for start in range(0, size, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            terms = _terms({name: rows[name][block] for name in ("score", "positive", "weight") if name in rows}, raw)
            for grid in grids:
                grid.add(block, terms)
        return [(column, present[column][0], _sums(sums, cells)) for grid in grids for column, sums in grid.margins()]


def _terms(rows: Rows, raw: bool) -> Rows:
    terms = {"score": rows["score"]} | ({} if raw else two_class_losses(rows["score"], rows["positive"]))
    if (weight := rows.get("weight")) is not None:
        terms = {name: term * weight for name, term in terms.items()} | {"weight": weight, "square": weight**2}
    return terms | {"rows": np.ones(1)}


class _Grid:
    """Sums as [lane, kind, each column's group...]. A kind is a cell and a class, so rows in order meet few at once."""

    def __init__(self, columns: Present, kind: Array, kinds: int) -> None:
        self._columns, self._shape = list(columns), (kinds, *(len(groups) for groups, _ in columns.values()))
        size = math.prod(self._shape)
        lanes = max(1, min(len(kind) // LANE_ROWS, CACHED_SUMS // size))
        self._lanes = np.tile(np.arange(lanes) * size, BLOCK_ROWS // lanes + 1) if lanes > 1 else None
        self._place = kind.astype(np.min_scalar_type(-size - 1))
        for groups, places in columns.values():
            self._place *= len(groups)
            self._place += places.astype(self._place.dtype)
        self._sums = defaultdict[str, Array](lambda: np.zeros(lanes * size))

    def add(self, block: slice, terms: Rows) -> None:
        index = self._place[block].astype(np.intp)
        if self._lanes is not None:
            index += self._lanes[: len(index)]
        for name, term in terms.items():
            np.add.at(self._sums[name], index, term)

    def margins(self) -> Iterator[tuple[str, Sums]]:
        """For each column, the sums as [cell, class, group]."""
        grids = {name: sums.reshape(-1, *self._shape) for name, sums in self._sums.items()}
        grids = {name: grid[0] if len(grid) == 1 else grid.sum(axis=0) for name, grid in grids.items()}
        for axis, column in enumerate(self._columns, start=1):
            others = tuple(other for other in range(1, len(self._shape)) if other != axis)
            shape = (-1, 2, self._shape[axis])
            yield column, {name: (grid.sum(others) if others else grid).reshape(shape) for name, grid in grids.items()}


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


def _sums(grids: Sums, cells: Cells) -> Sums:
    """From [cell, class, group] grids. A confusion is (tn, fn, fp, tp), at each threshold or at the first."""

    def confusion(grid: Array, thresholds: slice) -> Array:
        halves: Array = cells.sides[thresholds].reshape(-1, len(grid)) @ grid.reshape(len(grid), -1)
        return halves.reshape(-1, 4, grid.shape[-1]).transpose(2, 0, 1)

    weight, scores = grids.get("weight", grids["rows"]), grids["score"].sum(axis=1)
    gaps = weight[:, 1] - scores
    sums = {
        "confusion": confusion(weight, slice(None)),
        "score_sum": scores.sum(axis=0),
        "calibration_gaps": np.stack([part.sum(axis=0) for part in np.split(gaps, cells.decile_ends)]).T,
    }
    for name, grid in (("row_confusion", "rows"), ("square_confusion", "square")):
        sums[name] = confusion(grids[grid], slice(1))[:, 0] if "weight" in grids else sums["confusion"][:, 0]
    return sums | {name: grids[name].sum(axis=(0, 1)) for name in ("log_loss", "brier") if name in grids}
