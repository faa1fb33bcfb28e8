"""A set of immutable stored files. Workers read and add to a file_set; only a commit makes that visible."""

from __future__ import annotations

import bisect
import contextlib
import datetime as dt
import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field

from scorewatch.arrow import to_numpy, to_sheet
from scorewatch.config.settings import TaskKind
from scorewatch.errors import StoreError
from scorewatch.results.tables import TABLES, TEXT, Content, Record
from scorewatch.sheets import EPOCH, Sheet
from scorewatch.storage.folder import Folder

Selected: TypeAlias = "Sequence[str | pl.Expr] | None"
# With no Arrow schema in the file, text reads back as plain text, however it is held here.
WRITER_OPTIONS = {"write_statistics": ["model", "date"], "write_batch_size": 20_000, "store_schema": False}
SMALL_FILE_BYTES = 1_000_000
SMALL_FILES_TOLERATED = 7


class IdSpan(Struct, frozen=True, array_like=True):
    """Which ids a file may hold, so that most files need not be opened to look for one."""

    least: int | None
    greatest: int | None
    any_text: bool

    @classmethod
    def of(cls, ids: Any) -> IdSpan:
        number, any_text, limits = ids["number"], ids["text"].null_count < len(ids), np.iinfo(np.int64)
        if number.null_count == len(ids):
            return cls(None, None, any_text)
        return cls(int(to_numpy(number, null=limits.max).min()), int(to_numpy(number, null=limits.min).max()), any_text)


class Origin(Struct, frozen=True):
    """The label file that a stored file is a copy of."""

    owner: str | None  # the model, if it has a label table of its own
    table: str  # where the label table is, seen from the store
    path: str
    version: str
    gone: bool = False


class StoredFile(Struct, frozen=True, omit_defaults=True):
    table: str
    path: str
    size: int
    rows: int
    model: str | None = None
    first: dt.date | None = None
    last: dt.date | None = None
    span: IdSpan | None = None
    origin: Origin | None = None


class FileSet(Struct):
    folder: Folder
    generation: int  # the commit that these files build on
    files: list[StoredFile] = field(default_factory=list)

    def of(self, model: str | None) -> FileSet:
        """One model's files, and the `settings` table that its rows refer to."""
        own = [file for file in self.files if file.model == model or file.table == "settings"]
        return FileSet(self.folder, self.generation, own)

    def task_kinds(self) -> dict[str, TaskKind]:
        """The kind of task behind each value of a stored `settings` column."""
        return {name: TaskKind.of(json.loads(definition)) for name, definition in self.read("settings").iter_rows()}

    def empty(self) -> FileSet:
        return FileSet(self.folder, self.generation)

    def find(self, table: str) -> list[StoredFile]:
        return [file for file in self.files if file.table == table]

    @contextlib.contextmanager
    def _reading(self, file: StoredFile, damage: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (OSError, damage) as error:
            raise StoreError(
                f"Cannot read the stored table in {self.folder.name(file.path.rpartition('/')[0])}: {error}. "
                "If a run has just committed, try again; otherwise restore the store from a backup."
            ) from error

    def load(self, files: Sequence[StoredFile], columns: Selected = None, where: pl.Expr | None = None) -> pl.DataFrame:
        with self._reading(files[0], pl.exceptions.PolarsError):
            sources: Any = [self.folder.fetch(file.path) for file in files]
            schema = TABLES[files[0].table].schema
            scan = pl.scan_parquet(
                sources, glob=False, hive_partitioning=False, schema=schema, missing_columns="insert"
            )
            return (scan if where is None else scan.filter(where)).select(columns or pl.all()).collect()

    def read(
        self,
        table: str,
        columns: Selected = None,
        dates: Collection[dt.date] | None = None,
        where: pl.Expr | None = None,
    ) -> pl.DataFrame:
        if not (holding := self._holding(table, dates)):
            return TABLES[table].frame().select(columns or pl.all())
        if dates and any(inside for _, inside in holding):
            among = pl.col("date").is_in(pl.Series(list(dates)).implode())
            where = among if where is None else among & where
        return self.load([file for file, _ in holding], columns, where)

    def arrow(self, file: StoredFile, columns: Sequence[str] | None = None, coded: bool = True) -> Any:
        """A file of an older format may lack some of the columns."""
        with self._reading(file, pa.ArrowInvalid), self.folder.open(file.path, file.size) as handle:
            footer = pq.read_metadata(handle)
            texts = set(_repeated_text(file.table) if coded else ()) & set(footer.schema.names)
            reader = pq.ParquetFile(handle, metadata=footer, read_dictionary=list(texts), pre_buffer=False)
            return reader.read(columns, use_threads=False)

    def sheets(self, table: str, columns: Sequence[str], dates: Collection[dt.date] | None = None) -> Iterator[Sheet]:
        """Each whole file that may hold any of the dates."""
        return (to_sheet(self.arrow(file, columns)) for file, _ in self._holding(table, dates) if file.rows)

    def records(self, table: str) -> list[Record]:
        return [record for file in self.find(table) for record in self.arrow(file, coded=False).to_pylist()]

    def _holding(self, table: str, dates: Collection[dt.date] | None) -> list[tuple[StoredFile, list[dt.date] | None]]:
        """The files that may hold any of the dates, each with those dates, or with None if it holds no others."""
        found: list[tuple[StoredFile, list[dt.date] | None]] = []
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
        written, of_ids = pa.BufferOutputStream(), "number" in content.column_names
        pq.write_table(
            content,
            written,
            use_dictionary=[*_repeated_text(table), "bin", "score_low", "score_high"],
            column_encoding={"number": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"},
            compression="zstd" if of_ids else "snappy",  # Snappy is slow on random text, and gains little
            row_group_size=250_000,
            **WRITER_OPTIONS,
        )
        # A name is never reused, so a reader gets the file that it listed or none.
        path = f"data/{table}/{self.generation:08}-{uuid.uuid4().hex[:12]}.parquet"
        written = memoryview(written.getvalue())
        self.folder.write(path, written)
        first = last = None
        if model is not None:
            days = to_numpy(content["date"])
            first, last = (EPOCH + dt.timedelta(int(day)) for day in (days.min(), days.max()))
        span = IdSpan.of(content) if of_ids else None
        self.files.append(StoredFile(table, path, len(written), content.num_rows, model, first, last, span, origin))

    def replace(self, table: str, records: pl.DataFrame | Sequence[Record], model: str | None = None) -> None:
        self.files = [file for file in self.files if (file.table, file.model) != (table, model)]
        self.add(table, records if isinstance(records, pl.DataFrame) else TABLES[table].frame(records), model)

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
                content = pa.concat_tables(map(self.arrow, merged), promote_options="default")
                self.write(table, content.unify_dictionaries(), merged[0].model)


def _repeated_text(table: str) -> list[str]:
    return [name for name, (kind, _) in TABLES[table].columns.items() if kind == TEXT and name != "text"]
