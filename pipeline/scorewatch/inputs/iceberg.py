"""The current snapshot of an Iceberg table. PyIceberg reads the manifests, and the files are read like any others."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pyiceberg.avro.file import AvroFile
from pyiceberg.manifest import (
    DATA_FILE_TYPE,
    MANIFEST_ENTRY_SCHEMAS,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    read_manifest_list,
)
from pyiceberg.table.delete_file_index import DeleteFileIndex

from scorewatch.config.settings import digest
from scorewatch.errors import InputError, ScorewatchError
from scorewatch.inputs.deleted_rows import listed_positions, stored_vector
from scorewatch.inputs.iceberg_metadata import OpenTable, open_table
from scorewatch.inputs.iceberg_schema import identity_fields, renames, schema_of, value_of
from scorewatch.inputs.sources import Expected, Source
from scorewatch.inputs.table_files import Deleted, TableFile, keys_of
from scorewatch.storage.addresses import plain
from scorewatch.storage.folder import without_secrets

MANIFESTS_AT_ONCE = 8  # each is a request to an object store


class _Unsupported(Exception):
    """The message completes "it has ..."."""


def snapshot(location: str, expected: Expected) -> list[Source]:
    """The files that hold the table's current rows."""
    try:
        return list(_files(open_table(location), expected))
    except _Unsupported as feature:
        raise InputError(f"The Iceberg table {location} has {feature}.") from None
    except ScorewatchError:
        raise
    except Exception as error:  # Each kind of catalog has failures of its own.
        cause = without_secrets(error, "The store")
        raise InputError(f"Cannot read the Iceberg table {location}: {type(error).__name__}: {cause}") from None


def _files(table: OpenTable, expected: Expected) -> Iterator[Source]:
    metadata = table.metadata
    current = metadata.current_snapshot()
    manifests = list(read_manifest_list(table.io.new_input(current.manifest_list))) if current else []
    with ThreadPoolExecutor(MANIFESTS_AT_ONCE) as threads:
        listed = dict(zip(manifests, threads.map(lambda manifest: manifest.fetch_manifest_entry(table.io), manifests)))
    entries = [entry for own in listed.values() for entry in own]
    data = [entry for entry in entries if entry.data_file.content == DataFileContent.DATA]
    _refuse_unsupported(entries, data)
    deletes = _Deletes(table, listed)
    schema, renamed, root = schema_of(metadata), renames(metadata), plain(metadata.location).rstrip("/") + "/"
    identities = {number: identity_fields(metadata, spec) for number, spec in metadata.specs().items()}
    times = {each.snapshot_id: each.timestamp_ms / 1000 for each in metadata.snapshots}
    before_all = min(times.values(), default=0)  # for a file whose own snapshot has expired
    for entry in data:
        file = entry.data_file
        deleted = deletes.of(entry)
        partition = {
            field.name: value_of(field, file.partition[place]) for place, field in identities[file.spec_id].items()
        }
        yield TableFile(
            name=file.file_path,
            path=plain(file.file_path).removeprefix(root),
            real_path=file.file_path,
            size=file.file_size_in_bytes,
            version=digest(file.file_size_in_bytes, sorted(deleted), renamed),
            modified=times.get(entry.snapshot_id or 0, before_all),
            keys=keys_of(partition),
            folder=table.files,
            expected=expected,
            schema=schema,
            partition=partition,
            deleted=tuple(deleted.values()),
        )


def _refuse_unsupported(entries: list[ManifestEntry], data: list[ManifestEntry]) -> None:
    oldest = min((entry.sequence_number or 0 for entry in data), default=None)
    for entry in entries:
        file = entry.data_file
        if file.content == DataFileContent.EQUALITY_DELETES:
            # They apply only to rows from before them, and may stay listed when a compaction has left none.
            if oldest is not None and oldest < (entry.sequence_number or 0):
                raise _Unsupported("equality deletes, which cannot be applied here. Compact it with rewrite_data_files")
        elif file.key_metadata:
            raise _Unsupported("encrypted files. Export its current rows as Parquet")
        elif file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise _Unsupported(f"{file.file_format.name} files. Rewrite them with write.format.default = parquet")


class _Deletes:
    """The position delete files and deletion vectors of a snapshot."""

    def __init__(self, table: OpenTable, listed: dict[ManifestFile, list[ManifestEntry]]) -> None:
        self._files, self._lists = table.files, DeleteFileIndex()
        self._vectors: dict[str, tuple[str, int, int]] = {}
        for manifest, entries in listed.items():
            for entry in entries:
                file = entry.data_file
                if file.content == DataFileContent.POSITION_DELETES and file.file_format == FileFormat.PARQUET:
                    self._lists.add_delete_file(entry, file.partition)
            if any(entry.data_file.file_format == FileFormat.PUFFIN for entry in entries):
                self._vectors |= _vectors_in(manifest, table)

    def of(self, entry: ManifestEntry) -> dict[str, Deleted]:
        """What deletes rows of a data file, each under a name that changes when it does."""
        file = entry.data_file
        if vector := self._vectors.get(file.file_path):  # It includes all earlier deletes.
            path, offset, _ = vector
            return {f"{path.rpartition('/')[2]}@{offset}": partial(stored_vector, self._files, *vector)}
        return {
            own.file_path.rpartition("/")[2]: partial(
                listed_positions, self._files, own.file_path, own.file_size_in_bytes, file.file_path
            )
            for own in self._lists.for_data_file(entry.sequence_number or 0, file, file.partition)
        }


def _vectors_in(manifest: ManifestFile, table: OpenTable) -> dict[str, tuple[str, int, int]]:
    """For each data file, its vector's file, offset and the size of that file.

    PyIceberg reads every manifest as of version 2 of the format, which lacks these fields.
    """
    names = [field.name for field in DATA_FILE_TYPE[3].fields]
    vectors = {}
    with AvroFile[ManifestEntry](
        table.io.new_input(manifest.manifest_path), MANIFEST_ENTRY_SCHEMAS[3], {-1: ManifestEntry}
    ) as entries:
        for entry in entries:
            file = {name: entry.data_file[place] for place, name in enumerate(names)}
            if entry.status != ManifestEntryStatus.DELETED and file["content_offset"] is not None:
                vectors[file["referenced_data_file"]] = (
                    file["file_path"],
                    file["content_offset"],
                    file["file_size_in_bytes"],
                )
    return vectors
