"""An Iceberg table's schema and partition values, in Arrow's terms.

PyIceberg has a converter of its own, but importing it loads pandas, which takes longer than most tables do to read.
"""

import datetime as dt
from typing import Any

import pyarrow as pa
from pyiceberg import types
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import index_name_by_id
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform

from scorewatch.config.settings import digest
from scorewatch.inputs.table_files import Column, TableSchema

# By Iceberg's names. Any other type, such as a geometry, is stored as bytes.
ARROW_TYPES = {
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "uuid": pa.uuid(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "unknown": pa.null(),
}
EPOCH = dt.datetime(1970, 1, 1)


def schema_of(metadata: TableMetadata) -> TableSchema:
    """The table's current columns, and how to find each in its data files."""
    mapping = metadata.name_mapping()
    old_names = _names_by_id(mapping.root if mapping else [])
    columns = {field.name: _column(field, old_names) for field in metadata.schema().fields}
    return TableSchema(columns, digest(metadata.schema().model_dump_json(), old_names))


def _names_by_id(mapping: list[MappedField]) -> dict[int, list[str]]:
    """Files that were added to the table as they were have no field ids, and the mapping gives their names."""
    names: dict[int, list[str]] = {}
    for field in mapping:
        names |= {field.field_id or 0: field.names} | _names_by_id(field.fields)
    return names


def _column(field: types.NestedField, old_names: dict[int, list[str]]) -> Column:
    kind = field.field_type
    parts: tuple[Column, ...] = ()
    if isinstance(kind, types.StructType):
        parts = tuple(_column(part, old_names) for part in kind.fields)
        arrow = pa.struct([(part.name, part.type) for part in parts])
    elif isinstance(kind, types.ListType):
        parts = (_column(kind.element_field, old_names),)
        arrow = pa.list_(parts[0].type)
    elif isinstance(kind, types.MapType):
        parts = (_column(kind.key_field, old_names), _column(kind.value_field, old_names))
        arrow = pa.map_(parts[0].type, parts[1].type)
    elif isinstance(kind, types.DecimalType):
        arrow = pa.decimal128(kind.precision, kind.scale)
    else:
        arrow = ARROW_TYPES.get(str(kind), pa.binary())
    stored_as = tuple(old_names.get(field.field_id, ()))
    return Column(field.name, arrow, field.field_id, stored_as, parts, field.initial_default)


def renames(metadata: TableMetadata) -> str:
    """A digest of the changes to the schema that give an unchanged file another meaning. Adding a column is none."""
    now = index_name_by_id(metadata.schema())
    earlier = {pair for schema in metadata.schemas for pair in index_name_by_id(schema).items()}
    changed = sorted({(number, now.get(number, "")) for number, name in earlier if now.get(number) != name})
    defaults = [
        (field.name, str(field.initial_default))
        for field in metadata.schema().fields
        if field.initial_default is not None
    ]
    return digest(changed, defaults)


def identity_fields(metadata: TableMetadata, spec: PartitionSpec) -> dict[int, types.NestedField]:
    """The columns whose own values partition some files, by their place in those files' partition records."""
    columns = {field.field_id: field for field in metadata.schema().fields}
    return {
        place: columns[field.source_id]
        for place, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform) and field.source_id in columns
    }


def value_of(field: types.NestedField, stored: Any) -> object:
    """A partition value. Manifests count dates and times from 1970."""
    kind = str(field.field_type)
    if stored is not None and kind == "date":
        return EPOCH.date() + dt.timedelta(stored)
    if stored is not None and kind.startswith("timestamp"):
        return EPOCH + dt.timedelta(microseconds=stored // 1000 if kind.endswith("_ns") else stored)
    return stored
