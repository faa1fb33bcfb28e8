"""Sparse counts of the score made dense, a few groups at a time, so that all their days can be compared at once.

This is NumPy because the distances need cumulative sums over aligned bins, for which Polars would have to join
every bin of every group to its baseline.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scorewatch.arrays import Array, run_bounds, spans
from scorewatch.monitor.distributions import Distribution
from scorewatch.monitor.history import History

BLOCK_CELLS = 800_000  # a few megabytes, so that a block stays in the processor's cache
SPARSE_ENTRIES = 4  # for each column, over all days: a group with fewer leaves enough columns empty to drop them


class DenseCounts(NamedTuple):
    """The counts of some groups on every loaded day."""

    rows: Array  # [day, group]: its row of `metrics`, or -1
    counts: Array  # [day, group, column], and a last column for the nulls
    positions: Array  # of the columns: [column], or [group, column] where empty ones were dropped


def dense_blocks(counts: Distribution, history: History, loaded: Array) -> Iterator[DenseCounts]:
    """Every group that is on two or more of the `loaded` days, largest first. Others have nothing to compare.

    Small groups fill few of the columns. They go together, and each keeps only the columns that it fills.
    """
    assert counts.positions is not None
    runs = run_bounds(counts.row)
    run_rows, run_sizes = counts.row.take(runs[:-1]), np.diff(runs)
    entries = np.bincount(history.group.take(run_rows), run_sizes, history.groups.height)

    # Rank the groups by their number of entries, and order the runs by that rank.
    wanted = np.flatnonzero(np.isin(history.day, loaded))
    recurs = np.bincount(history.group[wanted], minlength=len(entries)) > 1
    groups, wanted = np.flatnonzero(recurs), wanted[recurs[history.group[wanted]]]
    groups = groups[np.argsort(-entries[groups], kind="stable")]
    rank = np.full(len(entries), len(groups))
    rank[groups] = np.arange(len(groups))
    day = np.searchsorted(loaded, history.day)
    rows = np.full((len(loaded), len(groups)), -1)
    rows[day[wanted], rank[history.group[wanted]]] = wanted
    run_ranks = rank.take(history.group.take(run_rows))
    by_rank = np.argsort(run_ranks, kind="stable")
    first_runs = np.searchsorted(run_ranks, np.arange(len(groups) + 1), sorter=by_rank)

    weight, full_width, first = _as_integers(counts.weight), counts.width + 1, 0
    while first < len(groups):
        most_entries = int(entries[groups[first]])
        most_filled = min(most_entries + 1, full_width)
        last = min(first + max(BLOCK_CELLS // max(len(loaded) * most_filled, full_width), 1), len(groups))
        own = by_rank[first_runs[first] : first_runs[last]]
        at, group, sizes = spans(runs[own], runs[own + 1]), run_ranks[own] - first, run_sizes[own]
        column, positions, width = counts.column.take(at), counts.positions, full_width
        if most_entries < SPARSE_ENTRIES * full_width:
            column, positions = _only_filled(np.repeat(group * full_width, sizes) + column, last - first, positions)
            width = positions.shape[1] + 1
        dense = np.zeros((len(loaded), last - first, width), weight.dtype)
        run_starts = (day.take(run_rows[own]) * (last - first) + group) * width
        np.add.at(dense.reshape(-1), np.repeat(run_starts, sizes) + column, weight.take(at))
        yield DenseCounts(rows[:, first:last], dense, positions)
        first = last


def _as_integers(weight: Array) -> Array:
    """The weights as integers where that loses nothing, since those add much faster."""
    whole = weight.astype(np.int32) if weight.sum() < 2**31 else weight
    return whole if np.array_equal(whole, weight) else weight


def _only_filled(place: Array, groups: int, positions: Array) -> tuple[Array, Array]:
    """From places in a [group, column + nulls] grid: each one's new column, and the new columns' positions."""
    filled = np.zeros((groups, len(positions) + 1), bool)
    filled.reshape(-1)[place] = True
    filled[:, -1] = False
    cells, widths = np.flatnonzero(filled), np.count_nonzero(filled, axis=1)
    width, group = max(int(widths.max()), 1), np.arange(groups).repeat(widths)
    kept = np.arange(len(cells)) - (widths.cumsum() - widths).take(group)
    new_columns = np.full(filled.size, width, np.int32)
    new_columns[cells] = kept
    new_positions = np.zeros(groups * width)
    new_positions[group * width + kept] = positions.take(cells - group * filled.shape[1])
    return new_columns.take(place), new_positions.reshape(groups, width)
