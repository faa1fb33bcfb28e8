"""What alert rules work on: one period's figures as [date, group] arrays."""

from functools import cached_property

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.monitor.history import BASELINE_DATES, BaselinePeriod, History
from scorewatch.monitor.profiles import Profiles

FEWEST_ROWS = 20  # on a date; smaller groups raise no alerts
WEEK = 7  # dates
SLICE_EFFECTS = 2, 3  # minimum effects that the largest and the smallest slices must move
BY_LUCK = 1e-6  # a model of few scores gives only its commonest on some dates, which must be less likely than this


def on_grid(values: Array, places: Array) -> Array:
    """The values at `Panel.places`, with NaN where there is none."""
    return np.where(places >= 0, values.take(places), np.nan) if len(values) else np.full(places.shape, np.nan)


class Panel:
    """The dates of one baseline period, by the groups that are ever large enough to judge. Group 0 is the whole.

    Dates and groups are numbered afresh here: `days` and `groups` give their numbers in the history.
    """

    def __init__(self, history: History, period: BaselinePeriod, profiles: Profiles) -> None:
        self.history, self.period, self.profiles = history, period, profiles
        self.features = profiles.features
        self.effects = history.settings.alerts.min_effect
        self.days = period.days
        self.ordinals = history.ordinals[self.days]
        self.weekdays = (self.ordinals - 1) % 7
        self.raw = bool(history.raw[self.days[0]])
        large = (history.figure("n_rows") >= FEWEST_ROWS) & self._holds(history.day)
        # No group is judged before it has been large on half the dates that it learns from, so this looks not ahead.
        judged = np.bincount(history.group[large], minlength=history.groups.height) >= self.learning_dates / 2
        if self.has_reference:
            judged[history.group[large & (history.day == 0)]] = True
        judged[1:] &= period.complete
        judged[0] = True
        self.groups = np.flatnonzero(judged)
        self.slicing = history.slicing[self.groups]
        self._shares: dict[int, tuple[Array, Array]] = {}
        self._explained: dict[str, Array] = {}
        self._column = np.full(history.groups.height, -1)
        self._column[self.groups] = np.arange(len(self.groups))

    def _holds(self, days: Array) -> Array:
        return np.asarray((days >= self.days[0]) & (days <= self.days[-1]))

    @property
    def has_reference(self) -> bool:
        """Whether date 0 is a validation set."""
        return self.history.has_reference and not self.days[0]

    @property
    def first_own(self) -> int:
        """The first date that is the model's own, after any validation set or dates of the model that it replaces."""
        return max(self.history.first_own - int(self.days[0]), 0)

    @cached_property
    def learning_dates(self) -> int:
        """How many dates a series needs before it is judged. A baseline that the config gives may be shorter."""
        given = 0 if self.has_reference else len(self.period.baseline)
        return min(given, BASELINE_DATES) if given and self.period.complete else BASELINE_DATES

    @cached_property
    def learns_from(self) -> int:
        """The first date that counts towards what is normal."""
        if self.first_own:
            return 0
        return int(self.period.baseline[0] - self.days[0]) if len(self.period.baseline) else len(self.days)

    @cached_property
    def judged_from(self) -> int:
        """The first date after the baseline."""
        return int(self.period.baseline[-1] - self.days[0]) + 1 if self.period.complete else len(self.days)

    def name_of(self, group: int) -> tuple[str, str | None]:
        return self.history.groups.row(int(self.groups[group]))

    def places(self, rows: Array) -> Array:
        """[date, group]: each cell's place among some rows of `metrics`, or -1. `on_grid` lays out their values."""
        days, group = self.history.day[rows], self._column[self.history.group[rows]]
        inside = np.flatnonzero((group >= 0) & self._holds(days))
        places = np.full((len(self.days), len(self.groups)), -1, np.int32)
        places[days[inside] - self.days[0], group[inside]] = inside
        return places

    @cached_property
    def _rows(self) -> Array:
        return self.places(np.arange(len(self.history.day)))

    def figures(self, *names: str) -> list[Array]:
        """Each of these columns of `metrics` as [date, group], with NaN where it is undefined."""
        return [on_grid(self.history.figure(name), self._rows) for name in names]

    @cached_property
    def rows(self) -> Array:
        """[date, group]: the number of predictions."""
        return self.figures("n_rows")[0]

    @cached_property
    def mature(self) -> Array:
        """[date, 1]: whether the labels are in."""
        return self.history.mature[self.days][:, None]

    @cached_property
    def constant_scores(self) -> dict[int, float]:
        """The dates on which every row has the same score, and that score."""
        if "score" not in self.features:
            return {}
        stored = self.profiles.of("score")
        places = self.places(stored["row"].to_numpy())[:, 0]
        peak, median = (on_grid(stored[name].to_numpy(), places) for name in ("peak", "median"))
        size = self.history.overall("n_effective_valid")[self.days]
        earlier_peak = np.fmax.accumulate(np.where(peak < 1, peak, np.nan))
        in_one_bin = (peak >= 1) & (size >= FEWEST_ROWS) & ~(earlier_peak**size > BY_LUCK)
        dates = np.flatnonzero(in_one_bin[self.first_own :]) + self.first_own
        if not len(dates):
            return {}
        # A bin may hold many scores. The counts of two classes tell. Otherwise earlier dates must have had more.
        counts = self.history.read("score_counts", ["only_score"], self.days[dates], pl.col("slice") == "all")
        counts = counts.with_columns(pl.when(pl.len().over("row") == 1).then("only_score"))  # a split bin has several
        only = dict(zip((self.history.day[counts["row"].to_numpy()] - self.days[0]).tolist(), counts["only_score"]))
        scores = {date: only.get(date, median[date] if earlier_peak[date] < 0.5 else None) for date in dates.tolist()}
        return {date: float(score) for date, score in scores.items() if score is not None}

    def share_of_rows(self, group: int, date: int) -> float:
        """A group's share of the rows over the week up to a date, or on that date if it is larger then."""
        week = slice(max(date - 7, 0), date + 1)
        shares = np.nan_to_num(self.rows[week, group] / self.rows[week, 0])
        return float(max(shares.mean(), shares[-1]))

    def shares(self, date: int) -> tuple[Array, Array]:
        """For each group: its share of the rows in the weeks before a date, and its share of the false alerts.

        The whole has half of those. Each slicing has an equal part of the rest, which its groups share by size.
        The first figure is 0 for the whole, and keeps short of 1.
        """
        if date not in self._shares:
            rows = np.nansum(self.rows[max(date - 4 * WEEK, 0) : max(date, 1)], axis=0)
            share = np.clip(rows / rows[0], 1e-6, 0.9)
            slicings = len({slicing for slicing in self.history.settings.slicings if slicing})
            budget = share / 2 / max(slicings, 1)
            share[0], budget[0] = 0, 1 / 2
            self._shares[date] = share, budget
        return self._shares[date]

    def effect_factors(self, date: int) -> Array:
        """For each group: how many minimum effects it must move. A small slice matters less, so it takes more."""
        share = self.shares(date)[0]
        return np.append(1, np.clip(share[1:] ** -0.5, *SLICE_EFFECTS))

    def explain(self, metric: str, date: int) -> None:
        """Note that a metric is bound to be off on a date, because of a fault of the whole that has been found."""
        self._explained.setdefault(metric, np.zeros((len(self.days), 1), bool))[date] = True

    def unexplained(self, metric: str) -> Array:
        """[date, 1]: the dates on which a metric has something of its own to say."""
        return ~self._explained.get(metric, np.zeros((len(self.days), 1), bool))
