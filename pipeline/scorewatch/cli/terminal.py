"""Logs and progress, on standard error."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import typer

log = logging.getLogger(__name__)

# Control characters, and those that reverse the text's direction.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
PROGRESS_LOG_SECONDS = 30
PROBLEMS_SHOWN = 20


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class LogLines(logging.Handler):
    """Bare on a terminal, and with the time under a scheduler."""

    def emit(self, record: logging.LogRecord) -> None:
        stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(record.created))
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        print(stamp + level + "\n".join(map(printable, record.getMessage().split("\n"))), file=sys.stderr)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Evaluating", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
        return
    told = time.monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal told
        if time.monotonic() - told > PROGRESS_LOG_SECONDS:
            told = time.monotonic()
            log.info("Evaluated %d of %d partitions.", done, total)

    yield tell


def fail_on(problems: Sequence[str]) -> None:
    for problem in problems[:PROBLEMS_SHOWN]:
        log.error("%s", problem)
    if len(problems) > PROBLEMS_SHOWN:
        log.error("And %d more.", len(problems) - PROBLEMS_SHOWN)
    if problems:
        raise typer.Exit(1)


def tell_left_out(unlabelled: int, invalid: int) -> None:
    if unlabelled:
        log.info("%s unlabelled row(s) are left out.", f"{unlabelled:,}")
    if invalid:
        log.warning(
            "%s invalid row(s) are left out: a null or NaN score or weight, or conflicting labels.", f"{invalid:,}"
        )
