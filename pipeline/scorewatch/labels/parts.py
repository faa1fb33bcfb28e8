"""The stored files of ids: copies of label files, and the index of each date's predictions."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Any

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from scorewatch.config.settings import digest
from scorewatch.inputs.ids import NO_ID
from scorewatch.labels.order import sorted_by_key
from scorewatch.results.files import FileSet, Origin, StoredFile

COPIES, INDEX = "_label_copies", "_id_index"
LABEL_COLUMNS = ["key", "check", "model", "label", "at"]
DAY = pl.col("at").dt.date().alias("day")


class Part(Struct, frozen=True):
    """One such file, with the means to read it."""

    file_set: FileSet
    file: StoredFile

    @property
    def gone(self) -> bool:
        return self.origin.gone

    @property
    def origin(self) -> Origin:
        assert self.file.origin, "only copies of label files have one"
        return self.file.origin

    def marked(self, **changes: object) -> Part:
        return Part(self.file_set, replace(self.file, origin=replace(self.origin, **changes)))

    def overlaps(self, first: dt.date, last: dt.date) -> bool:
        """Whether it may hold rows that are dated within this range."""
        return bool(self.file.first and self.file.last and self.file.first <= last and first <= self.file.last)

    def may_hold(self, model: str, date: dt.date | None) -> bool:
        """Of a file of the index."""
        return self.file.model == model and date is not None and self.overlaps(date, date)

    def arrow(self, columns: Sequence[str]) -> Any:
        """Some columns as an Arrow table, in which text is a dictionary."""
        return self.file_set.read_arrow(self.file, columns)

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        return self.file_set.with_files([self.file]).read(self.file.table, columns)


def parts_of(file_set: FileSet, files: Sequence[StoredFile]) -> list[Part]:
    """Stored files of ids, each able to read itself."""
    reader = file_set.empty()  # a task that holds a part should not carry the whole manifest
    return [Part(reader, file) for file in files]


def write_copy(target: FileSet, labels: pl.DataFrame, origin: Origin, dated: dt.date | None = None) -> StoredFile:
    """Store some of a label file's `LABEL_COLUMNS`. `dated` is the date of its folder, which even an empty one has."""
    labels = sorted_by_key(labels.filter(pl.col("check") != NO_ID))
    written = target.empty()
    written.write(COPIES, labels, origin=origin)
    ends = labels.select(first=pl.min("at").dt.date(), last=pl.max("at").dt.date()).row(0)
    dates = [date for date in (*ends, dated) if date]
    values = labels["label"].unique()
    only_label = digest(values[0]) if len(values) == 1 else None
    first, last = min(dates, default=None), max(dates, default=None)
    return replace(written.files[0], first=first, last=last, only_label=only_label)
