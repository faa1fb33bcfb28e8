"""Find ids in stored files, and settle what several labels for one id amount to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from scorewatch.inputs.values import NO_ID, id_keys
from scorewatch.lazy import pl
from scorewatch.results.shelf import Origin, Shelf, StoredFile

ID = ["key", "check"]
JOIN_BYTES_PER_ROW = 400


@dataclass(frozen=True)
class Part:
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

    def load(self, number: int = 0) -> pl.DataFrame:
        frame = self.shelf.load([self.file], [pl.exclude("label"), pl.col("^label$").cast(pl.Categorical)])
        marks = {"gone": pl.lit(self.gone), "part": pl.lit(number, pl.UInt32)}
        return frame.hstack(pl.DataFrame(id_keys(frame))).with_columns(**marks).filter(pl.col("check") != NO_ID)


def parts_of(shelf: Shelf, files: Sequence[StoredFile]) -> list[Part]:
    reader = shelf.empty()  # a task that holds a part should not carry the whole manifest
    return [Part(reader, file) for file in files]


def matches(parts: Sequence[Part], wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The inner join of `wanted` (key, check, ...) with the parts that may hold its ids, a few parts at a time."""
    is_number = wanted["check"].to_numpy() == 0
    numbers, any_text = np.sort(wanted["key"].to_numpy()[is_number]), not is_number.all()
    loaded: list[pl.DataFrame] = []

    def joined() -> pl.DataFrame:
        found = pl.concat(loaded)
        loaded.clear()
        # Columns that are all null, as most are, would cost as much to carry through the join as any other.
        blank = {name: dtype for name, dtype in found.schema.items() if found[name].null_count() == found.height > 0}
        lean = found.drop(blank)
        hits = lean.join(wanted, on=ID) if any_text else lean.filter(check=0).join(wanted.drop("check"), on="key")
        hits = hits.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in blank.items())
        return hits.select(sorted(hits.columns))

    for number, part in enumerate(parts):
        span = part.file.span
        assert span is not None
        among_numbers = (
            span.least is not None
            and span.greatest is not None
            and (np.searchsorted(numbers, span.least) < np.searchsorted(numbers, span.greatest, side="right"))
        )
        if among_numbers or (any_text and span.any_text):
            loaded.append(part.load(number))
        if sum(map(len, loaded)) >= max(wanted.height // 2, 500_000):
            yield joined()
    if loaded:
        yield joined()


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


def bucket_of(key: np.ndarray, buckets: int) -> np.ndarray:
    """Scrambled first, since ids often share a remainder."""
    scrambled = key.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return (scrambled * np.uint64(buckets) >> np.uint64(32)).astype(np.min_scalar_type(buckets))
