"""The sweep: one walk down the scores gives ROC AUC, its DeLong variance, average precision and KS."""

import numpy as np

from scorewatch.arrays import Array, spans, sums_before
from scorewatch.kernel.columns import Columns, gather
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.pieces import OutsideWeight
from scorewatch.kernel.steps import Steps, spread
from scorewatch.kernel.totals import ADD, MAX, POOL_MOMENTS

TINY = np.finfo(np.float64).tiny
# What `Sweep.ranking_sums` gives, for each class of any model, and what `Sweep.all_sums` gives, for two classes.
RANKING_SUMS = {"ordered_pairs": ADD, "precision_sum": ADD}
SWEEP_SUMS = RANKING_SUMS | {
    "ks": MAX,
    "negative_moments": POOL_MOMENTS.split("negative_mass", "negative_mean", "negative_scatter"),
    "positive_moments": POOL_MOMENTS.split("positive_mass", "positive_mean", "positive_scatter"),
}


class Sweep:
    """The counts at each step of one piece, for every group at once.

    `positives` and `gap` are each step's own weight. `tp` and `fp` are the weight at or above its score in the whole
    group, other pieces included, and `totals` is each group's [negatives, positives]. So a term that is made from
    them is the same however the rows were cut, and `steps.total` adds such terms up for each group.
    """

    def __init__(self, ranked: Ranked, outside: OutsideWeight | None) -> None:
        self.ranked = ranked
        self.steps = steps = Steps.of(ranked)
        positives, tied, gap = steps.masses(ranked.weight)
        negatives = gap.copy()
        negatives[steps.shared] += tied
        self.own = np.column_stack([steps.total(negatives), steps.total(positives)]).astype(float)
        self.positives, self.tied, self.gap = (part.astype(float, copy=False) for part in (positives, tied, gap))
        # The counts when the threshold has just passed below each step's score.
        self.tp = sums_before(positives, steps.starts) + self.positives
        self.fp = sums_before(negatives, steps.starts).astype(float, copy=False)
        self.fp[steps.shared] += tied
        self.totals, tied_negatives, tied_positives = self.own, self.tied, self.positives[steps.shared]
        if outside:
            self.totals = self.own + outside.above + outside.tied + outside.below
            self.fp += steps.spread(outside.above[:, 0] + outside.tied[:, 0])
            self.tp += steps.spread(outside.above[:, 1] + outside.tied[:, 1])
            tied_negatives = tied_negatives + steps.shared_spread(outside.tied[:, 0])
            tied_positives += steps.shared_spread(outside.tied[:, 1])
        # A row's placement is the other class's weight above it, a tie counting half. A gap's is `tp`.
        self.positive_placement = self.fp.copy()
        self.positive_placement[steps.shared] -= tied_negatives / 2
        self.tied_placement = self.tp[steps.shared] - tied_positives / 2

    def ordered_pairs(self, tied: Array, gap: Array) -> Array:
        """The weight of (positive, negative) pairs in the right order, given the negatives' weights."""
        pairs: Array = self.steps.total(gap * self.tp) + self.steps.shared_total(tied * self.tied_placement)
        return pairs

    def ranking_sums(self) -> Columns:
        precision = self.tp + self.fp
        precision += TINY
        np.divide(self.tp, precision, out=precision)
        precision *= self.positives
        return {"ordered_pairs": self.ordered_pairs(self.tied, self.gap), "precision_sum": self.steps.total(precision)}

    def all_sums(self) -> Columns:
        sums = self.ranking_sums()
        return sums | {"ks": self._ks()} | self._placement_moments(sums["ordered_pairs"])

    def _ks(self) -> Array:
        negatives, positives = np.where(self.totals > 0, self.totals, 1).T
        # In negatives' units: how far the positives lead after a step's score, and again after its gap.
        lead = self.tp * self.steps.spread(negatives / positives)
        lead -= self.fp
        ahead = np.maximum.reduceat(lead, self.steps.starts[:-1])
        lead -= self.gap
        widest: Array = np.maximum(ahead, -np.minimum.reduceat(lead, self.steps.starts[:-1])) / negatives
        return widest

    def _placement_moments(self, ordered_pairs: Array) -> Columns:
        """What DeLong's variance needs: [mass, mean, scatter]. Weights enter squared, as sampling weights do."""
        steps, weight = self.steps, self.ranked.weight
        if weight is None:
            positives, tied, gap, mass, negative_sum = self.positives, self.tied, self.gap, self.own, ordered_pairs
        else:
            positives, tied, gap = steps.masses(np.square(weight))
            mass = np.column_stack([steps.total(gap) + steps.shared_total(tied), steps.total(positives)])
            negative_sum = self.ordered_pairs(tied, gap)
        mean = np.column_stack([negative_sum, steps.total(positives * self.positive_placement)]) / (mass + TINY)

        def scatter(squares: Array, placement: Array, centre: Array) -> Array:
            terms = placement - centre
            terms *= terms
            terms *= squares
            return terms

        of_negatives = steps.total(scatter(gap, self.tp, steps.spread(mean[:, 0])))
        of_negatives += steps.shared_total(scatter(tied, self.tied_placement, steps.shared_spread(mean[:, 0])))
        of_positives = steps.total(scatter(positives, self.positive_placement, steps.spread(mean[:, 1])))
        return {
            "negative_moments": np.column_stack([mass[:, 0], mean[:, 0], of_negatives]),
            "positive_moments": np.column_stack([mass[:, 1], mean[:, 1], of_positives]),
        }

    def pairs_won(self) -> Array:
        """For each row in ranked order, the share of the other class that it is rightly ordered against."""
        steps = self.steps
        negatives, positives = np.where(self.totals > 0, self.totals, 1).T
        won = np.repeat(self.tp / steps.spread(positives), np.diff(steps.bounds))
        by_positives = 1 - self.positive_placement / steps.spread(negatives)
        won[steps.bounds[:-1]] = by_positives
        first, tie, gap, _ = steps.shared_bounds
        won[spans(first, tie)] = np.repeat(by_positives[steps.shared], tie - first)
        won[spans(tie, gap)] = np.repeat(self.tied_placement / steps.shared_spread(positives), gap - tie)
        return won


def negative_precision_sum(ranked: Ranked, outside: OutsideWeight | None) -> Array:
    """Average precision's step sum for the negative class, whose best rows have the lowest scores."""
    new = ranked.new_score
    runs = np.flatnonzero(new) if ranked.any_ties else None
    bounds = np.arange(len(new), dtype=np.int32) if runs is None else runs.astype(np.int32)
    starts = np.searchsorted(bounds, ranked.starts.astype(np.int32))
    sizes = np.diff(starts)
    if ranked.weight is None:
        negatives_before = bounds - (ranked.positives_before if runs is None else gather(ranked.positives_before, runs))
        negatives = np.diff(negatives_before)
        found, flagged = (spread(before[starts[1:]], sizes) - before[:-1] for before in (negatives_before, bounds))
    else:
        negatives, positives = ranked.masses(bounds)
        upwards = starts[-1] - starts[::-1]
        found, wrong = (sums_before(mass[::-1], upwards)[::-1] + mass for mass in (negatives, positives))
        flagged = found + wrong + TINY
    if outside:
        lower = outside.below + outside.tied
        found, flagged = found + spread(lower[:, 0], sizes), flagged + spread(lower.sum(axis=1), sizes)
    precision = found.astype(float, copy=False)
    precision /= flagged
    precision *= negatives
    return np.add.reduceat(precision, starts[:-1])
