"""The flags that commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option


class Format(StrEnum):
    """How rows are printed."""

    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, Option("--format", help="How to print the rows.")]
Out = Annotated[Path | None, Option("--out", metavar="FILE", help="Write the rows to a .parquet, .csv or .json file.")]
First = Annotated[str | None, Option("--from", metavar="DATE", help="The first date, as YYYY-MM-DD.")]
Last = Annotated[str | None, Option("--to", metavar="DATE", help="The last date.")]
Models = Annotated[list[str] | None, Option("--model", metavar="NAME", help="Only this model. Repeatable.")]
Flags = dict[str, Any]  # `config`, and the settings that override it

_SHARED: dict[str, tuple[Any, tuple[str, ...], str, str]] = {
    "config": (Path, ("-c", "--config"), "FILE", "The config. Default: scorewatch.toml, if there is one."),
    "input": (str, ("--input",), "PATH", "The predictions: a folder, table or s3/gs/az address."),
    "output": (str, ("--output",), "PATH", "The store of results. Default: results."),
    "label": (str, ("--label",), "COLUMN", "The label column."),
    "score": (str, ("--score",), "COLUMN", "The score column."),
    "prediction": (str, ("--prediction",), "COLUMN", "The column with the class that production chose."),
    "weight": (str, ("--weight",), "COLUMN", "The weight column."),
    "threshold": (float, ("--threshold",), "NUMBER", "Scores above this are predicted positive."),
    "positive_label": (str, ("--positive-label",), "VALUE", "The positive class, unless labels are 0/1 or boolean."),
    "score_type": (str, ("--score-type",), "TYPE", "probability (the default), or raw for margins and logits."),
    "where": (str, ("--where",), "CONDITION", "Keep only the rows for which this DuckDB expression is true."),
    "by": (list[str], ("--by",), "COLUMN", "Slice by a column; a,b crosses two. Repeatable."),
}
ALL_FLAGS = tuple(_SHARED)


def with_flags(*shown: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command every shared flag, as its `flags`. Its help lists those that matter to it."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def collected(**given: Any) -> None:
            command({name: given.pop(name) for name in _SHARED}, **given)

        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    kind | None, Option(*words, metavar=metavar, help=text, hidden=name not in ("config", *shown))
                ],
            )
            for name, (kind, words, metavar, text) in _SHARED.items()
        ]
        own = list(inspect.signature(command).parameters.values())[1:]
        collected.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        collected.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        return collected

    return decorate
