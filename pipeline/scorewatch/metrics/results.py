"""From the kernel's sums to the result tables, for any kind of task."""

from collections.abc import Iterable

import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.metrics import binary, multiclass
from scorewatch.metrics.common import Frames, nulls, without_nan


def result_tables(sums: Frames, settings: Settings) -> Frames:
    """The stored tables, with a number for each `group` and class in place of its name."""
    tables = (multiclass.tables if settings.kind.several_classes else binary.tables)(sums, settings)
    tables["metrics"] = without_nan(tables["metrics"]).with_columns(
        *nulls("roc_auc_error"), score_type=pl.lit(settings.score_type), settings=pl.lit(settings.id)
    )
    return tables


def enum_of(texts: Iterable[str | None]) -> pl.Enum:
    """A type for text that is repeated down a long table: it is quicker to gather and to write than String."""
    return pl.Enum(pl.Series(values=texts, dtype=pl.String).drop_nulls().unique(maintain_order=True))
