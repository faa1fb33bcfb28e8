"""`store-0.3.0-features.tar.gz` is what that release made of `arrive(range(STORED), as_text=True)` under `CONFIG`.

It has fixed bins, names every category, and holds `count` and `price` as categories, as it did those of a CSV file.
"""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import scorewatch
from support import day, predictions, put, stored

STORED, ROWS = 15, 500
FEATURES = ["latitude", "year", "amount", "plan", "count", "price", "email", "flag"]
CONFIG = {"input": "predictions", "slices": ["device"], "drift": {"features": FEATURES}}


def rows_of(date):
    rng = np.random.default_rng(date)
    return predictions(ROWS, date, digits=1).with_columns(
        latitude=rng.normal(40.61, 0.02, ROWS),
        year=rng.integers(2015, 2020, ROWS),
        amount=rng.normal(100, 10, ROWS),
        plan=rng.choice([-1, 0, 9.99, 19.99], ROWS),
        count=rng.integers(0, 400, ROWS),
        price=rng.gamma(9, 1, ROWS).round(1),
        email=pl.Series([f"{number}@example.com" for number in rng.integers(0, 900, ROWS)]),
        flag=rng.random(ROWS) < 0.3,
    )


def arrive(dates, as_text=False, **changes):
    for date in dates:
        rows = rows_of(date).with_columns(**changes)
        put(rows.cast({"count": pl.String, "price": pl.String}) if as_text else rows, date)


@pytest.fixture(autouse=True)
def upgraded(in_an_empty_folder):
    with tarfile.open(Path(__file__).with_name("store-0.3.0-features.tar.gz")) as archive:
        archive.extractall(filter="data")
    put(rows_of(0), STORED - 1, model="other")  # so that the store is upgraded before any new date comes
    assert scorewatch.run(CONFIG).ok


def test_the_change_of_bins_is_no_drift():
    for dates in ([STORED], [STORED + 1], range(STORED + 2, STORED + 20), range(STORED + 20, STORED + 22)):
        arrive(dates)
        assert scorewatch.run(CONFIG).ok
        assert stored("alerts", kind="drift").is_empty()
    drift = stored("drift", slice="all").filter(pl.col("date") >= day(STORED))
    assert set(drift["feature"]) == {"score", *FEATURES}
    assert drift["psi"].max() < 0.12
    assert drift["ks"].max() < 0.12
    # By now there are enough new dates to see what the fixed bins hid.
    arrive([STORED + 22], latitude=pl.col("latitude") + 0.02)
    scorewatch.run(CONFIG)
    assert stored("alerts", kind="drift")["metric"].to_list() == ["latitude"]


def test_a_real_change_is_still_seen():
    arrive([STORED])
    moved = {name: pl.col(name) * 1.5 for name in ("amount", "count", "price")}
    arrive([STORED + 1], **moved, latitude=pl.col("latitude") + 0.03)
    scorewatch.run(CONFIG)
    assert set(stored("alerts", kind="drift")["metric"]) >= set(moved)
    ks = dict(stored("drift", slice="all", date=day(STORED + 1), reference="previous")["feature", "ks"].rows())
    raw = stats.ks_2samp(rows_of(STORED)["latitude"], rows_of(STORED + 1)["latitude"] + 0.03).statistic
    assert ks["latitude"] == pytest.approx(raw, abs=0.02)
    ks = dict(stored("drift", slice="all", date=day(STORED + 1), reference="baseline")["feature", "ks"].rows())
    for name in moved:
        baseline = np.concatenate([rows_of(date)[name] for date in range(14)])
        assert ks[name] == pytest.approx(stats.ks_2samp(baseline, rows_of(STORED + 1)[name] * 1.5).statistic, abs=0.02)
