"""Incidents in words, and as rows of `alerts` and `incidents`."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from scorewatch.config.alerting import Mute, Severity
from scorewatch.inputs.groups import slice_name
from scorewatch.monitor.blame import Told
from scorewatch.monitor.episodes import Ending, Finding
from scorewatch.monitor.panel import Panel

MOST_NAMED = 3  # other groups in one message: more would not be read
DAY = dt.timedelta(1)


class Alert(NamedTuple):
    """A row of `alerts`, without the model and the incident's id."""

    date: dt.date
    slice: str
    slice_value: str | None
    kind: str
    metric: str
    value: float | None
    expected: float | None
    since: dt.date
    message: str
    severity: Severity


class Incident(Struct):
    """One event: its alerts in order of date, and the one that tells it."""

    alerts: list[Alert]
    worst: Alert
    ended: dt.date | None = None
    ending: Ending | None = None

    def muted(self, mutes: Sequence[Mute]) -> "Incident":
        """The same, with a notice on each date that is muted. It is told by a date that is not, if it has any."""
        alerts = [
            alert._replace(severity=Severity.NOTICE) if any(_matches(mute, alert) for mute in mutes) else alert
            for alert in self.alerts
        ]
        worst = max(alerts, key=lambda alert: (alert.severity.rank, alert.date == self.worst.date))
        return Incident(alerts, worst, self.ended, self.ending)


def _matches(mute: Mute, alert: Alert) -> bool:
    slice_ = slice_name(mute.slice) if isinstance(mute.slice, tuple) else mute.slice
    value = str(mute.slice_value).lower() if isinstance(mute.slice_value, bool) else mute.slice_value
    wanted = {"kind": mute.kind, "metric": mute.metric, "slice": slice_, "slice_value": value}
    if mute.until and alert.date > mute.until:
        return False
    return all(given is None or str(given) == getattr(alert, key) for key, given in wanted.items())


def group_name(slice_: str, value: str | None) -> str:
    """A group as messages name it, such as "region = eu"."""
    return f"{slice_} = {'null' if value is None else value}"


def in_words(told: list[Told], panel: Panel) -> Iterator[Incident]:
    """The incidents of one period. Those that are open when another period begins end there."""
    dates = panel.history.dates
    for one in told:
        episode = one.episode
        alerts = [_alert(one, finding, panel) for finding in episode.findings]
        worst = max(zip(episode.findings, alerts), key=lambda pair: (pair[0].severity.rank, pair[0].shift))[1]
        if episode.ended is not None:
            day = panel.days[0] + episode.ended
            yield Incident(alerts, worst, dates[day] if day < len(dates) else dates[-1] + DAY, episode.ending)
        elif panel.days[-1] + 1 < len(dates):
            yield Incident(alerts, worst, dates[panel.days[-1] + 1], Ending.RESTARTED)
        else:
            yield Incident(alerts, worst)


def _alert(told: Told, finding: Finding, panel: Panel) -> Alert:
    episode, history = told.episode, panel.history
    date, since = (history.dates[panel.days[one]] for one in (finding.date, episode.start))
    key = panel.name_of(episode.group)
    where = f"{history.model}, {group_name(*key)}" if episode.group else history.model
    when = f"since {since}" if date == since else f"on {date}; since {since}"
    message = f"{where}: {finding.words()}{_elsewhere(told, finding.date, panel)} ({when})."
    figures = finding.value, finding.expected
    return Alert(date, *key, episode.kind, episode.metric, *figures, since, message, finding.severity)


def _elsewhere(told: Told, date: int, panel: Panel) -> str:
    """The other groups that show the same, as far as that was known on the date."""
    episode = told.episode
    same = (one for one in told.explained if one.metric == episode.metric and one.is_open_on(date))
    groups = list(dict.fromkeys(one.group for one in same if one.findings[0].severity is not Severity.NOTICE))
    groups = sorted((group for group in groups if group != episode.group), key=bool)
    names = [group_name(*panel.name_of(group)) if group else "the model as a whole" for group in groups[:MOST_NAMED]]
    if not names:
        return ""
    more = f" and {len(groups) - MOST_NAMED} more" if len(groups) > MOST_NAMED else ""
    return f"; it {'also shows' if episode.group else 'shows most'} in {', '.join(names)}{more}"
