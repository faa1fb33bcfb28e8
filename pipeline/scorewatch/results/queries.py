"""Run a user's SQL so that it can read anything and write no file."""

import re
from collections.abc import Iterator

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
            result = _relation(connection, _bare(statement.query))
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


def _relation(connection: duckdb.DuckDBPyConnection, statement: str) -> duckdb.DuckDBPyRelation | None:
    try:
        return connection.sql(statement)
    except (duckdb.BinderException, duckdb.CatalogException):
        connection.execute(statement)  # fails alike, and points at the place in the query
        raise


def _tails(text: str, first: bytes = b"") -> Iterator[str]:
    """The text from each token that starts with `first` on."""
    encoded = text.encode()
    return (encoded[start:].decode() for start, _ in duckdb.tokenize(text) if encoded.startswith(first, start))


def _bare(statement: str) -> str:
    """Without its semicolon, after which DuckDB takes a comment for an error."""
    end = next(_tails(statement, b";"), "")
    return statement.removesuffix(end).strip()


def _refuse_writes(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> None:
    text = statement.query
    if statement.type == _KINDS.EXPLAIN:
        # EXPLAIN ANALYZE runs what it explains, so that is what must be harmless.
        inner = next(
            (rest for rest in _tails(text) if not re.match(r"(explain|analy[sz]e)\b", rest, re.IGNORECASE)), ""
        )
        for explained in connection.extract_statements(inner):
            _refuse_writes(connection, explained)
    elif not (statement.type in HARMLESS or re.match(r"\s*set\s+variable\b", text, re.IGNORECASE)):
        raise UsageError(
            f"`scorewatch sql` only reads, so it does not run {statement.type.name}. To save a result, use --out FILE."
        )
