"""The tables of incidents, and the working state behind alerts and messages."""

import polars as pl

from scorewatch.results.schema import DATE, FLAG, NUMBER, SHORT_NUMBER, TEXT, TIME, Columns, Table

PROFILE = [f"profile_{number}" for number in range(16)]
PROFILE_FIGURES = ["null_share", "peak", "unseen", "low", "median", "high", "centre"]

_MODEL: Columns = {"model": (TEXT, "The model's name.")}
_GROUP: Columns = {
    "slice": (TEXT, "The column or columns that rows are grouped by; 'all' for the whole partition."),
    "slice_value": (TEXT, "The group; 'all' for the whole partition, null where the column is null."),
}
_WHAT: Columns = {"kind": (TEXT, "'performance', 'drift' or 'data'."), "metric": (TEXT, "What changed.")}
_SINCE: Columns = {"since": (DATE, "The date on which the incident was first raised.")}
_FIGURES: Columns = {"value": (NUMBER, "What was seen."), "expected": (NUMBER, "What healthy dates led us to expect.")}
_MESSAGE: Columns = {"message": (TEXT, "What, where, how much and since when.")}


def _state(**kinds: pl.DataType) -> Columns:
    return {name: (kind, "") for name, kind in kinds.items()}


ALERT_TABLES = {
    "alerts": Table(
        "One row on each date that an incident holds.",
        {
            **_MODEL,
            "date": (DATE, "The date of the predictions."),
            **_GROUP,
            **_WHAT,
            **_FIGURES,
            **_SINCE,
            **_MESSAGE,
            "severity": (TEXT, "On this date: 'critical', 'warning' or 'notice', which is never sent."),
            "incident": (TEXT, "A key of the `incidents` table."),
        },
    ),
    "incidents": Table(
        "One row for each incident, told by its worst date.",
        {
            "incident": (TEXT, "An id that stays the same from run to run."),
            **_MODEL,
            **_WHAT,
            **_GROUP,
            "severity": (TEXT, "The highest of its dates: 'critical', 'warning' or 'notice'."),
            **_SINCE,
            "ended": (DATE, "The first date on which it no longer held; null while it is open."),
            "ending": (TEXT, "Why it ended."),
            "acknowledged": (FLAG, "Whether `scorewatch ack` was run on it."),
            "worst_date": (DATE, "The date that `value`, `expected` and `message` tell of."),
            **_FIGURES,
            **_MESSAGE,
        },
    ),
    "_profiles": Table(
        "Each group's distribution of the score and of each feature in a few numbers: see `monitor.profiles`.",
        _state(model=TEXT, date=DATE, slice=TEXT, slice_value=TEXT, feature=TEXT)
        | _state(**dict.fromkeys(PROFILE_FIGURES, NUMBER), **dict.fromkeys(PROFILE, SHORT_NUMBER)),
    ),
    "_acknowledged": Table(
        "What `ack` was told. With --accept, the incident's dates up to `accepted_until` are its series' normal.",
        _state(incident=TEXT, model=TEXT, kind=TEXT, metric=TEXT, slice=TEXT, slice_value=TEXT)
        | _state(since=DATE, accepted_until=DATE),
    ),
    "_messages": Table(
        "What `notify` has to tell, or has told of an incident that is still open: see `monitor.notify`.",
        _state(model=TEXT, incident=TEXT, severity=TEXT, text=TEXT, told=TEXT)
        | _state(is_end=FLAG, is_last=FLAG, done=FLAG),
    ),
    "_retry_after": Table("The addresses that asked to be left alone, by digest.", _state(address=TEXT, until=TIME)),
    "_shares": Table("Up to format 2: what drift alerts watched.", _state(model=TEXT, date=DATE)),
}
