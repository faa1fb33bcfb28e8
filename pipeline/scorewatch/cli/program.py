"""The commands, put together as one Typer program."""

import importlib
from collections.abc import Iterable
from typing import Annotated

import typer

import scorewatch

# Each command, in the order of the help, and the module that holds it.
COMMANDS = {
    **dict.fromkeys(["demo", "init"], "starting"),
    "eval": "evaluating",
    **dict.fromkeys(["run", "status"], "nightly"),
    **dict.fromkeys(["sql", "views"], "querying"),
    "compare": "evaluating",
    **dict.fromkeys(["incidents", "ack"], "incidents"),
    **dict.fromkeys(["check", "alerts", "explain", "backtest", "report"], "monitoring"),
    **dict.fromkeys(["verify", "prune"], "nightly"),
}


def program(names: Iterable[str]) -> typer.Typer:
    """A program with the named commands."""
    app = typer.Typer(
        callback=about,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module = importlib.import_module(f"scorewatch.cli.{COMMANDS[name]}")
        command = getattr(module, "eval_" if name == "eval" else name)
        app.command(name, short_help=command.__doc__.partition("\n")[0])(command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"scorewatch {scorewatch.__version__}")
        raise typer.Exit


def about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Exact metrics, drift and quiet alerts for classifiers in production.

    Exit codes: 0 done; 1 some input could not be evaluated; 2 wrong usage or config;
    3 a gate failed, an alert is new or a stored figure differs.

    \b
    Example:
      scorewatch demo
    """
