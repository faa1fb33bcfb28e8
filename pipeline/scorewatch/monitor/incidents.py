"""From flagged series to alerts: each incident once, at the level that explains it, in one sentence."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.monitor.deviation import BaselineFit, Deviation, deviation, flagged, t_as_normal
from scorewatch.monitor.rules import Panel, Signal

QUIET_DATES = 3  # dates that look normal, after which an incident has ended: a weekend alone does not end one
LONGEST_SILENCE = 28  # dates without a flag that end it anyway
MOST_ALERTS, MOST_NAMED = 5, 3  # for one signal on one date, and in one message: more would not be read
# Which group to blame. The leaders are the flagged groups of the slicing that holds the strongest evidence.
SEPARATE_SHIFT = 0.6  # of the leader's shift: another slicing sees the leader's rows diluted, and so moves less
MOST_OF_THE_ROWS = 0.75  # leaders with more of the rows than this are the model as a whole
DOMINANT_SHIFT = 3  # times the whole's shift: leaders that moved so far explain it, whatever the others did
UNMOVED_SHIFT = 0.35  # of the whole's shift: other groups that moved less took no real part in it
# A group is an incident beside the whole's if it moved this many times as far, as groups differ in sensitivity,
STANDOUT_SHIFT = 2.5
STANDOUT_ERRORS = 3  # and further still by this many of its own standard errors


class Alert(NamedTuple):
    """A row of `alerts`, without the model."""

    date: dt.date
    slice: str
    slice_value: str | None
    kind: str
    metric: str
    value: float | None
    expected: float | None
    since: dt.date
    message: str


def group_name(slice_: str, value: str | None) -> str:
    """A group as messages name it, such as "region = eu"."""
    return f"{slice_} = {'null' if value is None else value}"


def judge(signal: Signal, panel: Panel, rule_chance: float) -> Iterator[Alert]:
    """The signal's alerts after its baseline. `rule_chance` is its rule's allowance of false alerts on one date."""
    history, period = panel.history, panel.period
    baseline = panel.labelled_baseline if signal.kind == "performance" else panel.baseline
    if not len(baseline) or (first := int(baseline[-1]) + 1) == len(period.days):
        return
    weekday = (history.ordinals[period.days] - 1) % 7
    value, variance = (part.reshape(len(period.days), -1) for part in (signal.value, signal.variance))
    if not (np.fmax.reduce(value) - np.fmin.reduce(value) >= signal.effect / 2).any():
        return  # no series ever moved far enough to be flagged
    fit = BaselineFit.of(value[baseline], variance[baseline], weekday[baseline])
    known = np.count_nonzero(~np.isnan(value[baseline]), axis=0)
    groups, points = signal.value.shape[1:]
    # A slice must have been usable on half as many baseline dates as the whole was.
    value = np.where(2 * known >= max(known[:points].max(), 1), value, np.nan)[first:]
    found = deviation(value, variance[first:], weekday[first:], fit, signal.effect * signal.follows)
    # Half the signal's budget is the whole partition's, and the slices tested on a date share the rest.
    tested = np.count_nonzero(~np.isnan(value[:, points:]), axis=1)
    tests = np.where(np.arange(groups * points) < points, points, np.maximum(tested, 1)[:, None])
    chance = rule_chance * signal.share_of_rule / 2 / tests
    flags = flagged(found, signal.effect, chance, signal.direction).reshape(-1, groups, points)
    last_raised: dict[int, tuple[int, int, dt.date]] = {}  # group -> the date, the series that showed it, and `since`

    def is_ongoing(raised_on: int, series: int, date: int) -> bool:
        between = found.shift[raised_on + 1 : date, series] * np.sign(found.shift[raised_on, series])
        return date - raised_on <= LONGEST_SILENCE and int(np.sum(between < signal.effect / 2)) < QUIET_DATES

    for date in np.flatnonzero(flags.any(axis=(1, 2))).tolist():
        day = _FlaggedDate(signal, panel, found, flags[date], date, first + date)
        last_raised = {group: last for group, last in last_raised.items() if is_ongoing(last[0], last[1], date)}
        for group, folded in day.incidents(0 in last_raised):
            alert = day.alert(group, folded, last_raised[group][2] if group in last_raised else None)
            last_raised[group] = date, group * points + int(day.point[group]), alert.since
            yield alert


class _FlaggedDate(Struct, dict=True):
    """One date on which a signal is flagged somewhere. It decides which groups to blame, and words their alerts."""

    signal: Signal
    panel: Panel
    found: Deviation
    flags: Array  # [group, point]
    judged: int  # the date's place among those judged
    date: int  # and in the period

    def __post_init__(self) -> None:
        self.shift = self.found.shift[self.judged].reshape(self.flags.shape)
        deviates = t_as_normal(self.found.t[self.judged], self.found.degrees[self.judged])
        evidence = np.nan_to_num(deviates).reshape(self.flags.shape)
        # Each group is told by its strongest flagged point, or by its strongest if none is flagged.
        eligible = self.flags | ~self.flags.any(axis=1, keepdims=True)
        self.point = np.where(eligible, evidence, -1).argmax(axis=1)
        self.evidence = evidence[np.arange(len(self.point)), self.point]
        self.slicing = self.panel.slicing

    def incidents(self, whole_is_ongoing: bool) -> list[tuple[int, list[int]]]:
        """The groups to raise, each with the flagged groups that it explains."""
        raised = sorted(np.flatnonzero(self.flags.any(axis=1)).tolist(), key=lambda group: -self.evidence[group])
        slices = [group for group in raised if group]
        if not slices:
            return [(0, [])]
        leaders = [group for group in slices if self.slicing[group] == self.slicing[slices[0]]]
        whole_moved = 0 in raised or (whole_is_ongoing and abs(self.shift[0, self.point[0]]) >= self.signal.effect / 2)
        if whole_moved and not self._account_for_the_whole(leaders):
            apart = [group for group in leaders if self._stands_out(group)][:MOST_ALERTS]
            return [(0, [group for group in slices if group not in apart]), *((group, []) for group in apart)]
        # Other slicings hold the same rows, diluted. A group that moved as far is an incident of its own.
        reach = self._size(leaders[0]) * SEPARATE_SHIFT
        own = [
            group
            for group in slices
            if group in leaders or (self._size(group) > reach and not self._overlaps(group, leaders[0]))
        ]
        own = own[:MOST_ALERTS]
        return [(own[0], [group for group in raised if group not in own]), *((group, []) for group in own[1:])]

    def _size(self, group: int) -> float:
        return float(abs(self.shift[group, self.point[group]]))

    def _overlaps(self, group: int, other: int) -> bool:
        """Whether one is a crossing that lies inside the other."""
        keys = (self.panel.name_of(number) for number in (group, other))
        one, two = (set(zip(name.split(","), str(value).split(","))) for name, value in keys)
        return one <= two or two <= one

    def _account_for_the_whole(self, leaders: list[int]) -> bool:
        shift, rows = self.shift[:, self.point[0]], self.panel.usual_rows
        rest = (self.slicing == self.slicing[leaders[0]]) & ~np.isnan(shift)
        rest[leaders] = False
        if rows[leaders].sum() > MOST_OF_THE_ROWS * rows[0] or not rest.any():
            return False
        theirs, others = (np.average(shift[groups], weights=rows[groups]) / shift[0] for groups in (leaders, rest))
        return bool(theirs > DOMINANT_SHIFT or (theirs > 1 and others < UNMOVED_SHIFT))

    def _stands_out(self, group: int) -> bool:
        beyond = self._size(group) - STANDOUT_SHIFT * np.nanmax(np.abs(self.shift[0]))
        error = self._size(group) / max(self.evidence[group], STANDOUT_ERRORS)
        return bool(beyond > max(self.signal.effect, STANDOUT_ERRORS * error))

    def alert(self, group: int, folded: list[int], since: dt.date | None) -> Alert:
        signal, history = self.signal, self.panel.history
        date = history.dates[self.panel.period.days[self.date]]
        place = self.date, group, int(self.point[group])
        usual = self.found.expected[self.judged].reshape(self.flags.shape)[place[1:]]
        value, expected = (float(signal.natural(figure, place)) for figure in (signal.value[place], usual))
        key = self.panel.name_of(group)
        where = f"{history.model}, {group_name(*key)}" if group else history.model
        subject = signal.subject(place)
        subject = subject if subject[1].isupper() else subject[0].lower() + subject[1:]
        change = f"{'rose' if value > expected else 'fell'} to {signal.show(value)}"
        message = (
            f"{where}: {subject} {change} from {signal.usual} {signal.show(expected)}, "
            f"since {since or date}{self._folded(folded, group)}."
        )
        return Alert(date, key[0], key[1], signal.kind, signal.metric, value, expected, since or date, message)

    def _folded(self, folded: list[int], group: int) -> str:
        names = ["the model as a whole"] if 0 in folded else []
        names += [group_name(*self.panel.name_of(number)) for number in folded[: MOST_NAMED + 1] if number]
        if not names:
            return ""
        more = f" and {len(folded) - MOST_NAMED} more" if len(folded) > MOST_NAMED else ""
        return f"; it {'also shows' if group else 'shows most'} in {', '.join(names[:MOST_NAMED])}{more}"
