"""The counts that the page adds up for a range of dates: by day where they fit, else by longer spans."""

from typing import Any

import numpy as np
import polars as pl

from scorewatch.metrics.catalogue import COUNTS
from scorewatch.metrics.edges import DECILES
from scorewatch.results.shelf import Shelf
from scorewatch.results.tables import GROUP

SPANS = {"day": "1d", "week": "1w", "month": "1mo", "year": "1y"}
FEWEST_GROUPS = 30  # before slices are left out, spans grow longer until this many fit
Pooled = tuple[dict[str, Any], list[str]]  # and what was left out


def of_scores(shelf: Shelf, metrics: pl.DataFrame, groups: pl.DataFrame, allowance: int) -> Pooled:
    sums = ["positives", "negatives", "unlabelled", "score_sum"]
    bins = _read(shelf, "score_counts", ["bin", "score_low", "score_high", "only_score", *sums], metrics, groups)
    only = pl.col("only_score")
    edges = (
        bins.group_by("bin")
        .agg(pl.first("score_low", "score_high"), tied=~only.has_nulls() & (only.min() == only.max()))
        .sort("bin")
    )
    edges = edges.with_columns(decile=np.searchsorted(DECILES, edges["score_high"].to_numpy())).with_row_index("cell")
    bins = bins.join(edges.select("bin", "cell", "decile"), on="bin")
    spans, kept, left_out = _fitted(bins, metrics, allowance)
    bins, days = (frame.filter(pl.col("group") < kept).join(spans, on="date") for frame in (bins, metrics))
    one_threshold = pl.when(pl.min("threshold") == pl.max("threshold")).then(pl.first("threshold"))
    at_threshold = days.group_by("group", "span").agg(pl.col(COUNTS).sum(), threshold=one_threshold)
    classes = shelf.read("class_metrics", dates=metrics["date"].unique().to_list(), where=pl.col("slice") == "all")
    names = classes.sort(pl.col("support") > 0, "date").unique("position", keep="last")
    return {
        **_extent(spans, kept),
        "names": names.sort("position")["class"].to_list(),
        "edges": edges.select("score_low", "score_high", "tied", "decile").to_dict(as_series=False),
        "cells": _packed(bins, sums[:3]),
        "deciles": _packed(bins.with_columns(cell="decile"), ["score_sum"], digits=6),
        "configured": at_threshold.sort("group", "span").to_dict(as_series=False),
    }, left_out


def of_classes(shelf: Shelf, metrics: pl.DataFrame, groups: pl.DataFrame, allowance: int) -> Pooled:
    latest = metrics.sort(pl.col("n") > 0, "date")["date"][-1]
    classes = shelf.read("class_metrics", dates=[latest], where=pl.col("slice") == "all").sort("position")
    cells = _read(shelf, "confusion", ["actual", "predicted", "weight"], metrics, groups)
    names = list(dict.fromkeys([*classes["class"], *sorted({*cells["actual"].unique(), *cells["predicted"].unique()})]))
    number = pl.col("actual", "predicted").cast(pl.Enum(names)).to_physical().cast(pl.Int64)
    cells = cells.with_columns(number).with_columns(cell=pl.col("actual") * len(names) + pl.col("predicted"))
    spans, kept, left_out = _fitted(cells, metrics, allowance)
    return {
        **_extent(spans, kept),
        "names": names,
        "cells": _packed(cells.filter(pl.col("group") < kept).join(spans, on="date"), ["weight"]),
        "latest": {"date": latest, "roc_auc": classes["roc_auc"].to_list(), "note": classes["note"].to_list()},
    }, left_out


def _read(shelf: Shelf, table: str, columns: list[str], metrics: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    rows = shelf.read(table, ["date", *GROUP, *columns], metrics["date"].unique().to_list())
    return rows.join(groups, on=GROUP, nulls_equal=True).drop(GROUP)


def _fitted(cells: pl.DataFrame, metrics: pl.DataFrame, allowance: int) -> tuple[pl.DataFrame, int, list[str]]:
    """Each date's span, how many groups are kept, and what that leaves out."""
    dates, groups = metrics.select("date", "day").unique().sort("day"), metrics["group"].n_unique()
    for name, every in SPANS.items():  # noqa: B007
        spans = dates.select("date", "day", span=pl.col("date").dt.truncate(every).rle_id())
        distinct = cells if every == "1d" else cells.join(spans, on="date").unique(["group", "span", "cell"])
        sizes = np.bincount(distinct["group"].to_numpy(), minlength=groups).cumsum()
        kept = max(int(np.searchsorted(sizes, allowance, side="right")), 1)
        if kept >= min(groups, FEWEST_GROUPS) and sizes[0] <= allowance:
            break
    left_out = [f"curves and matrices for ranges finer than a {name}"] * (name != "day")
    return spans, kept, left_out + [f"curves and matrices for the {groups - kept:,} smallest slices"] * (kept < groups)


def _extent(spans: pl.DataFrame, kept: int) -> dict[str, Any]:
    return {"span_of_day": spans["span"].to_list(), "groups": kept}


def _packed(cells: pl.DataFrame, sums: list[str], digits: int | None = None) -> dict[str, list[Any]]:
    """Cells in runs that share a group and span. Each run says where it ends, and whole numbers lose their ".0"."""
    pooled = cells.group_by("group", "span", "cell").agg(pl.col(sums).sum()).sort("group", "span", "cell")
    runs = pooled.group_by("group", "span", maintain_order=True).len().with_columns(end=pl.col("len").cum_sum())
    steps = np.diff(pooled["cell"].to_numpy().astype(np.int64), prepend=0)  # they compress far better than the cells
    firsts = (runs["end"] - runs["len"]).to_numpy()
    steps[firsts] = pooled["cell"].to_numpy()[firsts]
    packed = runs.drop("len").to_dict(as_series=False) | {"step": steps.tolist()}
    for name in sums:
        values = pooled[name] if digits is None else pooled[name].round_sig_figs(digits)
        packed[name] = (
            values.cast(pl.Int64) if ((values % 1 == 0) & (values.abs() < 2**53)).all() else values
        ).to_list()
    return packed
