"""The current snapshot of a Delta Lake table. `deltalake` replays the log, and the files are read like any others."""

import base64
import re
import uuid
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from scorewatch.config.settings import digest
from scorewatch.errors import InputError
from scorewatch.inputs import deleted_rows
from scorewatch.inputs.sources import Expected, Source
from scorewatch.inputs.table_files import Column, Deleted, TableFile, TableSchema, keys_of
from scorewatch.storage import open_folder
from scorewatch.storage.addresses import Addresses, is_absolute
from scorewatch.storage.folder import without_secrets

READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
# The log writes bytes in Z85, which is Python's base 85 with another alphabet.
Z85_TO_BASE85 = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
Z85_UUID_LENGTH = 20


def snapshot(location: str, expected: Expected) -> list[Source]:
    """The files that hold the table's current rows."""
    folder = open_folder(location)
    try:
        address, settings = folder.for_other_clients()
        table = DeltaTable(address, storage_options=settings)
        if unknown := sorted(set(table.protocol().reader_features or ()) - READER_FEATURES):
            raise DeltaError(f"it needs the reader feature {', '.join(unknown)}")
        schema = _schema(table)
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()  # `pa.table` imports pandas.
    except Exception as error:  # deltalake raises plain `Exception`s too.
        cause = re.sub(r"\x1b\[[\d;]*m", "", without_secrets(error, "The store"))
        raise InputError(
            f"Cannot read the Delta table in {location}: {cause}. Mend it, or export its current rows as Parquet."
        ) from None
    # A mapped column can be renamed, or dropped and added again, with no change to any file.
    is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    logical = {column.stored_as[0]: name for name, column in schema.columns.items()} if is_mapped else {}
    files = Addresses(folder)
    used = [
        name
        for name in ("path", "size_bytes", "modification_time", "partition", "deletion_vector")
        if name in actions.column_names
    ]
    sources: list[Source] = []
    for action in actions.select(used).to_pylist():
        path, vector = unquote(action["path"]), action.get("deletion_vector")
        partition = {logical.get(name, name): value for name, value in (action.get("partition") or {}).items()}
        sources.append(
            TableFile(
                name=path if is_absolute(path) else folder.name(path),
                path=path,
                real_path=path,
                size=action["size_bytes"],
                version=digest(action["size_bytes"], action["modification_time"], vector, is_mapped and schema.digest),
                modified=action["modification_time"] / 1000,
                keys=keys_of(partition),
                folder=files,
                expected=expected,
                schema=schema,
                partition=partition,
                deleted=(_deleted(files, vector),) if vector else (),
            )
        )
    return sources


def _schema(table: DeltaTable) -> TableSchema:
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    fields = pa.schema(table.schema().to_arrow())
    return TableSchema({field.name: _column(field, mode) for field in fields}, digest(mode, table.schema().to_json()))


def _column(field: Any, mode: str) -> Column:
    kind, notes = field.type, field.metadata or {}
    if pa.types.is_map(kind):
        parts = [kind.key_field, kind.item_field]
    else:
        parts = [kind.field(place) for place in range(kind.num_fields)]
    stored_as = notes.get(b"delta.columnMapping.physicalName", b"").decode() if mode != "none" else ""
    field_id = notes.get(b"delta.columnMapping.id") if mode == "id" else None
    return Column(
        field.name,
        kind,
        int(field_id) if field_id else None,
        (stored_as or field.name,),
        tuple(_column(part, mode) for part in parts),
    )


def _deleted(files: Addresses, vector: dict[str, Any]) -> Deleted:
    """A vector is inline (i), at an address (p), or in a file of the table that is named by a UUID (u)."""
    kind, text, size = vector["storageType"], vector["pathOrInlineDv"], vector["sizeInBytes"]
    if kind == "i":
        return partial(deleted_rows.positions_in, _from_z85(text)[:size])
    if kind == "u":
        prefix, name = text[:-Z85_UUID_LENGTH], uuid.UUID(bytes=_from_z85(text[-Z85_UUID_LENGTH:]))
        path = f"{prefix}/deletion_vector_{name}.bin".removeprefix("/")
    else:
        path = unquote(text)
    offset = vector["offset"] or 0
    # The log does not give the file's size, but it is at least this.
    return partial(deleted_rows.stored_vector, files, path, offset, offset + size + 2 * deleted_rows.WORD.size)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(Z85_TO_BASE85))
