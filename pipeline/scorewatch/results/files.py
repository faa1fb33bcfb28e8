"""A set of immutable stored files. Workers read and add to one; only a commit makes that visible."""

from __future__ import annotations

import bisect
import contextlib
import datetime as dt
import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field

from scorewatch.config.settings import TaskKind
from scorewatch.errors import StoreError
from scorewatch.results.schema import TEXT
from scorewatch.results.tables import TABLES
from scorewatch.storage.folder import Folder

Selected: TypeAlias = "Sequence[str | pl.Expr] | None"
# With no Arrow schema in the file, text reads back as plain text, however it is held here.
WRITER_OPTIONS = {"write_statistics": ["model", "date", "feature"], "write_batch_size": 20_000, "store_schema": False}
REPAIR = "Restore the store from a backup, or rebuild what can be with `scorewatch run --force`."
SMALL_FILE_BYTES = 1_000_000
SMALL_FILES_TOLERATED = 7


class IdSpan(Struct, frozen=True, array_like=True):
    """The least and greatest key in a file. Where ids rise with time, most files need not be opened to look for one."""

    least: int | None
    greatest: int | None

    @classmethod
    def of(cls, ids: pl.DataFrame) -> IdSpan:
        return cls(*ids.select(pl.min("key"), greatest=pl.max("key")).row(0))

    @property
    def is_narrow(self) -> bool:
        """Whether the keys are whole numbers that lie close together. Hashes do not, and nothing shrinks those."""
        return (self.greatest or 0) - (self.least or 0) < 2**32


class Origin(Struct, frozen=True):
    """The label file that a stored file is a copy of."""

    owner: str | None  # the model, if it has a label table of its own
    table: str  # where the label table is, seen from the store
    path: str
    version: str
    gone: bool = False
    # Stores before format 3 lack the rest.
    location: str = ""  # where the label table is, seen from anywhere
    size: int = 0
    modified: float = 0
    arrival: int = 0  # the commit after which it was copied
    rows: int = 0  # that it had when it was deleted
    serial: int = 0  # rises in the order in which files are copied


class StoredFile(Struct, frozen=True, omit_defaults=True):
    """A file's entry in the manifest. A model's files, and dated labels, give the first and last of their dates."""

    table: str
    path: str
    size: int
    rows: int
    model: str | None = None
    first: dt.date | None = None
    last: dt.date | None = None
    span: IdSpan | None = None
    origin: Origin | None = None
    only_label: str | None = None  # of the copy of a label file whose labels are all the same: a digest of that


