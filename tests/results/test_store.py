import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import scorewatch
from scorewatch import StoreError
from scorewatch.config.settings import digest
from scorewatch.job import nightly, tasks
from scorewatch.results.connection import SQL_TYPES
from scorewatch.results.manifest import FORMAT
from scorewatch.results.tables import PUBLIC, TABLES
from scorewatch.score_bins import score_edges
from scorewatch.storage.local import LocalFolder
from support import ROOT, day, predictions, put, same, sklearn_metrics, stored, whole

A, B = predictions(seed=1), predictions(seed=2)


def test_any_engine_reads_every_table_even_an_empty_one(run):
    put(A)
    run()
    for table in PUBLIC:
        assert stored(table).schema == TABLES[table].schema
        rows = duckdb.sql(f"select count(*) from 'results/current/{table}/*.parquet'").fetchall()[0][0]
        assert rows == len(pd.read_parquet(f"results/current/{table}")) == stored(table).height


def test_the_stored_format_is_the_one_that_its_version_names():
    """If this fails, raise FORMAT unless it is yet to be released.

    Any change but a new column or table also needs a step in `migrations`.
    """
    schemas = {
        name: [(column, SQL_TYPES[kind]) for column, (kind, _) in table.columns.items()]
        for name, table in TABLES.items()
    }
    assert (FORMAT, digest(schemas, [score_edges(raw).tolist() for raw in (False, True)])) == (3, "5dacb713c028")


def test_the_store_does_not_grow_with_the_runs(run):
    sizes = []
    for night in range(12):
        put(A)
        run()
        sizes.append(len(list(Path("results").rglob("*"))))
        if night == 5:
            Path("results/data/metrics/00000001-0123456789ab.parquet").write_text("left by a killed run")
    assert sizes[-1] == sizes[4]


def test_small_files_are_merged(run):
    for date in range(20):
        put(A, date)
        run()
    assert len(list(Path("results/current/metrics").iterdir())) <= 8
    assert stored()["date"].sort().to_list() == list(map(day, range(20)))


def test_we_delete_only_what_we_wrote(run):
    put(A)
    run()
    theirs = [
        Path("results", name).resolve() for name in ("notes.txt", "data/metrics/mine.parquet", "current/mine.csv")
    ]
    for path in theirs:
        path.write_text("mine")
    for _ in range(5):
        run(force=True)
    assert all(path.exists() for path in theirs)


def test_someone_elses_folder_and_a_newer_format_are_refused(run):
    put(A)
    with pytest.raises(StoreError, match="did not write"):
        run(output="predictions")
    run()
    manifest = Path("results/current/manifest.json")
    assert json.loads(manifest.read_text())["format"] == FORMAT
    manifest.write_text(json.dumps({"format": FORMAT + 1}))
    for attempt in (run, lambda: scorewatch.connect("results")):
        with pytest.raises(StoreError, match="Upgrade"):
            attempt()


def test_a_store_that_lost_its_link_is_not_taken_for_empty(run):
    put(A)
    run()
    files = set(Path("results/data").rglob("*"))
    Path("results/current").unlink()
    with pytest.raises(StoreError, match="`current` is missing"):
        run()
    assert set(Path("results/data").rglob("*")) == files


def test_a_full_disk_loses_nothing(run, monkeypatch):
    put(A)
    run()
    put(B)
    write = LocalFolder.write

    def until_full(self, path, content):
        write(self, path, content[:10] if "partitions" in path else content)
        if "partitions" in path:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space left"):
        patch.setattr(LocalFolder, "write", until_full)
        run()
    same(whole(), sklearn_metrics(A))
    run()
    same(whole(), sklearn_metrics(B))


def test_a_backfill_commits_as_it_goes(run, monkeypatch):
    monkeypatch.setattr(nightly, "FIRST_COMMIT_SECONDS", 0)
    monkeypatch.setattr(tasks, "TASK_BYTES", 1)
    for model in range(12):
        put(A, model=f"m{model}")

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt, execution={"workers": 1})
    committed = stored().height
    assert 0 < committed < 12
    assert stored("runs")["status"].to_list() == ["unfinished"]
    assert len(run().computed) == 12 - committed
    assert stored("estimates").height == 12


def test_a_connection_keeps_to_its_commit(run):
    put(A)
    run()
    connection = scorewatch.connect("results")
    put(B)
    run()
    assert connection.sql("select tp from metrics").fetchall() == [(sklearn_metrics(A)["tp"],)]


def test_a_copied_store_carries_on_under_any_name(run):
    put(A)
    run()
    shutil.copytree("results", "it's [a] copy*")
    put(B, 1)
    assert len(run(output="it's [a] copy*").computed) == 1
    assert scorewatch.connect("it's [a] copy*").sql("select count(*) from metrics").fetchall() == [(2,)]


def test_two_jobs_at_once_take_turns():
    for date in range(20):
        put(A, date)
    jobs = [subprocess.Popen([sys.executable, "-m", "scorewatch", "run", "--input", "predictions"]) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
    assert sorted(stored("runs")["computed"]) == [0, 20]
    assert stored().height == 20


def test_kills_at_random_moments_lose_and_mix_nothing():
    subprocess.run([sys.executable, ROOT / "benchmarks/kills.py", "--kills", "8"], check=True)
