"""What several labels for one id amount to, and which of them a prediction gets.

Labels here are frames of `key`, `check`, `model`, `label`, `at` and `part`, and of `gone` if that part's file is.
Models and labels are numbers that stand for their text.
"""

import datetime as dt
from collections.abc import Iterator

import polars as pl

from scorewatch.config.settings import Labels
from scorewatch.inputs.ids import KEY
from scorewatch.labels.order import sorted_by_key
from scorewatch.labels.parts import DAY

SETTLED = [*KEY, "label", "part", "first_part", "conflict", "changing"]
PIECE_ROWS = 50_000  # grouping by several columns takes hundreds of bytes a row, and is quickest within the cache
AT, LABEL, GONE = pl.col("at"), pl.col("label"), pl.col("gone")


def days_before(date: dt.date, days: int) -> dt.date:
    """Kept within the calendar, so `days` may be large or negative."""
    return dt.date.fromordinal(min(max(date.toordinal() - days, 1), dt.date.max.toordinal()))


def condensed(labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """Fewer labels that settle alike: of those that agree, only the first and the last in time."""
    alike = [*_identity(rule), "model", "gone", "label", AT.is_null().alias("undated")]
    kept = []
    for some in _in_pieces(sorted_by_key(labels)):
        ends = some.group_by(alike).agg(pl.min("part"), at=AT.min(), last=AT.max())
        later = ends.filter(pl.col("last") > AT).with_columns(at="last")
        kept += [ends.select(labels.columns), later.select(labels.columns)]
    return pl.concat(kept)


def settled(labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """The `SETTLED` columns for each id or, where labels are matched by date, for each id and `day`.

    Repeats that agree count once. Of the others the latest stands, or with "next" the earliest. If time does not tell
    them apart, they are in `conflict`. An id is `changing` if it has different labels on different dates.
    """
    labels, columns = sorted_by_key(labels), SETTLED
    if rule.by_date:
        labels, columns = labels.with_columns(DAY), [*SETTLED, "day"]
    labels = labels.with_columns(first_part="part", conflict=False, changing=False)
    key = labels["key"]
    repeated = key.eq_missing(key.shift(1)) | key.eq_missing(key.shift(-1))
    if not repeated.any():
        return labels.select(columns)
    decided = (_decided(some, rule).select(columns) for some in _in_pieces(labels.filter(repeated)))
    return sorted_by_key(pl.concat([labels.filter(~repeated).select(columns), *decided]))


def _decided(labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    identity = [*KEY, "day"] if rule.by_date else KEY
    if rule.by_date and labels.n_unique(identity) == labels.height:
        return labels
    if labels["gone"].any():
        # A deleted file's label counts only while no present file names the id.
        labels = labels.with_columns(pl.min("first_part").over(identity))
        labels = labels.filter(~GONE | GONE.all().over(*identity, "model"))
    decisive = AT.min() if rule.match == "next" else AT.max()
    stands = AT.is_null() | (decisive.over(identity) == AT)
    labels = labels.with_columns(standing=pl.when(stands).then("label"), its_part=pl.when(stands).then("part"))
    standing = pl.col("standing")
    return labels.group_by(identity).agg(
        pl.min("first_part"),
        label=standing.min(),
        part=pl.min("its_part"),
        conflict=standing.min() != standing.max(),
        changing=((LABEL.min() != LABEL.max()) & (AT.min().dt.date() != AT.max().dt.date())).fill_null(False),
    )


def _in_pieces(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Rows that are sorted by key, about `PIECE_ROWS` at a time. Those of one key stay together."""
    keys, start = rows["key"].to_numpy(), 0
    while start < len(keys):
        stop = int(keys.searchsorted(keys[min(start + PIECE_ROWS, len(keys)) - 1], "right"))
        yield rows[start:stop]
        start = stop


def matched(ids: pl.DataFrame, labels: pl.DataFrame, rule: Labels) -> pl.DataFrame:
    """The rows of `ids` that have one of the `settled` labels, with it. Both frames are in the order of their keys."""
    if rule.match == "date":
        return ids.join(labels, on=[*KEY, "day"])
    if rule.match == "next":
        return pl.concat(_next(some, labels, rule.delay_days or 0) for some in _in_pieces(ids))
    # One sorted column joins far faster than two. Keys that are equal by chance differ in their check.
    return ids.join(labels, on="key").filter(pl.col("check") == pl.col("check_right"))


def _next(ids: pl.DataFrame, labels: pl.DataFrame, days: int) -> pl.DataFrame:
    own = labels.filter(pl.col("key").is_between(ids["key"].min(), ids["key"].max())).sort("day")
    named = ids.join(own.select("key"), on="key", how="semi").sort("day")
    found = named.join_asof(
        own, on="day", by=KEY, strategy="forward", tolerance=dt.timedelta(days), check_sortedness=False
    )
    return found.drop_nulls("label")


def _identity(rule: Labels) -> list[str | pl.Expr]:
    return [*KEY, DAY] if rule.by_date else [*KEY]
