"""Which stored dates are touched when label files come, change or go. No prediction is read."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.labels.buckets import bucket_count, bucket_of
from scorewatch.labels.lookup import Lookup
from scorewatch.labels.parts import DAY, LABEL_COLUMNS, Part
from scorewatch.labels.settling import days_before


def touched(
    before: list[Part], after: list[Part], index: list[Part], config: Config, workers: Workers
) -> set[Partition]:
    """The partitions in the `index` that can take a label which only one side has."""
    indexed = defaultdict(list)
    for part in index:
        labels = config.of(part.file.model or "").labels
        indexed[labels.window_days].append(part)
    found = set[Partition]()
    for changed in _changed(before, after, workers.memory) if index else ():
        lookup = Lookup(changed["key"])
        for window, parts in indexed.items():
            found.update(_holding(changed, lookup, parts, window, workers.count))
    return found


def _changed(before: list[Part], after: list[Part], memory: int) -> Iterator[pl.DataFrame]:
    """The labels that only one side has, a bucket of ids at a time."""
    shared = {part.file.path for part in before} & {part.file.path for part in after}
    sides = [[part for part in side if part.file.rows and part.file.path not in shared] for side in (before, after)]
    sides = [side for side in sides if side]
    buckets = bucket_count(sum(part.file.rows for side in sides for part in side), memory)

    def read(part: Part, bucket: int) -> pl.DataFrame:
        labels = part.read(LABEL_COLUMNS if len(sides) > 1 else ["key", "model", "at"])
        return labels if buckets == 1 else labels.filter(bucket_of(labels["key"], buckets) == bucket)

    for bucket in range(buckets if sides else 0):
        frames = [pl.concat(read(part, bucket) for part in side) for side in sides]
        changed = frames[0] if len(frames) == 1 else pl.concat(frame.unique() for frame in frames).unique(keep="none")
        if changed.height:
            yield changed


def _holding(
    changed: pl.DataFrame, lookup: Lookup, index: list[Part], window: int | None, threads: int
) -> Iterator[Partition]:
    """`window` is how many days before its own date a label reaches, if it is matched by date at all."""
    if window is not None:
        dates = changed.select(DAY)["day"].drop_nulls().unique().sort().to_list()
        index = [part for part in index if any(part.overlaps(days_before(date, window), date) for date in dates)]
    if window is None and not changed["model"].count():  # every date that has the id takes the label
        for number, found in lookup.search(index, threads):
            yield from _partitions(index[number], found["row"])
        return
    # An id with labels on many dates keeps only the first and the last, so that the join stays small.
    named = changed.group_by("key", "model").agg(first=DAY.min(), last=DAY.max())
    for part, hits in lookup.rows(index, ["key", "date"], threads):
        model = part.file.model or ""
        hits = hits.join(named.filter(pl.col("model").is_null() | (pl.col("model") == model)), on="key")
        if window is not None:
            hits = hits.filter(pl.col("date").is_between(pl.col("first") - dt.timedelta(window), "last"))
        yield from (Partition(model, date) for date in hits["date"].unique())


def _partitions(part: Part, rows: pl.Series) -> list[Partition]:
    file = part.file
    dates = [file.first] if file.first == file.last else part.read(["date"])["date"].gather(rows).unique().to_list()
    return [Partition(file.model or "", date) for date in dates]
