"""`store-0.1.0.tar.gz` is what release 0.1.0 made of `arrive(range(STORED))` under `CONFIG`."""

import tarfile
from pathlib import Path

import pandas as pd
import polars as pl

import scorewatch
from scorewatch.results.tables import PUBLIC
from support import predictions, put, same_frames, same_stores, stored

STORED = 17
CONFIG = {
    "input": "predictions",
    "slices": ["device"],
    "thresholds": [0.2],
    "labels": {"input": "outcomes"},
    "drift": {"features": ["region"]},
}


def arrive(dates):
    for date in dates:
        rows = predictions(300, date, digits=1)
        rows = rows.with_columns(score=1 - pl.col("score")) if date >= 15 else rows
        put(rows.drop("label"), date)
        put(rows["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")


def unpack():
    with tarfile.open(Path(__file__).with_name("store-0.1.0.tar.gz")) as archive:
        archive.extractall(filter="data")


def test_it_opens_whole():
    unpack()
    arrive(range(STORED))
    scorewatch.run(CONFIG, output="fresh")
    same_stores("results", "fresh")
    assert scorewatch.backtest(CONFIG)["stored"].to_list() == [True] * stored("alerts").height != []


def test_it_carries_on_without_its_input_and_repeats_no_alert():
    unpack()
    for date in range(STORED, STORED + 9):  # enough nights to merge old files with new ones
        arrive([date])
        result = scorewatch.run(CONFIG)
        assert result.ok
        assert result.new_alerts.filter(slice="all", metric="roc_auc").is_empty()
        for table in PUBLIC:
            assert len(pd.read_parquet(f"results/current/{table}")) == stored(table).height
    arrive(range(STORED))
    scorewatch.run(CONFIG, output="fresh")
    for table in ("metrics", "score_counts", "feature_counts", "drift", "estimates", "alerts"):
        same_frames(stored(table), stored(table, "fresh"))
