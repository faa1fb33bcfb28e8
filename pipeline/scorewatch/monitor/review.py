"""Bring one model's drift, estimates, alerts and incidents up to date with its stored results."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.monitor import arrivals, distributions, drift, estimates, feature_drift, fixed_bins, scores, tracking
from scorewatch.monitor.detection import detect
from scorewatch.monitor.episodes import Ending
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.monitor.incidents import Incident
from scorewatch.monitor.profiles import Profiles, profile
from scorewatch.monitor.score_grid import ScoreGrid
from scorewatch.monitor.stored_features import became_numeric, read_features
from scorewatch.monitor.unwatched import mistakes
from scorewatch.results.files import FileSet

BLOCK_ROWS = 30_000  # days are worked on in blocks of about this many rows of `metrics`, to bound memory
NEWS_DAYS = 14  # an incident that ended this long before the last review, and any labels were in, is history
BLOCK_FEATURE_ROWS = 300_000  # and of at most this many, counted once for each feature
DERIVED = ("drift", "estimates", "_profiles")


class Review(msgspec.Struct, frozen=True):
    """What a review of one model must know beyond the stored results."""

    model: str
    settings: Settings
    changed_since: dt.date | None  # each date depends on its past, so all from here on are derived again
    present: list[dt.date]  # dates that have input or results
    failures: dict[dt.date, str]
    expected_until: dt.date  # predictions should have come for dates up to this
    longest_label_delay: int | None
    seen_until: dt.date | None = None  # its latest date when it was last reviewed
    retired: dt.date | None = None  # once that date has come
    is_upgrade: bool = False  # whether it was last reviewed by a release that had no incidents
    replaced: FileSet | None = None  # the files of the model that this one replaces
    relabelled_since: dt.date | None = None  # from here on, labels alone have changed, and so only the estimates do


class Reviewed(NamedTuple):
    """What a review found that is worth telling."""

    raised: pl.DataFrame  # of each incident that is new or has become more severe: its worst row of `alerts`
    news: list[tracking.Row]  # those of them that are not history, as rows of `incidents`
    ended: list[tracking.Row]  # the incidents that were open and no longer are
    mistakes: list[str]  # what the config compares with, and is not there


def review(file_set: FileSet, spec: Review) -> Reviewed:
    """Rewrite the `DERIVED` tables, `alerts` and `incidents` in one model's files, as far as they are out of date."""
    history = history_of(file_set, spec.model, spec.settings, spec.replaced)
    before = tracking.stored_incidents(file_set)
    alerts, incidents = _tables(history, file_set, spec, before, file_set)
    file_set.files = [file for file in file_set.files if file.table != "_shares"]
    if not (incidents.height or before.height):
        return Reviewed(alerts, [], [], mistakes(history))
    if spec.is_upgrade or not incidents.equals(before) or not alerts.equals(file_set.read("alerts")):
        file_set.replace("alerts", alerts, spec.model)
        file_set.replace("incidents", incidents, spec.model)
    raised, ended = tracking.changes(before, incidents)
    news = [row for row in raised if _is_news(row, spec)]
    if spec.is_upgrade:
        raised = news = tracking.untold(raised, before, spec.seen_until)
    worst = {(row["incident"], row["worst_date"]) for row in raised}
    is_worst = pl.Series([key in worst for key in zip(alerts["incident"], alerts["date"])], dtype=pl.Boolean)
    return Reviewed(alerts.filter(is_worst), news, ended, mistakes(history))


def _is_news(incident: tracking.Row, spec: Review) -> bool:
    """A first run may span years, and new settings may find old incidents. What ended long ago is not sent."""
    if not incident["ended"]:
        return True
    delay = max(spec.settings.labels.delay_days or 0, spec.longest_label_delay or 0)
    return spec.seen_until is not None and (spec.seen_until - incident["ended"]).days <= NEWS_DAYS + delay


def replay(file_set: FileSet, spec: Review) -> pl.DataFrame:
    """The rows of `alerts` that `review` would store. Nothing is written."""
    history = history_of(file_set, spec.model, spec.settings, spec.replaced)
    return _tables(history, file_set, spec, tracking.stored_incidents(file_set), None)[0]


def history_of(file_set: FileSet, model: str, settings: Settings, replaced: FileSet | None) -> History:
    """A model's history as alerts see it: after its validation set, or else the model that it replaces."""
    return History(file_set, model, settings, file_set if settings.drift.reference else replaced)


