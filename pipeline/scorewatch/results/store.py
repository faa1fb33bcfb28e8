"""The output folder: whose it is, what its last commit holds, and how the next one is made."""

import contextlib
import re
from collections.abc import Iterator

import msgspec

from scorewatch.errors import StoreError
from scorewatch.results.files import FileSet, StoredFile
from scorewatch.results.tables import PUBLIC, TABLES
from scorewatch.storage import open_folder
from scorewatch.storage.folder import MARKER, Folder

FORMAT = 2  # 1 differs only in that its files of ids have no stored keys
GRACE_COMMITS = 2  # how long a replaced file stays for readers that are still open
OUR_FILE = re.compile(r"data/\w+/(\d{8})-[0-9a-f]{12}\.parquet")
HARMLESS = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "lost+found/"}


class Format(msgspec.Struct):
    format: int


class Manifest(Format):
    generation: int = 0
    files: list[StoredFile] = msgspec.field(default_factory=list)
    retired: dict[str, int] = msgspec.field(default_factory=dict)  # path -> the commit that dropped it
    marks: dict[str, str] = msgspec.field(default_factory=dict)  # what derived results were last made from


class Store:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        with _as_store_error("read", folder):
            found = folder.manifest()
        self._manifest = _decoded(found[0], folder) if found else Manifest(FORMAT)
        self._token = found[1] if found else None
        self.file_set = FileSet(folder, self._manifest.generation, list(self._manifest.files))
        self.marks = dict(self._manifest.marks)

    @classmethod
    def existing(cls, location: str) -> "Store":
        store = cls(open_folder(location))
        if not store.file_set.generation:
            raise StoreError(f"There are no results in {location}. Make them with `scorewatch run`, or name --output.")
        return store

    @classmethod
    @contextlib.contextmanager
    def for_writing(cls, location: str) -> Iterator["Store"]:
        folder = open_folder(location)
        with _as_store_error("write", folder):
            _claim(folder)
            with folder.exclusive() as alone:
                store = cls(folder)
                store._sweep(alone)
                try:
                    yield store
                except (OSError, StoreError) as error:
                    latest = cls(folder)
                    if alone:
                        latest._sweep(alone)  # on a full disk, give back what this run took
                    elif latest.file_set.generation > store.file_set.generation:
                        raise StoreError(
                            f"Another job committed to {folder.name()} first, so this one's work is dropped. Run again."
                        ) from error
                    raise

    def swap(self, model: str, files: list[StoredFile]) -> None:
        self.file_set.files = [file for file in self.file_set.files if file.model != model]
        self.file_set.files += [file for file in files if file.model == model]

    def commit(self) -> None:
        file_set, generation = self.file_set, self._manifest.generation + 1
        # An empty file keeps an empty table readable by any engine.
        for table in set(PUBLIC) - {file.table for file in file_set.files}:
            file_set.write(table, TABLES[table].arrow({}))
        live = {file.path for file in file_set.files}
        retired = {path: when for path, when in self._manifest.retired.items() if generation - when < GRACE_COMMITS}
        retired |= {file.path: generation for file in self._manifest.files if file.path not in live}
        manifest = Manifest(FORMAT, generation, list(file_set.files), retired, dict(self.marks))
        visible = {file.path.removeprefix("data/"): file.path for file in file_set.files if file.table in PUBLIC}
        self._token = self.folder.publish(msgspec.json.encode(manifest), self._token, generation, visible)
        self._manifest, file_set.generation = manifest, generation
        self._sweep()

    def _sweep(self, alone: bool = False) -> None:
        """A file made for an earlier commit that is not in this one can never be committed, whoever wrote it.

        One made for the next commit may be another job's, unless we are `alone`.
        """
        wanted = {file.path for file in self._manifest.files} | set(self._manifest.retired)
        names = (OUR_FILE.fullmatch(entry.path) for entry in self.folder.entries("data"))
        made_before = self._manifest.generation + alone
        self.folder.delete({name[0] for name in names if name and int(name[1]) < made_before} - wanted)


def _decoded(content: bytes, folder: Folder) -> Manifest:
    try:
        if (found := msgspec.json.decode(content, type=Format).format) > FORMAT:
            raise StoreError(
                f"{folder.name()} is in format {found}, newer than this scorewatch knows ({FORMAT}). "
                "Upgrade scorewatch."
            )
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise StoreError(f"The manifest in {folder.name()} is damaged or not ours: {error}") from error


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
