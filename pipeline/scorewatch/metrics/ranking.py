"""The sweep: one walk down the scores gives ROC AUC, its DeLong variance, average precision and KS.

A *step* is a score that a positive has: its positives, the negatives tied with them, and the *gap* of
negatives down to the next step. A gap's rows all rank alike, so the work grows with the positives.
"""

import numpy as np
from msgspec import Struct

from scorewatch.metrics.adding import sums_before
from scorewatch.metrics.order import Ranked, gather, spans
from scorewatch.metrics.pieces import Elsewhere
from scorewatch.metrics.tally import Sums
from scorewatch.rows import Array

TINY = np.finfo(np.float64).tiny


def _spread(per_group: Array, sizes: Array) -> Array:
    return per_group if len(per_group) == 1 else np.repeat(per_group, sizes)


class Steps(Struct, frozen=True):
    """Most steps are one positive and its gap. The rest, and each group's first, are `shared` and listed apart."""

    bounds: Array  # each step's first row, and last the number of rows
    starts: Array  # each group's first step, and last the number of steps
    shared: Array
    shared_starts: Array  # like `starts`, within `shared`
    shared_bounds: Array  # [4, shared step]: where its positives, tied negatives and gap begin, and its end
    positive: Array

    @classmethod
    def of(cls, ranked: Ranked) -> "Steps":
        new, positive = ranked.new_score, ranked.positive
        opens = np.empty(len(new), bool)
        np.logical_and(new[:-1], positive, out=opens[:-1])
        alone = opens[:-1] & new[1:]
        opens[ranked.starts], alone[ranked.starts[:-1]] = True, False
        bounds = np.flatnonzero(opens)
        first = np.flatnonzero(opens[:-1] > alone)
        shared = np.searchsorted(bounds, first)
        last_positive = positive > alone
        last_positive[:-1] &= new[1:-1] | ~positive[1:]
        tie, gap = first.copy(), first + 1
        tie[positive[first]] = np.flatnonzero(last_positive) + 1
        if (longer := ~new[gap]).any():
            run_ends = np.flatnonzero(new[1:] > new[:-1]) + 1
            gap[longer] = run_ends[np.searchsorted(run_ends, gap[longer])]
        shared_starts = np.searchsorted(first, ranked.starts)
        starts = np.append(shared, len(bounds) - 1)[shared_starts]
        return cls(bounds, starts, shared, shared_starts, np.stack([first, tie, gap, bounds[shared + 1]]), positive)

    def masses(self, weight: Array | None) -> tuple[Array, Array, Array]:
        """The weight of each step's positives, of each shared step's tied negatives, and of each step's gap."""
        parts = np.diff(self.shared_bounds, axis=0)
        if weight is None:
            gap = np.diff(self.bounds)
            gap -= 1
            positives = np.ones(len(gap), gap.dtype)
        else:
            positives = gather(weight, self.bounds[:-1])
            gap = np.add.reduceat(weight * ~self.positive, self.bounds[:-1])
            cuts = self.shared_bounds.T.ravel()
            sums = np.zeros(len(cuts))
            inside = np.searchsorted(cuts, len(weight))
            sums[:inside] = np.add.reduceat(weight, cuts[:inside])
            parts = np.where(parts > 0, sums.reshape(-1, 4).T[:3], 0)
        positives[self.shared], tied, gap[self.shared] = parts
        return positives, tied, gap

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1])

    def shared_total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.shared_starts[:-1])

    def spread(self, per_group: Array) -> Array:
        return _spread(per_group, np.diff(self.starts))

    def shared_spread(self, per_group: Array) -> Array:
        return np.repeat(per_group, np.diff(self.shared_starts))


class Sweep:
    def __init__(self, ranked: Ranked, elsewhere: Elsewhere | None) -> None:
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
        if elsewhere:
            self.totals = self.own + elsewhere.above + elsewhere.tied + elsewhere.below
            self.fp += steps.spread(elsewhere.above[:, 0] + elsewhere.tied[:, 0])
            self.tp += steps.spread(elsewhere.above[:, 1] + elsewhere.tied[:, 1])
            tied_negatives = tied_negatives + steps.shared_spread(elsewhere.tied[:, 0])
            tied_positives += steps.shared_spread(elsewhere.tied[:, 1])
        # A row's placement is the other class's weight above it, a tie counting half. A gap's is `tp`.
        self.positive_placement = self.fp.copy()
        self.positive_placement[steps.shared] -= tied_negatives / 2
        self.tied_placement = self.tp[steps.shared] - tied_positives / 2

    def ordered_pairs(self, tied: Array, gap: Array) -> Array:
        """The weight of (positive, negative) pairs in the right order, given the negatives' weights."""
        pairs: Array = self.steps.total(gap * self.tp) + self.steps.shared_total(tied * self.tied_placement)
        return pairs

    def ranking_sums(self) -> Sums:
        precision = self.tp + self.fp
        precision += TINY
        np.divide(self.tp, precision, out=precision)
        precision *= self.positives
        return {"ordered_pairs": self.ordered_pairs(self.tied, self.gap), "precision_sum": self.steps.total(precision)}

    def all_sums(self) -> Sums:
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

    def _placement_moments(self, ordered_pairs: Array) -> Sums:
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


def negative_precision_sum(ranked: Ranked, elsewhere: Elsewhere | None) -> Array:
    """Average precision's step sum for the negative class, whose best rows have the lowest scores."""
    new = ranked.new_score
    runs = np.flatnonzero(new) if ranked.any_ties else None
    bounds = np.arange(len(new), dtype=np.int32) if runs is None else runs.astype(np.int32)
    starts = np.searchsorted(bounds, ranked.starts.astype(np.int32))
    sizes = np.diff(starts)
    if ranked.weight is None:
        negatives_before = bounds - (ranked.positives_before if runs is None else gather(ranked.positives_before, runs))
        negatives = np.diff(negatives_before)
        found, flagged = (_spread(before[starts[1:]], sizes) - before[:-1] for before in (negatives_before, bounds))
    else:
        negatives, positives = ranked.masses(bounds)
        upwards = starts[-1] - starts[::-1]
        found, wrong = (sums_before(mass[::-1], upwards)[::-1] + mass for mass in (negatives, positives))
        flagged = found + wrong + TINY
    if elsewhere:
        lower = elsewhere.below + elsewhere.tied
        found, flagged = found + _spread(lower[:, 0], sizes), flagged + _spread(lower.sum(axis=1), sizes)
    precision = found.astype(float, copy=False)
    precision /= flagged
    precision *= negatives
    return np.add.reduceat(precision, starts[:-1])
