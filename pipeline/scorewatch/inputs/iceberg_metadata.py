"""Find an Iceberg table's current metadata: in a catalog, in a named file, or as far as its folder tells."""

import gzip
import logging
import re
from collections import Counter
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from scorewatch.errors import InputError, UsageError
from scorewatch.inputs.formats import CATALOG_SCHEME, ICEBERG_METADATA
from scorewatch.storage import ancestors, open_folder
from scorewatch.storage.addresses import Addresses
from scorewatch.storage.folder import Entry, Files, Folder

log = logging.getLogger(__name__)
# A table with no catalog commits by taking the name v7.metadata.json. Catalogs write 00007-UUID.metadata.json.
NUMBERED = re.compile(r"metadata/v?(\d+)(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?")
GZIP_MAGIC = b"\x1f\x8b"


class OpenTable(NamedTuple):
    """A table's metadata, and the way to the files that it names."""

    metadata: TableMetadata
    files: Files
    io: FileIO  # the same, as PyIceberg takes it


def open_table(location: str) -> OpenTable:
    """An Iceberg table's current metadata, from a catalog, a metadata file or its folder."""
    if location.startswith(CATALOG_SCHEME):
        return _in_catalog(location)
    root = open_folder(location)
    if ICEBERG_METADATA.search(location):
        metadata = _metadata(root, "")
        (home, _), *above = ancestors(location)
        files = Addresses(above[0][0], metadata.location) if home.name().endswith("/metadata") else Addresses(root)
    else:
        metadata = _current(root)
        files = Addresses(root, metadata.location)
    return OpenTable(metadata, files, _OurIO(files))


def _in_catalog(location: str) -> OpenTable:
    from pyiceberg.catalog import load_catalog

    catalog, _, name = location.removeprefix(CATALOG_SCHEME).rstrip("/").partition("/")
    if not (catalog and name):
        raise UsageError(f"A table in a catalog is {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE, not {location}.")
    table = load_catalog(catalog).load_table(name)
    return OpenTable(table.metadata, _CatalogFiles(table.io), table.io)


def _metadata(folder: Folder, path: str) -> TableMetadata:
    with folder.open(path, 0) as file:
        content = file.read()
    return TableMetadataUtil.parse_raw(
        (gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content).decode()
    )


def _current(root: Folder) -> TableMetadata:
    """The metadata file with the highest number, unless another could as well be current."""
    listed = list(root.entries("metadata"))
    numbers = {entry: int(name[1]) for entry in listed if (name := NUMBERED.fullmatch(entry.path))}
    if not numbers:
        raise _in_doubt(root, "it has no numbered metadata file")
    newest = max(numbers, key=numbers.__getitem__)
    metadata = _metadata(root, newest.path)
    lineage = {_name(newest.path), *(_name(earlier.metadata_file) for earlier in metadata.metadata_log)}
    strangers = [entry for entry in numbers if _name(entry.path) not in lineage]
    repeated = Counter(numbers.values())
    # A failed commit repeats a number. A table that was made again in the same place starts from zero.
    suspects = {entry for entry in strangers if repeated[numbers[entry]] > 1 or entry.modified > newest.modified}
    for rival in suspects:
        if numbers[rival] == numbers[newest] or _metadata(root, rival.path).last_updated_ms > metadata.last_updated_ms:
            raise _in_doubt(root, f"either {_name(newest.path)} or {_name(rival.path)} could be current")
    if not _name(newest.path).startswith("v"):
        _check_hint(root, listed, newest)
    return metadata


def _check_hint(root: Folder, listed: list[Entry], newest: Entry) -> None:
    """Only a catalog knows whether its newest file was committed, though some writers leave a hint."""
    name = _name(newest.path)
    hint = next((entry for entry in listed if entry.path == "metadata/version-hint.text"), None)
    if not hint:
        log.info("%s is read as of its newest metadata file, %s. No catalog was asked.", root.name(), name)
        return
    with root.open(hint.path, hint.size) as file:
        hinted = _name(file.read().decode(errors="replace").strip())
    if not (
        name.startswith(hinted) or (hinted.isdecimal() and name.partition("-")[0].lstrip("0") == hinted.lstrip("0"))
    ):
        raise _in_doubt(root, f"version-hint.text does not name the newest metadata file, {name}")


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _in_doubt(root: Folder, reason: str) -> InputError:
    return InputError(
        f"The current snapshot of the Iceberg table in {root.name()} is in doubt: {reason}. "
        f"Give the right metadata file as the input, or the table as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE."
    )


class _CatalogFiles(NamedTuple):
    """A catalog's files are read with its own settings, which may include credentials that it hands out."""

    io: FileIO

    def open(self, path: str, size: int) -> Any:
        file = self.io.new_input(path).open()
        return file if isinstance(file, pa.NativeFile) else pa.PythonFile(file, "r")


class _OurIO(FileIO):
    """Lets PyIceberg read manifests with our credentials. It cannot write."""

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files = files

    def new_input(self, location: str) -> InputFile:
        return _OurFile(location, self._files)

    def new_output(self, location: str) -> OutputFile:
        raise PermissionError(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise PermissionError(location)


class _OurFile(InputFile):
    def __init__(self, location: str, files: Files) -> None:
        super().__init__(location)
        self._files = files

    def open(self, seekable: bool = True) -> Any:
        return self._files.open(self.location, 0)  # With no size to go by, it is fetched whole.

    def __len__(self) -> int:
        with self.open() as file:
            return int(file.size())

    def exists(self) -> bool:
        return True  # Opening it will tell.
