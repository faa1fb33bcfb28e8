"""The process of the `scorewatch` command, from its tuning to its exit code."""

import contextlib
import ctypes
import logging
import os
import signal
import sys

from scorewatch.cli import terminal
from scorewatch.cli.program import COMMANDS, program
from scorewatch.errors import ScorewatchError

log = logging.getLogger("scorewatch")

# Options of glibc's `mallopt`, from malloc.h. By default each freed array goes back to the kernel, and the next one
# faults its pages in again, which is about a third of a run.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
MALLOC_BYTES = {M_TRIM_THRESHOLD: 256 << 20, M_TOP_PAD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20}


def _tune_process() -> None:
    """Only the command does this, before the libraries load. A program that imports scorewatch keeps its settings."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads fill the cores
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that NumPy reuses what Arrow frees
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # any thread rules out forking
    with contextlib.suppress(AttributeError):  # only glibc has it
        mallopt = ctypes.CDLL(None).mallopt
        for option, size in MALLOC_BYTES.items():
            mallopt(option, size)


def _exit_code() -> int:
    try:
        program(COMMANDS.keys() & sys.argv[1:2] or COMMANDS)()  # only the command that is named need load
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:  # before Typer, which would catch it, has started
        return 128 + signal.SIGINT
    except (ScorewatchError, OSError) as error:
        log.error("%s", error)
        return getattr(error, "exit_code", 1)
    except MemoryError:
        log.error("Out of memory. Set a lower memory_limit under [execution].")
    return 1


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    _tune_process()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    output = terminal.guard_streams()
    log.addHandler(terminal.LogLines())
    log.setLevel(logging.INFO)
    log.propagate = False
    code = _exit_code()
    sys.stdout.flush()
    # A reader that closes its pipe, as `head` does, has all that it wants.
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        log.error("Cannot write to standard output, which is closed or full: %s.", output.failure.strerror)
        code = code or 1
    sys.exit(code)
