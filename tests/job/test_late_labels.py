import shutil
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorewatch
from scorewatch.inputs.parquet import ParquetSource
from scorewatch.results.store import Store
from support import TINY_MEMORY, day, first, predictions, put, same, sklearn_metrics, stored, whole

A, B = predictions(seed=1), predictions(seed=2)
FLIPPED = A.with_columns(label=1 - pl.col("label"))
LABELS = {"input": "outcomes"}


@pytest.fixture
def run(run):
    put(A.drop("label"))
    return partial(run, labels=LABELS)


def outcomes(frame, date=None, name="part-0.parquet"):
    columns = [column for column in ("id", "label", "model") if column in frame.columns]
    return put(frame.select(columns), root="outcomes", folder="" if date is None else f"date={day(date)}", name=name)


def test_labels_arrive_over_several_nights(run):
    run()
    same(whole(), {"n": 0, "n_unlabelled": 400, "roc_auc": None})
    outcomes(A.head(100), 1)
    assert run().computed == {("m", day(0)): "labels changed"}
    same(whole(), sklearn_metrics(A.head(100)) | {"label_coverage": 0.25})
    assert scorewatch.status({"input": "predictions", "labels": LABELS})["status"].to_list() == ["waiting for labels"]
    outcomes(pl.concat([A.tail(350), B]), 2)
    run()
    same(whole(), sklearn_metrics(A) | {"n_rows": 400})
    same(first(scorewatch.evaluate("predictions", labels=LABELS)), sklearn_metrics(A))


@pytest.mark.parametrize("as_id", [pl.col("id"), pl.format("u-{}", "id")])
def test_new_labels_read_only_the_dates_that_they_touch(run, monkeypatch, as_id):
    one, two = A.with_columns(id=as_id), B.with_columns(id=as_id)
    put(one.drop("label"))
    put(two.drop("label"), 1)
    outcomes(one)
    run()
    outcomes(pl.concat([one, two]))
    opened, read = [], ParquetSource.read
    monkeypatch.setattr(ParquetSource, "read", lambda self, *more: opened.append(self.name) or read(self, *more))
    assert list(run().computed) == [("m", day(1))]
    assert opened == ["outcomes/part-0.parquet", f"predictions/model=m/date={day(1)}/part-0.parquet"]


def test_a_later_label_corrects_and_other_conflicts_invalidate(run, caplog):
    outcomes(FLIPPED, 1)
    outcomes(pl.concat([A, A]), 2)
    run()
    same(whole(), sklearn_metrics(A))
    conflict = outcomes(FLIPPED.head(1), 2, "more.parquet")
    run()
    same(whole(), sklearn_metrics(A.tail(-1)) | {"n_rows": 400, "n_invalid": 1})
    assert str(A["id"][0]) in caplog.text
    conflict.unlink()
    run()
    same(whole(), sklearn_metrics(A))


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64, pl.UInt32, pl.Decimal(20, 2)])
def test_ids_match_as_text(run, dtype):
    outcomes(A.with_columns(pl.col("id").cast(dtype)))
    run()
    same(whole(), sklearn_metrics(A))


def test_padded_null_and_repeated_ids(run):
    put(pl.DataFrame({"id": ["7", "007", None, "7", "x"], "score": 0.9}))
    outcomes(pl.DataFrame({"id": ["7", None, "x"], "label": [1, 1, 0]}))
    run()
    same(whole(), {"n_rows": 5, "tp": 2, "fp": 1, "n_unlabelled": 2})


def test_binary_uuids_match_their_text(run):
    ids = [uuid.UUID(int=number * 2**100 + 255) for number in range(2)]
    table = pa.table({"id": pa.array([one.bytes for one in ids], pa.uuid()), "score": [0.1, 0.9]})
    pq.write_table(table, f"predictions/model=m/date={day(0)}/part-0.parquet")
    outcomes(pl.DataFrame({"id": list(map(str, ids)), "label": [0, 1]}))
    run()
    same(whole(), {"n": 2, "roc_auc": 1})


def test_labels_for_one_model(run):
    put(A.drop("label"), model="other")
    outcomes(pl.concat([A.with_columns(model=pl.lit("m")), FLIPPED.with_columns(model=pl.lit("other"))]))
    run()
    same(whole(), sklearn_metrics(A))
    same(whole(model="other"), sklearn_metrics(FLIPPED))


def test_a_model_may_have_its_own_labels_or_none():
    for model in ("shared", "own", "inline"):
        put(A.head(100), model=model)
    outcomes(FLIPPED)
    put(A.head(50).select(key="id", y="label"), root="theirs", folder="")
    models = {"own": {"labels": {"input": "theirs", "id": "key", "label": "y"}}, "inline": {"labels": {"input": ""}}}
    scorewatch.run({"input": "predictions", "labels": LABELS, "models": models})
    for model, rows in (("shared", FLIPPED.head(100)), ("own", A.head(50)), ("inline", A.head(100))):
        same(whole(model=model), sklearn_metrics(rows))


