"""A figure that alert rules watch for a change of level, and the words for what was seen."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array


class Level(Struct, frozen=True):
    """One figure to judge, on a scale where its errors are about normal, and how to speak of it.

    Arrays are [date, group], with NaN where a group is not to be judged. Functions take a date and a group last.
    """

    kind: str  # "performance", "drift" or "data"
    metric: str
    subject: str  # opens the message: "the positive rate"
    value: Array
    variance: Array  # of `value`, from sampling alone
    effect: float  # the smallest change in `value` that is worth an alert
    direction: int = 0  # -1 if only a fall matters, 1 if only a rise does
    sudden: float = 5  # minimum effects that one date must be off to raise an alert alone
    follows: bool = False  # whether the normal level is that of the last week, and a lasting change becomes normal
    outage: float = math.inf  # a `value` this high never becomes normal
    least: float = -math.inf  # a slice counts as unmoved unless its normal level is this high, or it is well above
    is_auc: bool = False  # whether it is also tested against chance
    share_of_rule: float = 1  # of its rule's allowance of false alerts, where the rule has several signals
    explains: tuple[str, ...] = ()  # other metrics that are bound to be off while this one is
    test: str = ""  # signals of one metric that name the same test tell of the same faults
    natural: Callable[[float, int, int], float] = lambda value, date, group: value  # back to the figure's own scale
    show: Callable[[float], str] = "{:.1%}".format
    verbs: tuple[str, str] = ("fell to", "rose to")
    usual: Callable[[int, int], str] = lambda date, group: "from a usual"  # comes before the expected figure

    def words(self, date: int, group: int, value: float, expected: float) -> str:
        """Both figures are on their natural scale."""
        if math.isnan(expected):
            return f"{self.subject} was {self.show(value)}"
        verb = self.verbs[value > expected]
        return f"{self.subject} {verb} {self.show(value)} {self.usual(date, group)} {self.show(expected)}"


def angle(share: Array) -> Array:
    """The arcsine root: on this scale a share of n rows has variance 1/(4n), however rare it is."""
    return np.asarray(np.arcsin(np.sqrt(np.clip(share, 0, 1))))


def share_of(value: float, date: int, group: int) -> float:
    """The `natural` of a `Level` whose values are angles."""
    return math.sin(max(value, 0)) ** 2
