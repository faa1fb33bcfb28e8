"""The sweep: one walk down the scores gives ROC AUC, its DeLong variance, average precision and KS.

A *step* is a run of equal scores that holds a positive, with the negatives just below it. Negatives
between two positives all rank alike, so the work grows with the positives, not with the rows.
"""

from dataclasses import dataclass

import numpy as np

from scorewatch.metrics.order import Ranked, sums_before
from scorewatch.metrics.pieces import Elsewhere
from scorewatch.metrics.tally import Sums
from scorewatch.rows import Array

TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Steps:
    """From the highest score of the last group down to the lowest of the first."""

    bounds: Array  # [4, step]: the rows where its gap, its tied negatives and its positives begin, and its end
    starts: Array  # the step at which each group begins, in that same order

    @classmethod
    def of(cls, ranked: Ranked) -> "Steps":
        new, positive = ranked.new_score, ranked.positive
        closes = new[1:] & positive
        closes[ranked.starts[1:] - 1] = True
        last = np.flatnonzero(closes)
        bounds = np.empty((4, len(last)), np.int64)
        gap, tie, positives, end = bounds[:, ::-1]
        end[:], tie[:] = last + 1, last
        gap[0], gap[1:] = 0, end[:-1]
        has_positives = positive.take(last)
        positives[:] = end - has_positives
        if (shared := np.flatnonzero(~new.take(last))).size:
            long_runs = np.flatnonzero(new[:-1] & ~new[1:])
            tie[shared] = long_runs[np.searchsorted(long_runs, last[shared]) - 1]
            opens = positive & new[:-1]
            opens[1:] |= positive[1:] & ~positive[:-1]
            positives[has_positives] = np.flatnonzero(opens)
        return cls(bounds, len(last) - np.searchsorted(last, ranked.starts[::-1]))

    def masses(self, weight: Array | None) -> Array:
        """[3, step]: the weight of the gap, of the tied negatives and of the positives."""
        sizes = np.subtract(self.bounds[1:], self.bounds[:-1], dtype=np.float64)
        if weight is None:
            return sizes
        firsts = self.bounds[:-1, ::-1].T.ravel()
        filled = np.flatnonzero(sizes[:, ::-1].T)
        sums = np.zeros(len(firsts))
        sums[filled] = np.add.reduceat(weight, firsts.take(filled))
        return np.ascontiguousarray(sums.reshape(-1, 3).T[:, ::-1])

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1])[::-1]

    def spread(self, per_group: Array) -> Array:
        return per_group if len(per_group) == 1 else np.repeat(per_group[::-1], np.diff(self.starts))


class Sweep:
    def __init__(self, ranked: Ranked, elsewhere: Elsewhere | None) -> None:
        self.ranked, self.elsewhere = ranked, elsewhere
        self.steps = steps = Steps.of(ranked)
        self.gap, self.tied, self.positives = steps.masses(ranked.weight)
        negatives = self.gap + self.tied
        self.totals = np.column_stack([steps.total(negatives), steps.total(self.positives)])
        negatives_above = sums_before(negatives, steps.starts)
        positives_above = sums_before(self.positives, steps.starts)
        tied_negatives, tied_positives = self.tied, self.positives
        if elsewhere:
            self.totals += elsewhere.above + elsewhere.tied + elsewhere.below
            negatives_above += steps.spread(elsewhere.above[:, 0])
            positives_above += steps.spread(elsewhere.above[:, 1])
            tied_negatives = tied_negatives + steps.spread(elsewhere.tied[:, 0])
            tied_positives = tied_positives + steps.spread(elsewhere.tied[:, 1])
        # The counts when the threshold has just passed below the step's score.
        self.fp, self.tp = negatives_above + tied_negatives, positives_above + tied_positives
        # A row's placement is the other class's weight above it, a tie counting half. The gap's is `tp`.
        self.positive_placement = negatives_above + tied_negatives / 2
        self.tied_placement = positives_above + tied_positives / 2

    def ordered_pairs(self, gap: Array, tied: Array) -> Array:
        """The weight of (positive, negative) pairs in the right order, given the negatives' weights."""
        return self.steps.total(gap * self.tp + tied * self.tied_placement)

    def ranking_sums(self) -> Sums:
        precision = self.tp / (self.tp + self.fp + TINY)
        return {
            "ordered_pairs": self.ordered_pairs(self.gap, self.tied),
            "precision_sum": self.steps.total(self.positives * precision),
        }

    def ks(self) -> Array:
        negatives, positives = (self.steps.spread(1 / np.where(total > 0, total, 1)) for total in self.totals.T)
        lead = self.tp * positives - self.fp * negatives
        # The lead peaks after a step's positives and is lowest after its gap.
        widest = np.maximum(lead, self.gap * negatives - lead)
        return np.maximum.reduceat(widest, self.steps.starts[:-1])[::-1]

    def placement_moments(self) -> Sums:
        """What DeLong's variance needs. Weights enter squared, as sampling weights do."""
        weight = self.ranked.weight
        gap, tied, positives = (self.gap, self.tied, self.positives) if weight is None else self.steps.masses(weight**2)
        return {
            "positive_moments": self._moments((positives, self.positive_placement)),
            "negative_moments": self._moments((gap, self.tp), (tied, self.tied_placement)),
        }

    def _moments(self, *parts: tuple[Array, Array]) -> Array:
        total = self.steps.total
        mass = np.sum([total(weight) for weight, _ in parts], axis=0)
        mean = np.sum([total(weight * value) for weight, value in parts], axis=0) / (mass + TINY)
        centre = self.steps.spread(mean)
        scatter = np.sum([total(weight * np.square(value - centre)) for weight, value in parts], axis=0)
        return np.column_stack([mass, mean, scatter])

    def pairs_won(self) -> Array:
        """For each row in ranked order, the share of the other class that it is rightly ordered against."""
        negatives, positives = (self.steps.spread(np.where(total > 0, total, 1)) for total in self.totals.T)
        shares = np.stack(
            [self.tp / positives, self.tied_placement / positives, 1 - self.positive_placement / negatives]
        )
        return np.repeat(shares[:, ::-1].T.ravel(), np.diff(self.steps.bounds, axis=0)[:, ::-1].T.ravel())


def negative_precision_sum(ranked: Ranked, elsewhere: Elsewhere | None) -> Array:
    """Average precision's step sum for the negative class, whose best rows have the lowest scores."""
    bounds = np.flatnonzero(ranked.new_score)
    starts = np.searchsorted(bounds, ranked.starts)
    negatives, positives = ranked.masses(bounds)
    found, wrong = sums_before(negatives, starts), sums_before(positives, starts)
    found += negatives
    wrong += positives
    if elsewhere:
        lower = np.repeat(elsewhere.below + elsewhere.tied, np.diff(starts), axis=0)
        found += lower[:, 0]
        wrong += lower[:, 1]
    return np.add.reduceat(negatives * found / (found + wrong + TINY), starts[:-1])