def test_labels_outlive_their_files(run):
    old = outcomes(A.head(200), 1)
    run()
    shutil.rmtree(old.parent)
    assert not run().computed
    outcomes(A.tail(200), 2)
    run()
    same(whole(), sklearn_metrics(A))
    scorewatch.prune({}, deleted_labels=True, dry_run=True)
    assert not run().computed
    scorewatch.prune({}, deleted_labels=True)
    assert run().computed == {("m", day(0)): "labels changed"}
    same(whole(), sklearn_metrics(A.tail(200)))


def test_labels_that_match_no_prediction_are_pointed_out(run, caplog):
    outcomes(A.with_columns(id=pl.format("u-{}", "id")))
    run()
    scorewatch.evaluate("predictions", labels=LABELS)
    assert caplog.text.count("No label has the id") == 2
    outcomes(A)
    put(B.drop("label"), 1)
    run()
    assert caplog.text.count("No label has the id") == 2


def test_snapshots_under_new_names_replace_each_other(run):
    for night in range(4):
        shutil.rmtree("outcomes", ignore_errors=True)
        outcomes(A if night % 2 else FLIPPED, name=f"{night}.parquet")
        run()
    same(whole(), sklearn_metrics(A))
    assert len(Store.existing("results").file_set.find("_label_copies")) == 1


def test_a_change_outside_the_range_waits_for_its_turn(run):
    put(B.drop("label"), 1)
    run()
    outcomes(pl.concat([A, B]))
    assert list(run(first=day(1)).computed) == [("m", day(1))]
    assert list(run().computed) == [("m", day(0))]


def test_a_damaged_label_file_is_an_error_and_loses_nothing(run):
    path = outcomes(A)
    run()
    path.write_bytes(b"PAR1")
    assert "outcomes/part-0.parquet" in run(force=True).problems[0]
    same(whole(), sklearn_metrics(A))


def test_a_join_larger_than_memory(run):
    large = predictions(12_000, 3)
    put(large.drop("label"))
    run(execution=TINY_MEMORY, by="region")
    outcomes(pl.concat([large.reverse().head(9000), large.tail(10)]))
    run(execution=TINY_MEMORY, by="region")
    same(whole(), sklearn_metrics(large.tail(9000)) | {"n_unlabelled": 3000})
    assert stored("score_counts", slice="region")["unlabelled"].sum() == 3000


@pytest.mark.parametrize("order", ["rising", "scattered", "text"])
def test_many_label_files_join_as_polars_does(run, order):
    rng, dates = np.random.default_rng(0), 8
    ids = np.arange(dates * 1500) if order == "rising" else rng.integers(-(2**63), 2**63, dates * 1500)
    rows = predictions(len(ids)).with_columns(id=pl.Series(ids), date=pl.Series(np.arange(len(ids)) // 1500))
    rows = rows.with_columns(id=pl.format("order {}", "id")) if order == "text" else rows
    labels = rows.sample(fraction=0.8, seed=0)
    for (date,), part in labels.group_by("date"):
        outcomes(pl.concat([part, part.head(20)]), name=f"{date}.parquet")
    for (date,), part in rows.group_by("date"):
        put(pl.concat([part, part.head(50)]).drop("label", "date"), date)
    assert run(execution=TINY_MEMORY).ok
    for (date,), part in rows.group_by("date"):
        joined = pl.concat([part, part.head(50)]).drop("label").join(labels["id", "label"], on="id")
        same(whole(date=date), sklearn_metrics(joined) | {"n_rows": 1550})


def test_another_label_table_replaces_the_first(run):
    outcomes(FLIPPED)
    run()
    put(A.head(40), root="predictions/corrected", folder="")
    assert run(labels={"input": "predictions/corrected"}).ok
    same(whole(), sklearn_metrics(A.head(40)))


def test_a_moved_store_or_a_mistyped_table_loses_no_labels(run):
    old = outcomes(A.head(200), 1)
    outcomes(A.tail(200), 2)
    run()
    old.unlink()
    run()
    shutil.copytree("results", "deeper/results", symlinks=True)
    run(output="deeper/results", force=True)
    assert stored(output="deeper/results")["n"].to_list() == [400]
    run(labels={"input": "outcomse"}, force=True)
    assert whole()["n"] == 400


def test_a_date_column_that_is_named_must_be_there(run):
    outcomes(A)
    assert "labelled_at" in run(labels=LABELS | {"date": "labelled_at"}).problems[0]


def test_stored_ids_do_not_depend_on_the_hash_of_polars(run, monkeypatch):
    one, two = (rows.with_columns(id=pl.format("u-{}", "id")) for rows in (A, B))
    put(one.drop("label"))
    put(two.drop("label"), 1)
    outcomes(one.head(300), 1)
    run()
    old_hash = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda series, seed: old_hash(series, seed + 10))
    outcomes(one.tail(100), 2)
    assert list(run().computed) == [("m", day(0))]
    same(whole(), sklearn_metrics(A))
    assert not [file for file in Path("results/data").rglob("*.parquet") if "u-" in pl.read_parquet(file).write_csv()]


def test_models_that_share_a_task_but_not_a_layout(run):
    put(B.drop("label").cast({"score": pl.Float32}), model="other")
    outcomes(pl.concat([A, B]))
    assert run().ok
    same(whole(), sklearn_metrics(A))
    assert whole(model="other")["n"] == B.height
