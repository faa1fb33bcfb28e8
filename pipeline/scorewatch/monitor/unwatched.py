"""What a model's alerts cannot see, in words."""

import numpy as np

from scorewatch.monitor import rules
from scorewatch.monitor.cusum import Cusum
from scorewatch.monitor.history import History
from scorewatch.monitor.incidents import group_name
from scorewatch.monitor.panel import FEWEST_ROWS, WEEK, Panel
from scorewatch.monitor.profiles import Profiles

MOST_NAMED = 3


def mistakes(history: History) -> list[str]:
    """What the config asks to compare with, and is not there. A run warns of these."""
    if not history.dates:
        return []
    settings, found = history.settings, []
    chosen = settings.drift.baseline
    if chosen and not history.first_own and not any(chosen.first <= date <= chosen.last for date in history.dates):
        found.append(f"its baseline, {chosen.first} to {chosen.last}, holds none of its dates")
    if settings.replaces and not settings.drift.reference and not history.first_own:
        found.append(f"it replaces {settings.replaces!r}, which has no results before its own first date")
    return found


def unwatched(history: History) -> list[str]:
    """As of the model's latest date: what has too few dates or rows, and the smallest fall in AUC that would show."""
    own = np.arange(history.first_own, len(history.dates))
    panel = Panel(history, history.periods[-1], Profiles(history, own, []))
    found = mistakes(history)
    if not panel.period.complete:
        have = len(panel.days) - panel.learns_from
        short = f"it has {have} of the {panel.learning_dates} dates that it learns from"
        if history.settings.drift.baseline or have >= panel.learning_dates:
            short = "no date has come after its baseline"
        return [*found, f"{short}, so only missing or failed dates and constant or inverted scores raise alerts"]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return found + _groups(panel) + _features(panel) + _ranking(panel)


def _groups(panel: Panel) -> list[str]:
    history, groups = panel.history, panel.history.groups.height
    inside, large = history.day >= panel.days[0], history.figure("n_rows") >= FEWEST_ROWS
    lately = history.day > panel.days[-1] - WEEK
    present, large_lately = (np.bincount(history.group[rows], minlength=groups) for rows in (lately, lately & large))
    few_rows = 2 * large_lately < present
    few_dates = (present > 0) & ~few_rows
    few_dates &= np.bincount(history.group[inside & large], minlength=groups) < panel.learning_dates
    if panel.has_reference:
        few_dates[history.group[large & (history.day == 0)]] = False
    found = [f"drift is not judged on dates with under {FEWEST_ROWS} rows"] if few_rows[0] else []
    reasons = (few_rows, f"under {FEWEST_ROWS} rows a date"), (few_dates, f"under {panel.learning_dates} dates so far")
    for unjudged, reason in reasons:
        if numbers := (np.flatnonzero(unjudged[1:]) + 1).tolist():
            names = ", ".join(group_name(*history.groups.row(number)) for number in numbers[:MOST_NAMED])
            more = f" and {len(numbers) - MOST_NAMED:,} more" if len(numbers) > MOST_NAMED else ""
            found.append(f"{len(numbers):,} slice(s) are not judged, with {reason}: {names}{more}")
    return found


def _features(panel: Panel) -> list[str]:
    history, found = panel.history, []
    for name in history.settings.drift.features:
        days = np.empty(0, np.intp)
        if name in panel.features:
            rows = panel.profiles.of(name)["row"].to_numpy()
            days = history.day[rows[(history.group[rows] == 0) & (history.day[rows] >= panel.days[0])]]
        if len(days) < panel.learning_dates and not panel.first_own:
            found.append(
                f"the feature {name!r} has {len(days)} of the {panel.learning_dates} dates that it learns from"
            )
    return found


def _ranking(panel: Panel) -> list[str]:
    [signal] = rules.ranking(panel)
    test = Cusum(signal, panel, panel.history.settings.alerts.false_alert_rate / len(rules.RULES))
    test.run([], np.ones(signal.value.shape, bool))
    smallest = test.smallest_shift(WEEK)
    if np.isnan(smallest[0]):
        dates = np.count_nonzero(test.learner.healthy[:, 0])
        return [f"ROC AUC has {dates} of the {panel.learning_dates} healthy, labelled dates that it learns from"]
    words = f"a fall in ROC AUC of under {smallest[0]:.3f} would not show within a week"
    if len(known := smallest[1:][~np.isnan(smallest[1:])]):
        words += f", nor one of under {np.median(known):.3f} in a typical slice"
    found = [words]
    if few := np.count_nonzero(np.isnan(smallest[1:]) & (panel.rows[-1, 1:] >= FEWEST_ROWS)):
        found.append(
            f"{few:,} slice(s) have too few dates with {rules.FEWEST_IN_CLASS} rows of each class to judge ROC AUC"
        )
    return found
