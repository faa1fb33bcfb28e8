import json
import sys
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch import StoreError
from scorewatch.storage import objects, open_folder
from support import cli, day, predictions, put, same, same_frames, same_stores, sklearn_metrics

A, B = predictions(seed=1), predictions(seed=2)


def places(bucket):
    return {"input": f"s3://{bucket}/predictions", "output": f"s3://{bucket}/results"}


def test_input_labels_and_output_on_s3_give_the_local_tables(bucket, upload, s3_client, monkeypatch):
    monkeypatch.setattr(objects, "WHOLE_FILE_BYTES", 10_000)  # predictions are read by ranges, labels whole
    for date in range(3):
        put(predictions(900, date).drop("label"), date, "a%2Fb c+사기")
        put(predictions(900, date)["id", "label"], root="outcomes", folder=f"date={day(date)}")
    upload("predictions", "outcomes")
    for marker in ("predictions/", "predictions/model=empty/", "predictions/plain/", "predictions-other/x.parquet"):
        s3_client.put_object(Bucket=bucket, Key=marker, Body=b"")
    settings = {"slices": ["region"], "periods": ["week"]}
    remote = settings | places(bucket) | {"labels": {"input": f"s3://{bucket}/outcomes"}}
    assert scorewatch.run(remote).problems == []
    scorewatch.run(settings | {"input": "predictions", "labels": {"input": "outcomes"}})
    same_stores(remote["output"], "results")
    assert not scorewatch.run(remote).computed
    assert json.loads(
        cli("sql", "select count(*) n from metrics", "--output", remote["output"], "--format", "json").stdout
    ) == [{"n": 12}]
    cli("report", "--output", remote["output"])
    assert f"'s3://{bucket}/results/data/metrics/" in cli("views", "--output", remote["output"]).stdout
    assert "secret" not in scorewatch.connect(remote["output"]).sql("select config from runs").fetchall()[0][0]


def test_the_commands_workers_share_no_connection(bucket, upload):
    for model in "abcd":
        put(predictions(30_000), model=model)
    upload("predictions")
    Path("scorewatch.toml").write_text("execution.workers = 2")
    cli("eval", places(bucket)["input"], "--out", "metrics.parquet")
    cli("run", "--input", places(bucket)["input"], "--output", places(bucket)["output"])
    for metrics in (
        pl.read_parquet("metrics.parquet"),
        scorewatch.connect(places(bucket)["output"]).table("metrics").pl(),
    ):
        same_frames(metrics, scorewatch.evaluate("predictions"))


def test_more_objects_than_a_page_and_a_rewrite_of_the_same_size(bucket, upload, s3_client):
    for file in range(1050):
        put(A.slice(file % 200 * 2, 2), file % 3, name=f"{file}.parquet")
    upload("predictions")
    assert scorewatch.run(places(bucket)).rows["n"] == 2100
    same_frames(scorewatch.connect(places(bucket)["output"]).table("metrics").pl(), scorewatch.evaluate("predictions"))
    key = f"predictions/model=m/date={day(1)}/1.parquet"
    s3_client.put_object(Bucket=bucket, Key=key, Body=bytes(Path(key).stat().st_size))
    assert "1.parquet" in scorewatch.run(places(bucket)).failed["m", day(1)]


@pytest.mark.parametrize("first_commit", [True, False])
def test_of_two_racing_writers_one_wins_whole(bucket, upload, first_commit):
    put(A)
    upload("predictions")
    if not first_commit:
        scorewatch.run(places(bucket))
    with pytest.raises(StoreError, match="Another job committed"):
        scorewatch.run(
            places(bucket), force=True, threshold=0.2, progress=lambda *_: scorewatch.run(places(bucket), threshold=0.7)
        )
    database = scorewatch.connect(places(bucket)["output"])
    same(database.table("metrics").pl().row(0, named=True), sklearn_metrics(A, 0.7))
    counts = []
    for _ in range(6):
        scorewatch.run(places(bucket), force=True, threshold=0.7)
        counts.append(len(list(open_folder(places(bucket)["output"]).entries())))
    assert counts[-1] == counts[-2]


def test_one_object_and_clear_refusals(bucket, upload):
    path = put(A)
    upload("predictions")
    same(scorewatch.evaluate(f"s3://{bucket}/{path}").row(0, named=True), sklearn_metrics(A))
    with pytest.raises(StoreError, match="did not write"):
        scorewatch.run(places(bucket), output=f"s3://{bucket}/predictions")
    assert "NoSuchBucket" in cli("eval", "s3://absent/p", code=1).stderr
    assert "hunter2" not in cli("eval", "s3://me:hunter2@bucket/p", code=2).stderr


def test_a_profile(bucket, upload, monkeypatch):
    put(A)
    upload("predictions")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "credentials" in cli("eval", places(bucket)["input"], code=1).stderr
    Path("credentials").write_text("[nightly]\naws_access_key_id = a\naws_secret_access_key = b\n")
    cli("eval", places(bucket)["input"], env={"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_PROFILE": "nightly"})


def test_a_missing_extra_gives_its_command(monkeypatch, run):
    put(A)
    monkeypatch.setitem(sys.modules, "scorewatch.storage.objects", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    for extra, settings in (("s3", {"output": "s3://bucket/results"}), ("dask", {"execution": {"dask": "local"}})):
        with pytest.raises(scorewatch.UsageError, match=rf"pip install 'scorewatch\[{extra}\]'"):
            run(**settings)
