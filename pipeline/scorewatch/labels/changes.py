"""What follows when label files come, change or go. No prediction is read."""

from __future__ import annotations

import polars as pl

from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.ids import KEY
from scorewatch.labels.lookup import LABEL, Part, bucket_count, bucket_of, matches, settled


def touched(before: list[Part], after: list[Part], index: list[Part], workers: Workers) -> set[Partition]:
    """The partitions that hold an id whose settled label differs."""
    differing = {part.file.path: part for part in (*before, *after)}
    for path, _ in set.intersection(*({(part.file.path, part.gone) for part in side} for side in (before, after))):
        del differing[path]
    found: set[Partition] = set()
    buckets, threads = bucket_count(sum(part.file.rows for part in differing.values()), workers.memory), workers.count
    for bucket in range(buckets if index and differing else 0):
        frames = (part.frame(["model"]) for part in differing.values())
        named = pl.concat(ids.filter(bucket_of(ids["key"], buckets) == bucket) for ids in frames)
        changed = _changed(named.unique(), before, after, threads).rename({"model": "labelled_model"})
        for hits in matches(index, changed, ["model", "date"], threads):
            hits = hits.filter(pl.col("labelled_model").is_null() | (pl.col("labelled_model") == pl.col("model")))
            found.update(Partition(*row) for row in hits.select("model", "date").unique().iter_rows())
    return found


def _changed(named: pl.DataFrame, before: list[Part], after: list[Part], threads: int) -> pl.DataFrame:
    """Of the ids that the differing files name, each with its model: those that had no label, or had another."""
    if not (earlier := list(matches(before, named.select(KEY).unique(), threads=threads))):
        return named
    known = pl.concat(earlier).select(KEY).unique()
    states = [
        settled(pl.concat(labels), [*KEY, "model"]).select(*KEY, *LABEL, "conflict")
        for labels in (earlier, list(matches(after, known, threads=threads)))
        if labels
    ]
    different = pl.concat(states).unique(keep="none").select(named.columns).unique()
    return pl.concat([different, named.join(known, on=KEY, how="anti")])
