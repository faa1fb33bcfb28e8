"""The output folder: whose it is, what its last commit holds, and how the next one is made."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

import msgspec
import polars as pl

from scorewatch.errors import StoreError
from scorewatch.results.files import FileSet, StoredFile, builds_on
from scorewatch.results.manifest import FORMAT, Manifest, copied_manifest, latest_manifest
from scorewatch.results.migrations import migrate
from scorewatch.results.tables import PUBLIC, TABLES
from scorewatch.storage import UnconfirmedCommit, open_folder
from scorewatch.storage.folder import MANIFEST, MARKER, Folder

GRACE_COMMITS = 2  # how long a replaced file stays for readers that are still open
OUR_FILE = re.compile(r"data/\w+/\d{8}-[0-9a-f]{12}\.parquet")
HARMLESS = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "lost+found/"}


class Store:
    """The last commit of an output folder. Changes to its `file_set` are private until `commit`."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        with _as_store_error("read", folder):
            found, self._token = latest_manifest(folder)
            if found is None and self._sizes():
                found, self._token = latest_manifest(folder)  # a first run may have started just now
                if found is None:
                    raise _without_manifest(folder, "holds results but no manifest")
        self._is_new, self._manifest = found is None, found or Manifest(FORMAT)
        self.file_set = FileSet(folder, self._manifest.generation, list(self._manifest.files))
        self.damaged: list[StoredFile] = []  # missing or of the wrong size; known only to a writer

    @classmethod
    def existing(cls, location: str) -> "Store":
        """For a command that has nothing to say of an empty store."""
        store = cls(open_folder(location))
        if not store.file_set.generation:
            raise StoreError(f"There are no results in {location}. Make them with `scorewatch run`, or name --output.")
        return store

    @classmethod
    @contextlib.contextmanager
    def for_writing(cls, location: str) -> Iterator["Store"]:
        """The store, made if need be, with other writers kept out where the storage can do that."""
        folder = open_folder(location)
        with _as_store_error("write", folder):
            _claim(folder)
            with folder.exclusive() as alone:
                store = cls(folder)._started()
                try:
                    store._check_and_sweep(alone)
                    yield store
                except UnconfirmedCommit:
                    raise  # it may have arrived, so it must not be called dropped
                except (OSError, StoreError) as error:
                    latest = cls(folder)
                    if alone:
                        latest._check_and_sweep(alone)  # on a full disk, give back what this run took
                    elif latest.file_set.generation > store.file_set.generation:
                        raise StoreError(
                            f"Another job committed to {folder.name()} first, so this one's work is dropped. Run again."
                        ) from error
                    raise

    def _started(self) -> "Store":
        """A manifest comes before any other file, so files without one are never a killed run's to sweep away."""
        if not self._is_new:
            return self
        try:
            self.folder.publish(msgspec.json.encode(self._manifest), None, 0, {})
        except OSError:
            if not self.folder.manifest():  # or else another first run was quicker
                raise
        return Store(self.folder)

    @cached_property
    def _migrated(self) -> dict[str, pl.DataFrame]:
        return migrate(self.file_set.read, self._manifest)

    def read(self, table: str) -> pl.DataFrame:
        """A table that belongs to no one model, as today's format has it."""
        return self._migrated[table] if table in self._migrated else self.file_set.read(table)

    def replace(self, table: str, rows: pl.DataFrame) -> None:
        """Replace such a table."""
        self._migrated.pop(table, None)
        self.file_set.replace(table, rows)

    def swap(self, files_of: Mapping[str, list[StoredFile]]) -> None:
        """Replace all the files of some models."""
        others = [file for file in self.file_set.files if file.model not in files_of]
        own = [file for model, files in files_of.items() for file in files if file.model == model]
        self.file_set.files = others + own

    def commit(self) -> None:
        """Make every change visible at once."""
        file_set, generation = self.file_set, self._manifest.generation + 1
        for table, rows in list(self._migrated.items()):
            self.replace(table, rows)
        columns = {table: list(TABLES[table].columns) for table in PUBLIC}
        for table in PUBLIC:
            # Other engines read a table's folder whole, so it needs a file, and the same columns in each.
            if self._manifest.columns.get(table) != columns[table]:
                file_set.rewrite_outdated(table)
            if not file_set.find(table):
                file_set.write(table, TABLES[table].frame())
        live = {file.path for file in file_set.files}
        retired = {path: when for path, when in self._manifest.retired.items() if generation - when < GRACE_COMMITS}
        retired |= {file.path: generation for file in self._manifest.files if file.path not in live}
        manifest = Manifest(FORMAT, generation, list(file_set.files), retired, columns)
        visible = {file.path.removeprefix("data/"): file.path for file in file_set.files if file.table in PUBLIC}
        self._token = self.folder.publish(msgspec.json.encode(manifest), self._token, generation, visible)
        self._manifest, file_set.generation = manifest, generation
        self.folder.delete(entry.path for entry in self.folder.entries(copied_manifest(self.folder)))
        self._sweep(self._sizes(), alone=False)

    def _sizes(self) -> dict[str, int]:
        return {entry.path: entry.size for entry in self.folder.entries("data") if OUR_FILE.fullmatch(entry.path)}

    def _check_and_sweep(self, alone: bool) -> None:
        sizes = self._sizes()
        if any(builds_on(path) > self._manifest.generation for path in sizes):
            raise _without_manifest(self.folder, "holds results that are newer than its manifest")
        self.damaged = [file for file in self._manifest.files if sizes.get(file.path) != file.size]
        if not self.damaged:
            self._sweep(sizes, alone)

    def _sweep(self, found: dict[str, int], alone: bool) -> None:
        """A file made for an earlier commit that is not in this one can never be committed, whoever wrote it.

        One made for the next commit may be another job's, unless we are `alone`.
        """
        wanted = {file.path for file in self._manifest.files} | set(self._manifest.retired)
        made_before = self._manifest.generation + 1 if alone else self._manifest.generation
        self.folder.delete([path for path in found.keys() - wanted if builds_on(path) < made_before])


def _without_manifest(folder: Folder, problem: str) -> StoreError:
    return StoreError(
        f"{folder.name()} {problem}, so it is left as it is. If `current` is missing, or the store was copied only in "
        f"part, copy the newest {MANIFEST} (from `generations`, the original or a backup) to {folder.name(MANIFEST)}. "
        "To start anew, name another output."
    )


def _claim(folder: Folder) -> None:
    if any(folder.entries(MARKER)):
        return
    foreign = next((entry for entry in folder.entries(enter=lambda _: False) if entry.path not in HARMLESS), None)
    if foreign is None:
        folder.write(MARKER, b"This folder holds results that scorewatch wrote and manages.\n")
    elif not any(folder.entries(MARKER)):  # another first run may have just claimed it
        raise StoreError(
            f"The output folder {folder.name()} holds files that scorewatch did not write, such as "
            f"{folder.name(foreign.path)}. Choose a new or empty folder."
        )


@contextlib.contextmanager
def _as_store_error(action: str, folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot {action} the results in {folder.name()}: {error}. The last commit stands.") from error
