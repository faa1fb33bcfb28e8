"""`store-0.3.0-worn.tar.gz` is a store of that release after some hard use.

Model `m` had dates 0 to 4 of 200 rows in two files each, with weeks and late labels. Date 3 was pruned. The input of
dates 0 and 1 expired, and a straggler came for date 1. The labels of date 2 expired. Date 5 failed on a shifted column.
One run saw only `m`, which left the model `other` frozen.
"""

import tarfile
import uuid
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import scorewatch
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES
from support import day, predictions, put, same, sklearn_metrics, stored, whole

CONFIG = {"input": "predictions", "periods": ["week"], "labels": {"input": "outcomes"}}


@pytest.fixture(autouse=True)
def worn_store(in_an_empty_folder):
    with tarfile.open(Path(__file__).with_name("store-0.3.0-worn.tar.gz")) as archive:
        archive.extractall(filter="data")
    put(predictions(2, 7).drop("label"), 1, name="late.parquet")
    for date in (2, 4):
        for half in range(2):
            put(predictions(200, date).slice(half * 100, 100).drop("label"), date, name=f"{half}.parquet")
    put(predictions(200, 9).drop("label"), 0, "other")
    put(predictions(200, 9)["id", "label"], root="outcomes", folder="", name="9.parquet")


def test_looking_at_it_changes_nothing():
    before = {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")}
    assert scorewatch.status(CONFIG).filter(status="kept")["date"].to_list() == [day(1)]
    assert scorewatch.backtest(CONFIG)["stored"].all()
    assert {path: path.stat().st_mtime_ns for path in Path("results").rglob("*")} == before


def test_it_carries_on_with_what_expired_and_thaws_what_was_frozen():
    assert "@example.com" in stored("partitions").write_csv()
    result = scorewatch.run(CONFIG, threshold=0.3)
    assert result.ok
    for date, threshold in ((0, 0.5), (1, 0.5), (2, 0.3), (4, 0.3)):
        same(whole(date=date), sklearn_metrics(predictions(200, date), threshold))
    same(whole(model="other"), sklearn_metrics(predictions(200, 9), 0.3))
    assert f"{day(3)} was pruned" in whole("metrics_weekly")["note"]
    assert result.new_alerts.filter(pl.col("metric") != "missing_date").is_empty()


def test_the_cells_that_its_errors_quoted_are_gone_after_one_run():
    scorewatch.run(CONFIG, last=day(4))
    assert "'score'" in stored("partitions", status="failed")["error"][0]
    assert "@example.com" not in stored("partitions").write_csv() + stored("alerts").write_csv()


def test_uuids_that_were_stored_as_decoded_bytes_or_in_capitals_keep_their_labels():
    """That release decoded binary ids as text, with escapes. Their label file is gone, so the copy is all there is."""
    ids = [uuid.UUID(bytes=np.random.default_rng(number).bytes(16), version=4) for number in range(200)]
    rows = predictions(200, 20)
    old = [one.bytes.decode(errors="backslashreplace") for one in ids[:100]] + [str(one).upper() for one in ids[100:]]
    with Store.for_writing("results") as store:
        origin = replace(store.file_set.find("_labels")[0].origin, path="uuids.parquet", gone=True)
        copy = rows.select(pl.col("label").cast(pl.String), text=pl.Series(old))
        store.file_set.add("_labels", TABLES["_labels"].conform(copy), origin=origin)
        store.commit()
    put(rows.drop("label").with_columns(id=pl.Series([one.bytes for one in ids])), 20)
    assert scorewatch.run(CONFIG).ok
    same(whole(date=20), sklearn_metrics(rows))
    assert not [file for file in Store.existing("results").file_set.files if file.table in ("_ids", "_labels")]
