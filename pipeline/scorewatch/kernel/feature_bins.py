"""Bins that suit a numeric feature's own values, and still nest from date to date.

The range of all floats is halved again and again, by the next bit of their binary form: [32, 64) into [32, 48) and
[48, 64), and so on. A group's bins are the ranges at which the halving stops, because they hold a small enough share
of its rows or a single value. So the bins depend on nothing but the group's values, and any two bins, of whatever
dates, are equal, apart, or one inside the other.

    values   33  35  35  35  40  41  50  61      with at most a quarter of the rows in a bin:
    bins     33  35          [40, 42)  [48, 64)

Each bin is the narrowest such range around its values. All groups of several features are halved together, one level
at a time. A *tree* is one feature in one group, and a *node* is one of its ranges.
"""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.kernel.columns import Columns, concat, keep
from scorewatch.kernel.sorted_runs import Spans, SpanSums, first_reaching, masses
from scorewatch.spool import Chunk

# The most that a bin of several values holds. Two such bins bound the error of KS, at 0.016.
WHOLE_SHARE = 1 / 128
# The same for a slice. Towards either end its bins shrink to WHOLE_SHARE, so that outliers keep to themselves.
SLICE_SHARE = 1 / 10
# Where one value alone holds WHOLE_SHARE, as a common price does, rows lie unevenly and slices need finer bins.
UNEVEN_SLICE_SHARE = 1 / 40
# So many distinct whole numbers each have a bin, however few their rows.
WHOLE_VALUES, SLICE_VALUES = 300, 64
WIDEST_BITS = 56  # a bin spans at most 16 powers of two, and never both signs
ROUNDING = 1 + 1e-9  # weights add up differently in another order, which must not decide a split
SINGLE_BITS = 39  # a bin this wide holds a thousand float32 values, so rounding to float32 hardly moves its mean
SINGLE_RANGE = 1e-30, 1e30  # well inside what a float32 can hold


class Nodes(Struct, frozen=True):
    """The nodes of one level."""

    tree: Array
    least: Array
    greatest: Array
    mass: Array
    below: Array  # the mass of the tree's smaller values


