"""Split the score bins of a date whose scores are too close together for the fixed edges.

The fixed bins are counted first, and tell whether that is so. Only then are the date's rows read again. Every choice
follows from sums over all of them, so neither their order nor the pieces that they were cut into can change a bin.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from scorewatch.arrays import Array
from scorewatch.budget import in_threads
from scorewatch.kernel.bins import bin_counts, bin_totals, with_edges
from scorewatch.kernel.columns import Columns, Request, concat, keep
from scorewatch.kernel.cuts import as_stored, float_widths, range_numbers
from scorewatch.kernel.order import Ranked
from scorewatch.score_bins import MOST_COLLISIONS, round_cuts, score_edges
from scorewatch.spool import Chunk

# A date is split if its fixed bins pass any of these limits, or MOST_COLLISIONS. Well-spread scores pass none.
LARGEST_AUC_BOUND = 0.0045  # the promise is 0.005, and pooled dates may differ a little from each
MOST_OF_THE_MISRANKED = 0.05  # a nearly perfect model needs a bound that is small beside what it gets wrong
MOST_OF_A_CLASS = 0.02  # in one bin. Scores that are normal in the logit put up to 1.5% there
CHANCE_DEVIATIONS = 5  # a class of few rows may exceed that by this many standard errors
# Then no bin keeps more than this share of the rows or of a class, unless all its scores are equal.
LARGEST_SHARE = 1 / 400
MOST_PASSES = 100  # two to ten are usual
MOST_EFFORT = 5**3  # how much finer the cuts may get in search of one that a narrow float respects


class Sorted(NamedTuple):
    """Rows in score order, kept in case their bins need splitting."""

    rows: Chunk
    score_bits: set[int]  # if there are several, the rows have the column
    labelled: bool


def refined(bins: Columns, held: Iterable[Sorted], sums: Columns, request: Request) -> Columns:
    """The bins of every group, with those of the crowded units split. `sums` are those of `_crowded_units`."""
    units = request.groups.sizes["unit"]
    wholes = keep(bins, bins["group"] < units)
    crowded = _crowded_units(wholes, {name: values[:units] for name, values in sums.items()})
    if not crowded.any():
        return bins
    parts = _by_unit(held, crowded, request)

    def split(unit: int) -> Columns:
        return _counted(parts[unit], _edges(keep(wholes, wholes["group"] == unit), parts[unit]), request)

    others = keep(bins, ~crowded.take(request.groups.names["unit"].to_numpy()).take(bins["group"]))
    bins = concat([others, *in_threads(split, list(parts), request.budget.threads)])
    order = np.argsort(bins["group"], kind="stable")
    return {name: values.take(order) for name, values in bins.items()}


def _crowded_units(wholes: Columns, sums: Columns) -> Array:
    """From each unit's bins, its `ordered_pairs`, and its `negative_rows`, `positive_rows` and `unlabelled_rows`."""
    unit, unordered = wholes["group"], wholes["lowest"] < wholes["highest"]

    def total(values: Array) -> Array:
        return np.bincount(unit, values, len(sums["ordered_pairs"]))

    def shares(weight: Array) -> Array:
        """Of its unit, in each bin that hides the order of its rows."""
        share: Array = weight / np.where(total(weight) > 0, total(weight), 1).take(unit) * unordered
        return share

    negatives, positives = wholes["negatives"], wholes["positives"]
    rows = np.maximum(sums["negative_rows"] + sums["positive_rows"] + sums["unlabelled_rows"], 1)
    # A row always shares a bin with itself, which adds 1 / rows. As much again allows for chance.
    crowded = _exceeds(total(shares(negatives + positives + wholes["unlabelled"]) ** 2), MOST_COLLISIONS + 2 / rows)
    pairs = total(negatives) * total(positives)
    auc = sums["ordered_pairs"] / np.where(pairs > 0, pairs, 1)
    bound = total(shares(negatives) * shares(positives)) / 2
    crowded |= _exceeds(bound, np.minimum(LARGEST_AUC_BOUND, MOST_OF_THE_MISRANKED * np.minimum(auc, 1 - auc)))
    for weight, name in ((negatives, "negative_rows"), (positives, "positive_rows")):
        limit = MOST_OF_A_CLASS + CHANCE_DEVIATIONS * np.sqrt(MOST_OF_A_CLASS / np.maximum(sums[name], 1))
        crowded |= total(_exceeds(shares(weight), limit.take(unit)) & (negatives > 0) & (positives > 0)) > 0
    return crowded


