"""The command's forked workers."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch import executors
from scorewatch.config.settings import Execution
from scorewatch.results.store import Store
from support import cli, predictions, put, same_frames, same_stores, stored

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
SETTINGS = 'input = "predictions"\nslices = ["region", "shop"]\nexecution.workers = 3\n'


@pytest.fixture(autouse=True)
def fleet(in_an_empty_folder):
    """Large enough that each model is a task of its own, and that `eval` writes its file in several parts."""
    Path("scorewatch.toml").write_text(SETTINGS)
    for model in range(4):
        for date in range(2):
            rows = predictions(20_000, 2 * model + date).with_columns(shop=pl.format("{}", pl.col("id") % 1500))
            put(rows, date, f"m{model}")


def started_job():
    """The job, held up by a lock on its store, and its helpers."""
    job = subprocess.Popen([sys.executable, "-m", "scorewatch", "run"], stderr=subprocess.PIPE, text=True)
    assert "Waiting for it" in job.stderr.readline()
    helpers = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    assert len(helpers) == 2
    return job, list(map(int, helpers))


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def test_processes_and_threads_give_the_same_tables():
    cli("run")
    assert scorewatch.run(output="by threads").ok
    same_stores("results", "by threads")


@pytest.mark.parametrize("own_settings", ["", "models.m1.threshold = 0.3"])
def test_a_file_written_in_parts_is_whole_and_in_order(own_settings):
    Path("scorewatch.toml").write_text(SETTINGS + own_settings)
    cli("eval", "--out", "metrics.parquet")
    written, returned = pl.read_parquet("metrics.parquet"), scorewatch.evaluate("predictions", config="scorewatch.toml")
    same_frames(written, returned)
    assert written["model", "date", "slice", "slice_value"].equals(returned["model", "date", "slice", "slice_value"])
    assert written["model"].is_sorted()


def test_helpers_end_with_a_killed_job():
    with Store.for_writing("results"):
        job, helpers = started_job()
        job.kill()
        job.communicate()
    patience = time.monotonic() + 30
    while not all(map(has_ended, helpers)):
        assert time.monotonic() < patience
        time.sleep(0.01)


def test_a_killed_helper_fails_the_run_clearly_and_the_next_one_recovers():
    with Store.for_writing("results"):
        job, helpers = started_job()
        os.kill(helpers[0], signal.SIGKILL)
    error = job.communicate()[1]
    assert job.returncode == 1
    assert "memory_limit" in error
    assert "Traceback" not in error
    cli("run")
    assert stored(slice="all").height == 8


def test_a_process_that_has_imported_polars_is_not_forked():
    with executors.fork(Execution(workers=2)) as processes:
        assert processes is None


def test_helpers_do_not_hold_the_lock_on_the_store():
    with Store.for_writing("results"):
        job, helpers = started_job()
        opened = [link.resolve() for helper in helpers for link in Path(f"/proc/{helper}/fd").glob("*")]
    job.communicate()
    assert job.returncode == 0
    assert opened
    assert not any(path.is_relative_to(Path("results").resolve()) for path in opened)