def _tables(
    history: History, file_set: FileSet, spec: Review, before: pl.DataFrame, target: FileSet | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    acknowledged = file_set.read("_acknowledged")
    found = [
        *arrivals.as_incidents(arrivals.failures(spec.model, spec.failures)),
        *arrivals.as_incidents(arrivals.missing_dates(spec.model, spec.present, spec.expected_until), spec.present),
    ]
    if history.dates:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            profiles = _update(history, spec, target)
            labelled = [date for date, covered in zip(history.dates, history.covered) if covered]
            found += arrivals.as_incidents(arrivals.missing_labels(history, spec.longest_label_delay), labelled)
            found += detect(history, profiles, acknowledged)
    if spec.retired:
        found = list(_until(spec.retired, found))
    if spec.settings.alerts.mute:
        found = [incident.muted(spec.settings.alerts.mute) for incident in found]
    return tracking.as_tables(spec.model, found, before, acknowledged)


def _until(retired: dt.date, incidents: list[Incident]) -> Iterator[Incident]:
    """What is left of the incidents of a model that is retired. None is open."""
    for incident in incidents:
        alerts = [alert for alert in incident.alerts if alert.date < retired]
        if alerts and incident.ended and incident.ended <= retired:
            yield incident
        elif alerts:
            yield Incident(alerts, incident.worst if incident.worst in alerts else alerts[-1], retired, Ending.RETIRED)


def _update(history: History, spec: Review, target: FileSet | None) -> Profiles:
    """Derive the stale days again, and store them in `target` if there is one."""
    changed_since, relabelled_since = spec.changed_since, spec.relabelled_since
    if relabelled_since:
        touched = (period for period in history.periods if history.dates[period.days[-1]] >= relabelled_since)
        if any(scores.finer_grid(history, period) for period in touched):  # then labels have a say in drift's bins
            changed_since = min(changed_since or relabelled_since, relabelled_since)
    stale = list(_stale_blocks(history, _stale_since(history, changed_since))) if changed_since else []
    is_stale = np.zeros(len(history.dates), bool)
    for _, days in stale:
        is_stale[days] = True
    if target and is_stale.all():
        target.files = [file for file in target.files if file.table not in DERIVED]
    elif target:
        for table in DERIVED:
            target.drop(table, [history.dates[day] for day in np.flatnonzero(is_stale)])
    if target and spec.relabelled_since:
        _estimate_again(history, spec.relabelled_since, is_stale, target)
    fresh: list[pl.DataFrame] = []
    for period, days in stale:
        tables = _derive(history, period, days, only_profiles=target is None)
        # The profiles of a long backfill are read back feature by feature, which keeps memory bounded.
        if target and len(stale) > 1:
            is_stale[days] = False
        else:
            fresh += tables["_profiles"]
        for table, frames in tables.items():
            if target and frames:
                target.add(table, history.with_keys(pl.concat(frames)), history.model)
    return Profiles(history, np.flatnonzero(~is_stale), fresh)


def _estimate_again(history: History, relabelled_since: dt.date, is_stale: Array, target: FileSet) -> None:
    """For the days before the stale ones. Drift does not depend on labels, so theirs stands."""
    for period, block in _stale_blocks(history, relabelled_since):
        days = block[~is_stale[block] & (block >= history.first_own)]
        target.drop("estimates", [history.dates[day] for day in days])
        grid = ScoreGrid.fixed(bool(history.raw[period.days[0]]))  # with a finer one, these days are all stale
        if len(days) and (counts := scores.score_counts(history, days, grid)).height:
            for frame in estimates.estimate(distributions.of_score(counts, grid.edges), counts, grid, history, days):
                target.add("estimates", history.with_keys(frame), history.model)


def _stale_since(history: History, changed_since: dt.date) -> dt.date:
    """That date, or its period's first if the dates from there on change how an older release's features are read."""
    first = int(np.searchsorted(history.ordinals, changed_since.toordinal()))
    for period in history.periods if history.holds("feature_counts") else ():
        if period.complete and period.baseline[-1] < first <= period.days[-1]:
            is_changed = became_numeric(history, period, first) or fixed_bins.outgrown(history, period, first)
            return history.dates[period.days[0]] if is_changed else changed_since
    return changed_since


def _stale_blocks(history: History, changed_since: dt.date) -> Iterator[tuple[BaselinePeriod, Array]]:
    """The days to derive again, in blocks of consecutive days that each lie in one period."""
    first = np.searchsorted(history.ordinals, changed_since.toordinal())
    block_rows = min(BLOCK_ROWS, BLOCK_FEATURE_ROWS // (len(history.settings.drift.features) + 1))
    for period in history.periods:
        if first > period.days[-1]:
            continue
        # Until a day has come after it, a baseline is still taking shape, and all that leans on it changes.
        settled_after = max([*period.baseline[-1:] + 1, *period.labelled_baseline[-1:], -1])
        days = period.days[period.days >= first] if first > settled_after else period.days
        block = np.bincount(history.day)[days].cumsum() // block_rows
        for part in np.split(days, np.flatnonzero(np.diff(block)) + 1):
            yield period, part


def _derive(
    history: History, period: BaselinePeriod, days: Array, only_profiles: bool
) -> dict[str, list[pl.DataFrame]]:
    """The rows of each `DERIVED` table for one block of days, with `row` in place of their keys."""
    needed = drift.days_needed(history, period, days)
    own = days[:0] if only_profiles else days[days >= history.first_own]
    tables: dict[str, list[pl.DataFrame]] = {table: [] for table in DERIVED}
    # Slices are not judged while the baseline is taking shape, so their profiles can wait.
    profiled = (history.day >= days[0]) & (history.day <= days[-1]) & (period.complete | (history.group == 0))
    counts, grid = scores.of_period(history, period, needed)
    if counts.height:  # several classes have none: their confidence is counted as a feature
        distribution = distributions.of_score(counts, grid.edges)
        if len(own):
            tables["estimates"] += estimates.estimate(distribution, counts, grid, history, own)
        del counts  # the longest table of all, and drift has no more need of it
        if len(own):
            tables["drift"] += drift.measure(distribution, history, period, own, needed)
        tables["_profiles"].append(profile(distribution, history, profiled, period.baseline))
    for stored in read_features(history, period, needed):
        if len(own):
            tables["drift"] += feature_drift.measure(stored, history, period, own)
        distribution = distributions.of_feature(stored, history, period)
        tables["_profiles"].append(profile(distribution, history, profiled, period.baseline))
    return tables