def _exceeds(share: Array, limit: Array) -> Array:
    """The last bits of a sum of weights depend on the order of the rows, and must not decide."""
    return np.round(share - limit, 12) > 0


def _by_unit(held: Iterable[Sorted], wanted: Array, request: Request) -> dict[int, list[Sorted]]:
    """The rows of the wanted units, in parts that each have scores of one width."""
    parts = defaultdict(list)
    for part in held:
        rows = part.rows.load()
        if len(part.score_bits) == 1 and request.groups.sizes["unit"] == 1:
            parts[0].append(part)  # however many rows, they need no copy
            continue
        for bits in float_widths(rows) if len(part.score_bits) > 1 else part.score_bits:
            ranked = Ranked.of(keep(rows, rows["score_bits"] == bits) if len(part.score_bits) > 1 else rows, "unit")
            if not wanted.take(ranked.groups).any():
                continue
            columns = {name: ranked.column(name) for name in rows}
            for unit, start, stop in zip(ranked.groups.tolist(), ranked.starts, ranked.starts[1:]):
                if wanted[unit]:
                    own = {name: values[start:stop].copy() for name, values in columns.items()}
                    parts[unit].append(Sorted(request.scratch.hold(own), {bits}, part.labelled))
    return parts


def _edges(bins: Columns, parts: list[Sorted]) -> Array:
    """The edges of one unit's occupied bins, once none is too full. `bins` are its fixed ones."""
    widths, effort = {bits for part in parts for bits in part.score_bits}, 1
    for _ in range(MOST_PASSES):
        edges, load = np.union1d(bins["score_low"], bins["score_high"]), _load(bins)
        full = (load > 1) & (bins["lowest"] < bins["highest"])
        if not full.any() or effort > MOST_EFFORT:
            break
        cuts = round_cuts(bins["lowest"][full], bins["highest"][full], load[full] * effort)
        # A float32 counts as 0.4973 when it is just above. Leaving such cuts out lets any two widths be pooled.
        for bits in widths:
            cuts = cuts[as_stored(cuts, bits) == cuts]
        if len(cuts := np.setdiff1d(cuts, edges)):
            bins, effort = _of_whole_unit(parts, np.union1d(edges, cuts)), 1
        else:
            effort *= 5
    return edges


def _load(bins: Columns) -> Array:
    """How many times too full each bin is.

    Two more measures count, at a lower rate, for the sake of the best threshold. Where errors are few, it lies where
    the classes mix. Where positives are rare, it lies among the few highest scores.
    """
    negatives, positives = bins["negatives"], bins["positives"]
    labelled = negatives + positives
    mixing = negatives * positives / np.where(labelled > 0, labelled, 1)
    shares = [weight / (weight.sum() or 1) for weight in (labelled + bins["unlabelled"], negatives, positives, mixing)]
    shares[-1] /= 2
    if positives.any():  # the bins fall, so this is the denominator of F1 at each
        shares.append(labelled / (labelled.cumsum() + positives.sum()) / 4)
    load: Array = np.round(np.maximum.reduce(shares) / LARGEST_SHARE, 6)  # see `_exceeds`
    return load


def _of_whole_unit(parts: list[Sorted], edges: Array) -> Columns:
    return _count(parts, edges, {"unit": 0}, ["score", "positive", "weight", "unit"])


def _counted(parts: list[Sorted], edges: Array, request: Request) -> Columns:
    """The bins of all a unit's groups. Each has the number of the fixed bin that it is a part of."""
    bins = _count(parts, edges, request.groups.offsets, list(parts[0].rows.columns))
    fixed = np.searchsorted(score_edges(request.settings.raw), bins["score_high"]) - 1
    return bins | {"bin": fixed.astype(np.int16)}


def _count(parts: list[Sorted], edges: Array, offsets: dict[str, int], names: list[str]) -> Columns:
    totals = bin_totals()
    for part in parts:
        rows = part.rows.load(name for name in names if name in part.rows.columns)
        rows["bin"] = range_numbers(rows, edges[1:], part.score_bits)
        counts = [bin_counts(ranked, offsets[column], part.labelled) for column, ranked in Ranked.each(rows, offsets)]
        totals.add(counts, may_repeat=len(parts) > 1)
    return with_edges(totals.columns(), edges)
