"""Cut a join that is too large for memory into buckets of ids."""

from collections.abc import Iterator

import polars as pl

from scorewatch.budget import in_threads
from scorewatch.spool import Spool

JOIN_BYTES_PER_ROW = 400


def bucket_count(rows: int, memory: int) -> int:
    """How many buckets of ids a join of that many rows needs, to keep within the memory."""
    return max(1, -(-rows * JOIN_BYTES_PER_ROW // memory))


def bucket_of(key: pl.Series, buckets: int) -> pl.Series:
    """By a hash, since ids often share a remainder. It holds only within one process, so it is never stored."""
    return (key.hash(0) % buckets).alias("bucket")


def by_id(spool: Spool, buckets: int, threads: int) -> Iterator[list[pl.DataFrame]]:
    """Drain a spool into buckets that can be joined one by one. An id is always in the same one."""

    def split(rows: pl.DataFrame) -> dict[tuple[int, ...], pl.DataFrame]:
        return rows.hstack([bucket_of(rows["key"], buckets)]).partition_by("bucket", include_key=False, as_dict=True)

    if buckets == 1:
        yield list(spool.drain())
        return
    spools = [Spool(spool.scratch) for _ in range(buckets)]
    for parts in in_threads(split, spool.drain(), threads):
        for (bucket,), rows in parts.items():
            spools[bucket].add(rows)
    for target in spools:
        yield list(target.drain())
