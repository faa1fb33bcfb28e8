"""A data file of a Delta or Iceberg table, read as the table's current schema and deletes say."""

from __future__ import annotations

import datetime as dt
import uuid
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct, field

from scorewatch.arrays import Array
from scorewatch.errors import InputError
from scorewatch.inputs import values
from scorewatch.inputs.parquet import Finisher, ParquetSource
from scorewatch.inputs.sources import Wanted

FIELD_ID = b"PARQUET:field_id"
Deleted = Callable[[], Array]  # reads the positions of some deleted rows. It is sent to workers


class Column(Struct, frozen=True):
    """A column of a table's schema, or a part of a nested one, and how to find it in files of any age."""

    name: str
    type: Any  # Arrow's
    field_id: int | None = None
    stored_as: tuple[str, ...] = ()  # its names in files that have no field ids
    parts: tuple[Column, ...] = ()
    default: Any = None  # its value in files from before it was added

    def place_among(self, fields: Sequence[Any]) -> int | None:
        ids = [(stored.metadata or {}).get(FIELD_ID) for stored in fields]
        if self.field_id is not None and any(ids):
            own = str(self.field_id).encode()
            return ids.index(own) if own in ids else None
        names = {name.casefold() for name in self.stored_as}
        return next((place for place, stored in enumerate(fields) if stored.name.casefold() in names), None)

    def conformed(self, stored: Any) -> Any:
        """A file's array with the table's names and types. Arrow's own cast would match a struct's fields by name."""
        kind = stored.type
        if pa.types.is_struct(kind) and self.parts:
            children = []
            for part in self.parts:
                if (place := part.place_among(kind.fields)) is None:
                    children.append(part.repeated(part.default, len(stored)))
                else:
                    children.append(part.conformed(stored.field(place)))
            return pa.StructArray.from_arrays(children, [part.name for part in self.parts], mask=stored.is_null())
        if pa.types.is_map(kind) and self.parts:
            entries = [part.conformed(stored.values.field(place)) for place, part in enumerate(self.parts)]
            kind = pa.map_(entries[0].type, entries[1].type)
            return _with_values(
                stored, kind, pa.StructArray.from_arrays(entries, fields=[kind.key_field, kind.item_field])
            )
        if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and self.parts:
            items = self.parts[0].conformed(stored.values)
            return _with_values(stored, (pa.list_ if pa.types.is_list(kind) else pa.large_list)(items.type), items)
        return stored if kind == self.type or pa.types.is_dictionary(kind) else stored.cast(self.type, safe=False)

    def repeated(self, value: object, rows: int) -> Any:
        return pa.nulls(rows, self.type) if value is None else pa.repeat(pa.scalar(value, self.type), rows)


def _with_values(lists: Any, kind: Any, items: Any) -> Any:
    validity_and_offsets = lists.buffers()[:2]
    return pa.Array.from_buffers(kind, len(lists), validity_and_offsets, offset=lists.offset, children=[items])


class TableSchema(Struct, frozen=True):
    """A table's current columns."""

    columns: dict[str, Column]
    digest: str  # of all that says which stored column has which name


class TableFile(ParquetSource, kw_only=True):
    """One Parquet file of a table's current snapshot."""

    in_table: bool = True
    schema: TableSchema
    partition: dict[str, Any] = field(default_factory=dict)  # columns whose one value the log gives
    deleted: tuple[Deleted, ...] = ()

    def columns(self) -> list[str]:
        return list(self.schema.columns)

    def is_ours(self) -> bool:
        return False

    def _has_rows(self, footer: Any) -> bool:
        return bool(footer.num_rows)

    def _request(self, wanted: Wanted) -> object:
        return tuple(wanted.items()), self.schema.digest, tuple(self.partition)

    def _asked(self, wanted: Wanted) -> dict[str, Column]:
        return {want: self.schema.columns[name] for want, name in self.located(wanted, self.columns()).items()}

    def _stored_names(self, wanted: Wanted, schema: Any) -> dict[str, str]:
        fields = list(schema)
        if all(column.place_among(fields) is None for column in self.schema.columns.values()):
            raise InputError(f"{self.name}: has none of the table's columns, by field id or by name. Write it again.")
        asked = {want: column for want, column in self._asked(wanted).items() if column.name not in self.partition}
        places = {want: column.place_among(fields) for want, column in asked.items()}
        return {want: fields[place].name for want, place in places.items() if place is not None}

    def _conformed(self, table: Any, wanted: Wanted) -> Any:
        for want, column in self._asked(wanted).items():
            if column.name in self.partition:
                continue
            if want not in table.column_names:
                table = table.append_column(want, column.repeated(column.default, table.num_rows))
            elif column.parts or table[want].type != column.type:
                chunks = [column.conformed(chunk) for chunk in table[want].chunks]
                table = table.set_column(table.column_names.index(want), want, pa.chunked_array(chunks))
        return table

    def _finisher(self, wanted: Wanted, found: dict[str, str], footer: Any) -> Finisher | None:
        """Partition values that are text, or the date, reach the rows as `keys`. The others become typed columns."""
        constants = {}
        for want, name in self.located(wanted, list(self.partition)).items():
            column = self.schema.columns[name]
            is_key = pa.types.is_string(column.type) or name.casefold() == self.expected.date.casefold()
            if want not in found and not (is_key and name.casefold() in self.keys):
                constants[want] = column
        return partial(self._finished, constants, self._deleted_rows()) if constants or self.deleted else None

    def _deleted_rows(self) -> Array:
        try:
            return np.unique(np.concatenate([read() for read in self.deleted])) if self.deleted else np.zeros(0, int)
        except (OSError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{self.name}: the list of its deleted rows cannot be read ({error}). Restore that file."
            ) from error

    def _finished(self, constants: dict[str, Column], deleted: Array, table: Any, first_row: int) -> Any:
        for want, column in constants.items():
            table = table.append_column(want, column.repeated(self.partition[column.name], table.num_rows))
        start, end = np.searchsorted(deleted, [first_row, first_row + table.num_rows])
        if start == end:
            return table
        if not table.num_columns:
            return table.slice(0, table.num_rows - (end - start))
        kept = np.ones(table.num_rows, bool)
        kept[deleted[start:end] - first_row] = False
        return table.filter(pl.Series(kept).to_arrow())


def keys_of(partition: dict[str, Any]) -> dict[str, str | None]:
    """Partition values as the text that folders would hold. An instant is no key, as its date depends on the zone."""
    return {name.casefold(): _spelt(value) for name, value in partition.items() if not isinstance(value, dt.datetime)}


@lru_cache(maxsize=4096, typed=True)
def _spelt(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value and normalize("NFC", value)
    text: str | None = values.spelt(pl.Series([str(value) if isinstance(value, uuid.UUID) else value]))[0]
    return text
