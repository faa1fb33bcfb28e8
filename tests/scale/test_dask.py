import os
import signal
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import scorewatch
from scorewatch.inputs.parquet import ParquetSource
from scorewatch.job import tasks
from support import cli, predictions, put, same_frames, same_stores

SETTINGS = {"input": "predictions", "slices": ["region"], "periods": ["week"], "labels": {"input": "outcomes"}}


@pytest.fixture(scope="module")
def cluster(s3_client):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as started,
        Client(started, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def fleet(in_an_empty_folder):
    for date in range(3):
        for model in range(12):
            put(predictions(500, date).drop("label"), date, f"m{model}")
        put(predictions(500, date)["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")
    scorewatch.run(SETTINGS, output="local")


def test_workers_do_the_reading_and_a_killed_one_costs_only_time(cluster, monkeypatch):
    monkeypatch.setattr(ParquetSource, "_reader", lambda *_: pytest.fail("the driver read rows"))
    monkeypatch.setattr(tasks, "TASK_BYTES", 1)
    victims = list(cluster.run(os.getpid).values())[:1]

    def kill_one(done, total):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    assert scorewatch.run(SETTINGS, execution={"dask": cluster.scheduler.address}, progress=kill_one).ok
    assert not victims
    same_stores("results", "local")


def test_dask_and_s3_together(cluster, bucket, upload):
    upload("predictions", "outcomes")
    remote = {name: f"s3://{bucket}/{folder}" for name, folder in (("input", "predictions"), ("output", "results"))}
    scorewatch.run(
        SETTINGS | remote, labels={"input": f"s3://{bucket}/outcomes"}, execution={"dask": cluster.scheduler.address}
    )
    same_stores(remote["output"], "local")


def test_eval_on_a_cluster(cluster):
    put(predictions(), root="labelled")
    same_frames(
        scorewatch.evaluate("labelled", execution={"dask": cluster.scheduler.address}), scorewatch.evaluate("labelled")
    )


def test_a_local_cluster_from_the_command_line():
    config = 'input = "predictions"\nslices = ["region"]\nperiods = ["week"]\nlabels.input = "outcomes"\n'
    Path("scorewatch.toml").write_text(config + 'execution = { dask = "local", workers = 2 }')
    assert len(cli("run").stderr.splitlines()) <= 2
    same_stores("results", "local")
