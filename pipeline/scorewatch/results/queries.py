"""Run a user's SQL so that it can read anything and write no file."""

import re

import duckdb
import polars as pl

from scorewatch.errors import ScorewatchError, UsageError

_KINDS = duckdb.StatementType
# What these change lives in the connection's memory.
HARMLESS = {
    *(_KINDS.SELECT, _KINDS.MULTI, _KINDS.CREATE, _KINDS.CREATE_FUNC, _KINDS.DROP),
    *(_KINDS.INSERT, _KINDS.UPDATE, _KINDS.DELETE, _KINDS.TRANSACTION),
}
FOREIGN_TO_POLARS = re.compile(r"INTERVAL|UNION\(|\bBIT\b|BIGNUM|VARIANT|TIME WITH|GEOMETRY")


def locked(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Several settings name a file to write, such as a log or a profile."""
    return connection.execute("set lock_configuration = true")


def answer(connection: duckdb.DuckDBPyConnection, script: str) -> pl.DataFrame | None:
    """The last statement's rows, if it has any."""
    try:
        statements = connection.extract_statements(script)
        for statement in statements:
            _refuse_writes(connection, statement)
        result = None
        for statement in statements:
            result = connection.sql(statement.query.strip())
        if result is None:
            return None
        if any(FOREIGN_TO_POLARS.search(str(kind)) for kind in result.types):
            names = ('"' + name.replace('"', '""') + '"' for name in result.columns)
            casts = ("::varchar" * bool(FOREIGN_TO_POLARS.search(str(kind))) for kind in result.types)
            result = result.project(
                ", ".join(f"#{place}{cast} as {name}" for place, (cast, name) in enumerate(zip(casts, names), 1))
            )
        rows: pl.DataFrame = result.pl()
        return rows
    except duckdb.IOException as error:
        raise ScorewatchError(str(error)) from error
    except duckdb.Error as error:
        raise UsageError(f"{error}\n`scorewatch sql --list` shows the tables and macros.") from error


def _refuse_writes(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> None:
    text = statement.query
    if statement.type == _KINDS.EXPLAIN:
        # EXPLAIN ANALYZE runs what it explains, so that is what must be harmless.
        words = [text[start:] for start, _ in duckdb.tokenize(text)]
        inner = next((rest for rest in words if not re.match(r"(explain|analy[sz]e)\b", rest, re.IGNORECASE)), "")
        for explained in connection.extract_statements(inner):
            _refuse_writes(connection, explained)
    elif not (statement.type in HARMLESS or re.match(r"\s*set\s+variable\b", text, re.IGNORECASE)):
        raise UsageError(
            f"`scorewatch sql` only reads, so it does not run {statement.type.name}. To save a result, use --out FILE."
        )
