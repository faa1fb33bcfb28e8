"""One event is one incident: decide which episodes to tell, and which only echo another.

Episodes are taken in order of their first date, and only what was known on that date counts.
"""

import heapq
from collections import Counter, defaultdict

from msgspec import Struct, field
from msgspec.structs import replace

from scorewatch.config.alerting import Severity
from scorewatch.monitor.breaks import SHAPE
from scorewatch.monitor.episodes import LASTING_DATES, MUCH_WORSE, QUIET_DATES, Episode, Finding
from scorewatch.monitor.panel import Panel

SAME_EVENT = 3  # dates between the starts of two episodes of one metric, as tests differ in how soon they notice
MOST_SLICES = 2  # of one slicing that are told apart when they go wrong together; more are one event
CHANGES_THE_MIX = 0.05  # of the rows: when such a slice comes or goes, every distribution is bound to move
MOST_OF_THE_ROWS = 0.75  # slices with more of the rows than this are the model as a whole
ACCOUNTS_FOR = 0.5  # of the whole's shift: slices that make up this much of it are to blame,
MOVED_FURTHER = 1.3  # if they also moved this many times as far as the whole did
STANDS_OUT = 2  # times the whole's shift: a slice's incident of its own, while the whole's is open


class Told(Struct):
    """An episode that is an incident, with those that it explains."""

    episode: Episode
    explained: list[Episode] = field(default_factory=list)


def blame(episodes: list[Episode], panel: Panel) -> list[Told]:
    """The incidents among the episodes, which come in the order of the rules."""
    order = {test: place for place, test in enumerate(dict.fromkeys((one.metric, one.test) for one in episodes))}
    starting = defaultdict[int, list[Episode]](list)
    for episode in episodes:
        starting[episode.start].append(episode)
    dates, told = sorted(starting), list[Told]()
    current: list[Told] = []
    while dates:
        date = heapq.heappop(dates)
        current = [one for one in current if one.episode.is_open_on(date)]
        today = _leaders_first(starting.pop(date), order, panel)
        crowds = Counter((one.metric, one.test, panel.slicing[one.group]) for one in today)
        for episode in today:
            cause = _cause_of(
                episode, current, crowds[episode.metric, episode.test, panel.slicing[episode.group]], panel
            )
            if cause is None:
                told.append(Told(episode))
                current.append(told[-1])
                continue
            cause.explained.append(episode)
            if rest := _beyond(episode, cause.episode):
                if rest.start not in starting:
                    heapq.heappush(dates, rest.start)
                starting[rest.start].append(rest)
    return told


def _leaders_first(episodes: list[Episode], order: dict[tuple[str, str], int], panel: Panel) -> list[Episode]:
    """By severity and rule. The whole comes before its slices unless they account for it, and they by strength."""

    def place(episode: Episode) -> tuple[float, ...]:
        first = episode.findings[0]
        strength = first.shift * panel.share_of_rows(episode.group, first.date) ** 0.5
        if not episode.group:
            strength = 0 if _account_for(episode, episodes, panel) else float("inf")
        is_symptom = episode.test == SHAPE or episode.metric == "positive_rate"
        return -first.severity.rank, is_symptom, order[episode.metric, episode.test], -strength, episode.group

    return sorted(episodes, key=place)


def _latest(episode: Episode, date: int) -> Finding:
    return next(finding for finding in reversed(episode.findings) if finding.date <= date)


def _account_for(whole: Episode, others: list[Episode], panel: Panel) -> bool:
    """Whether the slices of some one slicing explain the whole's shift, so that the rest of the model is unmoved."""
    first = whole.findings[0]
    shares, moves = defaultdict[int, float](float), defaultdict[int, float](float)
    for other in others:
        if other.group and (other.metric, other.test) == (whole.metric, whole.test):
            shift, share = _latest(other, first.date).shift, panel.share_of_rows(other.group, other.start)
            if shift >= MOVED_FURTHER * first.shift:
                shares[panel.slicing[other.group]] += share
                moves[panel.slicing[other.group]] += share * shift
    if first.severity is Severity.CRITICAL:
        return False
    return any(shares[key] <= MOST_OF_THE_ROWS and moves[key] >= ACCOUNTS_FOR * first.shift for key in shares)


def _cause_of(episode: Episode, current: list[Told], crowd: int, panel: Panel) -> Told | None:
    """The open incident that explains an episode, if any does. `crowd` counts the like that began with it."""
    date, severity = episode.start, episode.findings[0].severity
    kin = []  # the incidents of other groups that the same test found
    for told in current:
        other, latest = told.episode, _latest(told.episode, date)
        if latest.severity is Severity.NOTICE or latest.severity.rank < severity.rank:
            continue
        if _follows_from(episode, other, panel):
            return told
        if other.metric != episode.metric:
            continue
        if other.test == episode.test:
            if other.group != episode.group:
                kin.append(told)
            elif (
                episode.test == SHAPE and episode.findings[0].shift < MUCH_WORSE * latest.shift and other.ended != date
            ):
                return told
        elif severity is Severity.NOTICE or date - other.start <= (SAME_EVENT if episode.test == SHAPE else 0):
            return told
    if not episode.group:
        return kin[0] if _account_for(episode, [told.episode for told in kin], panel) else None
    return _cause_of_a_slice(episode, kin, crowd, panel)


def _follows_from(episode: Episode, other: Episode, panel: Panel) -> bool:
    """Whether an episode is what an incident of another metric is bound to bring with it."""
    date = episode.start
    together = date - other.start <= SAME_EVENT
    if episode.metric in _latest(other, date).explains:
        return together or other.group in (0, episode.group)
    if other.metric == "roc_auc" and episode.metric == "score" and episode.group and not other.group:
        return _latest(other, date).severity is Severity.CRITICAL  # scores given to the wrong rows mix the slices
    if other.metric == "n_rows" and other.group and episode.test == SHAPE:
        return together and panel.share_of_rows(other.group, other.start) >= CHANGES_THE_MIX
    # When a column's values are lost or respelt, its slices lose their rows.
    is_its_slice = episode.metric == "n_rows" and other.metric in panel.name_of(episode.group)[0].split(",")
    return is_its_slice and other.kind == "drift" and not other.group


def _cause_of_a_slice(episode: Episode, kin: list[Told], crowd: int, panel: Panel) -> Told | None:
    first, siblings = episode.findings[0], []
    for told in kin:
        other = told.episode
        age, shift = first.date - other.start, _latest(other, first.date).shift
        if not other.group:
            if age <= SAME_EVENT or episode.test == SHAPE or first.shift < STANDS_OUT * max(first.whole_shift, shift):
                return told
        elif panel.slicing[other.group] != panel.slicing[episode.group]:
            # Another slicing holds the same rows. Mixed with others, they show later and less.
            if age <= SAME_EVENT or (age <= LASTING_DATES and first.shift < shift):
                return told
        elif age <= SAME_EVENT:
            siblings.append(told)
    return siblings[0] if siblings and (crowd > MOST_SLICES or len(siblings) >= MOST_SLICES) else None


def _beyond(episode: Episode, cause: Episode) -> Episode | None:
    """The part of an episode that its cause no longer explains: what is more severe, or clearly outlasts it."""
    outlasting = 0
    for place, finding in enumerate(episode.findings[1:], 1):
        outlasting += not cause.is_open_on(finding.date)
        if outlasting >= QUIET_DATES or finding.severity.rank > _latest(cause, finding.date).severity.rank:
            return replace(episode, findings=episode.findings[place:])
    return None
