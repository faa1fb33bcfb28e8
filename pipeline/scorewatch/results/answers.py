"""A DuckDB result as a Polars frame. A column that Polars or Python cannot hold becomes DuckDB's text for it."""

import re

import duckdb
import polars as pl

FOREIGN_TYPES = re.compile(
    r"INTERVAL|UNION\(|\bBIT\b|BIGNUM|VARIANT|TIME WITH|GEOMETRY|UHUGEINT|(STRUCT|TUPLE)(?!\([^)])"
)
WIDER_TYPES = re.compile(r"DATE|TIME")  # DuckDB's range of these is the wider
# The text of a date outside the years 1 to 9999, and of the end of a day.
OUT_OF_RANGE = r"infinity|\d{5}-\d\d-\d\d|\(BC\)|24:00:00"


def frame_of(connection: duckdb.DuckDBPyConnection, result: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """The rows of `result`, whose query runs once."""
    kinds = dict(enumerate(map(str, result.types), 1))
    result = _with_text(result, [place for place, kind in kinds.items() if FOREIGN_TYPES.search(kind)])
    wider = [place for place, kind in kinds.items() if WIDER_TYPES.search(kind)]
    if wider:
        result = connection.from_arrow(result.to_arrow_table())
        result = _with_text(result, [place for place in wider if _is_out_of_range(result, place)])
    frame: pl.DataFrame = result.pl()
    return frame


def _is_out_of_range(result: duckdb.DuckDBPyRelation, place: int) -> bool:
    values = result.project(f"#{place} as value")
    if not re.search(r"[\[(]", str(values.types[0])):  # Of plain values, only the extremes need a look.
        values = values.aggregate("[min(value), max(value)] as value")
    [(found,)] = values.aggregate(f"bool_or(regexp_matches(value::varchar, '{OUT_OF_RANGE}'))").fetchall()
    return bool(found)


def _with_text(result: duckdb.DuckDBPyRelation, places: list[int]) -> duckdb.DuckDBPyRelation:
    """Columns go by their place, from 1, because a result may repeat a name."""
    if not places:
        return result
    columns = []
    for place, name in enumerate(result.columns, 1):
        cast = "::varchar" if place in places else ""
        columns.append(duckdb.SQLExpression(f"#{place}{cast}").alias(name))
    return result.project(*columns)
