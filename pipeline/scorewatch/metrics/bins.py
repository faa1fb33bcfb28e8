"""Each group's counts in the stored score bins."""

import numpy as np

from scorewatch.metrics.adding import sums_between
from scorewatch.metrics.edges import cells_of, score_edges
from scorewatch.metrics.order import Ranked, gather
from scorewatch.metrics.tally import by_key
from scorewatch.rows import Array, Rows, concat, length
from scorewatch.sheets import Sheet


def bin_numbers(rows: Rows, raw: bool, score_bits: frozenset[int]) -> Array:
    return cells_of(rows, score_edges(raw)[1:], score_bits)


def bin_counts(ranked: Ranked, first_group: int, labelled: bool) -> Rows:
    """The occupied bins of each group, from rows that have their `bin`."""
    number = ranked.column("bin")
    bounds = np.flatnonzero(ranked.changes(number))
    firsts = bounds[:-1]
    negatives, positives = (mass.astype(float, copy=False) for mass in ranked.masses(bounds))
    highest, nothing = gather(ranked.score, firsts), np.zeros(len(firsts))
    with np.errstate(invalid="ignore", over="ignore"):  # raw scores may be infinite
        weighted = ranked.score if ranked.weight is None else ranked.score * ranked.weight
        score_sum = sums_between(weighted, bounds) if labelled else nothing
    return {
        "group": np.repeat(
            (ranked.groups + first_group).astype(np.uint32), np.diff(np.searchsorted(bounds, ranked.starts))
        ),
        "bin": gather(number, firsts),
        "negatives": negatives if labelled else nothing,
        "positives": positives,
        "unlabelled": nothing if labelled else negatives,
        "score_sum": score_sum,
        "highest": highest,
        "lowest": gather(ranked.score, bounds[1:] - 1),
    }


class BinCollector:
    """Adds up the bins of many pieces, in memory that follows the bins and not the pieces."""

    def __init__(self, raw: bool, score_bits: frozenset[int]) -> None:
        self._raw, self._parts = raw, list[Rows]()
        self._repeats = len(score_bits) > 1  # scores of two widths can take turns around an edge

    def add(self, slicings: list[Rows], whole_groups: bool) -> None:
        self._repeats |= not whole_groups
        self._parts += slicings
        sizes = list(map(length, self._parts))
        if self._repeats and sum(sizes[1:]) > max([*sizes[:1], 1_000_000]):
            self._parts = [_merged(concat(self._parts))]

    def table(self) -> Sheet | None:
        if not self._parts:
            return None
        bins = _merged(concat(self._parts)) if self._repeats else concat(self._parts)
        self._parts.clear()
        edges, number = score_edges(self._raw), bins["bin"].astype(np.intp)
        lowest, highest = bins.pop("lowest"), bins.pop("highest")
        return {
            **bins,
            "score_low": gather(edges, number),
            "score_high": gather(edges[1:], number),
            "only_score": lowest * np.array([np.nan, 1]).take((lowest == highest).view(np.uint8)),  # `where` stalls
        }


def _merged(parts: Rows) -> Rows:
    """Add up the bins that several pieces each hold a part of."""
    key = parts["group"].astype(np.int64) * 2**16 - parts["bin"]
    return by_key(key, parts, group=np.maximum, bin=np.maximum, lowest=np.minimum, highest=np.maximum)
