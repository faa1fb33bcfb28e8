"""Confusion matrices from each row's predicted class, and the scored rows that are left for ranking."""

import numpy as np

from scorewatch.arrays import Array, sums_where_filled
from scorewatch.kernel.columns import Columns, Request, keep, length
from scorewatch.kernel.means import CELLS
from scorewatch.kernel.totals import ADD, KEY, KeyedTotals
from scorewatch.rows import PREDICTED_CLASS, is_score

CELL_SUMS = {"cell": KEY, "n": ADD, "weight": ADD, "squares": ADD}


def has_score(rows: Columns) -> Array:
    """With a logged decision, a row may lack its score or one class's, and a batch may lack the columns."""
    scores = [values for name, values in rows.items() if is_score(name)]
    if not scores:
        return np.zeros(length(rows), bool)
    present: Array = ~np.logical_or.reduce([np.isnan(score) for score in scores])
    return present


class Confusion:
    """The occupied cells of each group's matrix."""

    def __init__(self, request: Request, classes: int) -> None:
        self._request, self._classes = request, classes
        self._cells = KeyedTotals(CELL_SUMS, lambda counts: counts["cell"])

    def count(self, batch: Columns) -> list[Columns]:
        """The cells of a batch's labelled rows, for `add`. Threads may call this side by side."""
        rows, size = keep(self._request.select(batch, "label", PREDICTED_CLASS), batch["label"] >= 0), self._classes**2
        if not length(rows):
            return []
        groups, weights = self._request.groups, [rows["weight"], rows["weight"] ** 2] if "weight" in rows else []
        cell = rows["label"].astype(np.int64) * self._classes + rows[PREDICTED_CLASS]
        cells = []
        for column, offset in groups.offsets.items():
            key = rows[column].astype(np.int64) * size + cell
            keys, (n, *masses) = sums_where_filled(key, groups.sizes[column] * size, *weights)
            cells.append(dict(zip(CELL_SUMS, (keys + offset * size, n, *(masses or [n, n])))))
        return cells

    def add(self, cells: list[Columns]) -> None:
        self._cells.add(cells)

    def columns(self) -> Columns:
        """A row for each occupied `group`, `actual` and `predicted`."""
        cells = dict(self._cells.columns())
        place = np.unravel_index(cells.pop("cell"), (len(self._request.groups), self._classes, self._classes))
        return cells | {name: part.astype(np.uint32) for name, part in zip(("group", "actual", "predicted"), place)}

    def of_two_classes(self) -> Columns:
        """Each group's CELLS, under the names of the MEAN_SUMS that a threshold would have given."""
        cells, sums = self.columns(), {}
        for name, measure in {"confusion": "weight", "row_confusion": "n", "square_confusion": "squares"}.items():
            sums[name] = np.zeros((len(self._request.groups), len(CELLS)), order="F")
            sums[name][cells["group"], 2 * cells["predicted"] + cells["actual"]] = cells[measure]
        return sums
