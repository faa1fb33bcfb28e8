"""Sums that need no order: confusion counts, losses and calibration gaps.

They are taken once, for the crossing of as many slicings as stays small, and then added up for each.
"""

import math
from collections.abc import Iterator

import numpy as np

from scorewatch.metrics.edges import DECILES, cells_of
from scorewatch.metrics.losses import two_class_losses
from scorewatch.metrics.pieces import GroupCounts
from scorewatch.metrics.tally import Sums
from scorewatch.rows import Array, Rows

# Consecutive rows are added into separate lanes: no addition waits for the last, and rounding errors stay small.
LANE_ROWS, CACHED_SUMS = 4096, 25_000


class Cells:
    """The ranges of the score between the thresholds and the deciles, rising."""

    def __init__(self, thresholds: list[float], score_bits: frozenset[int]) -> None:
        self.limits = np.array(sorted({*thresholds, *DECILES, np.inf}))
        self.score_bits = score_bits
        self.first_above = np.searchsorted(self.limits, thresholds) + 1
        self.decile_starts = np.append(0, np.searchsorted(self.limits, DECILES) + 1)


def mean_sums(rows: Rows, groups: GroupCounts, cells: Cells, raw: bool) -> Iterator[tuple[str, Array, Sums]]:
    """For each group column: the groups that have rows, and their sums. `rows` are in score order."""
    score, positive, weight = rows["score"], rows["positive"], rows.get("weight")
    values = {"score": score}
    if not raw:
        values |= two_class_losses(score, positive)
    if weight is not None:
        with np.errstate(invalid="ignore", over="ignore"):  # raw scores may be infinite
            values = {name: value * weight for name, value in values.items()} | {"weight": weight, "square": weight**2}
    width = 2 * len(cells.limits)
    place_in_group = cells_of(rows, cells.limits, cells.score_bits) * np.int16(2) + positive
    present = {column: _renumbered(rows[column], count, len(score) // width) for column, count in groups.items()}
    for crossing in _crossings(present, len(score) // width // 16):
        shape = [len(present[column][0]) for column in crossing]
        place = present[crossing[0]][1].astype(np.min_scalar_type(-math.prod(shape) * width - 1))
        for column, size in zip(crossing[1:], shape[1:]):
            place = place * place.dtype.type(size) + present[column][1].astype(place.dtype)
        grids = _added(place * width + place_in_group, values, math.prod(shape) * width)
        for axis, column in enumerate(crossing):
            others = tuple(other for other in range(len(crossing)) if other != axis)
            with np.errstate(invalid="ignore"):
                sums = _sums({name: grid.reshape(*shape, -1, 2).sum(others) for name, grid in grids.items()}, cells)
            yield column, present[column][0], sums


def _renumbered(ids: Array, count: int, affordable: int) -> tuple[Array, Array]:
    """Groups, and each row's place among them. A few groups are all listed; of many, only those with rows."""
    if count <= max(affordable, 1000):
        return np.arange(count), ids
    occurs = np.bincount(ids) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1).take(ids)


def _crossings(present: dict[str, tuple[Array, Array]], largest: int) -> list[list[str]]:
    crossings: list[list[str]] = [[]]
    size = 1
    for column, (groups, _) in present.items():
        if size > 1 and (size * len(groups) > largest or len(crossings[-1]) > 16):
            crossings.append([])
            size = 1
        crossings[-1].append(column)
        size *= len(groups)
    return crossings


def _added(place: Array, values: Rows, size: int) -> Sums:
    lanes = max(1, min(len(place) // LANE_ROWS, CACHED_SUMS // size))
    index = place.astype(np.intp)
    if lanes > 1:
        index[: len(index) // lanes * lanes].reshape(-1, lanes)[:] += np.arange(lanes) * size
    with np.errstate(invalid="ignore"):
        return {
            name: np.bincount(index, value, lanes * size).reshape(lanes, size).sum(axis=0, dtype=float)
            for name, value in (values | {"rows": None}).items()
        }


def _sums(grids: Sums, cells: Cells) -> Sums:
    """From [group, cell, class] grids. A confusion is (tn, fn, fp, tp), at each threshold or at the first."""
    below = np.arange(len(cells.limits))[:, None] < cells.first_above

    def confusion(grid: Array, thresholds: slice) -> Array:
        sides = np.stack([below[:, thresholds], ~below[:, thresholds]], axis=-1).astype(float)
        return np.tensordot(grid, sides, (1, 0)).transpose(0, 2, 3, 1).reshape(len(grid), -1, 4)

    weight = grids.get("weight", grids["rows"])
    scores = grids["score"][..., 0] + grids["score"][..., 1]
    sums = {
        "confusion": confusion(weight, slice(None)),
        "score_sum": scores.sum(axis=1),
        "calibration_gaps": np.add.reduceat(weight[..., 1] - scores, cells.decile_starts, axis=1),
    }
    for name, grid in (("row_confusion", "rows"), ("square_confusion", "square")):
        sums[name] = confusion(grids[grid], slice(1))[:, 0] if "weight" in grids else sums["confusion"][:, 0]
    return sums | {
        name: grids[name].reshape(len(weight), -1).sum(axis=1) for name in ("log_loss", "brier") if name in grids
    }
