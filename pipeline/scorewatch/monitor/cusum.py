"""Has a figure left its normal level? A CUSUM test, taken date by date, so that each is judged on its own past.

Each date adds the deviations by which it is off, less an allowance, and an episode opens once they reach a threshold.
The test runs on all groups at once in NumPy. Only the few series with an open episode are followed one by one.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.config.alerting import Severity
from scorewatch.monitor.chance import CHANCE, ChanceTest
from scorewatch.monitor.episodes import (
    LASTING_DATES,
    MUCH_WORSE,
    QUIET_DATES,
    YOUNG_DATES,
    Acceptance,
    Ending,
    Episode,
    Finding,
)
from scorewatch.monitor.learning import Learner
from scorewatch.monitor.levels import Level
from scorewatch.monitor.panel import SLICE_EFFECTS, WEEK, Panel
from scorewatch.monitor.variation import has_varied

# The deviations that a date may be off for nothing. The test is keenest on a shift of twice as many.
SAMPLING_ALLOWANCE = 0.6  # where dates differ by sampling alone, which averages out
REAL_ALLOWANCE = 1.6  # where they really differ, as they then do for weeks on end
CHANCE_TESTED = 0.15  # of the rows: smaller slices are at chance too often for that to tell
# The share of the minimum effect that a date must pass to count. A level that follows has only days to notice.
WORTH, WORTH_IF_FOLLOWED = 0.75, 0.5
MILD = 4  # deviations: such a date of an episode still shows how much dates vary, or each mild spell would alert
TYPICAL_SLICE = 0.02  # of the false alerts: what a slice is taken to have, before its size is known
AT_ONCE = 1.2  # one date is enough if it is this many times as far off as its own chance would call for
RECOVERY = 6.0  # the log-likelihood ratio, of normal against the episode's level, that ends it


class _Reading(Struct, frozen=True):
    """How one date stands to the normal."""

    date: int
    expected: Array
    shift: Array  # [side, group], positive in the side's direction
    deviation: Array


class _Open(Struct):
    """An episode that has not ended. A much worse one is stacked on it, and ends when the series is back at `base`."""

    episode: Episode
    base: float
    shifts: list[float]  # of the dates on which it held, in its first two weeks
    broken: bool = False  # no better than chance
    recovery: float = 0

    @property
    def shift(self) -> float:
        return fmean(self.shifts)


def level_episodes(signal: Level, panel: Panel, chance: float, accepted: Sequence[Acceptance]) -> list[Episode]:
    """The episodes of a `Level`. `chance` is its allowance of false alerts on one date."""
    if not (signal.is_auc or panel.period.complete):
        return []
    # A CUSUM cannot reach its threshold on less than about the root of twice its surprise, in standard errors.
    errors = np.sqrt(-2 * np.log(chance * np.where(panel.groups, TYPICAL_SLICE, 1 / 2)))
    effect = WORTH * signal.effect * np.where(panel.groups, SLICE_EFFECTS[0], 1)
    varied = has_varied(signal.value, signal.variance, effect, errors)
    if signal.is_auc:
        varied[:, 0] |= np.logical_or.accumulate(signal.value[:, 0] < CHANCE)
    return Cusum(signal, panel, chance).run(accepted, varied) if varied.any() else []


class Cusum:
    """The state of the test. Arrays of [side, group] have a side for each direction that matters."""

    def __init__(self, signal: Level, panel: Panel, chance: float) -> None:
        self.signal, self.panel, self.learner = signal, panel, Learner(signal, panel)
        self.signs = np.array([[signal.direction]] if signal.direction else [[-1], [1]], float)
        self.chance = chance / len(self.signs)
        self.shifts = np.full(signal.value.shape, np.nan, np.float32)
        self.evidence = np.zeros((len(self.signs), signal.value.shape[1]))
        self.run_start = np.zeros(self.evidence.shape, np.intp)
        self.base = np.zeros(self.evidence.shape)  # the shift of the open episode, which a new one must exceed
        self.open: dict[tuple[int, int], list[_Open]] = {}
        self.episodes: list[Episode] = []
        self.chance_test = ChanceTest(signal.value, signal.variance, signal.effect) if signal.is_auc else None
        self._set_thresholds(panel.first_own)

    def run(self, accepted: Sequence[Acceptance], varied: Array) -> list[Episode]:
        """Judge every date. An episode opens only in a [date, group] cell that has `varied`."""
        dates = np.flatnonzero(self.learner.usable[:, 0])
        dates = dates[dates >= self.panel.first_own].tolist()
        for date, following in zip(dates, [*dates[1:], math.inf]):
            if date >= self.panel.judged_from and self.learner.learn_if_due(date):
                self._set_thresholds(date)
            self._judge(date, varied[date])
            for acceptance in accepted:
                if acceptance.first <= date <= acceptance.last < following:
                    self._adopt(acceptance.group, acceptance.first, date, Ending.ACCEPTED)
        return self.episodes

    def smallest_shift(self, dates: int) -> Array:
        """For each group: the lasting shift that would now reach its threshold in so many dates. NaN if none would."""
        normal = self.learner.normal
        z, deviation = self.allowance + self.threshold / dates, np.sqrt(normal.sampling + normal.excess)
        t = np.sqrt(normal.degrees * np.expm1(z * z / normal.degrees))
        least = np.maximum(self.effect, self.effect * WORTH + deviation * self.threshold / dates)
        return np.asarray(np.maximum(t * deviation / (1 - self.share), least) + 0 * normal.level)

    def _set_thresholds(self, date: int) -> None:
        """A CUSUM raises a false alert less than once in exp(2 x allowance x threshold) dates."""
        normal = self.learner.normal
        self.share, budget = self.panel.shares(date)
        self.surprise = -np.log(self.chance * budget)
        real = np.nan_to_num(normal.excess / (normal.excess + normal.sampling))
        self.allowance = SAMPLING_ALLOWANCE + (REAL_ALLOWANCE - SAMPLING_ALLOWANCE) * real
        self.threshold = self.surprise / (2 * self.allowance) * (1 + normal.correlation)
        if not self.signal.follows:
            self.threshold /= 1 - normal.correlation  # a level that follows takes the lasting part of it away
        self.effect = self.signal.effect * self.panel.effect_factors(date)
        self.at_once = AT_ONCE * np.sqrt(2 * self.surprise)

    def _judge(self, date: int, varied: Array) -> None:
        signal, normal = self.signal, self.learner.normal
        expected = normal.level + normal.weekdays[self.panel.weekdays[date]]
        shift = self.shifts[date] = signal.value[date] - expected
        if signal.least > -math.inf:
            shift[1:][np.maximum(expected, signal.value[date] - self.effect)[1:] < signal.least] = 0
        deviation = np.sqrt(signal.variance[date] + normal.excess)
        broken = self._broken(date, expected, shift, deviation)
        broken = {group: first for group, first in broken.items() if varied[group]}
        if 0 in broken or self._is_broken(0):
            shift[1:] = np.nan  # every slice is off, and none is to blame
            broken = {0: broken[0]} if 0 in broken else {}
            if math.isnan(shift[0]):
                shift[0] = signal.value[date, 0] - CHANCE
        reading = _Reading(date, expected, self.signs * shift, deviation)
        raised = self._accumulate(reading)
        for side, group in list(self.open):
            self._follow(side, group, reading)
        for group, first in broken.items():
            self._raise_broken(group, first, reading)
        for side, group in raised:
            if varied[group] and group not in broken and self._is_worth_raising(side, group, reading):
                self._raise(side, group, int(self.run_start[side, group]), reading)
        if self.open and not signal.follows:
            mild = np.abs(shift) < MILD * deviation
            mild[[group for _, group in self.open if self._is_broken(group)]] = False
            self.learner.mild[date] = mild

    def _broken(self, date: int, expected: Array, shift: Array, deviation: Array) -> dict[int, int]:
        """The groups that are no better than chance. A slice is expected to move as the rest of the model did."""
        if not self.chance_test:
            return {}
        usual = expected + (shift[0] - self.share * shift) / (1 - self.share)
        usual[self.share < CHANCE_TESTED] = np.nan
        usual[0] = expected[0]
        degrees = self.learner.normal.degrees
        return self.chance_test.add(date, usual, deviation / (1 - self.share), degrees, self.surprise)

    def _accumulate(self, reading: _Reading) -> list[list[int]]:
        """Add a date's evidence, and return each side and group that reaches its threshold."""
        signal, degrees, shift = self.signal, self.learner.normal.degrees, reading.shift
        beyond = shift - self.base
        beyond[:, 1:] -= np.maximum(shift[:, :1], 0)
        t = beyond / reading.deviation
        # The normal deviate with about the same tail as this t (Wallace 1959).
        z = np.copysign(np.sqrt(degrees * np.log1p(t * t / degrees)), t)
        worth = shift - np.maximum(
            MUCH_WORSE * self.base, self.base + self.effect * (WORTH_IF_FOLLOWED if signal.follows else WORTH)
        )
        # No ordinary date can give more than half of what it takes, so that one storm raises nothing.
        part = np.minimum(np.minimum(z - self.allowance, worth / reading.deviation), self.threshold / 2)
        self.run_start[self.evidence == 0] = reading.date
        self.evidence = np.where(np.isnan(part), self.evidence, np.maximum(self.evidence + part, 0))
        sudden = (z >= self.at_once) & (worth >= (signal.sudden - 0.5) * signal.effect) & (worth > 0)
        raised = sudden | ((self.evidence >= self.threshold) & (part > 0))
        if not raised.any():
            return []
        self.run_start[sudden] = reading.date
        self.evidence = np.minimum(self.evidence, self.threshold)
        return list(np.argwhere(raised).tolist())

    def _is_worth_raising(self, side: int, group: int, reading: _Reading) -> bool:
        """Not if the shift is sure but small, or has come on this weekday for three weeks, or undoes a lasting one."""
        signal, date, sign = self.signal, reading.date, self.signs[side, 0]
        lately = sign * self.shifts[max(self.run_start[side, group], date - WEEK + 1) : date + 1, group]
        if min(np.nanmean(lately), lately[-1]) - self.base[side, group] < self.effect[group]:
            return False
        if not signal.follows or (side, group) in self.open:
            return True
        value = signal.value[date, group]
        if (
            date >= 2 * WEEK
            and np.abs(signal.value[[date - WEEK, date - 2 * WEEK], group] - value).max() < signal.effect / 2
        ):
            self.evidence[side, group] = 0
            return False
        if (
            np.abs(self.learner.former_levels[:, group] - self.learner.normal.level[group] - sign * lately[-1])
            < signal.effect / 2
        ).any():
            self._adopt(group, date, date, Ending.LASTED)
            return False
        return True

    def _is_broken(self, group: int) -> bool:
        return (0, group) in self.open and self.open[0, group][-1].broken

    def _raise(self, side: int, group: int, first: int, reading: _Reading) -> None:
        """Open an episode whose evidence began on the date `first`."""
        signal, date, shift = self.signal, reading.date, float(reading.shift[side, group])
        stack = self.open.setdefault((side, group), [])
        if stack and date - stack[-1].episode.start < YOUNG_DATES:
            stack[-1].shifts = [shift]
        else:
            episode = Episode(signal.kind, signal.metric, group, signal.test or f"{signal.subject} {side}")
            self.episodes.append(episode)
            shifts = (self.signs[side, 0] * self.shifts[first : date + 1, group]).tolist()
            stack.append(
                _Open(episode, float(self.base[side, group]), [one for one in shifts if one >= shift / 2] or [shift])
            )
        self._note(side, group, reading)
        self.evidence[side, group], self.base[side, group] = 0, max(stack[-1].shift, 0)
        self._mark(group, first, date, False)

    def _raise_broken(self, group: int, first: int, reading: _Reading) -> None:
        """A group is no better than chance: a new episode, unless that is just what the open one has shown."""
        stack = self.open.get((0, group))
        if not self._is_broken(group) and not (stack and reading.shift[0, group] < 2 * stack[-1].shift):
            self._raise(0, group, first, reading)
        self.open[0, group][-1].broken = True
        self._note(0, group, reading)

    def _follow(self, side: int, group: int, reading: _Reading) -> None:
        """Add a date to an open episode, or count it towards the episode's end."""
        stack, date, shift = self.open.get((side, group)), reading.date, float(reading.shift[side, group])
        if not stack:
            return
        top, deviation = stack[-1], float(reading.deviation[group])
        self._mark(group, date, date, False)
        if math.isnan(shift):
            return
        gap = max(top.shift - top.base, float(self.effect[group]))
        # With no normal to be back at, each date that is no longer broken counts in full.
        towards_normal = math.copysign(RECOVERY, gap / 2 - shift)
        if not math.isnan(deviation + reading.expected[group]):
            towards_normal = (top.base + gap / 2 - shift) * gap / deviation**2
        top.recovery = max(top.recovery + min(towards_normal, RECOVERY / QUIET_DATES), 0)
        if towards_normal < 0:
            self._note(side, group, reading)
            if date - top.episode.start < LASTING_DATES:
                top.shifts.append(shift)
                self.base[side, group] = max(top.shift, 0)
            lasted = len(top.episode.findings) >= LASTING_DATES and self.signal.value[date, group] < self.signal.outage
            if lasted and self.signal.follows:
                self._adopt(group, top.episode.start, date, Ending.LASTED)
        elif top.recovery >= RECOVERY:
            ended = top.episode.findings[-1].date + 1
            stack.pop().episode.end(ended, date, Ending.RECOVERED)
            self.base[side, group], self.evidence[side, group] = top.base, 0
            if not stack:
                del self.open[side, group]
                self._mark(group, ended, date, True)

    def _adopt(self, group: int, first: int, last: int, ending: Ending) -> None:
        """Take the level of some dates for the normal from now on. The slices go along with the whole."""
        for side in range(len(self.signs)):
            for one in self.open.pop((side, group), []):
                one.episode.end(last + 1, last, ending)
        groups = [group] if group else np.flatnonzero(~self._busy()).tolist()
        level = self.learner.adopt(groups, first, last)
        self.evidence[:, groups], self.base[:, groups] = 0, 0
        if self.chance_test:
            self.chance_test.accept(group, level)

    def _busy(self) -> Array:
        busy = np.zeros(self.evidence.shape[1], bool)
        busy[[group for _, group in self.open]] = True
        return busy

    def _mark(self, group: int, first: int, last: int, healthy: bool) -> None:
        """While the whole is off, its slices do not learn either, except those that have no normal yet."""
        self.learner.mark([group], first, last, healthy)
        if not group:
            self.learner.mark((self.learner.normal.dates > 0) & ~self._busy(), first, last, healthy)

    def _note(self, side: int, group: int, reading: _Reading) -> None:
        """Make the date a finding of the group's latest episode."""
        signal, date, top, test = self.signal, reading.date, self.open[side, group][-1], self.chance_test
        value, expected = (
            signal.natural(float(one[group]), date, group) for one in (signal.value[date], reading.expected)
        )
        verdict = test.verdict(date, group) if test and top.broken else ""
        explains = signal.explains
        if test and top.broken:
            explains += ("positive_rate", "score") if test.is_inverted(date, group) else ("positive_rate",)
        finding = Finding(
            date,
            float(reading.shift[side, group]),
            float(reading.shift[side, 0]),
            value,
            expected,
            lambda: signal.words(date, group, value, expected) + verdict,
            Severity.CRITICAL if top.broken and not group else Severity.WARNING,
            explains,
        )
        if top.episode.findings and top.episode.findings[-1].date == date:
            top.episode.findings.pop()
        top.episode.findings.append(finding)
