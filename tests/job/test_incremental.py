import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scorewatch
from scorewatch.results.tables import PUBLIC
from support import (
    CLASSES,
    KEPT_IDS,
    day,
    first,
    many_classes,
    predictions,
    put,
    same,
    same_stores,
    sklearn_metrics,
    stored,
    whole,
)

A, B = predictions(seed=1), predictions(seed=2)
PERIODS = ["week", "month"]


def test_only_what_changed_is_computed_and_it_says_why(run):
    put(A)
    put(A, 1)
    assert list(run().computed.values()) == ["new", "new"]
    assert not run(alerts={"false_alert_rate": 0.1}).computed
    put(B, 1, name="more.parquet")
    assert run().computed == {("m", day(1)): "input changed"}
    assert run(threshold=0.3, last=day(0)).computed == {("m", day(0)): "settings changed"}
    assert run(threshold=0.3).computed == {("m", day(1)): "settings changed"}
    assert run(threshold=0.3, force=True, first=day(1)).computed == {("m", day(1)): "forced"}
    assert stored("runs").height == 6


def test_a_rewrite_with_the_same_size_and_time_is_noticed(run):
    path = put(A)
    A.write_parquet(path, compression="uncompressed", statistics=False)
    run()
    before = path.stat()
    A.with_columns(pl.col("score").reverse()).write_parquet(path, compression="uncompressed", statistics=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert run().computed


def test_a_file_that_changes_during_a_run_is_caught_by_the_next(run):
    put(A)
    run(progress=lambda *_: put(B))
    run()
    same(whole(), sklearn_metrics(B))


def test_a_failure_keeps_the_earlier_results_and_is_retried(run):
    path = put(A)
    run()
    path.write_bytes(b"")
    for _ in range(2):
        assert not run().ok
        same(whole(), sklearn_metrics(A))
    assert scorewatch.status({"input": "predictions"})["status"].to_list() == ["failed"]
    assert stored("alerts")["metric"].to_list() == ["failed"]
    put(B)
    assert run().ok
    assert stored("partitions")["status", "error"].rows() == [("ok", None)]
    assert stored("alerts").is_empty()


def test_restatements_say_what_changed_and_why(run):
    put(A)
    run(by="region")
    run(by="region", force=True)
    assert stored("restatements").is_empty()
    fewer = B.filter(pl.col("region") != "eu")
    put(fewer)
    result = run(by="region")
    change = {"old_value": sklearn_metrics(A)["roc_auc"], "new_value": sklearn_metrics(fewer)["roc_auc"]}
    same(
        first(stored("restatements"), slice="all", metric="roc_auc"),
        change | {"reason": "input changed", "run_id": result.run_id},
    )
    same(first(stored("restatements"), slice_value="eu", metric="n"), {"new_value": None})


def test_results_outlive_their_input_and_name_their_settings(run):
    old = put(A).parent
    run()
    shutil.rmtree(old)
    put(B, 1)
    run(threshold=0.3, force=True)
    same(whole(), sklearn_metrics(A))
    definitions = stored().sort("date").join(stored("settings"), on="settings", maintain_order="left")["definition"]
    assert definitions.str.json_path_match("$.threshold").to_list() == ["0.5", "0.3"]


def test_a_date_that_is_half_deleted_for_its_age_does_not_shrink(run):
    put(A)
    second = put(B, name="b.parquet")
    run()
    second.unlink()
    assert not run().computed
    assert whole()["n"] == 800
    run(force=True)
    assert whole()["n"] == 400


def test_a_period_comes_from_its_pooled_rows_and_says_when_it_is_open(run):
    shifted = B.with_columns(pl.col("score") / 3)
    put(A)
    put(shifted, 1)
    run(periods=PERIODS)
    same(whole("metrics_weekly"), sklearn_metrics(pl.concat([A, shifted])))
    assert "still open" in whole("metrics_weekly")["note"]
    put(A, 7)
    run(periods=PERIODS)
    assert whole("metrics_weekly")["note"] is None
    same(whole("metrics_monthly", -4), sklearn_metrics(pl.concat([A, shifted, A])))


def test_a_period_keeps_a_day_whose_input_is_gone(run):
    old = put(A).parent
    run(periods=PERIODS, by="region")
    shutil.rmtree(old)
    put(B, 1)
    run(periods=PERIODS, by="region")
    row, exact = (
        first(stored("metrics_weekly"), slice_value="eu"),
        sklearn_metrics(pl.concat([A, B]).filter(region="eu")),
    )
    assert abs(row["roc_auc"] - exact["roc_auc"]) <= row["roc_auc_error"] < 0.005
    same(row, {name: exact.pop(name) for name in ("roc_auc", "average_precision", "ks")}, 0.02)
    same(row, exact)
    assert str(day(0)) in row["note"]
    assert "within" in row["note"]


def test_a_period_of_several_classes_keeps_such_a_day_too(run):
    days = [many_classes(seed=seed) for seed in range(2)]
    old = put(days[0]).parent
    run(periods=PERIODS, classes=CLASSES)
    shutil.rmtree(old)
    put(days[1], 1)
    run(periods=PERIODS, classes=CLASSES)
    exact = first(scorewatch.evaluate(pl.concat(days), classes=CLASSES))
    same(
        whole("metrics_weekly"),
        {name: exact[name] for name in ("n", "accuracy", "f1", "kappa", "log_loss")} | {"roc_auc": None},
    )


def test_prune(run):
    for date in range(9):
        put(A, date)
    put(B, model="other")
    run(periods=["week"])
    assert scorewatch.prune({}, models="other", dry_run=True).height == 1
    assert stored(model="other").height == 1
    scorewatch.prune({}, models="other")
    scorewatch.prune({}, last=day(7))
    undated = {"incidents", "reference_metrics"}
    for table in set(PUBLIC) - {"runs", "settings", "metrics_weekly", *undated}:
        assert set(stored(table)["model", "date"].rows()) <= {("m", day(8))}, table
    assert all(set(stored(table)["model"]) <= {"m"} for table in undated)
    assert stored("metrics_weekly")["date"].to_list() == [day(7)]
    with pytest.raises(scorewatch.UsageError, match="Say what"):
        scorewatch.prune({})


@pytest.mark.parametrize("seed", range(4))
def test_any_history_ends_in_the_tables_of_one_fresh_run(run, seed):
    rng = np.random.default_rng(seed)
    settings = {"by": "region", "periods": PERIODS, "labels": {"input": "outcomes"}, "thresholds": [0.2]}
    settings["drift"] = {"features": ["w", "device"], "baseline": {"from": day(0), "to": day(3)} if seed % 2 else None}
    as_id = pl.col("id") if seed < 2 else pl.format("id-{}", "id")

    def write(date):
        ids = predictions(150, date)["id"]
        put(predictions(150, int(rng.integers(1e6))).with_columns(ids).with_columns(id=as_id).drop("label"), date)

    def label(name):
        dates = rng.choice(20, 6, replace=False).tolist()
        rows = pl.concat(predictions(150, date) for date in dates).sample(fraction=0.7, seed=int(rng.integers(1e6)))
        rows = rows.select(id=as_id, label=pl.Series(rng.random(rows.height) < 0.4))
        put(rows, root="outcomes", folder=f"date={day(name % 3)}", name=f"{name}.parquet")

    for date in range(1, 15):
        write(date)
    for _ in range(8):
        for _ in range(rng.integers(1, 4)):
            write(int(rng.integers(20))) if rng.random() < 0.5 else label(int(rng.integers(6)))
        assert run(**settings, last=day(int(rng.integers(10, 30)))).ok
    run(**settings)
    run(**settings, output="fresh")
    same_stores("results", "fresh", ignore=KEPT_IDS)


def test_a_dry_run_and_status_change_nothing(run):
    put(A)
    run()
    put(B, 1)
    before = sorted(Path("results").rglob("*"))
    assert scorewatch.status({"input": "predictions"})["status", "detail"].rows() == [("ok", None), ("stale", "new")]
    assert sorted(Path("results").rglob("*")) == before


def test_a_straggler_does_not_replace_an_expired_date_and_a_restored_one_does(run, caplog):
    old = put(A).parent
    put(B, 1)
    run(periods=["week"])
    shutil.rmtree(old)
    run(periods=["week"])
    put(B.head(2), name="late.parquet")
    for _ in range(2):
        assert run(periods=["week"]).ok
        same(whole(), sklearn_metrics(A))
    assert caplog.text.count("part of its input has expired") == 1
    assert whole("metrics_weekly")["n"] == 800
    put(B)
    run(periods=["week"])
    assert (whole()["n"], whole("metrics_weekly")["n"]) == (402, 802)


def test_a_partly_expired_date_recovers_once_a_stray_file_is_gone(run):
    expiring, stays = put(A, name="a.parquet"), put(B, name="b.parquet")
    run()
    shutil.move(stays.parent, "elsewhere")
    put(A, 1)
    run()
    shutil.move("elsewhere", stays.parent)
    expiring.unlink()
    stray = stays.with_name("c.parquet")
    stray.write_text("no Parquet")
    assert not run().ok
    stray.unlink()
    assert run().ok
    assert set(stored("partitions")["status"]) == {"ok"}
    assert stored("alerts", metric="failed").is_empty()
    assert whole()["n"] == 800


def test_retention_of_files_that_span_dates_shrinks_nothing(run):
    files = [
        put(
            pl.concat(A.head(rows).with_columns(date=day(date - back)) for back, rows in enumerate([400, 20, 2])),
            folder="",
            name=f"{date}.parquet",
        )
        for date in range(2, 7)
    ]
    run()
    before = stored()
    for file in files[:-1]:
        file.unlink()
        files[-1].chmod(0o640)
        run()
        assert stored().sort("date")["n"].to_list() == before.sort("date")["n"].to_list()


def test_rows_that_move_to_another_date_count_once_and_a_rolling_file_loses_nothing(run):
    def write(*dates):
        put(pl.concat(A.with_columns(date=day(date)) for date in dates), folder="model=m")
        run(periods=["week"])
        return stored()["date"].sort().to_list()

    write(0, 4)
    assert write(0, 1) == [day(0), day(1)]
    assert whole("metrics_weekly")["n"] == 800
    assert write(1, 2) == [day(0), day(1), day(2)]


def test_status_outlives_the_input_too(run):
    put(A)
    run()
    shutil.rmtree("predictions")
    assert "no predictions" in run().problems[0]
    assert "gone" in scorewatch.status({"input": "predictions"})["detail"][0]


def test_a_period_whose_days_have_different_negative_labels_says_so(run, caplog):
    put(A)
    put(B.with_columns(label=2 * pl.col("label") - 1), 1)
    assert run(periods=["week"]).ok
    assert "different negative labels" in caplog.text


def test_a_removal_is_told_only_when_it_happens(run, caplog):
    for dates, last in (([0, 4], None), ([0, 1], day(2))):
        put(pl.concat(A.with_columns(date=day(date)) for date in dates), folder="model=m")
        run(last=last)
    assert day(4) in stored()["date"]
    assert "removed" not in caplog.text
    run()
    assert day(4) not in stored()["date"]
    assert "removed" in caplog.text
