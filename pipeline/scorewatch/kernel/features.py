"""Counts of each monitored feature's values in each group: the stored state behind feature drift."""

import numpy as np

from scorewatch.arrays import Array, sums_where_filled
from scorewatch.kernel.columns import Columns, keep
from scorewatch.kernel.totals import ADD, KEY, KeyedTotals
from scorewatch.rows import CATEGORY, INVALID, NUMBER, Groups

DROPPED_BITS = 16  # of a float32: a bin is under 0.8% wide, and whole numbers up to 256 have one each
FEATURE_SUMS = {"group": KEY, "code": KEY, "n": ADD, "weight": ADD, "total": ADD}


class FeatureCounts:
    """For each feature column, the valid rows in each group and `code`: a category's number, or a bin's."""

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._totals: dict[str, KeyedTotals] = {}

    def add(self, rows: Columns) -> None:
        features = [column for column in rows if column.startswith((NUMBER, CATEGORY))]
        if not features or not (valid := rows["label"] != INVALID).any():
            return
        rows = keep(rows, valid)
        for column in features:
            code, values = _binned(rows[column]) if column.startswith(NUMBER) else (rows[column], None)
            totals = self._totals.setdefault(column, KeyedTotals(FEATURE_SUMS, _key))
            totals.add(self._counted(rows, code, values))

    def columns(self) -> dict[str, Columns]:
        """A numeric feature also has the edges of each bin, and the `total` of the values in it."""
        counts = {column: self._totals.pop(column).columns() for column in sorted(self._totals)}
        return {
            column: own | _edges(own["code"]) if column.startswith(NUMBER) else own for column, own in counts.items()
        }

    def _counted(self, rows: Columns, code: Array, values: Array | None) -> list[Columns]:
        summed = {name: term for name, term in (("weight", rows.get("weight")), ("total", values)) if term is not None}
        used = np.flatnonzero(np.bincount(code))
        dense = np.zeros(used[-1] + 1, np.int64)
        dense[used] = np.arange(len(used))
        dense = dense.take(code)
        parts = []
        for column, offset in self._groups.offsets.items():
            key = rows[column].astype(np.int64) * len(used) + dense
            keys, (n, *sums) = sums_where_filled(key, self._groups.sizes[column] * len(used), *summed.values())
            place = {"group": keys // len(used) + offset, "code": used[keys % len(used)]}
            parts.append({**place, "n": n, "weight": n, **dict(zip(summed, sums))})
        return parts


def _key(counts: Columns) -> Array:
    key: Array = counts["group"] << 32 | counts["code"]
    return key


def _binned(numbers: Array) -> tuple[Array, Array]:
    # Rounding to float32 first makes the bins blind to the width that a value was stored in.
    limit = float(np.finfo(np.float32).max) / 2
    values = np.clip(numbers, -limit, limit).astype(np.float32) + np.float32(0)
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns
    return values.view(np.uint32) >> DROPPED_BITS, values


def _edges(code: Array) -> Columns:
    code = code.astype(np.uint32)
    with np.errstate(invalid="ignore"):
        near, far = (((code + step) << DROPPED_BITS).view(np.float32).astype(float) for step in (0, 1))
    return {"value_low": np.minimum(near, far), "value_high": np.maximum(near, far)}
