"""From flagged series to alerts: each incident once, at the level that explains it, in one sentence."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from scorewatch.monitor.deviation import Deviation, Normal, critical, deviation, flagged
from scorewatch.monitor.series import Family, Watched
from scorewatch.rows import Array

LULL = 3  # dates that look normal, after which an incident has ended
LONGEST_SILENCE = 28  # dates without a flag that end it anyway
MOST_ALERTS, MOST_NAMED = 5, 3  # for one family on one date, and in one message


class Alert(NamedTuple):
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
    return f"{slice_} = {'null' if value is None else value}"


def judge(family: Family, watched: Watched) -> Iterator[Alert]:
    history, era = watched.history, watched.era
    first = int(family.baseline[-1]) + 1
    if first == len(era.days):
        return
    weekday = (history.ordinals[era.days] - 1) % 7
    value, variance = (part.reshape(len(era.days), -1) for part in (family.value, family.variance))
    if not (np.fmax.reduce(value) - np.fmin.reduce(value) >= family.effect / 2).any():
        return  # no series ever moved far enough to be flagged
    normal = Normal.of(value[family.baseline], variance[family.baseline], weekday[family.baseline])
    known = np.count_nonzero(~np.isnan(value[family.baseline]), axis=0)
    groups, points = family.value.shape[1:]
    # A slice must have been usable on half as many baseline dates as the whole was.
    value = np.where(2 * known >= max(known[:points].max(), 1), value, np.nan)[first:]
    found = deviation(value, variance[first:], weekday[first:], normal, family.effect * family.follows)
    # Half the family's budget is the whole partition's, and the slices tested on a date share the rest.
    tested = np.count_nonzero(~np.isnan(value[:, points:]), axis=1)
    chance = history.settings.alerts.false_alert_rate * family.budget / 2
    needed = {tests: critical(chance / max(tests, 1), family.direction) for tests in {points, *tested.tolist()}}
    of_slices = np.array([needed[tests] for tests in tested.tolist()])[:, None]
    evidence = np.where(np.arange(groups * points) < points, needed[points], of_slices)
    flags = flagged(found, family.effect, evidence, family.direction).reshape(-1, groups, points)
    last_told: dict[int, tuple[int, int, dt.date]] = {}  # group -> the date, the series that showed it, and `since`

    def is_ongoing(told: int, series: int, date: int) -> bool:
        between = found.shift[told + 1 : date, series] * np.sign(found.shift[told, series])
        return date - told <= LONGEST_SILENCE and int(np.sum(between < family.effect / 2)) < LULL

    for date in np.flatnonzero(flags.any(axis=(1, 2))).tolist():
        day = _Day(family, watched, found, flags[date], date, first + date)
        last_told = {group: last for group, last in last_told.items() if is_ongoing(last[0], last[1], date)}
        for group, folded in day.incidents(0 in last_told):
            alert = day.alert(group, folded, last_told[group][2] if group in last_told else None)
            last_told[group] = date, group * points + int(day.point[group]), alert.since
            yield alert


class _Day(Struct, dict=True):
    family: Family
    watched: Watched
    found: Deviation
    flags: Array  # [group, point]
    judged: int  # the date's place among those judged
    date: int  # and in the era

    def __post_init__(self) -> None:
        self.shift = self.found.shift[self.judged].reshape(self.flags.shape)
        evidence = np.nan_to_num(self.found.evidence[self.judged]).reshape(self.flags.shape)
        self.point = (evidence + 1e6 * self.flags).argmax(axis=1)
        self.evidence = evidence[np.arange(len(self.point)), self.point]
        self.slicing = self.watched.slicing

    def incidents(self, whole_is_ongoing: bool) -> list[tuple[int, list[int]]]:
        """The groups to raise, each with the flagged groups that it explains."""
        raised = sorted(np.flatnonzero(self.flags.any(axis=1)).tolist(), key=lambda group: -self.evidence[group])
        slices = [group for group in raised if group]
        if not slices:
            return [(0, [])]
        leaders = [group for group in slices if self.slicing[group] == self.slicing[slices[0]]]
        whole_moved = 0 in raised or (whole_is_ongoing and abs(self.shift[0, self.point[0]]) >= self.family.effect / 2)
        if whole_moved and not self._account_for_the_whole(leaders):
            apart = [group for group in leaders if self._stands_out(group)][:MOST_ALERTS]
            return [(0, [group for group in slices if group not in apart]), *((group, []) for group in apart)]
        # Other slicings hold the same rows, diluted. A group that moved as far is an incident of its own.
        reach = self._size(leaders[0]) * 0.6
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
        keys = (self.watched.name_of(number) for number in (group, other))
        one, two = (set(zip(name.split(","), str(value).split(","))) for name, value in keys)
        return one <= two or two <= one

    def _account_for_the_whole(self, leaders: list[int]) -> bool:
        shift, rows = self.shift[:, self.point[0]], self.watched.usual_rows
        rest = (self.slicing == self.slicing[leaders[0]]) & ~np.isnan(shift)
        rest[leaders] = False
        if rows[leaders].sum() > 0.75 * rows[0] or not rest.any():
            return False
        theirs, others = (np.average(shift[groups], weights=rows[groups]) / shift[0] for groups in (leaders, rest))
        return bool(theirs > 3 or (theirs > 1 and others < 0.35))

    def _stands_out(self, group: int) -> bool:
        beyond = self._size(group) - 2.5 * np.nanmax(np.abs(self.shift[0]))
        return bool(beyond > max(self.family.effect, self._size(group) * 3 / max(self.evidence[group], 3)))

    def alert(self, group: int, folded: list[int], since: dt.date | None) -> Alert:
        family, history = self.family, self.watched.history
        date = history.dates[self.watched.era.days[self.date]]
        place = self.date, group, int(self.point[group])
        usual = self.found.expected[self.judged].reshape(self.flags.shape)[place[1:]]
        value, expected = (float(family.natural(figure, place)) for figure in (family.value[place], usual))
        key = self.watched.name_of(group)
        where = f"{history.model}, {group_name(*key)}" if group else history.model
        subject = family.subject(place)
        subject = subject if subject[1].isupper() else subject[0].lower() + subject[1:]
        change = f"{'rose' if value > expected else 'fell'} to {family.show(value)}"
        message = (
            f"{where}: {subject} {change} from {family.usual} {family.show(expected)}, "
            f"since {since or date}{self._folded(folded, group)}."
        )
        return Alert(date, key[0], key[1], family.kind, family.metric, value, expected, since or date, message)

    def _folded(self, folded: list[int], group: int) -> str:
        names = ["the model as a whole"] * (0 in folded)
        names += [group_name(*self.watched.name_of(number)) for number in folded[: MOST_NAMED + 1] if number]
        if not names:
            return ""
        more = f" and {len(folded) - MOST_NAMED} more" if len(folded) > MOST_NAMED else ""
        return f"; it {'also shows' if group else 'shows most'} in {', '.join(names[:MOST_NAMED])}{more}"
