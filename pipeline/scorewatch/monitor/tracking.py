"""Follow incidents across dates and runs: which are new, and which are still open.

An incident is the rows of `alerts` that share a subject (the `INCIDENT` columns) and a `since` date.
"""

import datetime as dt

import polars as pl

from scorewatch.monitor.arrivals import PATIENCE_DAYS_FOR_A_TABLE
from scorewatch.monitor.history import History
from scorewatch.monitor.incidents import QUIET_DATES
from scorewatch.results.tables import GROUP

INCIDENT = ["model", "kind", "metric", *GROUP]


def incidents_of(alerts: pl.DataFrame) -> pl.DataFrame:
    """The last row of each incident, in order of that row's date."""
    latest = alerts.group_by(*INCIDENT, "since", maintain_order=True).last()
    return latest.select(alerts.columns).sort("date", maintain_order=True)


def new_incidents(before: pl.DataFrame, now: pl.DataFrame) -> pl.DataFrame:
    """The incidents of `now` that `before` lacks. One whose start merely moved, as dates were restated, is not new."""
    incidents = incidents_of(now)
    slack = pl.when(pl.col("metric") == "missing_date").then(0).otherwise(QUIET_DATES)
    earlier = incidents.join(before.select(*INCIDENT, raised="date"), on=INCIDENT, nulls_equal=True)
    known = earlier.filter(pl.col("raised").is_between(pl.col("since") - pl.duration(days=slack), pl.col("date")))
    return incidents.join(known, on=[*INCIDENT, "since"], how="anti", nulls_equal=True, maintain_order="left")


def is_open(history: History) -> pl.Expr:
    """Whether an alert is among the last few dates on which its kind can be judged."""
    if not history.dates:
        return pl.lit(True)
    recent = history.dates[-QUIET_DATES:][0]
    mature = [date for date, is_mature in zip(history.dates, history.mature) if is_mature]
    recent_mature = min(mature[-QUIET_DATES:], default=dt.date.min)
    label_wait = pl.duration(days=history.settings.labels.delay_days or PATIENCE_DAYS_FOR_A_TABLE)
    return (
        pl.when(kind="performance")
        .then(pl.col("date") >= recent_mature)
        .when(metric="label_coverage")
        .then(pl.col("date") + label_wait >= recent)
        .otherwise(pl.col("date") >= recent)
    )
