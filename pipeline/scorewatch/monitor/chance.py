"""Does the model rank no better than chance? The one test of performance that needs no history.

It weighs two accounts of each date: the model is as good as ever, or its scores are shuffled or inverted. That is
far keener than asking how unusual the date is, because a shuffled model is at chance on stormy and calm dates alike.
"""

import numpy as np

from scorewatch.arrays import Array

CHANCE = 0.5  # the ROC AUC of a model that knows nothing
NEAR_CHANCE = 0.02  # a difference from that which is of no use to anyone
CLEAR_ERRORS = 3  # standard errors that make a difference from chance clear
# Real storms do bring a weak model down to chance. So one date gives at most this share of the evidence that it takes,
ONE_DATE = 0.75
OVERWHELMING = 1.5  # unless it holds this many times as much


class ChanceTest:
    """A sequential likelihood-ratio test on each group's ROC AUC. Group 0 is the whole."""

    def __init__(self, auc: Array, variance: Array, effect: float) -> None:
        """The arrays are [date, group]. A fall to chance that is smaller than `effect` is passed over."""
        self._least_skill = max(effect, NEAR_CHANCE)
        self._above, self._error = auc - CHANCE, np.maximum(np.sqrt(variance), NEAR_CHANCE / 2)
        self._possible = self._above < CLEAR_ERRORS * self._error
        self._evidence = np.zeros(auc.shape[1])
        self._first = np.zeros(auc.shape[1], np.intp)
        self._accepted = np.zeros(auc.shape[1], bool)

    def add(self, date: int, usual: Array, deviation: Array, degrees: Array, threshold: Array) -> dict[int, int]:
        """Take in a date. Returns each group that is now known to be broken, with the date its evidence began.

        A healthy group's AUC would be `usual`, give or take `deviation`. That is NaN while no normal is known.
        """
        self._evidence[~self._possible[date] & ~np.isnan(self._above[date])] = 0
        groups = np.flatnonzero(self._possible[date] & ~self._accepted)
        if not len(groups):
            return {}
        above, error, needed = self._above[date, groups], self._error[date, groups], threshold[groups]
        skill, spread = usual[groups] - CHANCE, (deviation[groups], degrees[groups])
        shuffled = -np.square(above / error) / 2 - np.log(error)
        inverted = np.where((above < 0) & (groups == 0), _log_density(above + skill, *spread), -np.inf)
        part = np.where(
            skill > self._least_skill, np.maximum(shuffled, inverted) - _log_density(skill - above, *spread), 0
        )
        if not groups[0] and not skill[0] > self._least_skill:
            # Without a useful model to compare with, only a ranking that is clearly the wrong way round tells.
            t = (above[0] + NEAR_CHANCE) / error[0]
            part[0] = -t * abs(t) / 2 - 1
        part = np.where(
            part < OVERWHELMING * needed, np.minimum(part, np.where(groups, 1 / 3, ONE_DATE) * needed), part
        )
        self._first[groups[self._evidence[groups] == 0]] = date
        self._evidence[groups] = np.maximum(self._evidence[groups] + part, 0)
        broken = groups[self._evidence[groups] >= needed]
        self._evidence[broken] = 0
        return dict(zip(broken.tolist(), self._first[broken].tolist()))

    def accept(self, group: int, auc: float) -> None:
        """An owner has taken this AUC for normal. If it is no better than chance, the test has no more to say."""
        self._accepted[group], self._evidence[group] = not auc - CHANCE > NEAR_CHANCE, 0

    def is_inverted(self, date: int, group: int) -> bool:
        return bool(self._above[date, group] < -CLEAR_ERRORS * self._error[date, group])

    def verdict(self, date: int, group: int) -> str:
        """What to add to the message of a group that is broken."""
        if self.is_inverted(date, group):
            return ", which is worse than chance, as if scores or labels were inverted"
        return ", which is no better than chance" if self._possible[date, group] else ""


def _log_density(shortfall: Array, deviation: Array, degrees: Array) -> Array:
    """Of Student's t, up to the constant that it nearly shares with the normal. To exceed a mean is no surprise."""
    t = np.maximum(shortfall, 0) / deviation
    return np.asarray(-(degrees + 1) / 2 * np.log1p(t * t / degrees) - np.log(deviation))
