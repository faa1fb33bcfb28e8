"""Find ids in stored files, and settle what several labels for one id amount to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrays import Array
from scorewatch.budget import in_threads
from scorewatch.inputs.ids import KEY, NO_ID, hasher, keys_of
from scorewatch.labels.index import IdIndex
from scorewatch.results.files import FileSet, Origin, StoredFile

LABEL = ["model", "label", "at"]
JOIN_BYTES_PER_ROW = 400
# Stored ids are worth reading up to this many times the wanted ones, before anything is spent on reading fewer.
STORED_PER_WANTED = 3


class Part(Struct, frozen=True):
    """A stored file of ids, with the means to read it."""

    file_set: FileSet
    file: StoredFile

    @property
    def gone(self) -> bool:
        return bool(self.file.origin and self.file.origin.gone)

    @property
    def origin(self) -> Origin:
        assert self.file.origin, "only copies of label files have one"
        return self.file.origin

    def marked(self, **changes: object) -> Part:
        return Part(self.file_set, replace(self.file, origin=replace(self.origin, **changes)))

    def may_hold(self, firsts: Array, lasts: Array, any_text: bool) -> bool:
        """`firsts` and `lasts` are the ends of some ranges of whole-number ids, rising."""
        span = self.file.span
        assert span is not None
        if any_text and span.any_text:
            return True
        if span.least is None or span.greatest is None:
            return False
        after = int(lasts.searchsorted(span.least))
        return after < len(firsts) and bool(firsts[after] <= span.greatest)

    def read(self, columns: Sequence[str | pl.Expr], where: pl.Expr | None = None) -> pl.DataFrame:
        return self.file_set.with_files([self.file]).read(self.file.table, columns, where=where)

    def keys(self) -> pl.DataFrame:
        """Each row's key and check. Stored ones save reading and hashing the text, if they were hashed as here."""
        assert self.file.span
        if self.file.span.any_text:
            stored = self.read(KEY, where=pl.col("hasher") == hasher())
            if stored.height == self.file.rows:
                return stored
        return keys_of(
            self.read(["number", "text" if self.file.span.any_text else pl.lit(None, pl.String).alias("text")])
        )

    def frame(self, columns: Sequence[str]) -> pl.DataFrame:
        """With keys, and without the rows that have no id."""
        return self.read(columns).hstack(self.keys().cast(pl.Int64)).filter(pl.col("check") != NO_ID)


def parts_of(file_set: FileSet, files: Sequence[StoredFile]) -> list[Part]:
    """Stored files of ids, each able to read itself."""
    reader = file_set.empty()  # a task that holds a part should not carry the whole manifest
    return [Part(reader, file) for file in files]


def likely(parts: Sequence[Part], wanted: pl.DataFrame) -> list[int]:
    """The numbers of the parts whose spans do not rule out every wanted id."""
    numbers, any_text = wanted["key"].filter(wanted["check"] == 0).to_numpy(), bool((wanted["check"] & 1).max())
    lowest, highest = ([numbers.min()], [numbers.max()]) if len(numbers) else ([], [])
    found = [
        number for number, part in enumerate(parts) if part.may_hold(np.array(lowest), np.array(highest), any_text)
    ]
    if sum(parts[number].file.rows for number in found) <= STORED_PER_WANTED * len(numbers):
        return found
    # A few stray ids can stretch the extent over every part. Sorting is then cheaper than reading.
    numbers = np.sort(numbers)
    return [number for number in found if parts[number].may_hold(numbers, numbers, any_text)]


def matches(
    parts: Sequence[Part], wanted: pl.DataFrame, columns: Sequence[str | pl.Expr] = LABEL, threads: int = 1
) -> Iterator[pl.DataFrame]:
    """The inner join of `wanted` (key, check, ...) with the `columns` of each part that holds any of its ids.

    Each frame also has its `part`'s number, and whether that is `gone`. Of other parts, only the keys are read.
    """

    def search(number: int) -> pl.DataFrame | None:
        part = parts[number]
        theirs, ours = index.find(part.keys())
        if not len(ours):
            return None
        return part.read(columns)[theirs].hstack(wanted[ours]).with_columns(part=number, gone=part.gone)

    if candidates := likely(parts, wanted):
        index = IdIndex(wanted)
        yield from (found for found in in_threads(search, candidates, threads) if found is not None)


def settled(labels: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """One row for each key, with `conflict`.

    Repeats that agree count once, and the latest date wins. A label from a file that has since been
    deleted counts only while no other names the id.
    """
    repeated = labels.select(pl.len().over(keys) > 1).to_series()
    single = labels.filter(~repeated).with_columns(conflict=False)
    contested = (
        labels.filter(repeated)
        .filter(~pl.col("gone") | pl.col("gone").all().over(keys))
        .filter(pl.col("at").is_null() | (pl.col("at") == pl.col("at").max().over(keys)))
        .sort("label", "at", "part")
        .group_by(keys)
        .agg(pl.all().first(), conflict=pl.col("label").n_unique() > 1)
    )
    return pl.concat([single, contested.select(single.columns)])


def bucket_count(rows: int, memory: int) -> int:
    """How many buckets of ids a join of that many rows needs, to keep within the memory."""
    return max(1, -(-rows * JOIN_BYTES_PER_ROW // memory))


def bucket_of(key: pl.Series, buckets: int) -> pl.Series:
    """By a hash, since ids often share a remainder. It holds only within one process, so it is never stored."""
    return (key.hash(0) % buckets).alias("bucket")
