"""Follow incidents from run to run: give each its id, and tell which are new and which have ended."""

import datetime as dt
from collections import defaultdict
from typing import Any, NamedTuple

import polars as pl

from scorewatch.config.alerting import Severity
from scorewatch.config.settings import digest
from scorewatch.monitor.episodes import QUIET_DATES, Ending
from scorewatch.monitor.incidents import DAY, Incident
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, TABLES

SUBJECT = ["model", "kind", "metric", *GROUP]
ID_LENGTH = 10  # hexadecimal digits: short enough to type, and two alike among 10,000 incidents once in 20,000 stores
Row = dict[str, Any]


class Changes(NamedTuple):
    """How a review changed one model's incidents. Notices and acknowledged incidents are left out."""

    raised: list[Row]  # rows of `incidents` that are new, or more severe than they were
    ended: list[Row]  # that were open, and now have ended or are gone


def incidents_of(alerts: pl.DataFrame) -> pl.DataFrame:
    """The last row of each incident, in order of that row's date."""
    latest = alerts.group_by(*SUBJECT, "since", maintain_order=True).last()
    return latest.select(alerts.columns).sort("date", maintain_order=True)


def stored_incidents(file_set: FileSet) -> pl.DataFrame:
    """One model's rows of `incidents`. Up to format 2 only `alerts` was stored, so until a run they come from that."""
    if file_set.find("incidents") or not file_set.find("alerts"):
        return file_set.read("incidents")
    dates = file_set.read("metrics", ["date"], where=pl.col("slice") == "all")["date"].sort().to_list()
    rows = incidents_of(with_severities(file_set.read("alerts"))).to_dicts()
    for row in rows:
        later = [date for date in dates if date > row["date"]]
        row |= {"worst_date": row["date"], "acknowledged": False, "ended": None, "ending": None}
        if len(later) >= QUIET_DATES:
            row |= {"ended": later[0], "ending": Ending.RECOVERED}
    return TABLES["incidents"].frame(rows)


def with_severities(alerts: pl.DataFrame) -> pl.DataFrame:
    """Rows of `alerts`, with a severity and an incident for those that were stored before there were any."""
    if not alerts["incident"].null_count():
        return alerts
    broken = pl.col("metric").is_in(["missing_date", "failed"])
    severity = pl.when(broken).then(pl.lit(Severity.CRITICAL.value)).otherwise(pl.lit(Severity.WARNING.value))
    ids = pl.Series([_id_of(row) for row in alerts.iter_rows(named=True)])
    return alerts.with_columns(pl.col("severity").fill_null(severity), pl.col("incident").fill_null(ids))


def _id_of(row: Row) -> str:
    return digest(*(row[key] for key in SUBJECT), row["since"])[:ID_LENGTH]


def as_tables(
    model: str, incidents: list[Incident], before: pl.DataFrame, acknowledged: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The model's rows of `alerts` and of `incidents`. `before` holds the latter as they were."""
    rows = [
        {"model": model, **one.worst._asdict(), "worst_date": one.worst.date, "ended": one.ended, "ending": one.ending}
        for one in incidents
    ]
    _give_ids(rows, before)
    alerts = []
    for row, incident in zip(rows, incidents):
        row["acknowledged"] = row["incident"] in acknowledged["incident"]
        alerts += [{"model": model, **alert._asdict(), "incident": row["incident"]} for alert in incident.alerts]
    alerts.sort(key=lambda row: (row["date"], row["kind"], row["metric"], row["slice"], row["slice_value"] or ""))
    rows.sort(key=lambda row: (row["since"], row["incident"]))
    return _frame("alerts", alerts), _frame("incidents", rows)


def _frame(table: str, rows: list[Row]) -> pl.DataFrame:
    return TABLES[table].frame(rows).fill_nan(None) if rows else TABLES[table].frame()


def _give_ids(rows: list[Row], before: pl.DataFrame) -> None:
    """An id is a digest of the subject and `since`. An incident whose start moved in a restatement keeps its id."""
    earlier = defaultdict(list)
    for old in before.iter_rows(named=True):
        earlier[tuple(old[key] for key in SUBJECT)].append(old)
    taken = set()
    for is_match in (lambda old, row: old["since"] == row["since"], _overlap):
        for row in rows:
            for old in earlier[tuple(row[key] for key in SUBJECT)]:
                if "incident" not in row and old["incident"] not in taken and is_match(old, row):
                    row["incident"] = old["incident"]
                    taken.add(old["incident"])
    for row in rows:
        if "incident" not in row:
            new = _id_of(row)
            while new in taken:
                new = digest(new)[:ID_LENGTH]
            row["incident"] = new
            taken.add(new)


def _overlap(old: Row, new: Row) -> bool:
    slack = dt.timedelta(0 if new["metric"] == "missing_date" else QUIET_DATES)
    return all(not one["ended"] or other["since"] < one["ended"] + slack for one, other in ((old, new), (new, old)))


def changes(before: pl.DataFrame, now: pl.DataFrame) -> Changes:
    """What is worth telling of the difference between two versions of a model's rows of `incidents`."""
    earlier, later = ({row["incident"]: row for row in frame.iter_rows(named=True)} for frame in (before, now))
    raised, ended = [], []
    for name, row in later.items():
        was = Severity(earlier[name]["severity"]) if name in earlier else Severity.NOTICE
        if Severity(row["severity"]).rank > was.rank and not row["acknowledged"]:
            raised.append(row)
    for name, old in earlier.items():
        row = later.get(name, old | {"ended": old["worst_date"] + DAY, "ending": Ending.WITHDRAWN})
        if row["ended"] and not old["ended"]:
            ended.append(row)
    return Changes(raised, ended)


def untold(raised: list[Row], before: pl.DataFrame, seen_until: dt.date | None) -> list[Row]:
    """After an upgrade: the incidents that the earlier release cannot have told of, under any group or severity."""
    earlier, found = before.to_dicts(), []
    for row in raised:
        is_later = row["since"] > (seen_until or dt.date.max) and row["incident"] not in before["incident"]
        was_told = any(old["kind"] == row["kind"] and _overlap(old, row) for old in earlier)
        if is_later or not (row["ended"] or was_told):
            found.append(row)
    return found
