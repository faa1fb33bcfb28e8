"""Bring one model's drift, estimates and alerts up to date with its stored results."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.monitor import arrivals, distributions, drift, estimates
from scorewatch.monitor.history import Era, History
from scorewatch.monitor.incidents import Alert, judge
from scorewatch.monitor.news import new_incidents, openness
from scorewatch.monitor.series import Watched, families
from scorewatch.results.files import FileSet
from scorewatch.results.tables import SHARES, TABLES, Record
from scorewatch.rows import Array, Rows, concat, keep, length
from scorewatch.sheets import Sheet, numbers, stacked, text

BLOCK_GROUPS = 30_000  # dates are described in blocks of about this many rows of `metrics`, to bound memory
DERIVED = ("drift", "estimates", "_shares")


class Review(msgspec.Struct, frozen=True):
    model: str
    settings: Settings
    changed_since: dt.date | None  # each date depends on its past, so all from here on are described again
    present: list[dt.date]  # dates that have input or results
    failures: dict[dt.date, str]
    horizon: dt.date
    longest_label_delay: int | None


class Reviewed(NamedTuple):
    new_incidents: list[Record]  # the latest row of each that was not there before
    still_open: list[Record]  # of those
    blind_spots: list[str]


def review(file_set: FileSet, spec: Review) -> Reviewed:
    """Update the model's file_set."""
    history = History(file_set, spec.model, spec.settings)
    stale = list(stale_blocks(history, spec.changed_since))
    for table in DERIVED:
        file_set.drop(table, [history.dates[day] for _, days in stale for day in days])
    shares = stored_shares(history)
    for era, days in stale:
        described = describe(history, era, days)
        for table, sheets in described.items():
            file_set.add(table, sheets, spec.model)
        shares += described["_shares"]
    before, now = file_set.records("alerts"), alerts_of(history, shares, spec)
    if now != before:
        file_set.replace("alerts", now, spec.model)
    blind_spots = history.blind_spots() if history.dates else []
    if history.dates and history.eras[-1].complete and spec.settings.drift.features:
        last = history.eras[-1].baseline[-1]
        watched = {_feature_of(sheet) for sheet in shares if (history.day[numbers(sheet, "row")] <= last).any()}
        blind_spots += [
            f"its baseline lacks the feature {name!r}" for name in spec.settings.drift.features if name not in watched
        ]
    fresh = new_incidents(before, now)
    return Reviewed(fresh, list(filter(openness(history), fresh)), blind_spots)


def replay(file_set: FileSet, spec: Review) -> pl.DataFrame:
    """The rows of `alerts` that `review` would store. Nothing is written."""
    history = History(file_set, spec.model, spec.settings)
    if spec.changed_since is None:
        shares = stored_shares(history)
    else:
        blocks = stale_blocks(history, dt.date.min)
        shares = [sheet for era, days in blocks for sheet in describe(history, era, days)["_shares"]]
    return TABLES["alerts"].frame(alerts_of(history, shares, spec))


def stale_blocks(history: History, changed_since: dt.date | None) -> Iterator[tuple[Era, Array]]:
    first = (
        len(history.dates) if changed_since is None else np.searchsorted(history.ordinals, changed_since.toordinal())
    )
    for era in history.eras:
        # Until a date has come after it, a baseline is still taking shape, and all that leans on it changes.
        unsettled = first <= max([*era.baseline[-1:] + 1, *era.labelled_baseline[-1:], -1]) and first <= era.days[-1]
        days = era.days if unsettled else era.days[era.days >= first]
        if len(days):
            block = np.bincount(history.day)[days].cumsum() // BLOCK_GROUPS
            yield from ((era, part) for part in np.split(days, np.flatnonzero(np.diff(block)) + 1))


def describe(history: History, era: Era, days: Array) -> dict[str, list[Sheet]]:
    needed = np.isin(history.day, drift.context(history, era, days))
    calibrating = np.isin(history.day, estimates.context(history, days)) & (history.group == 0)
    sheets: dict[str, list[Sheet]] = {table: [] for table in DERIVED}
    found = []
    if scores := _score_counts(history, needed, calibrating):
        counts, wholes = scores
        sheets["estimates"].append(estimates.estimate(counts, wholes, history, days))
        found.append(distributions.of_score(counts["row"], counts["bin"], counts["weight"], bool(history.raw[days[0]])))
    if features := list(history.beside("feature_counts", distributions.FEATURE_COLUMNS, needed)):
        found += distributions.of_features(stacked(features))
    for distribution in found:
        for table, more in zip(("drift", "_shares"), drift.measure(distribution, history, era, days)):
            sheets[table] += more
    return sheets


def _score_counts(history: History, needed: Array, calibrating: Array) -> tuple[Rows, Rows] | None:
    """The weight in each bin of the `needed` rows of `metrics`, and the classes in the `calibrating` ones."""
    counts, wholes = [], []
    columns = ["bin", "positives", "negatives", *["unlabelled"] * history.overall("n_unlabelled").any().item()]
    for sheet in history.beside("score_counts", columns, needed | calibrating):
        bins = {name: numbers(sheet, name) for name in sheet}
        weight = bins["positives"] + bins["negatives"]
        if "unlabelled" in bins:
            weight += bins.pop("unlabelled")
        wholes.append(keep(bins, calibrating.take(bins["row"])))
        counts.append(keep({"row": bins["row"], "bin": bins["bin"], "weight": weight}, needed.take(bins["row"])))
    return (concat(counts), concat(wholes)) if any(map(length, counts)) else None


def stored_shares(history: History) -> list[Sheet]:
    """In parts that are each one feature's."""
    columns, parts = ["feature", "categories", "size", *SHARES], []
    for sheet in history.beside("_shares", columns, np.ones(len(history.day), bool)):
        feature = text(sheet, "feature")
        parts += [keep(sheet, feature.codes == code) for code in range(len(feature.values))]
    return parts


def _feature_of(shares: Sheet) -> str:
    return str(text(shares, "feature")[0])


def alerts_of(history: History, shares: Iterable[Sheet], spec: Review) -> list[Record]:
    """Each of the `shares` is one feature's."""
    parts = defaultdict(list)
    for sheet in filter(length, shares):
        parts[_feature_of(sheet)].append({name: sheet[name] for name in ("row", "categories", "size", *SHARES)})
    by_feature = {feature: stacked(sheets) for feature, sheets in parts.items()}
    found: list[Alert] = [
        *arrivals.failures(spec.model, spec.failures),
        *arrivals.missing_dates(spec.model, spec.present, spec.horizon),
    ]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if history.dates:
            found += arrivals.missing_labels(history, spec.longest_label_delay)
        for era in (era for era in history.eras if era.complete):
            watched = Watched(history, era)
            found += (alert for family in families(watched, by_feature) for alert in judge(family, watched))
    found.sort(key=lambda alert: (alert.date, alert.kind, alert.metric, alert.slice, alert.slice_value or ""))
    return [{"model": spec.model, **alert._asdict()} for alert in found]
