"""Sorted rows as steps, so that the sweep's work grows with the positives and not with the rows.

A *step* is a score that a positive has: its positives, the negatives tied with them, and the *gap* of negatives
down to the next step. A gap's rows all rank alike.
"""

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.kernel.columns import gather
from scorewatch.kernel.order import Ranked


def spread(per_group: Array, sizes: Array) -> Array:
    """Each group's value for each of its elements. A lone group's is left to broadcast."""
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
        """Find the steps with masks, and no loop over them. For one group of seven rows:

            row            0    1    2    3    4    5    6
            score         .9   .8   .7   .6   .6   .6   .4
            class          -    +    -    +    +    -    -
            new            x    x    x    x              x    a score that the row before does not have
            opens          x    x         x                   a positive with a new score, or a group's first row
            alone               x                             opens, and no other row has its score
            last_positive                      x              the last positive of a step that is not alone

        So `bounds` is [0, 1, 3, 7]. Step 1 is plain: the positive in row 1, and row 2 as its gap. Steps 0 and 2 are
        `shared`. Step 2 has positives from row 3, tied negatives from 5, and a gap from 6 up to 7. Step 0 is there
        only because the group starts with a negative: it has no positives, and row 0 counts as tied.
        """
        new, positive = ranked.new_score, ranked.positive
        opens = np.empty(len(new), bool)
        np.logical_and(new[:-1], positive, out=opens[:-1])
        alone = opens[:-1] & new[1:]
        opens[ranked.starts], alone[ranked.starts[:-1]] = True, False
        bounds = np.flatnonzero(opens)
        # The rest concerns only the shared steps. Between masks, `a > b` is `a & ~b` in one pass.
        first = np.flatnonzero(opens[:-1] > alone)
        shared = np.searchsorted(bounds, first)
        last_positive = positive > alone
        last_positive[:-1] &= new[1:-1] | ~positive[1:]
        tie, gap = first.copy(), first + 1
        tie[positive[first]] = np.flatnonzero(last_positive) + 1
        if (longer := ~new[gap]).any():  # where several rows have the score, the gap starts after them all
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
        """Each group's sum of a value that each step has."""
        return np.add.reduceat(values, self.starts[:-1])

    def shared_total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.shared_starts[:-1])

    def spread(self, per_group: Array) -> Array:
        return spread(per_group, np.diff(self.starts))

    def shared_spread(self, per_group: Array) -> Array:
        return np.repeat(per_group, np.diff(self.shared_starts))
