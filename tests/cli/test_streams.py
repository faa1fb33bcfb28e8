"""Standard streams that are closed or full."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import predictions, put, stored

COMMAND = [sys.executable, "-m", "scorewatch"]


def redirected(redirection, *words):
    return subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *words], capture_output=True, text=True)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("style", ["table", "csv"])
def test_a_closed_pipe_leaves_the_commands_own_outcome(closed_pipe, style):
    put(predictions())
    command = [*COMMAND, "eval", "predictions", "--by", "id", "--format", style]
    done = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    put(predictions(), 1).write_bytes(b"cut short")
    done = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "part-0.parquet" in done.stderr


def test_a_run_needs_no_stream(closed_pipe):
    put(predictions())
    put(predictions(), name="warned-of.tmp")
    assert redirected("<&- >&- 2>&-", "run", "--input", "predictions").returncode == 0
    put(predictions(), 1)
    assert subprocess.run([*COMMAND, "run", "--input", "predictions"], stderr=closed_pipe).returncode == 0
    assert stored(slice="all").height == 2


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_rows_that_cannot_be_printed_are_an_error(redirection):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    put(predictions())
    done = redirected(redirection, "eval", "predictions", "--format", "json")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "Cannot write to standard output" in line
