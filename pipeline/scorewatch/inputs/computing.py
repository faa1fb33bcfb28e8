"""Run one expression over a table of its columns, in DuckDB."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from scorewatch.inputs import values
from scorewatch.inputs.syntax import bracketed, connection, first_line, syntax_of

# Polars has no type for these, or none that the checks know, so they are given as their text.
AS_TEXT = re.compile(r"INTERVAL|TIME WITH TIME ZONE|BIT|BIGNUM|UHUGEINT|VARIANT|UNION\(.*")
MOST_TYPINGS = 64  # every choice among six columns


class CannotCompute(Exception):
    """An expression failed. Its argument is DuckDB's reason, which may quote cells."""


class TypesDoNotFit(CannotCompute):
    """It fails for the types of its columns, whatever their values."""


def compute(text: str, columns: Mapping[str, Any], untyped: Collection[str], rows: int, timezone: str) -> Any:
    """An Arrow column with the expression's value in each row. `untyped` columns are text for want of any type."""
    refusal = None
    for typing in itertools.islice(_typings(text, columns, untyped), MOST_TYPINGS):
        table = pa.table({name: _for_duckdb(column) for name, column in typing.items()} or {"_": pa.nulls(rows)})
        try:
            result = connection(timezone).from_arrow(table).project(bracketed(text))
            column = result.to_arrow_table(max(rows, 1))[0]
            if not pa.types.is_floating(column.type) and AS_TEXT.fullmatch(str(result.types[0])):
                column = result.project("#1::varchar").to_arrow_table()[0]
        except duckdb.BinderException as error:
            refusal = refusal or first_line(error)
        except (duckdb.Error, pa.ArrowException, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise CannotCompute(first_line(error)) from None
        else:
            return column
    raise TypesDoNotFit(_stray_cell(text, columns, untyped) or refusal)


def _stray_cell(text: str, columns: Mapping[str, Any], untyped: Collection[str]) -> str | None:
    """One cell that is no number keeps its whole column text, and DuckDB can only say that the types differ."""
    for name in sorted(syntax_of(text).numeric.intersection(untyped)):
        _, unparsed = values.numbers(columns[name])
        if unparsed is not None and unparsed.any():
            return f"column {name!r} holds {columns[name][int(unparsed.argmax())].as_py()!r}, which is not a number"
    return None


def _typings(text: str, columns: Mapping[str, Any], untyped: Collection[str]) -> Iterator[Mapping[str, Any]]:
    """A folder's key or a CSV cell stays text, so that 1.10 is not 1.1, unless the expression uses it as a number.

    The syntax tells most such uses. For the rest, ever more columns are typed until DuckDB accepts them.
    """
    numeric = syntax_of(text).numeric
    evident = {**columns, **{name: _typed(columns[name]) for name in untyped if name in numeric}}
    yield evident
    others = {name: _typed(columns[name]) for name in untyped if name not in numeric}
    others = {name: column for name, column in others.items() if column.type not in values.TEXT_TYPES}
    for count in range(len(others)):
        for chosen in itertools.combinations(others.items(), count + 1):
            yield evident | dict(chosen)


def _typed(text: Any) -> Any:
    """Used as a number, 007 is 7. Text that is no number is left as it was."""
    unpadded = values.series_of(text).str.replace(r"^([-+]?)0+(\d)", "$1$2").to_arrow()
    schema = pa.schema([pa.field("text", unpadded.type, metadata=values.UNTYPED)])
    column = values.typed(pa.Table.from_arrays([unpadded], schema=schema), "text")
    return text if column.type in values.TEXT_TYPES else column


def _for_duckdb(column: Any) -> Any:
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    return column.cast(pa.string()) if pa.types.is_decimal256(column.type) else column