def fitted_bins(runs: Sequence[Chunk], cells: Sequence[Spans], whole_of: Array) -> Columns:
    """The bins of each `tree`: their edges, `n`, `weight` and `mean`. One with NaN for its edges counts the nulls.

    `cells` has the spans of each run, owned by trees. `whole_of` gives each tree that of its feature in its unit.
    """
    is_whole, filled, empty = whole_of == np.arange(len(whole_of)), [], []
    for run, spans in zip(runs, cells):
        nulls = first_reaching(run.load(["value"])["value"], spans, np.full(1, np.inf))
        filled.append(Spans(spans.owner, spans.start, nulls).only(nulls > spans.start))
        empty.append(Spans(spans.owner, nulls, spans.stop).only(nulls < spans.stop))

    apart = _have_few_whole_values(runs, filled, np.where(is_whole, WHOLE_VALUES, SLICE_VALUES))
    shares = np.where(is_whole, WHOLE_SHARE, SLICE_SHARE)
    bins, members = _leaves(runs, filled, len(is_whole), _ByShare(shares, apart))
    if (finer := _is_uneven(bins, len(whole_of)).take(whole_of) & ~is_whole & ~apart).any():
        shares[finer] = UNEVEN_SLICE_SHARE
        bins, members = _leaves(runs, filled, len(is_whole), _ByShare(shares, apart))
    del bins["mass"]
    # Each tree also gets a bin for its nulls, which is dropped if there are none.
    first_null, unknown = len(bins["tree"]), np.full(len(is_whole), np.nan)
    bins = concat([bins, {"tree": np.arange(len(is_whole)), "least": unknown, "greatest": unknown}])
    members = [
        Spans.joined([own, Spans(nulls.owner + first_null, nulls.start, nulls.stop)])
        for own, nulls in zip(members, empty)
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        described = _described(bins, _sums(runs, members, len(bins["tree"])))
    order = np.lexsort([bins["least"], bins["tree"]])
    order = order[described["n"].take(order) > 0]
    return {name: column.take(order) for name, column in described.items()}


class _ByShare:
    """Tells which nodes to halve."""

    def __init__(self, shares: Array, apart: Array) -> None:
        self._share, self._apart = shares, apart
        self._totals: Array | None = None

    def __call__(self, nodes: Nodes) -> Array:
        if self._totals is None:  # the first level has the roots
            self._totals = np.bincount(nodes.tree, nodes.mass, len(self._share))
        total = self._totals.take(nodes.tree)
        beyond = np.minimum(nodes.below, total - nodes.below - nodes.mass)
        allowed = np.clip(beyond, total * WHOLE_SHARE, total * self._share.take(nodes.tree))
        too_wide = _differing_bits(nodes.least, nodes.greatest) > WIDEST_BITS
        halved: Array = (nodes.mass > allowed * ROUNDING) | too_wide | self._apart.take(nodes.tree)
        return halved


def _is_uneven(bins: Columns, trees: int) -> Array:
    """For each tree, whether a single value holds more than WHOLE_SHARE."""
    totals = np.bincount(bins["tree"], bins["mass"], trees)
    is_heavy = (bins["least"] == bins["greatest"]) & (bins["mass"] > totals[bins["tree"]] * WHOLE_SHARE * ROUNDING)
    return np.bincount(bins["tree"][is_heavy], minlength=trees) > 0


def _have_few_whole_values(runs: Sequence[Chunk], spans: Sequence[Spans], limits: Array) -> Array:
    """For each tree. It is halved down to single values, unless a fraction or too many values turn up first."""
    known, few = np.ones(len(limits), np.intp), np.ones(len(limits), bool)

    def while_few(nodes: Nodes) -> Array:
        few[nodes.tree[(nodes.least % 1 != 0) | (nodes.greatest % 1 != 0)]] = False
        np.add.at(known, nodes.tree[nodes.least < nodes.greatest], 1)
        few[known > limits] = False
        return few.take(nodes.tree)

    _leaves(runs, spans, len(limits), while_few)
    return few


def _leaves(
    runs: Sequence[Chunk], spans: Sequence[Spans], trees: int, to_halve: Callable[[Nodes], Array]
) -> tuple[Columns, list[Spans]]:
    """The `tree`, `least` and `greatest` value and `mass` of each node left whole, and its spans in each run."""
    leaves: list[Columns] = []
    members: list[list[Spans]] = [[] for _ in runs]
    tree, below, found = np.arange(trees), np.zeros(trees), 0
    ends = [_ends(run.load(), own) for run, own in zip(runs, spans)]
    while len(tree):
        least, greatest, mass = np.full(len(tree), np.inf), np.full(len(tree), -np.inf), np.zeros(len(tree))
        for own, (first, last, weight) in zip(spans, ends):
            np.minimum.at(least, own.owner, first)
            np.maximum.at(greatest, own.owner, last)
            mass += np.bincount(own.owner, weight, len(tree))
        if leaves:  # below the roots, nodes come in pairs
            below[1::2] += mass[::2]
        with np.errstate(invalid="ignore"):  # a root with no values has infinite ends
            halved = to_halve(Nodes(tree, least, greatest, mass, below)) & (least < greatest)
        leaves.append(keep({"tree": tree, "least": least, "greatest": greatest, "mass": mass}, ~halved))

        # A node's number among the leaves so far, or else among the halved ones.
        number = np.where(halved, halved.cumsum(), found + (~halved).cumsum()) - 1
        middles, found = _middles(least[halved], greatest[halved]), found + len(leaves[-1]["tree"])
        parents, spans, ends = spans, [], []
        for run, own, kept in zip(runs, parents, members):
            goes_on, renumbered, loaded = halved.take(own.owner), number.take(own.owner), run.load()
            own = Spans(renumbered, own.start, own.stop)
            kept.append(own.only(~goes_on))
            spans.append(_halves(loaded["value"], own.only(goes_on), middles))
            ends.append(_ends(loaded, spans[-1]))
        tree, below = tree[halved].repeat(2), below[halved].repeat(2)
    return concat(leaves), list(map(Spans.joined, members))


def _ends(run: Columns, spans: Spans) -> tuple[Array, Array, Array]:
    """Each span's first value, last value and mass. Adding 0 turns -0.0 into 0.0."""
    first, last = (np.add(run["value"].take(at), 0, dtype=float) for at in (spans.start, spans.stop - 1))
    return first, last, masses(run, spans)


def _halves(values: Array, spans: Spans, middles: Array) -> Spans:
    cut = first_reaching(values, spans, middles.take(spans.owner))
    both = Spans.joined([Spans(2 * spans.owner, spans.start, cut), Spans(2 * spans.owner + 1, cut, spans.stop)])
    return both.only(both.start < both.stop)


def _differing_bits(least: Array, greatest: Array) -> Array:
    """How many of the last bits of two floats are needed to tell them apart."""
    differing = least.view(np.uint64) ^ greatest.view(np.uint64)
    # Clearing the bit after each set bit keeps the conversion to float from rounding up to the next power of two.
    return np.asarray(np.frexp((differing & ~(differing >> np.uint64(1))).astype(float))[1], np.uint64)


def _middles(least: Array, greatest: Array) -> Array:
    """The smallest value of the upper half of each node. A range of negative numbers includes its upper edge."""
    dropped = _differing_bits(least, greatest) - np.uint64(1)
    middle = (np.maximum(-least, greatest).view(np.uint64) >> dropped << dropped).view(float)
    return np.where(least >= 0, middle, np.where(greatest < 0, np.nextafter(-middle, np.inf), 0))


def _sums(runs: Sequence[Chunk], members: Sequence[Spans], bins: int) -> Columns:
    """Each bin's `n` and `weight`, the total of its values as `single` floats, and that of the `rest` of each.

    Both parts have so few digits that they add up with no rounding, in whatever order.
    """
    sums = {name: np.zeros(bins) for name in ("n", "weight", "single", "rest")}
    for run, spans in zip(runs, members):
        loaded, adding = run.load(), SpanSums(spans, run.size, bins)
        single, n = loaded["value"], np.bincount(spans.owner, spans.stop - spans.start, bins)
        if single.dtype != np.float32:
            single = np.clip(single, -SINGLE_RANGE[1], SINGLE_RANGE[1]).astype(np.float32)
            sums["rest"] += adding.of(loaded["value"] - single)
        sums["single"] += adding.of(single)
        sums["n"] += n
        sums["weight"] += adding.of(loaded["weight"]) if "weight" in loaded else n
    return sums


def _described(bins: Columns, sums: Columns) -> Columns:
    least, greatest = bins["least"], bins["greatest"]
    bits, is_one_value = _differing_bits(least, greatest), ~(least < greatest)
    near = np.abs(least).view(np.uint64) >> bits << bits
    far = np.minimum((near + (np.uint64(1) << bits)).view(float), np.finfo(float).max)
    low, high = np.where(least < 0, [-far, 0 - near.view(float)], [near.view(float), far])
    # The mean of a bin is the same whether its values were stored as float32 or float64, wherever that can be.
    as_single = (bits >= SINGLE_BITS) & (far > SINGLE_RANGE[0]) & (far < SINGLE_RANGE[1])
    mean = (sums["single"] + np.where(as_single, 0, sums["rest"])) / sums["n"]
    return {
        "tree": bins["tree"],
        "value_low": np.where(is_one_value, least, low),
        "value_high": np.where(is_one_value, least, high),
        "mean": np.where(is_one_value, least, np.clip(mean, low, high)),
        "n": sums["n"],
        "weight": sums["weight"],
    }
