"""The counts that the page adds up for a range of dates: by day where they fit, else by longer spans."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from scorewatch.arrays import Array, sums_where_filled
from scorewatch.metrics.catalogue import COUNTS
from scorewatch.monitor.score_grid import PLACE, ScoreGrid
from scorewatch.results.files import FileSet
from scorewatch.score_bins import DECILES

SPANS = {"day": "1d", "week": "1w", "month": "1mo", "year": "1y"}
FEWEST_GROUPS = 30  # before slices are left out, spans grow longer until this many fit
Reader = Callable[[str, list[str]], pl.DataFrame]  # some columns of a table, with `group` and `day`
Pooled = tuple[dict[str, Any], list[str]]  # and what was left out


def of_scores(file_set: FileSet, read: Reader, metrics: pl.DataFrame, allowance: int) -> Pooled:
    """The score bins of a two-class model, from which the page draws curves and counts at any threshold."""
    sums = ["positives", "negatives", "unlabelled", "score_sum"]
    bins, only = read("score_counts", [*PLACE, *sums]), pl.col("only_score")
    bins = bins.with_columns(weight=pl.sum_horizontal(sums[:3])).filter(pl.col("weight") > 0)
    wholes = bins.filter(group=0).rename({"day": "date"})
    grid = ScoreGrid.fitted(wholes, metrics["score_type"][0] == "raw", exact=True)
    bins = grid.renumbered(bins, sums)
    edges = bins.group_by("bin").agg(tied=~only.has_nulls() & (only.min() == only.max())).sort("bin")
    occupied, limits = edges["bin"].to_numpy(), grid.edges
    decile = np.searchsorted(DECILES, limits[occupied + 1])
    edges = edges.with_columns(score_low=limits[occupied], score_high=limits[occupied + 1], decile=decile)
    cell_of_bin = np.cumsum(np.bincount(occupied)) - 1
    bins = bins.with_columns(cell=cell_of_bin.take(bins["bin"].to_numpy()))
    span_of_day, kept, left_out = _fitted(bins, metrics, allowance)
    bins, days = _pooled(_spanned(bins, span_of_day, kept), sums), _spanned(metrics, span_of_day, kept)
    by_decile = _pooled(bins.with_columns(cell=decile.take(bins["cell"].to_numpy())), ["score_sum"])
    one_threshold = pl.when(pl.col("threshold").n_unique() == 1).then(pl.first("threshold"))
    at_threshold = days.group_by("group", "span").agg(pl.col(COUNTS).sum(), threshold=one_threshold)
    classes = file_set.read("class_metrics", dates=metrics["date"].unique().to_list(), where=pl.col("slice") == "all")
    names = classes.sort(pl.col("support") > 0, "date").unique("position", keep="last")
    return {
        "span_of_day": span_of_day.tolist(),
        "groups": kept,
        "names": names.sort("position")["class"].to_list(),
        "edges": edges.select("score_low", "score_high", "tied", "decile").to_dict(as_series=False),
        "cells": _packed(bins, sums[:3]),
        "deciles": _packed(by_decile, ["score_sum"], digits=6),
        "configured": at_threshold.sort("group", "span").to_dict(as_series=False),
    }, left_out


def of_classes(file_set: FileSet, read: Reader, metrics: pl.DataFrame, allowance: int) -> Pooled:
    """The confusion cells of a model with several classes, or with logged decisions."""
    latest = metrics.sort(pl.col("n") > 0, "date")["date"][-1]
    classes = file_set.read("class_metrics", dates=[latest], where=pl.col("slice") == "all").sort("position")
    cells = read("confusion", ["actual", "predicted", "weight"])
    names = list(dict.fromkeys([*classes["class"], *sorted({*cells["actual"].unique(), *cells["predicted"].unique()})]))
    number = pl.col("actual", "predicted").cast(pl.Enum(names)).to_physical().cast(pl.Int64)
    cells = cells.with_columns(number).with_columns(cell=pl.col("actual") * len(names) + pl.col("predicted"))
    span_of_day, kept, left_out = _fitted(cells, metrics, allowance)
    return {
        "span_of_day": span_of_day.tolist(),
        "groups": kept,
        "names": names,
        "cells": _packed(_pooled(_spanned(cells, span_of_day, kept), ["weight"]), ["weight"]),
        "latest": {"date": latest, "roc_auc": classes["roc_auc"].to_list(), "note": classes["note"].to_list()},
    }, left_out


def _fitted(cells: pl.DataFrame, metrics: pl.DataFrame, allowance: int) -> tuple[Array, int, list[str]]:
    """Each day's span, how many groups are kept, and what that leaves out."""
    dates, groups = metrics["date"].unique().sort(), metrics["group"].n_unique()
    group, day, cell = (cells[name].to_numpy() for name in ("group", "day", "cell"))
    width = int(cell.max(initial=0)) + 1
    for name, every in SPANS.items():  # noqa: B007
        spans = dates.dt.truncate(every).rle_id().to_numpy().astype(np.int64)
        owners = group
        if every != "1d":
            places = np.sort((group * len(spans) + spans.take(day)) * width + cell)
            owners = places[np.diff(places, prepend=-1) > 0] // (len(spans) * width)
        sizes = np.bincount(owners, minlength=groups).cumsum()
        kept = max(int(np.searchsorted(sizes, allowance, side="right")), 1)
        if kept >= min(groups, FEWEST_GROUPS) and sizes[0] <= allowance:
            break
    left_out = []
    if name != "day":
        left_out.append(f"curves and matrices for ranges finer than a {name}")
    if kept < groups:
        left_out.append(f"curves and matrices for the {groups - kept:,} smallest slices")
    return spans, kept, left_out


def _spanned(rows: pl.DataFrame, span_of_day: Array, groups: int) -> pl.DataFrame:
    return rows.with_columns(span=span_of_day.take(rows["day"].to_numpy())).filter(pl.col("group") < groups)


def _pooled(cells: pl.DataFrame, sums: list[str]) -> pl.DataFrame:
    """The sums for each group, span and cell, in that order. Unlike a `group_by`, it adds in a fixed order."""
    keys = [cells[name].to_numpy() for name in ("group", "span", "cell")]
    shape = [int(key.max(initial=0)) + 1 for key in keys]
    terms = (cells[name].to_numpy() for name in sums)
    places, totals = sums_where_filled(np.ravel_multi_index(keys, shape), math.prod(shape), *terms)
    return pl.DataFrame(dict(zip(("group", "span", "cell", *sums), (*np.unravel_index(places, shape), *totals[1:]))))


def _packed(pooled: pl.DataFrame, sums: list[str], digits: int | None = None) -> dict[str, list[Any]]:
    """Cells in runs that share a group and span. Each run says where it ends, and whole numbers lose their ".0"."""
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
