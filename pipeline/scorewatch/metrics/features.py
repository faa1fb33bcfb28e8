"""Counts of each monitored feature's values in each group: the stored state behind feature drift."""

from collections import defaultdict

import numpy as np

from scorewatch.metrics.adding import sums_where_filled
from scorewatch.metrics.evaluation import Sample
from scorewatch.metrics.groups import Slicing
from scorewatch.metrics.multiclass import most_probable
from scorewatch.metrics.tally import by_key
from scorewatch.rows import INVALID, Array, Rows, concat, keep, length
from scorewatch.sheets import Sheet, Text, constant, stacked, text, text_of

NUMBER, CATEGORY = "number:", "category:"
DROPPED_BITS = 16  # of a float32: a bin is under 0.8% wide, and whole numbers up to 256 have one each


def feature_counts(sample: Sample, categories: dict[str, Slicing]) -> Sheet | None:
    """Rows hold `number:NAME` (NaN for none) or `category:NAME` (a group of `categories[NAME]`) for each feature.

    A multiclass model has no single score, so its highest score and its predicted class count as features.
    """
    classes = list(sample.settings.classes)
    names = {name: text(slicing.keys(), "slice_value") for name, slicing in categories.items()}
    names["predicted class"] = text_of(classes)
    counted = defaultdict[str, list[Rows]](list)
    for chunk in sample.spool.chunks:
        rows = chunk.load()
        rows = keep(rows, rows["label"] != INVALID)
        if classes:
            predicted, best = most_probable(rows, len(classes))
            rows = rows | {CATEGORY + "predicted class": predicted, NUMBER + "score": best}
        for column in rows if length(rows) else ():
            if column.startswith(NUMBER):
                counted[column] += _count(sample, rows, *_binned(rows[column]))
            elif column.startswith(CATEGORY):
                counted[column] += _count(sample, rows, rows[column], None)
    sheets = []
    for column, parts in sorted(counted.items()):
        counts, feature = concat(parts), column.partition(":")[2]
        counts = by_key(counts["group"] << 32 | counts["code"], counts, group=np.maximum, code=np.maximum)
        sheet = _ranges(counts) if column.startswith(NUMBER) else _categories(counts, names[feature])
        sheets.append({**counts, **sheet, "feature": constant(feature, length(counts))})
    return stacked(sheets) if sheets else None


def _binned(numbers: Array) -> tuple[Array, Array]:
    # Rounding to float32 first makes the bins blind to the width that a value was stored in.
    limit = float(np.finfo(np.float32).max) / 2
    values = np.clip(numbers, -limit, limit).astype(np.float32) + np.float32(0)
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns
    return values.view(np.uint32) >> DROPPED_BITS, values


def _ranges(counts: Rows) -> Sheet:
    code = counts["code"].astype(np.uint32)
    with np.errstate(invalid="ignore"):
        near, far = (((code + step) << DROPPED_BITS).view(np.float32).astype(float) for step in (0, 1))
    edges = {"value_low": np.minimum(near, far), "value_high": np.maximum(near, far)}
    return {"category": constant(None, len(code)), **edges, "mean": counts["total"] / counts["n"]}


def _categories(counts: Rows, names: Text) -> Sheet:
    nothing = np.full(length(counts), np.nan)
    return {"category": names.take(counts["code"]), **dict.fromkeys(("value_low", "value_high", "mean"), nothing)}


def _count(sample: Sample, rows: Rows, code: Array, values: Array | None) -> list[Rows]:
    summed = {name: term for name, term in (("weight", rows.get("weight")), ("total", values)) if term is not None}
    used = np.flatnonzero(np.bincount(code))
    dense = np.zeros(used[-1] + 1, np.int64)
    dense[used] = np.arange(len(used))
    dense = dense.take(code)
    parts = []
    for column, offset in sample.offsets.items():
        key = rows[column].astype(np.int64) * len(used) + dense
        keys, (n, *sums) = sums_where_filled(key, sample.groups[column] * len(used), *summed.values())
        place = {"group": keys // len(used) + offset, "code": used[keys % len(used)]}
        parts.append({**place, "n": n, "weight": n, "total": n, **dict(zip(summed, sums))})
    return parts
