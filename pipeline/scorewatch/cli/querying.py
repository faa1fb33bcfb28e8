"""Commands that open the results to SQL."""

import contextlib
import logging
import sys
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scorewatch.cli.options import Flags, Format, FormatOption, Out, with_flags
from scorewatch.errors import ScorewatchError, UsageError, suggestion

if TYPE_CHECKING:
    import duckdb
    import polars as pl

log = logging.getLogger(__name__)


@with_flags("output")
def sql(
    flags: Flags,
    query: Annotated[str | None, typer.Argument(help="With neither a query nor a file, a prompt opens.")] = None,
    file: Annotated[
        Path | None, typer.Option("-f", "--file", metavar="FILE", help="A file of SQL, or a shipped example's name.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the tables, views and macros.")] = False,
    describe: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Say what each column of a table means.")
    ] = None,
    style: FormatOption = Format.table,
    out: Out = None,
) -> None:
    """Query the results with DuckDB. It cannot change them.

    \b
    Examples:
      scorewatch sql "select model, date, roc_auc from metrics where slice = 'all'"
      scorewatch sql "from pooled_metrics('2026-01-01', '2026-01-31')" --out january.csv
      scorewatch sql -f leaderboard
    """
    from scorewatch.cli import files, output
    from scorewatch.config.load import load
    from scorewatch.results import connection, queries
    from scorewatch.results.store import Store

    if query and file:
        raise UsageError("Give a query or -f FILE, not both.")
    files.require_writable(out)
    location = load(flags.pop("config"), **flags).output
    if listing:
        output.emit(connection.contents(), style, out, lambda: output.print_table(connection.contents(), shorten=False))
        return
    database = queries.locked(connection.connect_to(Store.existing(location).file_set))
    rows: pl.DataFrame | None
    if describe:
        rows = _described(database, describe)
    elif query is None and file is None and sys.stdin.isatty():
        _prompt(database, location, style)
        return
    elif file:
        rows = queries.answer(database, _script(file))
    else:
        rows = queries.answer(database, sys.stdin.read() if query is None else query)
    if rows is not None:
        output.emit(rows, style, out, lambda: output.print_table(rows, shorten=not describe))


def _script(file: Path) -> str:
    examples = {
        path.name.removesuffix(".sql"): path for path in (resources.files("scorewatch") / "sql/examples").iterdir()
    }
    if not file.is_file() and str(file) not in examples:
        raise UsageError(f"There is no file {file}. The shipped examples are: {', '.join(sorted(examples))}.")
    try:
        return (file if file.is_file() else examples[str(file)]).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _described(database: "duckdb.DuckDBPyConnection", name: str) -> "pl.DataFrame":
    from scorewatch.results import connection

    known = [table for table, kind, _ in connection.contents().iter_rows() if kind != "macro"]
    if name not in known:
        raise UsageError(f"There is no table {name!r}{suggestion(name, known)}.")
    return connection.columns_of(database, name)


def _prompt(database: "duckdb.DuckDBPyConnection", location: str, style: Format) -> None:
    import readline

    from scorewatch.cli import output
    from scorewatch.results import connection, queries
    from scorewatch.results.store import Store

    history = Path.home() / ".scorewatch_history"
    readline.set_history_length(1000)
    with contextlib.suppress(OSError):
        readline.read_history_file(history)
    print("End a query with ;   .list shows the tables and macros, .describe TABLE its columns, and .quit leaves.")
    script = ""
    while True:
        try:
            script = f"{script}\n{input('    ...> ' if script else 'scorewatch> ')}".strip()
            with contextlib.suppress(OSError):
                readline.write_history_file(history)
            command, _, argument = script.rstrip(";").partition(" ")
            if command in (".quit", ".exit", "quit", "exit"):
                return
            if script.startswith("."):
                output.print_table(
                    _described(database, argument.strip()) if argument else connection.contents(), shorten=False
                )
            elif script.endswith(";"):
                connection.show(database, Store.existing(location).file_set)  # a run may have committed since
                if (rows := queries.answer(database, script)) is not None:
                    output.emit(rows, style)
            else:
                continue
        except EOFError:
            print()
            return
        except KeyboardInterrupt:
            print()
        except ScorewatchError as error:
            log.error("%s", error)
        script = ""


@with_flags("output")
def views(
    flags: Flags,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Add them to this .duckdb file, made if need be.")
    ] = None,
) -> None:
    """Give your own DuckDB or BI tool the same views and macros.

    Over a local store they follow each new commit.

    \b
    Examples:
      scorewatch views --out results.duckdb
      scorewatch views > scorewatch.sql && duckdb -init scorewatch.sql
    """
    import duckdb

    from scorewatch.cli import files
    from scorewatch.config.load import load
    from scorewatch.results.connection import definitions
    from scorewatch.results.store import Store

    files.require_writable(out, (".duckdb", ".db"))
    file_set = Store.existing(load(flags.pop("config"), **flags).output).file_set
    script = definitions(
        lambda table: file_set.folder.public_files(table, [file.path for file in file_set.find(table)])
    )
    if out is None:
        print(script)
        return
    try:
        with duckdb.connect(out, config={"autoinstall_known_extensions": False}) as database:
            database.execute(f"begin; {script}\n; commit")
    except duckdb.Error as error:
        raise ScorewatchError(f"Cannot add the views to {out}: {error}") from error
