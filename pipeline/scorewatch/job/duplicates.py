"""Drop the rows that repeat an id and a score within a partition, as retried requests do.

The first of them stays, or the first that has a label. If their labels conflict, it is invalid.
"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from scorewatch.budget import Budget
from scorewatch.inputs.ids import KEY, NO_ID
from scorewatch.rows import INVALID, UNLABELLED, is_score
from scorewatch.spool import Spool

DROPPED = INVALID - 1  # in place of a label


def without_duplicates(spool: Spool, budget: Budget, keep_ids: bool) -> tuple[Spool, Spool]:
    """Drain a spool of checked rows, with their ids and `partition`, into the rows that count and those that do not."""
    kept, dropped = Spool(spool.scratch), Spool(spool.scratch)
    for own, rows in zip(_changes(spool, budget), spool.drain()):
        rows = rows if keep_ids else rows.drop("partition", *KEY)
        if own.size:
            label = rows["label"].to_numpy().copy()
            for changes in own.drain():
                label[changes["row"].to_numpy()] = changes["label"].to_numpy()
            dropped.add(rows.filter(label == DROPPED))
            rows = rows.with_columns(label=label).filter(label != DROPPED)
        kept.add(rows)
    return kept, dropped


def _changes(spool: Spool, budget: Budget) -> list[Spool]:
    """For each frame of the spool, the number of each `row` that is dropped or made invalid, with its new `label`."""
    changes: list[Spool] = []

    def numbered() -> Iterator[pl.DataFrame]:
        for frame, rows in enumerate(spool.frames()):
            changes.append(Spool(spool.scratch))
            yield _identities(rows).with_columns(frame=pl.lit(frame, pl.UInt32))

    def settled(frames: list[pl.DataFrame]) -> pl.DataFrame:
        remaining, changed = _settle(pl.concat(frames, how="vertical_relaxed"))
        for (frame,), own in changed.partition_by("frame", as_dict=True).items():
            changes[frame].add(own.select("row", "label"))
        return remaining

    # All copies of a row fall in the same bucket, and a bucket fits in memory.
    buckets = [Spool(spool.scratch) for _ in range(math.ceil(spool.size / budget.whole_rows))]
    for rows in numbered():
        bucket = (rows["hash"] % len(buckets)).alias("bucket")
        parts = (
            rows.hstack([bucket]).partition_by("bucket", include_key=False, as_dict=True)
            if len(buckets) > 1
            else {(0,): rows}
        )
        for (number,), part in parts.items():
            buckets[number].add(part)
    for one in buckets:
        held: list[pl.DataFrame] = []
        for rows in one.drain():
            if sum(map(len, held)) > 2 * budget.whole_rows:  # one row has that many copies
                held = [settled(held)]
            held.append(rows)
        if held:
            settled(held)
    return changes


def _identities(rows: pl.DataFrame) -> pl.DataFrame:
    """What makes two rows the same, with its `hash`, and each `row`'s number and `label`. A null id repeats nothing."""
    scores = [pl.col(name).cast(pl.Float64) for name in rows.columns if is_score(name)]
    if "prediction" in rows.columns:  # it stands in for a score that a row lacks
        unscored = pl.any_horizontal(score.is_nan() for score in scores) if scores else pl.lit(True)
        scores.append(pl.when(unscored).then(pl.col("prediction").cast(pl.Int64)))
    # A hash depends on the type, and integers are narrower in some frames than in others.
    whole_numbers = pl.col("partition", *KEY).cast(pl.Int64)
    same = rows.select(whole_numbers, *scores)
    return (
        same.with_columns(hash=same.hash_rows(), label=rows["label"])
        .with_row_index("row")
        .filter(pl.col("check") != NO_ID)
    )


def _settle(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that remain, and those whose label changes. The hashes only narrow down which rows are compared."""
    hashes = np.sort(rows["hash"].to_numpy())
    repeated = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeated):
        return rows, rows.clear()
    suspect = rows["hash"].is_in(pl.Series(repeated).implode())
    same = [name for name in rows.columns if name not in ("hash", "label", "row", "frame")]
    label = pl.col("label")
    known = pl.when(label != UNLABELLED).then(label)
    is_copy, conflicts = ~pl.struct(same).is_first_distinct(), known.min().over(same) != known.max().over(same)
    verdict = pl.when(is_copy).then(DROPPED).when(conflicts).then(INVALID).otherwise(label).cast(rows["label"].dtype)
    judged = rows.filter(suspect).sort(label == UNLABELLED, "frame", "row").with_columns(label=verdict)
    return pl.concat([rows.filter(~suspect), judged.filter(label != DROPPED)]), judged.filter(label < UNLABELLED)
