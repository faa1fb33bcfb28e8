"""What an expression says, by DuckDB's own parser: which columns it names, and whether it keeps to one row."""

import json
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import duckdb

from scorewatch.errors import UsageError

Node = dict[str, Any]  # of the tree that `json_serialize_sql` gives

NOT_OF_ONE_ROW = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "a pattern of columns",
    "POSITIONAL_REFERENCE": "a column's number",
    "PARAMETER": "a parameter",
}
# SQL writes these without brackets, so the parser takes them for columns.
CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The catalogue files these with the functions that only depend on the time zone.
SESSION_FUNCTIONS = {"current_setting", "current_schemas", "getvariable", "in_search_path"}
# These take text too, but mean something else by it: '10' < '9', and '1.4' = 1.
NUMERIC_FUNCTIONS = {"+", "-", "*", "/", "//", "%", "greatest", "least", "list_value", "nullif"}
NUMERIC_TYPES = {"double", "float", "real", "decimal", "numeric", "int", "integer", "bigint", "boolean", "bool"}
SEALED = {
    "threads": 1,  # our own workers and threads share out the cores
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_own = threading.local()


class Syntax(NamedTuple):
    """The columns of an expression, each under one spelling."""

    columns: tuple[str, ...]
    optional: frozenset[str]  # those that stand only in `coalesce`, so that a file may lack them
    numeric: frozenset[str]  # those that it uses as numbers


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=dict(SEALED))


def connection(timezone: str = "UTC") -> duckdb.DuckDBPyConnection:
    """This thread's connection to an empty database that can reach no file and no network."""
    connections = _own.__dict__
    if timezone not in connections:
        connections[timezone] = _database().cursor()
        connections[timezone].execute("set TimeZone = ?", [timezone])
    found: duckdb.DuckDBPyConnection = connections[timezone]
    return found


def bracketed(text: str) -> str:
    """An expression as part of a query. It may end in a comment."""
    return f"({text}\n)"


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def first_line(error: Exception) -> str:
    """The part of DuckDB's message that gives the cause."""
    return str(error).strip().splitlines()[0].rstrip(".!")


@cache
def _tree(text: str) -> Node:
    """Text that is one item both bare and in brackets can be nothing but an expression."""
    for query in (text, bracketed(text)):
        [(answer,)] = connection().execute("select json_serialize_sql(?)", [f"select {query}"]).fetchall()
        parsed = json.loads(answer)
        if parsed["error"]:
            raise UsageError(f"is not a DuckDB expression: {parsed['error_message'].splitlines()[0].rstrip('.')}")
        items: list[Node] = parsed["statements"][0]["node"].get("select_list", [])
        if len(parsed["statements"]) != 1 or len(items) != 1:
            raise UsageError("must be one expression")
    return items[0]


def _nodes(
    tree: Any, parent: Node | None = None, bound: frozenset[str] = frozenset()
) -> Iterator[tuple[Node, Node, frozenset[str]]]:
    """Each expression in a tree, with its parent and the lambdas' parameters that it can see."""
    if isinstance(tree, dict) and "class" in tree:
        yield tree, parent or {}, bound
        parent = tree
        if tree.get("syntax_type") == "LAMBDA_KEYWORD":
            bound |= {name.casefold() for node, _, _ in _nodes(tree["lhs"]) for name in node.get("column_names", ())}
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child, parent, bound)


def _column_of(node: Node) -> str | None:
    if node["class"] == "COLUMN_REF":
        return str(node["column_names"][0])
    # In `region.upper()` the parser takes the column for a schema. It puts `main` before some calls of its own.
    path = node["qualified_name"]["path"] if node["class"] == "FUNCTION" else []
    return str(path[0]) if len(path) > 1 and path[0] not in ("main", "system") else None


