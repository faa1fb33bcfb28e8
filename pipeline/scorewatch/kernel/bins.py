"""Each group's counts in the stored score bins."""

import numpy as np

from scorewatch.arrays import Array, sums_between
from scorewatch.kernel.columns import Columns, Request, gather
from scorewatch.kernel.cuts import float_widths, range_numbers
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.sorting import by_score
from scorewatch.kernel.totals import ADD, KEY, MAX, MIN, KeyedTotals
from scorewatch.score_bins import score_edges

BIN_SUMS = {
    **dict.fromkeys(("group", "bin"), KEY),
    **dict.fromkeys(("negatives", "positives", "unlabelled", "score_sum"), ADD),
    "lowest": MIN,
    "highest": MAX,
}


def bin_totals() -> KeyedTotals:
    """Within a group, the bins come from the highest down."""
    return KeyedTotals(BIN_SUMS, lambda bins: bins["group"].astype(np.int64) * 2**24 - bins["bin"])


def with_edges(bins: Columns, edges: Array) -> Columns:
    """Add the lower and upper edge of each bin."""
    number = bins["bin"].astype(np.intp)
    return bins | {"score_low": gather(edges, number), "score_high": gather(edges[1:], number)}


def bin_numbers(rows: Columns, raw: bool, score_bits: set[int]) -> Array:
    """The score bin of each row. The rows are in score order."""
    return range_numbers(rows, score_edges(raw)[1:], score_bits)


def bin_counts(ranked: Ranked, first_group: int, labelled: bool) -> Columns:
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


def unlabelled_bins(rows: Columns, request: Request) -> tuple[Columns, set[int], list[Columns]]:
    """Rows that wait for their labels: in score order, their scores' widths, and their bins for each slicing."""
    score_bits, offsets = float_widths(rows), request.groups.offsets
    if len(score_bits) == 1:
        rows = request.select(rows, "score", "positive")  # narrower rows sort faster
    rows = by_score(rows)
    numbered = Ranked.each(rows | {"bin": bin_numbers(rows, request.settings.raw, score_bits)}, offsets)
    return rows, score_bits, [bin_counts(ranked, offsets[column], labelled=False) for column, ranked in numbered]
