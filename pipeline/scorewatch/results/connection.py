"""DuckDB over a commit: a view for each table, and the views and macros kept in `sql/`."""

import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources

import duckdb
import polars as pl

from scorewatch.errors import StoreError
from scorewatch.metrics.catalogue import FORMULAS
from scorewatch.results.files import REPAIR, FileSet
from scorewatch.results.schema import COUNT, DATE, FLAG, NUMBER, SHORT_HASH, SHORT_NUMBER, SMALL_COUNT, TEXT, TIME
from scorewatch.results.tables import PUBLIC, TABLES

SQL_TYPES = {
    TEXT: "varchar",
    COUNT: "bigint",
    NUMBER: "double",
    DATE: "date",
    FLAG: "boolean",
    TIME: "timestamp",
    SMALL_COUNT: "smallint",
    SHORT_HASH: "integer",
    SHORT_NUMBER: "float",
}


def in_memory(**settings: str | int) -> duckdb.DuckDBPyConnection:
    """An empty database that downloads nothing, and spills to the temporary folder."""
    spill = f"{tempfile.gettempdir()}/scorewatch-{uuid.uuid4().hex}"  # made only if needed
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill, **settings})


def connect_to(file_set: FileSet) -> duckdb.DuckDBPyConnection:
    """The views name their files one by one, so all that the connection answers is from one commit."""
    connection = in_memory()
    connection.execute("set TimeZone = 'UTC'; set parquet_metadata_cache = true")
    show(connection, file_set)
    return connection


def show(connection: duckdb.DuckDBPyConnection, file_set: FileSet) -> None:
    """Point the connection's views at these files."""
    script = definitions(
        lambda table: [file_set.folder.address(file.path, connection) for file in file_set.find(table)]
    )
    try:
        connection.execute(script)
    except duckdb.Error as error:
        raise StoreError(f"Cannot read the stored results: {str(error).splitlines()[0]}. {REPAIR}") from error


def definitions(files_of: Callable[[str], list[str]]) -> str:
    """A script that makes every view and macro."""
    views = (f"create or replace view {table} as {_scan(table, files_of(table))};" for table in PUBLIC)
    return "\n".join([*views, "", *_ratio_macros(), "", *_scripts().values()])


def _scan(table: str, files: list[str]) -> str:
    """The declared columns come first, so one that an older release did not write is there, and null."""
    nulls = ", ".join(f'null::{SQL_TYPES[kind]} as "{name}"' for name, (kind, _) in TABLES[table].columns.items())
    declared = f"select {nulls} where false"
    if not files:
        return declared
    names = ", ".join("'" + name.replace("'", "''") + "'" for name in files)
    return f"{declared} union all by name from read_parquet([{names}], hive_partitioning = false)"


def _ratio_macros() -> Iterator[str]:
    for name, formula in FORMULAS.items():
        in_doubles = re.sub(r"\b(tp|fp|fn|tn)\b", r"\1::double", formula)  # products of counts overflow integers
        yield f"create or replace macro {name}_of(tp, fp, fn, tn) as {in_doubles};"
    fields = ", ".join(f"'{name}': {name}_of(tp, fp, fn, tn)" for name in FORMULAS)
    yield f"create or replace macro ratios_of(tp, fp, fn, tn) as {{{fields}}};"


@cache
def _scripts() -> dict[str, str]:
    """Each after those that it calls."""
    from graphlib import TopologicalSorter

    folders = (resources.files("scorewatch") / "sql" / kind for kind in ("macros", "views"))
    scripts = {
        file.name.removesuffix(".sql"): file.read_text("utf-8") for folder in folders for file in folder.iterdir()
    }
    calls = {
        name: [other for other in scripts if other != name and f"{other}(" in scripts[name]] for name in sorted(scripts)
    }
    return {name: scripts[name] for name in TopologicalSorter(calls).static_order()}


def contents() -> pl.DataFrame:
    """Every table, view and macro, and what it is for."""
    rows = [(name, "table", TABLES[name].meaning) for name in PUBLIC]
    for script in _scripts().values():
        made = re.search(r"create or replace (view|macro) (.*?) as\b", script)
        assert made
        rows.append((made[2], made[1], script.partition("\n")[0].removeprefix("-- ")))
    rows.append(("ratios_of(tp, fp, fn, tn)", "macro", "Every ratio of four counts, as a struct to unnest."))
    rows += [(f"{name}_of(tp, fp, fn, tn)", "macro", formula) for name, formula in FORMULAS.items()]
    return pl.DataFrame(rows, schema=["name", "kind", "meaning"], orient="row").sort(
        pl.col("kind") == "macro", maintain_order=True
    )


def columns_of(connection: duckdb.DuckDBPyConnection, name: str) -> pl.DataFrame:
    """A view's columns mean what they do in the table that they come from."""
    known = {
        **TABLES["score_counts"].columns,
        **TABLES["metrics"].columns,
        **(TABLES[name].columns if name in TABLES else {}),
    }
    view = connection.view(name)
    rows = [(column, str(kind).lower(), known[column][1]) for column, kind in zip(view.columns, view.types)]
    return pl.DataFrame(rows, schema=["column", "type", "meaning"], orient="row")
