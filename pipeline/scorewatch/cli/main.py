"""The `scorewatch` program."""

import contextlib
import ctypes
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

import scorewatch
from scorewatch.cli.terminal import LogLines

# Each command, in the order of the help, and the module that holds it.
COMMANDS = {
    **dict.fromkeys(["demo", "init"], "starting"),
    "eval": "evaluating",
    **dict.fromkeys(["run", "status"], "nightly"),
    **dict.fromkeys(["sql", "views"], "querying"),
    "compare": "evaluating",
    **dict.fromkeys(["check", "alerts", "explain", "backtest", "report"], "monitoring"),
    "prune": "nightly",
}


def program(names: Iterable[str]) -> typer.Typer:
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
    3 a gate failed or an alert is new.

    \b
    Example:
      scorewatch demo
    """


def _tune_process() -> None:
    """Only the command does this. A program that imports scorewatch keeps its own settings."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads fill the cores
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that NumPy reuses what Arrow frees
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # any thread rules out forking
    gc.set_threshold(700_000, 50, 100)  # imports make many objects and no garbage
    with contextlib.suppress(AttributeError):  # only glibc has it
        # By default each freed array goes back to the kernel, and the next one faults its pages in again.
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in ((trim_threshold, 256 << 20), (top_pad, 64 << 20), (mmap_threshold, 32 << 20)):
            mallopt(option, size)


def _exit_code() -> int:
    log = logging.getLogger("scorewatch")
    log.addHandler(LogLines())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        program(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)()  # only the command that is named need load
    except SystemExit as stop:
        return int(stop.code or 0)
    except (scorewatch.ScorewatchError, OSError) as error:
        log.error("%s", error)
        return getattr(error, "exit_code", 1)
    except MemoryError:
        log.error("Out of memory. Set a lower memory_limit under [execution].")
    return 1


def main() -> None:
    _tune_process()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    code = _exit_code()
    if "distributed" in sys.modules:
        sys.exit(code)  # Dask cleans up as the interpreter ends
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(code)  # every file is closed, and unloading the libraries takes longer than a small job
