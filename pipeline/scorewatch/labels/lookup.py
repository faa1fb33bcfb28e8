"""Find ids in stored files, and settle what several labels for one id amount to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.arrow import to_frame
from scorewatch.inputs.values import NO_ID, id_keys
from scorewatch.labels.index import IdIndex, scrambled
from scorewatch.lazy import pl
from scorewatch.results.shelf import Origin, Shelf, StoredFile
from scorewatch.rows import Array, Rows, keep

ID = ["key", "check"]
JOIN_BYTES_PER_ROW = 400


class Part(Struct, frozen=True):
    """A stored file of ids, with the shelf that can load it."""

    shelf: Shelf
    file: StoredFile

    @property
    def gone(self) -> bool:
        return bool(self.file.origin and self.file.origin.gone)

    @property
    def origin(self) -> Origin:
        assert self.file.origin, "only copies of label files have one"
        return self.file.origin

    def marked(self, **changes: object) -> Part:
        return Part(self.shelf, replace(self.file, origin=replace(self.origin, **changes)))

    def may_hold(self, numbers: Array, any_text: bool) -> bool:
        """`numbers` are ranges of ids, rising, as [range, its first and last]."""
        span = self.file.span
        assert span is not None
        if span.least is not None and span.greatest is not None:
            after = np.searchsorted(numbers[:, 1], span.least)
            if after < len(numbers) and numbers[after, 0] <= span.greatest:
                return True
        return any_text and span.any_text

    def load(self) -> pl.DataFrame:
        table = self.shelf.arrow(self.file)
        return self.framed(table, id_keys(table)).filter(pl.col("check") != NO_ID)

    def framed(self, table: Any, ids: Rows) -> pl.DataFrame:
        keys = pl.DataFrame(ids).cast(pl.Int64)
        return to_frame(table).hstack(keys).with_columns(gone=self.gone)


def parts_of(shelf: Shelf, files: Sequence[StoredFile]) -> list[Part]:
    reader = shelf.empty()  # a task that holds a part should not carry the whole manifest
    return [Part(reader, file) for file in files]


class Hits(NamedTuple):
    """The rows of one part that have a wanted id."""

    part: int
    table: Any  # the whole part, in Arrow
    ids: Rows  # and its keys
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


def hits_in(parts: Sequence[Part], wanted: Rows) -> Iterator[Hits]:
    if candidates := likely(parts, wanted):
        index = IdIndex(wanted)
    for number in candidates:
        table = parts[number].shelf.arrow(parts[number].file)
        ids = id_keys(table)
        yield Hits(number, table, ids, *index.find(ids))


def matches(parts: Sequence[Part], wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The inner join of `wanted` (key, check, ...) with each part that may hold its ids."""
    for hits in hits_in(parts, {name: wanted[name].to_numpy() for name in ID}):
        found = parts[hits.part].framed(hits.table, hits.ids)[hits.theirs].with_columns(part=hits.part)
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
