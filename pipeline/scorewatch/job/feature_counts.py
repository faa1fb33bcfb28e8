"""From the kernel's counts of each feature to rows of `feature_counts`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from scorewatch.job.labelled import LabelledRows
from scorewatch.kernel import FeatureCounts
from scorewatch.metrics.results import enum_of
from scorewatch.rows import CATEGORY, PREDICTED_CLASS

ROWS_AT_ONCE = 250_000  # about 30 MB, and a file of a few
NUMERIC = ("value_low", "value_high", "mean")


def feature_tables(counts: FeatureCounts, read: LabelledRows) -> Iterator[pl.DataFrame]:
    """The table in parts, each of whole features, with a `group` in place of its keys."""
    held: list[tuple[str, pl.DataFrame]] = []
    for column, rows in counts.frames():
        held.append((column.partition(":")[2], _named(column, rows, read)))
        if sum(len(rows) for _, rows in held) >= ROWS_AT_ONCE:
            yield _together(held)
            held = []
    if held:
        yield _together(held)


def _named(column: str, rows: pl.DataFrame, read: LabelledRows) -> pl.DataFrame:
    """One feature's rows, with each category's name in place of its code."""
    units = read.groups.names["unit"]
    if column == PREDICTED_CLASS:
        names = pl.Series(read.decisions).gather(rows.drop_in_place("code"))
        return rows.hstack([names.alias("category")])
    feature, has_categories = read.features.get(column.partition(":")[2]), column.startswith(CATEGORY)
    # Where only some units are categorical, all were counted both ways.
    if feature and not (is_right := feature.is_categorical == has_categories).all():
        rows = rows.filter(pl.Series(is_right).gather(units.gather(rows["group"])))
    if feature and has_categories:
        names = feature.vocabulary.names(rows.drop_in_place("code"))
        return rows.hstack([names.alias("category")])
    return rows


def _together(features: list[tuple[str, pl.DataFrame]]) -> pl.DataFrame:
    names, parts = zip(*features)
    every_column = pl.DataFrame(schema={"category": pl.String} | dict.fromkeys(NUMERIC, pl.Float64))
    rows = pl.concat([*parts, every_column], how="diagonal").rechunk()
    feature = pl.Series(names, dtype=enum_of(names)).gather(np.arange(len(names)).repeat(list(map(len, parts))))
    return rows.with_columns(
        pl.col(NUMERIC).fill_nan(None), feature=feature, fitted=pl.when(pl.col("mean").is_not_nan()).then(True)
    )
