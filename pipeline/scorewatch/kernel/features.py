"""Counts of each monitored feature's values in each group: the stored state behind feature drift.

A feature's bins depend on all of a group's rows, so the rows are held until the last has come. Then a few features
are counted at a time, which bounds both the work in hand and the results.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.budget import Budget, in_threads
from scorewatch.kernel.columns import Columns, concat, keep, length
from scorewatch.kernel.crossings import Crossing, crossings
from scorewatch.kernel.feature_bins import fitted_bins
from scorewatch.kernel.feature_categories import category_counts
from scorewatch.kernel.sorted_runs import Spans, sorted_run
from scorewatch.rows import CATEGORY, INVALID, NUMBER, PREDICTED_CLASS, Groups
from scorewatch.spool import Chunk, Scratch

VALUE_BYTES = 64  # a weighted value's footprint while it is sorted, with its place and its running weight
BIN_BYTES = 400  # a bin's footprint while it is fitted and described
BINS_PER_UNIT, BINS_PER_SLICE = 250, 40  # about the most that ordinary features have
FEWEST_VALUES = 2000  # at once, however small the memory limit
MOST_VALUES = 4_000_000  # of several features at once. More would save no time


class _HeldCrossing(Struct, frozen=True):
    rows: Chunk  # each row's `cell`, and the `order` that sorts them by it
    groups: Array
    bounds: Array  # of the cells, in that order


class _Run(Struct, frozen=True):
    """As many rows as are counted at once."""

    chunks: list[Chunk]
    crossings: list[_HeldCrossing]

    def load(self, *names: str) -> Columns:
        return concat([chunk.load(name for name in names if name in chunk.columns) for chunk in self.chunks])


class FeatureCounts:
    """Takes batches of checked rows, and then counts their valid rows by feature and group."""

    def __init__(self, groups: Groups, budget: Budget, scratch: Scratch) -> None:
        self._groups, self._threads, self._scratch = groups, budget.threads, scratch
        self._memory = budget.memory // 3 // budget.threads
        self._run_rows = max(FEWEST_VALUES, self._memory // VALUE_BYTES // len(groups.sizes))
        self._chunks: list[Chunk] = []
        self._unit_rows = np.zeros(groups.sizes["unit"])

    def add(self, rows: Columns) -> None:
        """Every batch has the same feature columns."""
        if features := [column for column in rows if column.startswith((NUMBER, CATEGORY))]:
            wanted = {name: rows[name] for name in (*features, *self._groups.sizes, "weight") if name in rows}
            if length(valid := keep(wanted, rows["label"] != INVALID)):
                self._unit_rows += np.bincount(valid["unit"], minlength=len(self._unit_rows))
                self._chunks.append(self._scratch.hold(valid))

    def frames(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each feature column, with the `n` and `weight` of each `group` and category's `code`, or of each bin.

        A bin has `value_low`, `value_high` and `mean`, which are NaN in the one that counts the nulls.
        """
        if not self._chunks:
            return
        runs, columns = list(map(self._run, self._batched())), sorted(self._chunks[0].columns)
        together = self._features_at_once(runs)
        jobs = [partial(self._categories, runs, name) for name in columns if name.startswith(CATEGORY)]
        for is_single in (True, False):  # float32 sorts twice as fast, so it is not mixed with float64
            names = [name for name in columns if name.startswith(NUMBER) and self._is_single(name) == is_single]
            jobs += [partial(self._numbers, runs, names[at : at + together]) for at in range(0, len(names), together)]
        for counted in in_threads(lambda job: job(), jobs, self._threads):
            for name, counts in counted.items():
                yield name, pl.DataFrame([pl.Series(*column) for column in counts.items()])

    def _is_single(self, name: str) -> bool:
        return all(chunk.columns[name].dtype == np.float32 for chunk in self._chunks)

    def _batched(self) -> Iterator[list[Chunk]]:
        batch: list[Chunk] = []
        for chunk in self._chunks:
            if batch and sum(held.size for held in batch) + chunk.size > self._run_rows:
                yield batch
                batch = []
            batch.append(chunk)
        yield batch

    def _run(self, chunks: list[Chunk]) -> _Run:
        held = []
        for crossing in crossings(_Run(chunks, []).load(*self._groups.sizes), self._groups):
            order = crossing.cell.argsort(kind="stable")
            bounds = np.append(0, np.bincount(crossing.cell).cumsum())
            rows = self._scratch.hold({"cell": crossing.cell, "order": order})
            held.append(_HeldCrossing(rows, crossing.groups, bounds))
        return _Run(chunks, held)

    def _features_at_once(self, runs: Sequence[_Run]) -> int:
        values = sum(crossing.rows.size for run in runs for crossing in run.crossings)
        bins = BINS_PER_UNIT * len(self._unit_rows) + BINS_PER_SLICE * len(self._groups)
        bins = min(bins, int(self._unit_rows.sum()) * len(self._groups.sizes)) + len(self._groups)
        return max(1, min(self._memory // (values * VALUE_BYTES + bins * BIN_BYTES), MOST_VALUES // values))

    def _numbers(self, runs: Sequence[_Run], names: Sequence[str]) -> dict[str, Columns]:
        """Tree number `feature * groups + group` is that feature in that group."""
        groups, features = len(self._groups), np.arange(len(names))[:, None, None]
        ordered, cells = [], []
        for run in runs:
            rows = run.load(*names, "weight")
            for crossing in run.crossings:
                order = crossing.rows.load(["order"])["order"]
                values = sorted_run([rows[name] for name in names], order, crossing.bounds, rows.get("weight"))
                ordered.append(self._scratch.hold(values) if len(runs) > 1 else Chunk(dict(values), length(values)))
                bounds = features * len(order) + crossing.bounds
                spans = np.broadcast_arrays(features * groups + crossing.groups, bounds[..., :-1], bounds[..., 1:])
                cells.append(Spans(*(part.ravel() for part in spans)))
        bins = fitted_bins(ordered, cells, (features * groups + self._groups.names["unit"].to_numpy()).ravel())
        feature, bins["group"] = np.divmod(bins.pop("tree"), groups)
        parts = itertools.pairwise(np.searchsorted(feature, np.arange(len(names) + 1)))
        return {name: {key: own[a:b] for key, own in bins.items()} for name, (a, b) in zip(names, parts)}

    def _categories(self, runs: Sequence[_Run], name: str) -> dict[str, Columns]:
        def loaded() -> Iterator[tuple[Columns, Iterator[Crossing]]]:
            for run in runs:
                rows = run.load(name, "unit", "weight")
                rows["code"] = rows.pop(name)
                yield rows, (Crossing(held.rows.load(["cell"])["cell"], held.groups) for held in run.crossings)

        # The classes are named in the config, so none of them is kept out of the store.
        unit_rows = None if name == PREDICTED_CLASS else self._unit_rows
        return {name: category_counts(loaded, self._groups.names["unit"].to_numpy(), unit_rows)}
