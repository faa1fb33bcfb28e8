"""Find ids in stored files, and settle what several labels for one id amount to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrow import to_frame, to_numpy
from scorewatch.budget import in_threads
from scorewatch.inputs.ids import KEY, NO_ID, hasher, keys_of
from scorewatch.labels.index import IdIndex, scrambled
from scorewatch.results.files import FileSet, Origin, StoredFile
from scorewatch.rows import Array, Rows, keep

LABEL = ["model", "label", "at"]
JOIN_BYTES_PER_ROW = 400


class Part(Struct, frozen=True):
    """A stored file of ids, with the file_set that can load it."""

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

    def may_hold(self, numbers: Array, any_text: bool) -> bool:
        """`numbers` are ranges of ids, rising, as [range, its first and last]."""
        span = self.file.span
        assert span is not None
        if span.least is not None and span.greatest is not None:
            after = np.searchsorted(numbers[:, 1], span.least)
            if after < len(numbers) and numbers[after, 0] <= span.greatest:
                return True
        return any_text and span.any_text

    def keys(self) -> Rows:
        assert self.file.span
        if self.file.span.any_text:
            stored = self.file_set.arrow(self.file, [*KEY, "hasher"])
            if "hasher" in stored.column_names and _made_here(stored["hasher"]):
                return {name: to_numpy(stored[name]) for name in KEY}
        table = self.file_set.arrow(self.file, ["number", "text"] if self.file.span.any_text else ["number"])
        return keys_of({"text": pa.nulls(len(table), pa.string())} | dict(zip(table.column_names, table.columns)))

    def frame(self, columns: Sequence[str]) -> pl.DataFrame:
        """With keys, and without the rows that have no id."""
        keys = pl.DataFrame(self.keys()).cast(pl.Int64)
        return to_frame(self.file_set.arrow(self.file, columns)).hstack(keys).filter(pl.col("check") != NO_ID)


def _made_here(hashers: Any) -> bool:
    return not hashers.null_count and all(chunk.dictionary.to_pylist() == [hasher()] for chunk in hashers.chunks)


def parts_of(file_set: FileSet, files: Sequence[StoredFile]) -> list[Part]:
    reader = file_set.empty()  # a task that holds a part should not carry the whole manifest
    return [Part(reader, file) for file in files]


class Hits(NamedTuple):
    """The rows of one part that have a wanted id."""

    part: int
    table: Any  # the part's wanted columns, in Arrow
    theirs: Array  # for each pair of equal ids, its row in the part
    ours: Array  # and among the wanted


def likely(parts: Sequence[Part], wanted: Rows) -> list[int]:
    """The parts that their spans do not rule out."""
    is_number, any_text = wanted["check"] == 0, bool((wanted["check"] & 1).any())
    numbers = keep(wanted, is_number)["key"]
    extent = np.array([[numbers.min(), numbers.max()]]) if len(numbers) else np.empty((0, 2))
    found = [number for number, part in enumerate(parts) if part.may_hold(extent, any_text)]
    if sum(parts[number].file.rows for number in found) <= 3 * len(numbers):
        return found
    # A few stray ids can stretch the extent over every part. Sorting is then cheaper than reading.
    each = np.broadcast_to(np.sort(numbers)[:, None], (len(numbers), 2))
    return [number for number in found if parts[number].may_hold(each, any_text)]


def hits_in(parts: Sequence[Part], wanted: Rows, columns: Sequence[str], threads: int = 1) -> Iterator[Hits]:
    """Only the keys are read of a part that has none of the ids."""

    def search(number: int) -> Hits | None:
        part = parts[number]
        theirs, ours = index.find(part.keys())
        return Hits(number, part.file_set.arrow(part.file, columns), theirs, ours) if len(ours) else None

    if candidates := likely(parts, wanted):
        index = IdIndex(wanted)
        yield from filter(None, in_threads(search, candidates, threads))


def matches(
    parts: Sequence[Part], wanted: pl.DataFrame, columns: Sequence[str] = LABEL, threads: int = 1
) -> Iterator[pl.DataFrame]:
    """The inner join of `wanted` (key, check, ...) with the `columns` of each part that holds its ids."""
    for hits in hits_in(parts, {name: wanted[name].to_numpy() for name in KEY}, columns, threads):
        found = to_frame(hits.table)[hits.theirs].with_columns(part=hits.part, gone=parts[hits.part].gone)
        yield found.with_columns(wanted[hits.ours])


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
    return max(1, -(-rows * JOIN_BYTES_PER_ROW // memory))


def bucket_of(key: Array, buckets: int) -> Array:
    """Scrambled twice, or a bucket's ids would crowd into a corner of their index."""
    bucket: Array = scrambled(scrambled(key)) * buckets >> 32
    return bucket.astype(np.min_scalar_type(buckets))
