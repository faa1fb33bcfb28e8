"""From the kernel's sums to the result tables, for any kind of task."""

from collections.abc import Iterable, Mapping

import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.metrics import binary, multiclass
from scorewatch.metrics.common import Frames, nulls, without_nan
from scorewatch.rows import CATEGORY, NUMBER


def result_tables(sums: Frames, settings: Settings, categories: Mapping[str, list[str | None]]) -> Frames:
    """The stored tables, with a number for each `group` and class in place of its name.

    `categories` has the values of each categorical feature's column, in the order of their numbers.
    """
    tables = (multiclass.tables if settings.kind.several_classes else binary.tables)(sums, settings)
    tables["metrics"] = without_nan(tables["metrics"]).with_columns(
        *nulls("roc_auc_error"), score_type=pl.lit(settings.score_type), settings=pl.lit(settings.id)
    )
    if features := {name: counts for name, counts in sums.items() if name.startswith((NUMBER, CATEGORY))}:
        tables["feature_counts"] = _feature_counts(features, categories)
    return tables


def enum_of(texts: Iterable[str | None]) -> pl.Enum:
    """A type for text that is repeated down a long table: it is quicker to gather and to write than String."""
    return pl.Enum(pl.Series(values=texts, dtype=pl.String).drop_nulls().unique(maintain_order=True))


def _feature_counts(features: Frames, categories: Mapping[str, list[str | None]]) -> pl.DataFrame:
    names = {column: column.partition(":")[2] for column in features}
    feature_type = enum_of(list(names.values()))
    category_type = enum_of([value for values in categories.values() for value in values])
    frames = []
    for column, counts in features.items():
        if column.startswith(NUMBER):
            # The bin that counts the nulls has NaN for its edges and its total.
            numbers = [pl.col("value_low", "value_high"), (pl.col("total") / pl.col("n")).alias("mean")]
            values = [pl.lit(None, category_type).alias("category"), *(number.fill_nan(None) for number in numbers)]
        else:
            values = [
                pl.lit(pl.Series(categories[column], dtype=category_type).gather(counts["code"])).alias("category")
            ]
            values += nulls("value_low", "value_high", "mean")
        frames.append(counts.select("group", "n", "weight", *values, feature=pl.lit(names[column], feature_type)))
    return pl.concat(frames)