class FileSet(Struct):
    """Some files of a store, and the one way to read and write them."""

    folder: Folder
    generation: int  # the commit that these files build on
    files: list[StoredFile] = field(default_factory=list)

    def of(self, model: str) -> FileSet:
        """One model's files, and the `settings` table that its rows refer to."""
        return self.of_each([model])[0]

    def of_each(self, models: Sequence[str]) -> list[FileSet]:
        """The same for many models, in one pass over the files."""
        shared, own = self.find("settings"), defaultdict(list)
        for file in self.files:
            own[file.model].append(file)
        return [self.with_files(shared + own[model]) for model in models]

    def task_kinds(self) -> dict[str, TaskKind]:
        """The kind of task behind each value of a stored `settings` column."""
        return {name: TaskKind.of(json.loads(definition)) for name, definition in self.read("settings").iter_rows()}

    def empty(self) -> FileSet:
        return FileSet(self.folder, self.generation)

    def with_files(self, files: Sequence[StoredFile]) -> FileSet:
        """Other files of the same store."""
        return FileSet(self.folder, self.generation, list(files))

    def find(self, table: str) -> list[StoredFile]:
        return [file for file in self.files if file.table == table]

    @contextlib.contextmanager
    def _reading(self, file: StoredFile, damage: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (OSError, damage) as error:
            raise StoreError(
                f"Cannot read the stored table in {self.folder.name(file.path.rpartition('/')[0])}: {error}. "
                f"If a run has just committed, try again. Otherwise: {REPAIR}"
            ) from error

    def _load(
        self, files: Sequence[StoredFile], columns: Selected = None, where: pl.Expr | None = None
    ) -> pl.DataFrame:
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
        """A table's rows, by its declared schema: a column that older files lack is null in their rows."""
        if not (holding := self._holding(table, dates)):
            return TABLES[table].frame().select(columns or pl.all())
        if dates and any(inside for _, inside in holding):
            among = pl.col("date").is_in(pl.Series(list(dates)).implode())
            where = among if where is None else among & where
        return self._load([file for file, _ in holding], columns, where)

    def read_arrow(self, file: StoredFile, columns: Sequence[str]) -> Any:
        """Some columns of a file that has all the declared ones, as Arrow. It takes a third of the time of `read`."""
        with self._reading(file, pa.ArrowInvalid), self.folder.open(file.path, file.size) as handle:
            names = list(TABLES[file.table].columns)
            reader = pq.ParquetReader()  # ParquetFile takes longer to open a small file than this does to read it
            reader.open(handle, read_dictionary=[names.index(name) for name in _repeated_text(file.table)])
            return reader.read_all([names.index(name) for name in columns], use_threads=False)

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

    def add(self, table: str, rows: pl.DataFrame, model: str | None = None, origin: Origin | None = None) -> None:
        """Write the rows, if there are any, to a new file. The copy of a label file is written even if empty."""
        if rows.height or origin:
            self.write(table, rows, model, origin)

    def write(self, table: str, rows: pl.DataFrame, model: str | None = None, origin: Origin | None = None) -> None:
        written, span = pa.BufferOutputStream(), IdSpan.of(rows) if "key" in TABLES[table].columns else None
        options = WRITER_OPTIONS | (_for_ids(span) if span else _for_results(table))
        pq.write_table(TABLES[table].arrow(rows), written, **options)
        # A name is never reused, so a reader gets the file that it listed or none.
        path = f"data/{table}/{self.generation:08}-{uuid.uuid4().hex[:12]}.parquet"
        content = memoryview(written.getvalue())
        self.folder.write(path, content)
        undated = model is None or "date" not in TABLES[table].columns
        dates: Any = (None, None) if undated else (rows["date"].min(), rows["date"].max())
        self.files.append(StoredFile(table, path, len(content), rows.height, model, dates[0], dates[1], span, origin))

    def replace(self, table: str, rows: pl.DataFrame, model: str | None = None) -> None:
        """Replace a model's rows of a table, or those of a table that belongs to no model."""
        self.files = [file for file in self.files if (file.table, file.model) != (table, model)]
        self.add(table, rows, model)

    def drop(self, table: str, dates: Collection[dt.date]) -> None:
        """Rewrite the files that hold any of the dates, without them."""
        for file, inside in self._holding(table, dates):
            self.files.remove(file)
            if inside:
                self.add(table, self._load([file], where=~pl.col("date").is_in(inside)), file.model)

    def rewrite_outdated(self, table: str) -> None:
        """Give the declared columns to the files that were written before the table had them."""
        for file in self.find(table):
            if builds_on(file.path) == self.generation:
                continue
            with self._reading(file, pa.ArrowInvalid), self.folder.open(file.path, file.size) as handle:
                if pq.read_schema(handle).names == list(TABLES[table].columns):
                    return  # a commit's files of one table are all alike
            self.files.remove(file)
            self.add(table, self._load([file]), file.model)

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
                self.write(table, self._load(merged), merged[0].model)


def builds_on(path: str) -> int:
    """The commit that was the latest when a stored file was written."""
    return int(path.rpartition("/")[2].partition("-")[0])


def _for_results(table: str) -> dict[str, Any]:
    repeated = [*_repeated_text(table), "bin", "score_low", "score_high"]
    return {"use_dictionary": repeated, "compression": "snappy", "row_group_size": 250_000}


def _for_ids(span: IdSpan) -> dict[str, Any]:
    """Hashes do not compress, and are read far more often than the rest. Whole numbers differ little from the last."""
    return {
        "use_dictionary": ["model", "date", "label", "at"],
        "column_encoding": dict.fromkeys(["key", "place"] if span.is_narrow else ["place"], "DELTA_BINARY_PACKED"),
        "compression": {"check": "snappy"},
        "write_statistics": False,
    }


def _repeated_text(table: str) -> list[str]:
    return [name for name, (kind, _) in TABLES[table].columns.items() if kind == TEXT and name != "text"]
