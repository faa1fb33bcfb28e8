"""Each `store-VERSION.tar.gz` is what that release made of `arrive(VERSION, range(STORED))` under `CONFIG`."""

import shutil
import tarfile
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import scorewatch
from scorewatch.job import nightly
from scorewatch.results.tables import PUBLIC
from support import day, predictions, put, same_frames, same_stores, stored

STORED = 17
NEWER_COLUMNS = ["n_filtered", "n_duplicates", "n_unscored", "scored_weight"]  # null in what those releases stored
IDS = {"0.1.0": pl.col("id"), "0.2.0": pl.format("u-{}", "id"), "0.3.0": pl.format("v-{}", "id")}
pytestmark = pytest.mark.parametrize("version", IDS)
CONFIG = {
    "input": "predictions",
    "slices": ["device"],
    "thresholds": [0.2],
    "labels": {"input": "outcomes"},
    "drift": {"features": ["region"]},
}


def arrive(version, dates):
    for date in dates:
        rows = predictions(300, date, digits=1).with_columns(id=IDS[version])
        rows = rows.with_columns(score=1 - pl.col("score")) if date >= 15 else rows
        put(rows.drop("label"), date)
        put(rows["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")


@pytest.fixture
def unpack(monkeypatch):
    """Also sets the clock back to the store's last run. A day after that, the next date would rightly be missing."""

    def unpacked(version):
        with tarfile.open(Path(__file__).with_name(f"store-{version}.tar.gz")) as archive:
            archive.extractall(filter="data")
        last_run = stored("runs")["started_at"].max()
        monkeypatch.setattr(nightly, "utc_now", lambda: last_run)

    return unpacked


def test_it_opens_whole(version, unpack):
    unpack(version)
    arrive(version, range(STORED))
    scorewatch.run(CONFIG, output="fresh")
    # Incidents and the estimates' bands are made anew by the first run. Until then incidents come from the old alerts.
    same_stores("results", "fresh", ["alerts", "incidents", "estimates"], NEWER_COLUMNS)
    [told] = scorewatch.incidents(CONFIG).filter(metric="roc_auc", slice="all")["incident"]
    scorewatch.ack(told, CONFIG)
    shutil.rmtree("predictions")
    arrive(version, [STORED - 1])
    assert scorewatch.run(CONFIG).new_alerts.is_empty()
    assert stored("incidents")["incident", "severity", "acknowledged"].rows() == [(told, "critical", True)]
    for table in ("alerts", "estimates"):
        same_frames(stored(table), stored(table, "fresh"))
    assert scorewatch.backtest(CONFIG)["stored"].to_list() == [True] * stored("alerts").height != []


def test_it_carries_on_without_its_input_and_repeats_no_alert(version, unpack):
    unpack(version)
    for date in range(STORED, STORED + 9):  # enough nights to merge old files with new ones
        arrive(version, [date])
        result = scorewatch.run(CONFIG)
        assert result.ok
        assert result.new_alerts.is_empty()
        for table in PUBLIC:
            assert len(pd.read_parquet(f"results/current/{table}")) == stored(table).height
    arrive(version, range(STORED))
    scorewatch.run(CONFIG, output="fresh")
    for table in ("metrics", "score_counts", "feature_counts", "drift", "estimates", "alerts", "incidents"):
        same_frames(stored(table), stored(table, "fresh"), ignore=NEWER_COLUMNS)


def test_a_new_label_finds_its_stored_date(version, unpack):
    unpack(version)
    arrive(version, [3])
    scorewatch.run(CONFIG)
    corrected = predictions(300, 9).select(id=IDS[version], label=1 - pl.col("label")).head(1)
    put(corrected, root="outcomes", folder="", name="late.parquet")
    scorewatch.run(CONFIG)
    assert stored("partitions").filter("new_labels")["date"].to_list() == [day(9)]