def _takes_numbers(node: Node) -> bool:
    if node.get("class") == "CAST":
        return node["type_expr"].get("type_name", "").lower() in NUMERIC_TYPES
    compares = node.get("type", "").startswith("COMPARE_") or node.get("type") == "OPERATOR_COALESCE"
    if not compares and node.get("function_name") not in NUMERIC_FUNCTIONS:
        return False
    operands = [child for child, parent, _ in _nodes(node) if parent is node]
    if any(child.get("literal", {}).get("kind") == "STRING" for child in operands):
        return False
    # Two columns may well be names, unless it is their order or their sum that matters.
    of_names = node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "OPERATOR_COALESCE")
    return not (of_names and all(child["class"] == "COLUMN_REF" for child in operands))


@cache
def syntax_of(text: str) -> Syntax:
    """Raises a `UsageError`, whose words complete "the expression ...", if the text is no expression."""
    spelt: dict[str, str] = {}
    required, numeric = set(), set()
    for node, parent, bound in _nodes(_tree(text)):
        if (name := _column_of(node)) is None or name.casefold() in bound:
            continue
        name = spelt.setdefault(name.casefold(), name)
        is_whole = len(node.get("column_names", ())) == 1
        if not (is_whole and parent.get("type") == "OPERATOR_COALESCE"):
            required.add(name)
        if is_whole and _takes_numbers(parent):
            numeric.add(name)
    return Syntax(tuple(spelt.values()), frozenset(spelt.values()) - required, frozenset(numeric))


def require_one_row(text: str) -> None:
    """Raise a `UsageError` as `syntax_of` does, unless the same row always gives the expression the same value."""
    if problem := _beyond_one_row(text):
        raise UsageError(f"uses {problem}. An expression sees only one row, and must always give it the same value")
    nulls = "".join(f", null as {quoted(name)}" for name in syntax_of(text).columns)
    try:
        connection().execute(f"describe select {bracketed(text)} from (select 1{nulls})").fetchall()
    except duckdb.CatalogException as error:
        raise UsageError(f"names what DuckDB does not have ({first_line(error)})") from None
    except duckdb.Error:
        pass  # all else depends on the columns' types, which only a file can tell


def _beyond_one_row(text: str) -> str | None:
    for node, _, _ in _nodes(_tree(text)):
        if node["class"] in NOT_OF_ONE_ROW:
            return NOT_OF_ONE_ROW[node["class"]]
        if (name := (_column_of(node) or "").casefold()) in CLOCK_WORDS:
            return f"the volatile function {name}"
        if node["class"] == "FUNCTION" and (
            problem := _fault_of(node["function_name"].lower(), len(node["arguments"]))
        ):
            return problem
    return None


def _fault_of(function: str, arguments: int) -> str | None:
    if function in ("unnest", "unlist"):
        return f"{function}, which makes several rows of one"
    forms = _functions().get(function, [])
    kinds = {kind for kind, _, _ in forms}
    if "aggregate" in kinds:
        return f"the aggregate {function}"
    if kinds and kinds.isdisjoint(("scalar", "macro")):
        return f"the table function {function}"
    reads_the_clock = function == "age" and arguments == 1
    if function in SESSION_FUNCTIONS or reads_the_clock or any(volatile for _, volatile, _ in forms):
        return f"the volatile function {function}"
    for _, _, definition in forms:
        # A macro may be defined by another form of itself.
        if definition and f"{function}(" not in definition and (problem := _beyond_one_row(definition)):
            return f"{function}, and through it {problem}"
    return None


@cache
def _functions() -> dict[str, list[tuple[str, bool, str | None]]]:
    """Each form of each function: its kind, whether it is volatile, and its definition if it is a macro."""
    query = """
        select distinct function_name, function_type,
            stability = 'VOLATILE' or (stability <> 'CONSISTENT' and len(parameters) = 0),
            if(function_type = 'macro', macro_definition, null)
        from duckdb_functions()
    """
    forms: dict[str, list[tuple[str, bool, str | None]]] = {}
    for name, kind, volatile, definition in connection().execute(query).fetchall():
        forms.setdefault(name, []).append((kind, bool(volatile), definition))
    return forms
