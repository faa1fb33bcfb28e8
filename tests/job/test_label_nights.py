"""What a night reads and writes when labels come for dates that are already stored."""

import polars as pl
import pytest

import scorewatch
from scorewatch.inputs.parquet import ParquetSource
from scorewatch.results.store import Store
from support import TINY_MEMORY, day, predictions, put, same, same_stores, sklearn_metrics, stored, whole

CONFIG = {"input": "predictions", "slices": ["device"], "labels": {"input": "outcomes"}, "drift": {"features": ["w"]}}


def rows_of(date):
    return predictions(300, date).with_columns(id=pl.format("u-{}", "id"))


def outcomes(frame, name):
    return put(frame["id", "label"], root="outcomes", folder="", name=f"{name}.parquet")


def flipped(frame):
    return frame.with_columns(label=1 - pl.col("label"))


def files_of(table):
    return Store.existing("results").file_set.find(table)


@pytest.fixture(autouse=True)
def three_dates_with_half_their_labels(in_an_empty_folder):
    for date in range(3):
        put(rows_of(date).drop("label"), date)
        outcomes(rows_of(date).head(150), date)
    scorewatch.run(CONFIG)


def test_a_date_that_only_gained_labels_keeps_its_features(monkeypatch):
    asked, read, before = [], ParquetSource.read, files_of("feature_counts")

    def noting(source, wanted, *more):
        asked.extend(wanted)
        return read(source, wanted, *more)

    outcomes(rows_of(1).tail(150), "late")
    monkeypatch.setattr(ParquetSource, "read", noting)
    assert scorewatch.run(CONFIG).computed == {("m", day(1)): "labels changed"}
    assert "score" in asked and "w" not in asked and asked.count("id") == 1  # of the label file
    assert files_of("feature_counts") == before
    same(whole(date=1), sklearn_metrics(rows_of(1)))
    scorewatch.run(CONFIG, output="fresh")
    same_stores("results", "fresh")


def test_features_follow_the_rows_that_conflict():
    for step, row in enumerate([0, 1, None]):  # a conflict comes, moves to another row, and goes
        outcomes(flipped(rows_of(1).slice(row or 0, 0 if row is None else 1)), "conflict")
        scorewatch.run(CONFIG)
        assert whole(date=1)["n_invalid"] == (row is not None)
        scorewatch.run(CONFIG, output=f"fresh-{step}")
        same_stores("results", f"fresh-{step}")


def test_a_very_late_label_finds_every_date_of_its_id():
    put(pl.concat([rows_of(40), rows_of(0).tail(1)]).drop("label"), 40)
    outcomes(rows_of(40), 40)
    scorewatch.run(CONFIG)
    outcomes(rows_of(0).tail(1), "late")
    assert list(scorewatch.run(CONFIG).computed) == [("m", day(0)), ("m", day(40))]
    assert (whole()["n"], whole(date=40)["n"]) == (151, 301)


def test_a_label_that_came_long_before_its_prediction_is_found():
    put(pl.concat([rows_of(40), rows_of(0).head(1)]).drop("label"), 40)
    scorewatch.run(CONFIG)
    outcomes(rows_of(40), 40)
    scorewatch.run(CONFIG)
    assert whole(date=40)["n"] == 301


def test_a_model_that_goes_back_to_the_shared_table_gets_its_labels():
    put(flipped(rows_of(0))["id", "label"], root="own", folder="")
    scorewatch.run(CONFIG | {"models": {"m": {"labels": {"input": "own"}}}})
    same(whole(), sklearn_metrics(flipped(rows_of(0))))
    scorewatch.run(CONFIG)
    same(whole(), sklearn_metrics(rows_of(0).head(150)))


@pytest.mark.parametrize("memories", [({}, TINY_MEMORY), (TINY_MEMORY, {})], ids=["then little", "then much"])
def test_indexed_keys_meet_their_rows_however_the_work_is_cut(memories):
    rows = predictions(9000, 7).with_columns(date=pl.date(2026, 2, pl.col("id") % 3 + 1))
    rows = rows.with_columns(id=pl.when(pl.col("id") % 10 > 0).then(pl.format("r-{}", "id")))
    # The first date is not in the first file, so a task of several dates reads the others' files in another order.
    put(rows.head(3000).filter(pl.col("date").dt.day() > 1).drop("label"), folder="model=mixed", name="a.parquet")
    put(rows.tail(6000).drop("label"), folder="model=mixed", name="b.parquet")
    scorewatch.run(CONFIG, execution=memories[0])
    for name, days in (("all", [1, 2, 3]), ("some", [2, 3])):
        outcomes(rows.filter(pl.col("date").dt.day().is_in(days)).sample(2000, seed=len(days)), name)
        scorewatch.run(CONFIG, execution=memories[1])
        scorewatch.run(CONFIG, output=name)
        same_stores("results", name)


def test_drift_stands_and_estimates_follow_when_only_labels_change():
    for date in range(3, 20):
        put(rows_of(date).drop("label"), date)
        outcomes(rows_of(date).head(150 if date < 17 else 10), date)
    scorewatch.run(CONFIG)
    before = files_of("drift"), stored("estimates")
    outcomes(rows_of(17).head(150), "late")
    scorewatch.run(CONFIG)
    assert files_of("drift") == before[0]
    assert stored("estimates", date=day(19))["roc_auc"][0] != before[1].filter(date=day(19))["roc_auc"][0]
    scorewatch.run(CONFIG, output="fresh")
    same_stores("results", "fresh")
