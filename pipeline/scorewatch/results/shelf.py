"""A set of immutable stored files. Workers read and add to a shelf; only a commit makes that visible."""

from __future__ import annotations

import bisect
import datetime as dt
import itertools
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scorewatch.arrow import to_frame, to_numpy
from scorewatch.errors import StoreError
from scorewatch.lazy import pl
from scorewatch.results.tables import TABLES, TEXT, Content
from scorewatch.sheets import EPOCH
from scorewatch.storage.folder import Folder

PART_ROWS = 300_000
SMALL_FILE_BYTES = 1_000_000
SMALL_FILES_TOLERATED = 7


class IdSpan(msgspec.Struct, frozen=True, array_like=True):
    """Which ids a file may hold, so that most files need not be opened to look for one."""

    least: int | None
    greatest: int | None
    any_text: bool

    @classmethod
    def of(cls, ids: pl.DataFrame) -> IdSpan:
        return cls(*ids.select(least=pl.min("number"), greatest=pl.max("number"), text=pl.count("text") > 0).row(0))


class Origin(msgspec.Struct, frozen=True):
    """The label file that a stored file is a copy of."""

    owner: str | None  # the model, if it has a label table of its own
    table: str  # where the label table is, seen from the store
    path: str
    version: str
    gone: bool = False


class StoredFile(msgspec.Struct, frozen=True, omit_defaults=True):
    table: str
    path: str
    size: int
    rows: int
    model: str | None = None
    first: dt.date | None = None
    last: dt.date | None = None
    span: IdSpan | None = None
    origin: Origin | None = None


Held = tuple[StoredFile, list[dt.date] | None]


@dataclass
class Shelf:
    folder: Folder
    generation: int  # the commit that these files build on
    files: list[StoredFile] = field(default_factory=list)

    def of(self, model: str | None) -> Shelf:
        return Shelf(self.folder, self.generation, [file for file in self.files if file.model == model])

    def empty(self) -> Shelf:
        return Shelf(self.folder, self.generation)

    def find(self, table: str) -> list[StoredFile]:
        return [file for file in self.files if file.table == table]

    def load(
        self, files: Sequence[StoredFile], columns: Sequence[str | pl.Expr] | None = None, where: pl.Expr | None = None
    ) -> pl.DataFrame:
        try:
            sources: Any = [self.folder.fetch(file.path) for file in files]
            scan = pl.scan_parquet(sources, glob=False, hive_partitioning=False)
            return (scan if where is None else scan.filter(where)).select(columns or pl.all()).collect()
        except (OSError, pl.exceptions.PolarsError) as error:
            raise StoreError(
                f"Cannot read the stored table in {self.folder.name(files[0].path.rpartition('/')[0])}: {error}. "
                "If a run has just committed, try again; otherwise restore the store from a backup."
            ) from error

    def read(
        self,
        table: str,
        columns: Sequence[str | pl.Expr] | None = None,
        dates: Collection[dt.date] | None = None,
        where: pl.Expr | None = None,
    ) -> pl.DataFrame:
        if not (holding := self._holding(table, dates)):
            empty = TABLES[table].empty()
            return empty.select(columns) if columns else empty
        return self._load_held(holding, columns, dates, where)

    def read_in_parts(
        self, table: str, columns: Sequence[str | pl.Expr], dates: Collection[dt.date], where: pl.Expr | None
    ) -> Iterator[pl.DataFrame]:
        """A few files at a time, for a caller that keeps less than it reads."""
        holding = self._holding(table, dates)
        parts = np.cumsum([file.rows for file, _ in holding]) // PART_ROWS
        for _, part in itertools.groupby(zip(parts, holding), key=lambda numbered: numbered[0]):
            yield self._load_held([held for _, held in part], columns, dates, where)

    def _load_held(
        self,
        holding: list[Held],
        columns: Sequence[str | pl.Expr] | None,
        dates: Collection[dt.date] | None,
        where: pl.Expr | None,
    ) -> pl.DataFrame:
        if dates and any(inside for _, inside in holding):
            among = pl.col("date").is_in(pl.Series(list(dates)).implode())
            where = among if where is None else among & where
        return self.load([file for file, _ in holding], columns, where)

    def _holding(self, table: str, dates: Collection[dt.date] | None) -> list[Held]:
        """The files that may hold any of the dates, each with those dates, or with None if it holds no others."""
        found: list[Held] = []
        wanted = sorted(set(dates or ()))
        for file in sorted(self.find(table), key=lambda file: file.first or dt.date.min):
            if dates is None:
                found.append((file, None))
            elif file.first and file.last:
                inside = wanted[bisect.bisect_left(wanted, file.first) : bisect.bisect_right(wanted, file.last)]
                if inside:
                    found.append((file, None if len(inside) > (file.last - file.first).days else inside))
        return found

    def add(self, table: str, rows: Content, model: str | None = None, origin: Origin | None = None) -> None:
        if (content := TABLES[table].arrow(rows)).num_rows or origin:
            self.write(table, content, model, origin)

    def write(self, table: str, content: Any, model: str | None = None, origin: Origin | None = None) -> None:
        written = pa.BufferOutputStream()
        pq.write_table(
            content,
            written,
            compression="snappy",
            use_dictionary=[
                name for name, (kind, _) in TABLES[table].columns.items() if kind == TEXT and name != "text"
            ],
            column_encoding={"number": "DELTA_BINARY_PACKED"},
            write_statistics=["model", "date"],
            row_group_size=250_000,
            write_batch_size=20_000,
            store_schema=False,  # so that text reads back as plain text, however it is held here
        )
        # A name is never reused, so a reader gets the file that it listed or none.
        path = f"data/{table}/{self.generation:08}-{uuid.uuid4().hex[:12]}.parquet"
        written = memoryview(written.getvalue())
        self.folder.write(path, written)
        first = last = None
        if model is not None:
            days = to_numpy(content["date"])
            first, last = (EPOCH + dt.timedelta(int(day)) for day in (days.min(), days.max()))
        span = IdSpan.of(to_frame(content.select(["number", "text"]))) if "number" in content.column_names else None
        self.files.append(StoredFile(table, path, len(written), content.num_rows, model, first, last, span, origin))

    def replace(self, table: str, frame: pl.DataFrame, model: str | None = None) -> None:
        self.files = [file for file in self.files if (file.table, file.model) != (table, model)]
        self.add(table, frame, model)

    def drop(self, table: str, dates: Collection[dt.date]) -> None:
        """Rewrite the files that hold any of the dates, without them."""
        for file, inside in self._holding(table, dates):
            self.files.remove(file)
            if inside:
                self.add(table, self.load([file], where=~pl.col("date").is_in(inside)), file.model)

    def compact(self) -> None:
        """Merge one model's small files once there are several: queries pay for each file that they open."""
        for table in {file.table for file in self.files}:
            small = [file for file in self.find(table) if file.size < SMALL_FILE_BYTES and not file.origin]
            if len(small) <= SMALL_FILES_TOLERATED:
                continue
            small.sort(key=lambda file: file.first or dt.date.min)
            while len(small) > 1:
                merged = [small.pop(0)]
                while small and sum(file.size for file in merged) < 8 * SMALL_FILE_BYTES:
                    merged.append(small.pop(0))
                self.files = [file for file in self.files if file not in merged]
                self.add(table, self.load(merged), merged[0].model)
