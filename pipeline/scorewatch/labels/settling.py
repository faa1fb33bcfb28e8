"""What several labels for one id amount to, and which of them a prediction gets.

Labels here are frames of `key`, `check`, `model`, `label`, `at` and `part`, and of `gone` if that part's file is.
Models and labels are numbers that stand for their text.
"""

import datetime as dt

import polars as pl

from scorewatch.config.settings import Labels
from scorewatch.inputs.ids import KEY
from scorewatch.labels.order import sorted_by_key
from scorewatch.labels.parts import DAY

SETTLED = [*KEY, "label", "part", "first_part", "conflict", "changing"]
AT, LABEL, GONE = pl.col("at"), pl.col("label"), pl.col("gone")


def days_before(date: dt.date, days: int) -> dt.date:
    """Kept within the calendar, so `days` may be large or negative."""
    return dt.date.fromordinal(min(max(date.toordinal() - days, 1), dt.date.max.toordinal()))


def condensed(labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """Fewer labels that settle alike: of those that agree, only the first and the last in time and in part."""
    alike = [*_identity(rule), "model", "gone", "label", AT.is_null().alias("undated")]
    ends = [pl.col(name) == end for name in ("at", "part") for end in (pl.min(name), pl.max(name))]
    return labels.filter(pl.any_horizontal(ends).over(alike)).unique()


def settled(labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """The `SETTLED` columns for each id or, where labels are matched by date, for each id and `day`.

    Repeats that agree count once. Of the others the latest stands, or with "next" the earliest. If time does not tell
    them apart, they are in `conflict`. An id is `changing` if it has different labels on different dates.
    """
    labels, identity = sorted_by_key(labels), _identity(rule)
    columns = SETTLED
    if rule.by_date:
        labels, identity, columns = labels.with_columns(DAY), [*KEY, "day"], [*SETTLED, "day"]
    labels = labels.with_columns(first_part="part", conflict=False, changing=False)
    key = labels["key"]
    repeated = key.eq_missing(key.shift(1)) | key.eq_missing(key.shift(-1))
    if rule.by_date and repeated.any():
        repeated = labels.select(pl.len().over(identity) > 1).to_series()
    if not repeated.any():
        return labels.select(columns)
    decisive = AT.min() if rule.match == "next" else AT.max()
    stands = AT.is_null() | (decisive == AT)
    contested = (
        labels.filter(repeated)
        .with_columns(pl.min("first_part").over(identity))
        # A deleted file's label counts only while no present file names the id.
        .filter(~GONE | GONE.all().over(*identity, "model"))
        .with_columns(stands=stands.over(identity))
        .group_by(identity)
        .agg(
            pl.min("first_part"),
            pl.col("label", "part").filter("stands").first(),
            conflict=LABEL.filter("stands").min() != LABEL.filter("stands").max(),
            changing=((LABEL.min() != LABEL.max()) & (AT.min().dt.date() != AT.max().dt.date())).fill_null(False),
        )
    )
    return sorted_by_key(pl.concat([labels.filter(~repeated).select(columns), contested.select(columns)]))


def matched(ids: pl.DataFrame, labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """The rows of `ids` that have one of the `settled` labels, with it. Both frames are in the order of their keys."""
    if rule.match == "date":
        return ids.join(labels, on=[*KEY, "day"])
    if rule.match == "next":
        named = ids.join(labels.select("key"), on="key", how="semi").sort("day")
        return named.join_asof(
            labels.sort("day"),
            on="day",
            by=KEY,
            strategy="forward",
            tolerance=dt.timedelta(rule.delay_days or 0),
            check_sortedness=False,
        ).drop_nulls("label")
    # One sorted column joins far faster than two. Keys that are equal by chance differ in their check.
    return ids.join(labels, on="key").filter(pl.col("check") == pl.col("check_right"))


def _identity(rule: Labels) -> list[str | pl.Expr]:
    return [*KEY, DAY] if rule.by_date else [*KEY]
