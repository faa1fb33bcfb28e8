"""The standard streams, and the logs and progress that go to standard error."""

import contextlib
import io
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import typer

log = logging.getLogger(__name__)

# Control characters, and those that reverse the text's direction.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
PROGRESS_LOG_SECONDS = 30
PROBLEMS_SHOWN = 20


class Outlet(io.FileIO):
    """A standard stream that notes a failure and drops the rest, so that the command ends its work all the same."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        if self.failure is None:
            try:
                return super().write(content)
            except OSError as error:
                self.failure = error
        return len(content)


def guard_streams() -> Outlet:
    """Make the standard streams safe to use even if they are closed. Returns the one under standard output."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            # This takes the closed stream's number, which the next file would get. Writing to it still fails.
            os.open(os.devnull, os.O_RDONLY)
    output = Outlet(1, "w", closefd=False)
    sys.stdin = sys.stdin or io.StringIO()
    sys.stdout = _as_text(output, sys.stdout)
    sys.stderr = _as_text(Outlet(2, "w", closefd=False), sys.stderr)
    return output


def _as_text(outlet: Outlet, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)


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
    """A function to call with the partitions done and their total. It draws a bar, or logs now and then."""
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
    """Log the problems and exit with 1, if there are any."""
    for problem in problems[:PROBLEMS_SHOWN]:
        log.error("%s", problem)
    if len(problems) > PROBLEMS_SHOWN:
        log.error("And %d more.", len(problems) - PROBLEMS_SHOWN)
    if problems:
        raise typer.Exit(1)


def tell_left_out(unlabelled: int, invalid: int) -> None:
    """Log how many rows did not count."""
    if unlabelled:
        log.info("%s unlabelled row(s) are left out.", f"{unlabelled:,}")
    if invalid:
        log.warning(
            "%s invalid row(s) are left out: a null or NaN score or weight, or conflicting labels.", f"{invalid:,}"
        )
