"""What a recomputation changed."""

from __future__ import annotations

import polars as pl

from scorewatch.metrics.catalogue import COUNTS, METRICS
from scorewatch.results.tables import KEYS

OVERALL = ["n_rows", "n", "n_unlabelled", "n_invalid", "positives", "negatives", "threshold", *COUNTS, *METRICS]
# Late labels restate thousands of slices every night, so a slice keeps only its headline figures.
IN_SLICES = ["n", "positives", "accuracy", "precision", "recall", "f1", "roc_auc", "log_loss"]
NOISE = 1e-12


def changes(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A row for each figure that differs. A slicing that was only added or removed restates nothing."""
    shared = set(old["slice"].unique()) & set(new["slice"].unique())

    def figures(metrics: pl.DataFrame, name: str) -> pl.DataFrame:
        wide = metrics.filter(pl.col("slice").is_in(shared)).select(*KEYS, pl.col(OVERALL).cast(pl.Float64))
        parts = [(pl.col("slice") == "all", OVERALL), (pl.col("slice") != "all", IN_SLICES)]
        return pl.concat(
            wide.filter(rows).unpivot(columns, index=KEYS, variable_name="metric", value_name=name)
            for rows, columns in parts
        )

    both = figures(old, "old_value").join(
        figures(new, "new_value"), on=[*KEYS, "metric"], how="full", coalesce=True, nulls_equal=True
    )
    before, after = pl.col("old_value"), pl.col("new_value")
    same = before.is_close(after, rel_tol=NOISE, abs_tol=NOISE).fill_null(before.is_null() & after.is_null())
    return both.filter(~same).sort(*KEYS, "metric")
