"""Counts of a categorical feature in each group, in memory that does not grow with its distinct values."""

from collections.abc import Callable, Iterable

import numpy as np

from scorewatch.arrays import Array, sums_where_filled
from scorewatch.categories import HASHED, MOST_CATEGORIES, NULL_CODE, RARE_CODE, rows_needed
from scorewatch.kernel.columns import Columns, concat
from scorewatch.kernel.crossings import Crossing
from scorewatch.kernel.totals import ADD, KEY, KeyedTotals, merged_by_key

SUMS = {"group": KEY, "code": KEY, "n": ADD, "weight": ADD}
COUNTERS_PER_CATEGORY = 8  # so that few values seem frequent only because they share a counter
MOST_COUNTERS = 8_000_000  # 64 MB
UNIT_STEP = np.uint64(2_654_435_761)  # a large prime, which sends one value to another counter in each unit

# Yields each run's `code`, `unit` and any `weight`, with its crossings. It is called once for each pass.
Runs = Callable[[], Iterable[tuple[Columns, Iterable[Crossing]]]]


def category_counts(runs: Runs, unit_of_group: Array, unit_rows: Array | None) -> Columns:
    """The `n` and `weight` of each `group` and `code`. Given each unit's rows, its rare values share `RARE_CODE`."""
    first_hashed, hashes = (0, np.empty(0, np.uint64)) if unit_rows is None else _frequent_hashes(runs, unit_rows)
    totals = KeyedTotals(SUMS, _key)
    for rows, crossings in runs():
        code = rows["code"]
        if code.dtype == np.uint64:
            place = np.searchsorted(hashes, code)
            known = np.append(hashes, np.uint64(0)).take(place) == code
            code = np.select([code < HASHED, known], [code.view(np.int64), first_hashed + place], RARE_CODE)
        totals.add([_counted(crossing, code, rows.get("weight")) for crossing in crossings])
    counts = totals.columns()
    if unit_rows is not None:
        counts = _with_rare_pooled(counts, unit_of_group, rows_needed(unit_rows))
    if len(hashes):
        counts["code"] = np.append(np.arange(first_hashed, dtype=np.uint64), hashes).take(counts["code"])
    return counts | {"code": counts["code"].astype(np.uint64)}


def _key(counts: Columns) -> Array:
    key: Array = counts["group"] << 32 | counts["code"]
    return key


def _counted(crossing: Crossing, code: Array, weight: Array | None) -> Columns:
    width = int(code.max()) + 1
    place = crossing.cell.astype(np.intp)
    place *= width
    place += code
    filled, sums = sums_where_filled(place, crossing.cells * width, *([] if weight is None else [weight]))
    cell, code = np.divmod(filled, width)
    counts = {"code": code, "n": sums[0], "weight": sums[-1]}
    return concat([{"group": group.take(cell), **counts} for group in crossing.groups])


def _frequent_hashes(runs: Runs, unit_rows: Array) -> tuple[int, Array]:
    """A number above every plain code, and the hashed codes that may be frequent in some unit, rising.

    Each value adds to one of a fixed number of counters. A counter is never below the count of any of its values.
    """
    largest, counters = RARE_CODE, None
    size = min(COUNTERS_PER_CATEGORY * MOST_CATEGORIES * len(unit_rows), MOST_COUNTERS)

    def hashed(rows: Columns) -> tuple[Array, Array, Array]:
        code, unit = (rows[name][rows["code"] >= HASHED] for name in ("code", "unit"))
        return code, unit, ((code + unit * UNIT_STEP) % np.uint64(size)).astype(np.intp)

    for rows, _ in runs():
        code = rows["code"]
        if code.dtype == np.uint64:
            counters = np.zeros(size, np.int64) if counters is None else counters
            np.add.at(counters, hashed(rows)[2], 1)
            code = code[code < HASHED]
        largest = max(largest, int(code.max(initial=0)))
    frequent, needed = np.empty(0, np.uint64), rows_needed(unit_rows)
    if counters is not None:
        for code, unit, counter in (hashed(rows) for rows, _ in runs() if rows["code"].dtype == np.uint64):
            frequent = np.union1d(frequent, code[counters.take(counter) >= needed.take(unit)])
    return largest + 1, frequent


def _with_rare_pooled(counts: Columns, unit_of_group: Array, needed: Array) -> Columns:
    """The counts come in the order of their keys. A whole unit's group has the unit's own number."""
    unit = unit_of_group.take(counts["group"]).astype(np.int64)
    in_whole = np.searchsorted(_key(counts), _key({"group": unit, "code": counts["code"]}))
    is_rare = (counts["n"].take(in_whole) < needed.take(unit)) & (counts["code"] != NULL_CODE)
    if not is_rare.any():
        return counts
    pooled = counts | {"code": np.where(is_rare, RARE_CODE, counts["code"])}
    return merged_by_key(_key(pooled), pooled, SUMS)
