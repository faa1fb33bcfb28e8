"""Alerts about what did not come: a date's predictions, a date's results, or labels."""

import bisect
import datetime as dt
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from scorewatch.config.alerting import Severity
from scorewatch.config.settings import LABEL_TABLE_PATIENCE_DAYS
from scorewatch.monitor.episodes import Ending
from scorewatch.monitor.history import OVERTAKEN_DAYS, History
from scorewatch.monitor.incidents import Alert, Incident

ARRIVAL_METRICS = ("missing_date", "failed", "label_coverage")
SHORT_GAP = 3  # missing dates that each get a row; a longer gap is told once
# How long labels may take where neither the config nor experience says.
PATIENCE_DAYS = 14
FEWEST_MISSING_LABELS = 25  # makes the shortfall five standard deviations of a count, which chance does not reach
DAY, WEEK = dt.timedelta(1), dt.timedelta(7)


def _alert(
    date: dt.date, metric: str, since: dt.date, message: str, value: float | None = None, expected: float | None = None
) -> Alert:
    severity = Severity.WARNING if metric == "label_coverage" else Severity.CRITICAL
    return Alert(date, "all", "all", "data", metric, value, expected, since, message, severity)


def as_incidents(alerts: Iterable[Alert], fine: Sequence[dt.date] = ()) -> Iterator[Incident]:
    """One function's alerts, grouped. Each incident ends on the next of the sorted dates that are `fine`."""
    for _, grouped in itertools.groupby(alerts, key=lambda alert: alert.since):
        own = list(grouped)
        after = bisect.bisect_right(fine, own[-1].date)
        worst = min(own, key=lambda alert: alert.value or 0)
        yield Incident(own, worst, fine[after], Ending.RECOVERED) if after < len(fine) else Incident(own, worst)


def failures(model: str, errors: Mapping[dt.date, str]) -> Iterator[Alert]:
    """An alert for each date that could not be evaluated. Failures close together are one incident."""
    since = previous = dt.date.min
    for date, error in sorted(errors.items()):
        since, previous = since if date - previous <= SHORT_GAP * DAY else date, date
        yield _alert(date, "failed", since, f"{model}: the predictions of {date} could not be evaluated: {error}")


def missing_dates(model: str, present: list[dt.date], expected_until: dt.date) -> Iterator[Alert]:
    """Alerts for dates up to `expected_until` that should have had predictions. `present` is sorted."""
    known = set(present)
    for index, (before, after) in enumerate(itertools.pairwise([*present, max(expected_until, present[-1]) + DAY])):
        if after - before == DAY:
            continue
        gap = (before + DAY * step for step in range(1, (after - before).days))
        due = _calendar(present[: index + 1], known)
        missed = list(itertools.islice((date for date in gap if date.weekday() in due), SHORT_GAP + 1))
        if not due and index >= 5:
            # With no weekly pattern, only a silence far longer than any recent one is worth an alert.
            longest = max(b - a for a, b in itertools.pairwise(present[max(index - 28, 0) : index + 1]))
            missed = [before + 2 * longest] if after - before > 2 * longest else []
        if missed and (len(missed) > SHORT_GAP or not due):
            extent = f"until {after}" if after in known else "and none have come since"
            yield _alert(
                missed[0], "missing_date", missed[0], f"{model}: predictions stopped after {before} {extent}.", 0
            )
            continue
        for date in missed:
            message = f"{model}: there are no predictions for {date}, though it usually has them on a {date:%A}."
            yield _alert(date, "missing_date", missed[0], message, 0)


def _calendar(past: list[dt.date], known: set[dt.date]) -> set[int]:
    """The weekdays on which the model has run in each of its last four weeks, bar one miss."""
    recent = past[bisect.bisect_left(past, past[-1] - 4 * WEEK + DAY) :]
    span = (past[-1] - max(past[0], past[-1] - 4 * WEEK + DAY)).days + 1
    if span == len(recent) >= 7:
        return set(range(7))
    due = set()
    for back in range(7):
        chances = [past[-1] - DAY * days in known for days in range(back, span, 7)]
        if sum(chances) >= max(2, len(chances) - len(chances) // 4):
            due.add((past[-1] - DAY * back).weekday())
    return due


def missing_labels(history: History, longest_delay: int | None) -> Iterator[Alert]:
    """Alerts for dates whose labels are overdue, and far fewer than on any date of the baseline."""
    labels, coverage, usual = history.settings.labels, history.overall("label_coverage"), history.usual_coverage
    patience, enough = labels.delay_days, 0.5
    if patience is None:
        default = LABEL_TABLE_PATIENCE_DAYS if labels.input else PATIENCE_DAYS
        patience, enough = default if longest_delay is None else longest_delay + max(3, longest_delay // 2), 0.1
    # A date is overdue too once a date a week after it has all its labels.
    filled = history.ordinals[history.covered]
    overdue = history.ordinals < max(
        history.ordinals[-1] - patience, filled[-1] - OVERTAKEN_DAYS + 1 if len(filled) else 0
    )
    expected_labels = usual * (history.overall("n") + history.overall("n_unlabelled"))
    advice = "; if they are only slow, set delay_days under [labels]" if labels.delay_days is None else ""
    for period in history.periods:
        days = period.after(period.labelled_baseline)
        worst = np.min(coverage[period.labelled_baseline], initial=1)
        short = (coverage < enough * worst) & overdue & (expected_labels * (1 - enough) ** 2 >= FEWEST_MISSING_LABELS)
        since, previous = dt.date.min, -SHORT_GAP - 1
        for day in days[short[days]].tolist():
            date = history.dates[day]
            since, previous = since if day - previous <= SHORT_GAP else date, day
            message = (
                f"{history.model}: labels have stopped coming, with {coverage[day]:.0%} of rows labelled "
                f"against a usual {usual[day]:.0%}, since {since}{advice}."
            )
            yield _alert(date, "label_coverage", since, message, float(coverage[day]), float(usual[day]))
