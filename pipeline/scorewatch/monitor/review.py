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
from scorewatch.monitor.history import Era, History, coded_groups
from scorewatch.monitor.incidents import LULL, Alert, judge
from scorewatch.monitor.series import Watched, families
from scorewatch.results.shelf import Shelf
from scorewatch.results.tables import GROUP, SHARES, TABLES
from scorewatch.rows import Array, Rows, concat, length, take
from scorewatch.sheets import Sheet, constant, height, numbers, stacked, text, text_of

BLOCK_GROUPS = 30_000  # dates are described in blocks of about this many rows of `metrics`, to bound memory
DERIVED = ("drift", "estimates", "_shares")
INCIDENT = ["model", "kind", "metric", *GROUP]


class Review(msgspec.Struct, frozen=True):
    model: str
    settings: Settings
    changed_since: dt.date | None  # each date depends on its past, so all from here on are described again
    present: list[dt.date]  # dates that have input or results
    failures: dict[dt.date, str]
    horizon: dt.date
    longest_label_delay: int | None


class Reviewed(NamedTuple):
    new_alerts: pl.DataFrame  # the latest row of each incident that was not there before
    blind_spots: list[str]


def review(shelf: Shelf, spec: Review) -> Reviewed:
    """Update the model's shelf."""
    history = History(shelf, spec.model, spec.settings)
    stale = list(stale_blocks(history, spec.changed_since))
    for table in DERIVED:
        shelf.drop(table, [history.dates[day] for _, days in stale for day in days])
    shares = stored_shares(shelf, history)
    for era, days in stale:
        described = describe(shelf, history, era, days)
        for table, sheets in described.items():
            shelf.add(table, sheets, spec.model)
        shares += described["_shares"]
    before, now = shelf.read("alerts"), alerts_of(history, shares, spec)
    if not now.equals(before):
        shelf.replace("alerts", now, spec.model)
    blind_spots = history.blind_spots() if history.dates else []
    if history.dates and history.eras[-1].complete and spec.settings.drift.features:
        last = history.eras[-1].baseline[-1]
        watched = {_feature_of(sheet) for sheet in shares if (history.day[numbers(sheet, "row")] <= last).any()}
        blind_spots += [
            f"its baseline lacks the feature {name!r}" for name in spec.settings.drift.features if name not in watched
        ]
    return Reviewed(_new_incidents(before, now, history) if now.height else now, blind_spots)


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


def describe(shelf: Shelf, history: History, era: Era, days: Array) -> dict[str, list[Sheet]]:
    needed = [history.dates[day] for day in drift.context(history, era, days)]
    calibrating = [history.dates[day] for day in estimates.context(history, days)]
    wanted = None if set(calibrating) <= set(needed) else pl.col("date").is_in(needed) | (pl.col("slice") == "all")
    sheets: dict[str, list[Sheet]] = {table: [] for table in DERIVED}
    found = []
    if (scores := _score_counts(shelf, history, needed + calibrating, wanted)) is not None:
        counts, wholes = scores
        sheets["estimates"].append(estimates.estimate(counts, wholes, history, days))
        found.append(distributions.of_score(counts["row"], counts["bin"], counts["weight"], bool(history.raw[days[0]])))
    if shelf.find("feature_counts"):
        found += distributions.of_features(shelf.read("feature_counts", dates=needed), history)
    for distribution in found:
        for table, more in zip(("drift", "_shares"), drift.measure(distribution, history, era, days)):
            sheets[table] += more
    return sheets


def _score_counts(
    shelf: Shelf, history: History, dates: list[dt.date], where: pl.Expr | None
) -> tuple[Rows, Rows] | None:
    """Every group's weight in each bin, and the classes too for whole partitions."""
    weight = pl.col("positives") + pl.col("negatives") + pl.col("unlabelled")
    columns = [pl.col("date", "bin", "positives", "negatives"), coded_groups(), weight.alias("weight")]
    counts, wholes, is_whole = [], [], history.group == 0
    for frame in shelf.read_in_parts("score_counts", columns, dates, where):
        keys = {"row": history.rows_of(frame), "bin": frame["bin"].to_numpy()}
        counts.append(keys | {"weight": frame["weight"].to_numpy()})
        at = np.flatnonzero(is_whole.take(keys["row"]))
        wholes.append(take(keys, at) | {name: frame[name].gather(at).to_numpy() for name in ("positives", "negatives")})
    return (concat(counts), concat(wholes)) if any(map(length, counts)) else None


def stored_shares(shelf: Shelf, history: History) -> list[Sheet]:
    if not shelf.find("_shares"):
        return []
    stored = shelf.read("_shares", ["date", coded_groups(), "feature", "categories", "size", *SHARES])
    return [
        {
            "row": history.rows_of(part),
            "feature": constant(str(feature), part.height),
            "categories": text_of(names.to_list())
            if (names := part["categories"]).count()
            else constant(None, part.height),
            **{name: part[name].to_numpy() for name in ("size", *SHARES)},
        }
        for (feature,), part in stored.partition_by("feature", as_dict=True).items()
    ]


def _feature_of(shares: Sheet) -> str:
    return str(text(shares, "feature").values[0])


def alerts_of(history: History, shares: Iterable[Sheet], spec: Review) -> pl.DataFrame:
    """Each of the `shares` is one feature's."""
    parts = defaultdict(list)
    for sheet in filter(height, shares):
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
    rows = sorted(
        ((spec.model, *alert) for alert in found), key=lambda row: (row[1], row[4], row[5], row[2], row[3] or "")
    )
    return pl.DataFrame(rows, schema=TABLES["alerts"].schema, orient="row") if rows else TABLES["alerts"].empty()


def incidents_of(alerts: pl.DataFrame) -> pl.DataFrame:
    """Each incident once, as it last stood."""
    return alerts.unique([*INCIDENT, "since"], keep="last", maintain_order=True)


def _new_incidents(before: pl.DataFrame, now: pl.DataFrame, history: History) -> pl.DataFrame:
    """An incident whose start merely moved, because its dates were restated, is not new."""
    latest = incidents_of(now).with_row_index("number")
    slack = pl.duration(days=(pl.col("metric") != "missing_date") * LULL)
    told = latest.join(before.select(*INCIDENT, told="date"), on=INCIDENT, nulls_equal=True)
    known = told.filter(pl.col("told").is_between(pl.col("since") - slack, "date"))
    fresh = latest.join(known, on="number", how="anti", maintain_order="left").drop("number")
    return fresh.with_columns(is_open=is_open(history))


def is_open(history: History) -> pl.Expr:
    """Whether an alert's row is recent among the dates on which its kind can be judged."""

    def recent(usable: Array) -> dt.date:
        days = np.flatnonzero(usable)[-LULL:]
        return history.dates[days[0]] if len(days) else dt.date.min

    overdue = dt.timedelta(history.settings.labels.delay_days or arrivals.PATIENCE_DAYS_FOR_A_TABLE)
    latest = recent(np.ones(len(history.dates), bool))
    if not history.dates:
        return pl.lit(True)
    start = (
        pl.when(pl.col("kind") == "performance")
        .then(pl.lit(recent(history.mature)))
        .when(pl.col("metric") == "label_coverage")
        .then(pl.lit(latest - overdue))
        .otherwise(pl.lit(latest))
    )
    return pl.col("date") >= start
