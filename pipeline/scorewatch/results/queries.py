"""Run a user's SQL so that it can read anything and write no file.

A statement's kind does not tell what it does: a SELECT can hold a COPY, or reach a function that writes through
a view or a macro. So DuckDB plans each statement first, and it runs only if every step of the plan just reads.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb
import polars as pl

from scorewatch.errors import ScorewatchError, StoreError, UsageError
from scorewatch.results.answers import frame_of
from scorewatch.results.files import REPAIR
from scorewatch.results.store import OUR_FILE

# What these kinds change lives in the connection's memory. MULTI is a PIVOT that must first find its columns.
HARMLESS_KINDS = {"SELECT", "MULTI", "CREATE", "CREATE_FUNC", "INSERT", "UPDATE", "DELETE", "TRANSACTION"}
# Other forms of these two kinds change settings or delete stored secrets.
HARMLESS_OPENINGS = re.compile(r"set variable|drop (table|view|macro|function|type|sequence|schema|index)\b")
# The steps that a plan may start from. Any that a later DuckDB adds is refused until it is named here.
HARMLESS_SOURCES = re.compile(
    r"\w+_SCAN|(READ|PARQUET|DUCKDB|PRAGMA|ICU|PG|TEST)_\w+|EMPTY_RESULT|TRANSACTION|DROP"
    r"|RANGE|GENERATE_SERIES|REPEAT|REPEAT_ROW|UNNEST|GLOB|SNIFF_CSV|JSON_EACH|JSON_TREE|ST_READ|SUMMARY|QUERY_TABLE"
    r"|CREATE_(TABLE|VIEW|MACRO|TYPE|SEQUENCE|SCHEMA)"
)


def locked(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Freeze the connection's settings, since several name a file to write, such as a log or a profile."""
    return connection.execute("set lock_configuration = true")


def answer(connection: duckdb.DuckDBPyConnection, script: str) -> pl.DataFrame | None:
    """Run a script, and return its last statement's rows if it has any."""
    try:
        result = None
        for statement in connection.extract_statements(script):
            text = _bare(statement.query)
            _refuse_writes(connection, text)
            result = connection.sql(text)
        return None if result is None else frame_of(connection, result)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]  # Later lines quote the query.
        if OUR_FILE.search(cause):
            raise StoreError(f"Cannot read the stored results: {cause}. {REPAIR}") from error
        if isinstance(error, duckdb.IOException):
            raise ScorewatchError(str(error)) from error
        raise UsageError(f"{error}\n`scorewatch sql --list` shows the tables and macros.") from error


def _tails(text: str, first: bytes = b"") -> Iterator[str]:
    """The text from each token that starts with `first` on."""
    encoded = text.encode()
    return (encoded[start:].decode() for start, _ in duckdb.tokenize(text) if encoded.startswith(first, start))


def _bare(statement: str) -> str:
    """Without its semicolon, after which DuckDB takes a comment for an error."""
    end = next(_tails(statement, b";"), "")
    return statement.removesuffix(end).strip()


def _refuse_writes(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    # EXPLAIN ANALYZE runs what it explains, so that is what must be harmless.
    text = next((rest for rest in _tails(text) if not re.match(r"(?i)(explain|analy[sz]e)\b", rest)), "")
    for statement in connection.extract_statements(text):
        kind = statement.type.name
        opening = " ".join(re.split(r"\W", rest)[0] for rest in itertools.islice(_tails(statement.query), 2))
        if kind not in HARMLESS_KINDS and not HARMLESS_OPENINGS.match(opening.lower()):
            raise _refusal(kind)
        if kind == "MULTI":
            _refuse_unplannable(connection, statement.query)
        for step in _steps(_plan(connection, statement.query)):
            name, is_source = step["name"].strip(), not step["children"]
            if name == "INOUT_FUNCTION":  # a table function whose arguments come from other rows
                name, is_source = step["extra_info"]["Name"].upper(), True
            if "COPY" in name or (is_source and not HARMLESS_SOURCES.fullmatch(name)):
                raise _refusal(name)


def _refusal(what: str) -> UsageError:
    return UsageError(f"`scorewatch sql` only reads, so it does not run {what}. To save a result, use --out FILE.")


def _plan(connection: duckdb.DuckDBPyConnection, text: str) -> list[dict[str, Any]]:
    try:
        rows = connection.execute(f"explain (format json)\n{text}").fetchall()
    except duckdb.Error as error:
        # The message quotes the user's text, to which we added a line.
        raise type(error)(re.sub(r"(?m)^LINE (\d+):", lambda line: f"LINE {int(line[1]) - 1}:", str(error))) from None
    return list(json.loads(rows[0][1]))


def _steps(plan: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for step in plan:
        yield step
        yield from _steps(step["children"])


def _refuse_unplannable(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    """To plan a PIVOT that lists no values, DuckDB runs its source. So this one is first judged by its words.

    Neither it nor any view or macro may name a table function that could write, or use escapes that could spell one.
    """
    catalogue = connection.execute(
        "select function_name, function_type = 'table', macro_definition from system.main.duckdb_functions() "
        "union all select view_name, false, sql from system.main.duckdb_views() where not internal"
    ).fetchall()
    suspects = {name for name, is_table, _ in catalogue if is_table and not HARMLESS_SOURCES.fullmatch(name.upper())}
    # The views over the store quote its path, which may hold any word. DuckDB prints a call as `name(`.
    called = re.findall(r'(\w+)"?\(', " ".join(definition or "" for _, _, definition in catalogue).lower())
    written = re.findall(r"u&|\\|\w+", text.lower())
    if found := suspects.intersection(called) | (suspects | {"copy", "u&", "\\"}).intersection(written):
        raise UsageError(
            f"`scorewatch sql` only reads, and cannot tell that this PIVOT does, because of {min(found)!r}. "
            "List its values: PIVOT ... ON column IN (...)."
        )
