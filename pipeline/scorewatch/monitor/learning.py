"""Keep what is normal for a `Level` up to date, as its dates are found healthy or not."""

import numpy as np

from scorewatch.arrays import Array
from scorewatch.monitor.episodes import QUIET_DATES
from scorewatch.monitor.levels import Level
from scorewatch.monitor.normal import MOST_DEGREES, Normal, learn, median
from scorewatch.monitor.panel import WEEK, Panel

RELEARN_AFTER = 1.25  # times the healthy dates that a normal was last learnt from, which keeps the cost linear
RECENT_LEVELS = 3  # weeks for which a followed level is remembered, so that a return to it is no news
REFERENCE_SPREAD = 1.5  # minimum effects: how far dates are taken to vary about a validation set, until that is seen


class Learner:
    """The `normal` of each group, and the `healthy` [date, group] cells that it is learnt from."""

    def __init__(self, signal: Level, panel: Panel) -> None:
        self._signal, self._panel = signal, panel
        groups = signal.value.shape[1]
        self.normal = Normal.unknown(groups)
        self.usable = ~np.isnan(signal.value + signal.variance)
        self.healthy = self.usable.copy()
        self.healthy[: max(panel.learns_from, panel.has_reference)] = False
        self.mild = np.zeros_like(self.usable)  # cells inside an episode that count for the scale, though not the level
        self.former_levels = np.full((1 + RECENT_LEVELS, groups), np.nan)  # before a lasting change, and of late
        self._level_from = np.zeros(groups, np.intp)  # earlier dates had another level
        self._learnt_on = -WEEK
        if panel.has_reference:
            self.normal.level[:], self.normal.degrees[:] = signal.value[0], MOST_DEGREES
            self.normal.excess[:] = signal.variance[0] + (REFERENCE_SPREAD * signal.effect) ** 2

    def learn_if_due(self, date: int) -> bool:
        """From the dates before `date`: as soon as the whole has enough of them, and then once in seven."""
        signal, normal, needed = self._signal, self.normal, self._panel.learning_dates
        if date < self._learnt_on + WEEK or (not normal.dates[0] and self.healthy[:date, 0].sum() < needed):
            return False
        self._learnt_on, followed = date, normal.level.copy()
        telling = self.healthy[:date] | self.mild[:date]
        due = (telling.sum(axis=0) >= normal.dates * RELEARN_AFTER) & (self.healthy[:date].sum(axis=0) >= needed)
        if due.any():
            groups = np.flatnonzero(due | (self._panel.groups == 0))  # a slice's scale is that of its gap to the whole
            value = np.where(telling[:, groups], signal.value[:date, groups], np.nan)
            current = self.healthy[:date, groups] & (np.arange(date)[:, None] >= self._level_from[groups])
            learnt = learn(value, signal.variance[:date, groups], self._panel.ordinals[:date], current)
            normal.update(groups, learnt, due[groups])
        if signal.follows:
            self.former_levels[1:] = [followed, *self.former_levels[1:-1]]
            week = np.arange(max(date - WEEK, 0), date)
            counted = self.healthy[week] & (week[:, None] >= self._level_from)
            lately = median(np.where(counted, self._without_weekdays(week), np.nan))
            enough = (counted.sum(axis=0) > QUIET_DATES) & (normal.dates > 0)
            normal.level = np.where(enough, lately, np.where(np.isnan(followed), normal.level, followed))
        return True

    def _without_weekdays(self, dates: Array) -> Array:
        return np.asarray(self._signal.value[dates] - self.normal.weekdays[self._panel.weekdays[dates]])

    def mark(self, groups: Array | list[int], first: int, last: int, healthy: bool) -> None:
        dates = slice(first, last + 1)
        self.healthy[dates, groups] = self.usable[dates, groups] & healthy

    def adopt(self, groups: list[int], first: int, last: int) -> float:
        """Take the level of some dates for the normal from now on. Returns that of the first of the groups."""
        level, before = median(self._without_weekdays(np.arange(first, last + 1))[:, groups]), self.normal.level[groups]
        if self._signal.follows:
            self.former_levels[0, groups] = before
        self.normal.level[groups] = np.where(np.isnan(before + level), before, level)
        self._level_from[groups] = first
        self.mark(groups, first, last, True)
        return float(level[0])
