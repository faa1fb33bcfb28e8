"""Bring what an older release stored up to today's format.

A new column needs no migration: it is null in old files, which are rewritten with it at the next commit. Any other
change needs a step here. A step returns the tables that it replaces. They are held in memory until the next commit,
so a command that only reads can use an old store without changing it.
"""

import datetime as dt
import json
from collections.abc import Callable

import polars as pl

from scorewatch.results.manifest import FORMAT, Manifest
from scorewatch.results.tables import PERIOD_TABLES, TABLES

Read = Callable[[str], pl.DataFrame]
Step = Callable[[Read, Manifest], dict[str, pl.DataFrame]]
DIGEST_LENGTH = 12


def migrate(read: Read, manifest: Manifest) -> dict[str, pl.DataFrame]:
    """The tables that differ between the manifest's format and today's."""
    tables: dict[str, pl.DataFrame] = {}

    def as_migrated_so_far(table: str) -> pl.DataFrame:
        return tables[table] if table in tables else read(table)

    for format_ in range(manifest.format, FORMAT):
        if step := STEPS.get(format_):
            tables.update(step(as_migrated_so_far, manifest))
    return tables


def _from_format_2(read: Read, manifest: Manifest) -> dict[str, pl.DataFrame]:
    """Run state was text in the manifest, dates that lost input were only listed, and errors quoted cells."""
    error = pl.col("error").str.replace(r"(?s)( holds | Its columns are| is not an unambiguous| as CSV ).*", " …")
    error = error.str.replace(r"(?s)(in column '[^']*'), .*", "$1 …")
    return {
        "partitions": read("partitions").with_columns(error),
        "_inputs": TABLES["_inputs"].conform(read("_eroded").with_columns(loss=pl.lit("expired"), damaged=False)),
        "_eroded": TABLES["_eroded"].frame(),
        "_periods": _periods(read, manifest.marks),
        "_models": _models(manifest.marks),
    }


def _periods(read: Read, marks: dict[str, str]) -> pl.DataFrame:
    rows = []
    for period in ("week", "month"):
        wholes = read(PERIOD_TABLES[period]).filter(slice="all")
        for model, date, note in wholes["model", "date", "note"].iter_rows():
            mark = f"{period}/{date}/{model}"
            from_rows = "made from stored counts" not in (note or "")
            rows.append((model, period, date, marks.get(mark, "unknown"), from_rows, marks.get(f"pruned/{mark}", "")))
    return pl.DataFrame(rows, TABLES["_periods"].schema, orient="row")


def _models(marks: dict[str, str]) -> pl.DataFrame:
    rows = []
    for model in {mark.partition("/")[2] for mark in marks if mark.startswith(("review/", "changed/", "arrival/"))}:
        reviewed, changed = marks.get(f"review/{model}", ""), marks.get(f"changed/{model}")
        row = {
            "model": model,
            "baseline_digest": reviewed[:DIGEST_LENGTH] or None,
            "alerts_digest": reviewed[DIGEST_LENGTH:] or None,
            "changed_since": changed and dt.date.fromisoformat(changed),
            "days_behind": 0,
        }
        if arrival := json.loads(marks.get(f"arrival/{model}", "null")):
            row["latest_date"] = dt.date.fromisoformat(arrival["date"])
            row["latest_arrived_at"] = dt.datetime.fromisoformat(arrival["at"])
            row["days_behind"] = arrival["behind"]
        rows.append(row)
    return TABLES["_models"].frame(rows)


# Each step, under the format that it starts from. Format 2 only added columns to format 1.
STEPS: dict[int, Step] = {2: _from_format_2}
