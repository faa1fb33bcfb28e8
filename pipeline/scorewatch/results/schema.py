"""How a stored table is declared, and how a frame is held to that."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa
from msgspec import Struct

Columns = dict[str, tuple[pl.DataType, str]]  # each one's type and meaning
TEXT, COUNT, NUMBER, DATE, FLAG = pl.String(), pl.Int64(), pl.Float64(), pl.Date(), pl.Boolean()
TIME, SMALL_COUNT, SHORT_HASH, SHORT_NUMBER = pl.Datetime("us"), pl.Int16(), pl.Int32(), pl.Float32()


class Table(Struct, frozen=True, dict=True):
    """What a stored table's rows are, and its columns."""

    meaning: str
    columns: Columns
    never_null: tuple[str, ...] = ()  # saying so makes a long table quicker to write

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    def frame(self, records: Sequence[dict[str, Any]] = ()) -> pl.DataFrame:
        return pl.DataFrame(records, schema=self.schema) if records else self._empty.clone()

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The declared columns in their order and types. Text may stay an Enum, which is quicker to copy and to write.

        A frame that lacks one is a fault of ours, which would otherwise be stored as a column of nulls.
        """
        given = frame.schema
        if missing := [name for name in self.columns if name not in given]:
            raise ValueError(f"The rows lack the declared column(s) {missing}. The table is: {self.meaning}")
        casts = {
            name: dtype
            for name, dtype in self.schema.items()
            if given[name] != dtype and not (dtype == TEXT and given[name] in (pl.Enum, pl.Categorical))
        }
        declared = frame[list(self.columns)]
        return declared.cast(pl.Schema(casts)) if casts else declared

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The same, for rows that are known to lack some columns. Those become null."""
        return self.checked(frame.with_columns(**{name: None for name in self.columns if name not in frame.columns}))

    def arrow(self, frame: pl.DataFrame) -> Any:
        """The checked rows as Parquet's writer takes them."""
        table = self.checked(frame).to_arrow(compat_level=pl.CompatLevel.oldest())
        fields = (field.with_nullable(field.name not in self.never_null) for field in table.schema)
        return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
