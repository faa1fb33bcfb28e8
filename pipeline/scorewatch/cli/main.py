"""The process of the `scorewatch` command, from its tuning to its exit code."""

import contextlib
import ctypes
import logging
import os
import signal
import sys

import scorewatch


def _tune_process() -> None:
    """Only the command does this. A program that imports scorewatch keeps its own settings."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads fill the cores
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that NumPy reuses what Arrow frees
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")  # any thread rules out forking
    with contextlib.suppress(AttributeError):  # only glibc has it
        # By default each freed array goes back to the kernel, and the next one faults its pages in again.
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in ((trim_threshold, 256 << 20), (top_pad, 64 << 20), (mmap_threshold, 32 << 20)):
            mallopt(option, size)


def _exit_code() -> int:
    from scorewatch.cli.program import COMMANDS, program  # libraries read the tuning as they load
    from scorewatch.cli.terminal import LogLines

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
    try:
        code = _exit_code()
    except KeyboardInterrupt:  # while Typer, which would catch it, still loads
        code = 128 + signal.SIGINT
    sys.exit(code)
