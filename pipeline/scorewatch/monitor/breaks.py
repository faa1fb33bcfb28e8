"""Has a distribution broken with its past? A date is set against the nearest healthy date, whatever the season.

The measure is how far successive dates usually are from each other. A feature that wanders with the weather never
gets far from all of its past in one step, and one whose unit or spelling changed does.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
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
from scorewatch.monitor.normal import quantile
from scorewatch.monitor.panel import SLICE_EFFECTS, WEEK, Panel

SHAPE = "shape"  # the `test` of its episodes
LARGE_STEP = 0.9  # the quantile of the steps between dates that is the unit of distance
STEP_DATES = 91  # that it is taken over, so that it follows the season
RUN_DATES = 3  # in a row, that make a break of a smaller distance
RUN_SHARE = 0.4  # of the distance that one date needs alone
# Moving a bell curve by one standard deviation moves the angle of the share above its median by about this.
ANGLE_PER_DEVIATION = 0.4
REFERENCE_EFFECTS = 4  # the least break from a validation set, until it is seen how much dates differ
RARELY_CONSTANT = 0.8  # one value for all rows is a break if no healthy date had one value on this share of them
SAME_VALUE = 0.01  # a constant that moves by less than this share of itself may only have changed its bin
DATES_AT_ONCE = 32  # that are searched for the nearest


class Shape(Struct, frozen=True):
    """A distribution to judge. Arrays are [date, group], with NaN where a group is not to be judged."""

    metric: str
    profile: Array  # [date, group, point]: see `profiles`
    origin: float  # which a number's profiles are measured from
    size: Array  # effective rows that have a value
    peak: Array  # the share of the commonest bin or category
    numeric: bool
    effect: float  # the smallest change that is worth an alert, as the angle of a share
    describe: Callable[[int, int, int, str], str]  # a date, a group, the date to compare with, and how it differs
    figure: Callable[[int, int], float | None]  # what stands for a date and group in `alerts`
    share_of_rule: float  # of its rule's allowance of false alerts
    explains: tuple[str, ...] = ()
    kind: str = "drift"

    def judge(self, panel: Panel, chance: float, accepted: Sequence[Acceptance]) -> list[Episode]:
        """Its episodes. `chance` is its allowance of false alerts on one date."""
        return _BreakTest(self, panel, chance * self.share_of_rule, accepted).run()

    def distance(self, one: Array, other: Array) -> Array:
        """Between profiles: for numbers Wasserstein's, and for categories Hellinger's, which is near the angle."""
        gap = one - other
        if self.numeric:
            return np.asarray(np.abs(gap, out=gap) @ np.full(gap.shape[-1], 1 / gap.shape[-1], gap.dtype))
        return np.asarray(np.sqrt(np.vecdot(gap, gap)))

    def least_distances(self, profile: Array, size: Array) -> tuple[Array, Array]:
        """For each profile: the distance of the minimum effect, and a large step from sampling alone."""
        if not self.numeric:
            return np.full(size.shape, self.effect), np.sqrt(np.count_nonzero(profile, axis=-1) / size)
        spread = profile.std(axis=-1)
        spread = np.where(spread > 1e-6 * np.abs(profile[..., 0]), spread, 0)
        effect = np.where(
            spread > 0, spread * self.effect / ANGLE_PER_DEVIATION, SAME_VALUE * np.abs(profile[..., 0] + self.origin)
        )
        return effect, 2.5 * spread / np.sqrt(size)


class _Open(Struct):
    episode: Episode
    distance: float  # at its start
    constant: bool
    quiet: int = 0


class _BreakTest:
    def __init__(self, signal: Shape, panel: Panel, chance: float, accepted: Sequence[Acceptance]) -> None:
        self.signal, self.panel, self.chance, self.accepted = signal, panel, chance, accepted
        profile = signal.profile
        self.usable = ~np.isnan(profile[..., 0] + signal.size)
        self.healthy = self.usable.copy()
        self.healthy[: panel.learns_from] = False
        # The step to the date before, or to a week before where weekdays differ and that is shorter.
        self.week_step, self.step = (self._steps(lag) for lag in (7, 1))
        self.is_steady = self._is_steady()
        self.step = np.fmin(self.step, self.week_step)
        self.step[: 1 + panel.has_reference] = np.nan
        groups = profile.shape[1]
        self.alone, self.in_a_run = np.full(groups, np.nan), np.full(groups, np.nan)
        self.rarely_constant = np.zeros(groups, bool)
        self.run_length = np.zeros(groups, np.intp)
        self.open: dict[int, _Open] = {}
        self.episodes: list[Episode] = []

    def _steps(self, lag: int) -> Array:
        profile = self.signal.profile
        steps = np.full(profile.shape[:2], np.nan, np.float32)
        for first in range(lag, len(profile), DATES_AT_ONCE):
            last = min(first + DATES_AT_ONCE, len(profile))
            steps[first:last] = self.signal.distance(profile[first:last], profile[first - lag : last - lag])
        return steps

    def _is_steady(self) -> bool:
        """Whether no date is far from the one before by any measure. Then none is far from its nearest, either."""
        signal = self.signal
        slices = np.where(self.panel.groups, SLICE_EFFECTS[0], 1)
        least_units = -RUN_SHARE * math.log10(self.chance / 2)
        for first in range(self.panel.judged_from, len(self.step), DATES_AT_ONCE):
            dates = slice(first, first + DATES_AT_ONCE)
            effect, sampling = signal.least_distances(signal.profile[dates], signal.size[dates])
            if (self.usable[dates] & ~(self.step[dates] <= np.maximum(effect * slices, least_units * sampling))).any():
                return False
        return True

    def run(self) -> list[Episode]:
        if self.is_steady:
            return []
        for date in range(self.panel.judged_from, len(self.panel.days)):
            if (date - self.panel.judged_from) % 7 == 0:
                self._learn(date)
            self._judge(date)
            for acceptance in self.accepted:
                if acceptance.last == date:
                    self._adopt(acceptance.group, acceptance.first, date, Ending.ACCEPTED)
        return self.episodes

    def _learn(self, date: int) -> None:
        """Set the distances that make a break, for the groups that have enough healthy dates."""
        signal, healthy = self.signal, self.healthy[:date]
        known = healthy.sum(axis=0) >= self.panel.learning_dates
        by_reference = ~known & self.usable[0] & self.panel.has_reference
        latest, groups = date - 1 - healthy[::-1].argmax(axis=0), np.arange(len(known))
        effect, sampling = signal.least_distances(signal.profile[latest, groups], signal.size[latest, groups])
        recent = slice(max(date - STEP_DATES, 0), date)
        unit = np.fmax(quantile(np.where(healthy[recent], self.step[recent], np.nan), LARGE_STEP), sampling)
        # If steps fall off exponentially, each further unit makes one ten times as rare.
        units = -np.log10(self.chance * self.panel.shares(date)[1])
        effect = effect * np.where(by_reference, REFERENCE_EFFECTS, 1) * self.panel.effect_factors(date)
        self.alone = np.where(known | by_reference, np.maximum(units * unit, effect), np.nan)
        self.in_a_run = np.maximum(RUN_SHARE * self.alone, effect)
        peak = np.where(healthy, signal.peak[:date], 0).max(axis=0)
        self.rarely_constant = (known | by_reference) & (peak < RARELY_CONSTANT)

    def _judge(self, date: int) -> None:
        signal = self.signal
        constant = (signal.peak[date] >= 1) & self.rarely_constant & self.usable[date]
        # Most dates are near the same weekday a week before, which spares the search.
        settled = (self.week_step[date] <= self.in_a_run) & self.healthy[max(date - 7, 0)]
        suspects = np.flatnonzero((self.usable[date] & ~settled & (self.alone >= 0)) | constant)
        if not (len(suspects) or self.open):
            self.run_length[:] = 0
            return
        distance, nearest = np.zeros(len(constant)), np.zeros(len(constant), np.intp)
        distance[suspects], nearest[suspects] = self._nearest(date, suspects)
        if date >= 2 * WEEK:
            self._excuse_weekly(date, distance)
        far = distance > self.in_a_run
        self.run_length = np.where(far, self.run_length + 1, 0)
        raised = (distance > self.alone) | (self.run_length >= RUN_DATES) | constant
        for group in sorted({*np.flatnonzero(raised).tolist(), *self.open}):
            if far[group] or constant[group]:
                compared = int(nearest[group]), bool(constant[group])
                self._note(date, group, float(distance[group]), float(distance[0]), *compared)
            elif self.usable[date, group]:
                self._note_quiet(date, group)

    def _excuse_weekly(self, date: int, distance: Array) -> None:
        """What comes on the same weekday for the third week, and not in between, is that weekday's normal."""
        weekly_step = np.maximum(self.week_step[date], self.week_step[date - WEEK])
        weekly = weekly_step <= np.maximum(self.in_a_run, distance / MUCH_WORSE)
        weekly[list(self.open)] = False
        distance[weekly & self.healthy[date - 1]] = 0

    def _nearest(self, date: int, groups: Array) -> tuple[Array, Array]:
        """The distance to each group's nearest healthy date, and that date. The search ends at one that is near enough.

        The dates of a run that may yet prove a break do not count, or each would excuse the next.
        """
        signal = self.signal
        distance, nearest = np.full(len(groups), np.inf), np.zeros(len(groups), np.intp)
        searching, before = np.arange(len(groups)), date - self.run_length[groups]
        for last in range(date, 0, -DATES_AT_ONCE):
            first, own = max(last - DATES_AT_ONCE, 0), groups[searching]
            counts = self.healthy[first:last, own] & (np.arange(first, last)[:, None] < before[searching])
            gaps = np.where(counts, signal.distance(signal.profile[first:last, own], signal.profile[date, own]), np.inf)
            least = gaps.min(axis=0)
            nearer = least < distance[searching]
            distance[searching[nearer]], nearest[searching[nearer]] = least[nearer], first + gaps.argmin(axis=0)[nearer]
            searching = searching[distance[searching] > self.in_a_run[own]]
            if not len(searching):
                break
        return np.where(np.isfinite(distance), distance, 0), nearest

    def _note(self, date: int, group: int, distance: float, of_whole: float, nearest: int, constant: bool) -> None:
        """Add a date to the group's open episode, or open one if there is none or this is another fault."""
        signal, current = self.signal, self.open.get(group)
        if current:
            young = date - current.episode.start < YOUNG_DATES
            worse = distance > max(MUCH_WORSE * current.distance, self.alone[group])
            if young:
                current.distance, current.constant = max(current.distance, distance), current.constant or constant
            elif worse or (constant and not current.constant):
                self.open.pop(group).episode.end(date, date, Ending.SUPERSEDED)
                current = None
        if not current:
            episode = Episode(signal.kind, signal.metric, group, SHAPE)
            current = self.open[group] = _Open(episode, distance, constant)
            self.episodes.append(episode)
            self._set_unhealthy(group, date + 1 - min(max(int(self.run_length[group]), 1), RUN_DATES), date)
        words = partial(signal.describe, date, group, nearest, "constant" if constant else "break")
        figures = signal.figure(date, group), signal.figure(nearest, group)
        current.episode.findings.append(Finding(date, distance, of_whole, *figures, words, explains=signal.explains))
        current.quiet = 0
        self._set_unhealthy(group, date, date)
        if len(current.episode.findings) >= LASTING_DATES and not constant:
            self._adopt(group, current.episode.start, date, Ending.LASTED)

    def _note_quiet(self, date: int, group: int) -> None:
        if current := self.open.get(group):
            current.quiet += 1
            if current.quiet >= QUIET_DATES:
                self.open.pop(group).episode.end(current.episode.findings[-1].date + 1, date, Ending.RECOVERED)

    def _set_unhealthy(self, group: int, first: int, last: int) -> None:
        self.healthy[first : last + 1, group if group else slice(None)] = False

    def _adopt(self, group: int, first: int, last: int, ending: Ending) -> None:
        """Take some dates for healthy after all. The slices go along with the whole."""
        groups = [group] if group else list(range(len(self.alone)))
        for one in groups:
            if one in self.open and (one == group or self.open[one].episode.start >= first - RUN_DATES):
                self.open.pop(one).episode.end(last + 1, last, ending)
        groups = [one for one in groups if one not in self.open]
        self.healthy[first : last + 1, groups] = self.usable[first : last + 1, groups]
        self.run_length[groups] = 0
        self.rarely_constant[groups] &= ~(self.signal.peak[first : last + 1, groups] >= RARELY_CONSTANT).any(axis=0)
