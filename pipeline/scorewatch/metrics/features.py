"""Counts of each monitored feature's values in each group: the stored state behind feature drift."""

import numpy as np
import polars as pl

from scorewatch.metrics.evaluation import Sample
from scorewatch.metrics.groups import Slicing
from scorewatch.metrics.multiclass import most_probable
from scorewatch.rows import INVALID, Array, Rows, keep, length

NUMBER, CATEGORY = "number:", "category:"
DROPPED_BITS = 16  # of a float32: a bin is under 0.8% wide, and whole numbers up to 256 have one each


def feature_counts(sample: Sample, categories: dict[str, Slicing]) -> pl.DataFrame | None:
    """Rows hold `number:NAME` (NaN for none) or `category:NAME` (a group of `categories[NAME]`) for each feature.

    A multiclass model has no single score, so its highest score and its predicted class count as features.
    """
    classes = list(sample.settings.classes)
    names = {name: slicing.keys()["slice_value"] for name, slicing in categories.items()}
    names["predicted class"] = pl.Series(classes, dtype=pl.String)
    counted = []
    for chunk in sample.spool.chunks:
        rows = chunk.load()
        rows = keep(rows, rows["label"] != INVALID)
        if classes:
            predicted, best = most_probable(rows, len(classes))
            rows = rows | {CATEGORY + "predicted class": predicted, NUMBER + "score": best}
        for column in rows if length(rows) else ():
            if column.startswith(NUMBER):
                counted.append(_numbers(sample, rows, column))
            elif column.startswith(CATEGORY):
                feature = column.removeprefix(CATEGORY)
                counts = _count(sample, rows, rows[column], None)
                counted.append(
                    counts.with_columns(feature=pl.lit(feature), category=names[feature].gather(counts["code"]))
                )
    if not counted:
        return None
    keys = ["feature", "group", "category", "value_low", "value_high"]
    merged = pl.concat([pl.DataFrame(schema=_SCHEMA), *counted], how="diagonal_relaxed")
    return (
        merged.group_by(keys)
        .agg(pl.col("n", "weight", "total").sum())
        .with_columns(mean=pl.when(pl.col("value_low").is_not_null()).then(pl.col("total") / pl.col("n")))
        .sort(keys)
    )


_SCHEMA = {"category": pl.String, "value_low": pl.Float64, "value_high": pl.Float64, "total": pl.Float64}


def _numbers(sample: Sample, rows: Rows, column: str) -> pl.DataFrame:
    # Rounding to float32 first makes the bins blind to the width that a value was stored in.
    limit = float(np.finfo(np.float32).max) / 2
    values = np.clip(rows[column], -limit, limit).astype(np.float32) + np.float32(0)
    counts = _count(sample, rows, values.view(np.uint32) >> DROPPED_BITS, values)
    code = counts["code"].to_numpy().astype(np.uint32)
    with np.errstate(invalid="ignore"):
        near, far = (((code + step) << DROPPED_BITS).view(np.float32).astype(float) for step in (0, 1))
    return counts.with_columns(
        feature=pl.lit(column.removeprefix(NUMBER)),
        value_low=pl.Series(np.minimum(near, far), nan_to_null=True),
        value_high=pl.Series(np.maximum(near, far), nan_to_null=True),
    )


def _count(sample: Sample, rows: Rows, code: Array, values: Array | None) -> pl.DataFrame:
    summed = {"weight": rows.get("weight"), "total": values}
    used = np.flatnonzero(np.bincount(code))
    dense = np.zeros(used[-1] + 1, np.int64)
    dense[used] = np.arange(len(used))
    dense = dense.take(code)
    frames = []
    for column, offset in sample.offsets.items():
        key = rows[column].astype(np.int64) * len(used) + dense
        if sample.groups[column] * len(used) <= 8 * len(key):
            n = np.bincount(key)
            keys = filled = np.flatnonzero(n)
        else:
            keys, key, n = np.unique(key, return_inverse=True, return_counts=True)
            filled = np.arange(len(keys))
        sums = {
            name: (n if part is None else np.bincount(key, part))[filled].astype(float) for name, part in summed.items()
        }
        group = (keys // len(used) + offset).astype(np.uint32)
        frames.append(pl.DataFrame({"group": group, "code": used[keys % len(used)], "n": n[filled], **sums}))
    return pl.concat(frames)
