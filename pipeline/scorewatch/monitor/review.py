"""Bring one model's drift, estimates and alerts up to date with its stored results."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.monitor import arrivals, distributions, drift, estimates, tracking
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.monitor.incidents import Alert, judge
from scorewatch.monitor.rules import RULES, Panel
from scorewatch.results.files import FileSet
from scorewatch.results.tables import TABLES

BLOCK_ROWS = 30_000  # days are worked on in blocks of about this many rows of `metrics`, to bound memory
DERIVED = ("drift", "estimates", "_shares")


class Review(msgspec.Struct, frozen=True):
    """What a review of one model must know beyond the stored results."""

    model: str
    settings: Settings
    changed_since: dt.date | None  # each date depends on its past, so all from here on are derived again
    present: list[dt.date]  # dates that have input or results
    failures: dict[dt.date, str]
    expected_until: dt.date  # predictions should have come for dates up to this
    longest_label_delay: int | None


class Reviewed(NamedTuple):
    """What a review found that is worth telling. The frames hold rows of `alerts`."""

    new_incidents: pl.DataFrame  # the latest row of each that was not there before
    still_open: pl.DataFrame  # of those
    blind_spots: list[str]  # what is configured but cannot raise an alert


def review(file_set: FileSet, spec: Review) -> Reviewed:
    """Rewrite the `DERIVED` tables and `alerts` in one model's files, as far as they are out of date."""
    history = History(file_set, spec.model, spec.settings)
    shares = _update(history, spec.changed_since, file_set)
    before, now = file_set.read("alerts"), _alerts(history, shares, spec)
    new = still_open = now.clear()
    if not now.equals(before):
        file_set.replace("alerts", now, spec.model)
        new = tracking.new_incidents(before, now)
        still_open = new.filter(tracking.is_open(history))
    return Reviewed(new, still_open, _blind_spots(history, shares))


def replay(file_set: FileSet, spec: Review) -> pl.DataFrame:
    """The rows of `alerts` that `review` would store. Nothing is written."""
    history = History(file_set, spec.model, spec.settings)
    return _alerts(history, _update(history, spec.changed_since, None), spec)


def _update(history: History, changed_since: dt.date | None, target: FileSet | None) -> dict[str, pl.DataFrame]:
    """Derive the stale days again, and store them in `target` if there is one. Returns each feature's `_shares`."""
    stale = list(_stale_blocks(history, changed_since)) if changed_since else []
    stale_days = {day for _, days in stale for day in days.tolist()}
    current = [day for day in range(len(history.dates)) if day not in stale_days]
    shares = [history.read("_shares", drift.SHARE_COLUMNS, current)] if current else []
    if target:
        for table in DERIVED:
            target.drop(table, [history.dates[day] for day in stale_days])
    for period, days in stale:
        tables = _derive(history, period, days)
        shares += tables["_shares"]
        for table, frames in tables.items():
            if target and frames:
                target.add(table, history.with_keys(pl.concat(frames)), history.model)
    by_feature = pl.concat(shares).partition_by("feature", as_dict=True) if shares else {}
    return {str(feature): part for (feature,), part in sorted(by_feature.items())}


def _stale_blocks(history: History, changed_since: dt.date) -> Iterator[tuple[BaselinePeriod, Array]]:
    """The days to derive again, in blocks of consecutive days that each lie in one period."""
    first = np.searchsorted(history.ordinals, changed_since.toordinal())
    for period in history.periods:
        if first > period.days[-1]:
            continue
        # Until a day has come after it, a baseline is still taking shape, and all that leans on it changes.
        settled_after = max([*period.baseline[-1:] + 1, *period.labelled_baseline[-1:], -1])
        days = period.days[period.days >= first] if first > settled_after else period.days
        block = np.bincount(history.day)[days].cumsum() // BLOCK_ROWS
        for part in np.split(days, np.flatnonzero(np.diff(block)) + 1):
            yield period, part


def _derive(history: History, period: BaselinePeriod, days: Array) -> dict[str, list[pl.DataFrame]]:
    """The rows of each `DERIVED` table for one block of days, with `row` in place of their keys."""
    needed = drift.days_needed(history, period, days)
    tables: dict[str, list[pl.DataFrame]] = {table: [] for table in DERIVED}
    found = list(distributions.of_features(history, needed))
    counts = distributions.score_counts(history, needed)
    if counts.height:  # several classes have none: their confidence is counted as a feature
        scores = distributions.of_score(counts, bool(history.raw[days[0]]))
        found.insert(0, scores)
        tables["estimates"] += estimates.estimate(scores, counts, history, days)
    del counts  # the longest table of all, and drift has no more need of it
    for distribution in found:
        distances, shares = drift.measure(distribution, history, period, days)
        tables["drift"] += distances
        tables["_shares"] += shares
    return tables


def _alerts(history: History, shares: dict[str, pl.DataFrame], spec: Review) -> pl.DataFrame:
    """All the model's rows of `alerts`, from its first date on."""
    found: list[Alert] = [
        *arrivals.failures(spec.model, spec.failures),
        *arrivals.missing_dates(spec.model, spec.present, spec.expected_until),
    ]
    chance = spec.settings.alerts.false_alert_rate / len(RULES)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if history.dates:
            found += arrivals.missing_labels(history, spec.longest_label_delay)
        for panel in (Panel(history, period, shares) for period in history.periods if period.complete):
            for rule in RULES:
                for signal in rule(panel):
                    found += judge(signal, panel, chance)
    found.sort(key=lambda alert: (alert.date, alert.kind, alert.metric, alert.slice, alert.slice_value or ""))
    return TABLES["alerts"].frame([{"model": spec.model, **alert._asdict()} for alert in found]).fill_nan(None)


def _blind_spots(history: History, shares: dict[str, pl.DataFrame]) -> list[str]:
    if not history.dates:
        return []
    period, chosen = history.periods[-1], history.settings.drift.baseline
    if chosen and not any(chosen.first <= date <= chosen.last for date in history.dates):
        spots = [f"its baseline, {chosen.first} to {chosen.last}, holds none of its dates"]
    else:
        latest, usual = (history.group[np.isin(history.day, days)] for days in (period.days[-1:], period.baseline))
        lacking = latest[~np.isin(history.slicing[latest], history.slicing[usual])]
        names = set(history.groups["slice"].gather(lacking).to_list())
        spots = [f"its baseline lacks the slice {name!r}" for name in sorted(names)]
    if period.complete:
        for name in history.settings.drift.features:
            if name not in shares or history.day[shares[name]["row"].to_numpy()].min() > period.baseline[-1]:
                spots.append(f"its baseline lacks the feature {name!r}")
    return spots
