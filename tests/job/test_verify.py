import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch.kernel import steps
from support import CLASSES, TINY_MEMORY, cli, day, many_classes, predictions, put, sklearn_metrics

CONFIG = {"input": "predictions"}
A = predictions(600, 1, digits=1)
GAPS = A.with_columns(
    label=pl.when(pl.col("id") % 7 > 0).then("label"),
    score=pl.when(pl.col("id") % 11 > 0).then("score"),
    region=pl.when(pl.col("id") % 5 > 0).then("region"),
)
CASES = {
    "ties and gaps": (GAPS, {"thresholds": [0.2, 0.3]}),
    "narrow floats": (A.cast({"score": pl.Float32}), {"threshold": 0.3}),
    "weights": (A, {"weight": "w"}),
    "margins": (A.with_columns(score=(pl.col("score") - 0.5) / pl.col("score")), {"score_type": "raw"}),
    "one class": (A.filter(label=1), {}),
    "no labels": (A.with_columns(label=None), {}),
    "several classes": (many_classes(), {"classes": CLASSES, "weight": "w"}),
    "little memory": (predictions(9000), {"execution": TINY_MEMORY}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sound_store_has_no_differences_under_the_settings_that_made_it(case, caplog):
    rows, settings = CASES[case]
    put(rows)
    put(rows.head(200), 1)
    assert scorewatch.run(CONFIG, by=["region", "region,device"], periods=["week"], **settings).ok
    with caplog.at_level("INFO"):
        assert scorewatch.verify(CONFIG).is_empty()
    assert "Checked 2 of 2" in caplog.text


def test_changed_input_is_listed_with_scikit_learns_figures():
    put(A)
    put(A, 1)
    scorewatch.run(CONFIG, by="region", periods=["week"], thresholds=[0.2])
    changed = A.with_columns(pl.col("score").reverse()).filter(pl.col("region") != "eu")
    put(changed, 1)
    found = scorewatch.verify(CONFIG)
    assert set(found["period", "date"].rows()) == {("day", day(1)), ("week", day(0))}
    figures = dict(found.filter(period="day", slice="all")["metric", "recomputed"].rows())
    expected = sklearn_metrics(changed) | {"tp at 0.2": sklearn_metrics(changed, 0.2)["tp"]}
    for name in ("n", "tp", "fp", "fn", "tn", "log_loss", "roc_auc", "tp at 0.2"):
        assert figures[name] == pytest.approx(expected[name], rel=1e-12)
    assert found.filter(period="day", slice_value="eu", metric="n")["recomputed"].to_list() == [None]
    assert scorewatch.verify(CONFIG, last=day(0)).is_empty()
    assert json.loads(cli("verify", "--input", "predictions", "--format", "json", code=3).stdout)


def test_changed_input_of_several_classes_is_listed():
    put(many_classes())
    scorewatch.run(CONFIG, classes=CLASSES)
    put(many_classes(seed=1))
    assert {"roc_auc", "log_loss", "a predicted as b"} <= set(scorewatch.verify(CONFIG)["metric"])


def test_a_fault_in_the_kernel_is_found(monkeypatch):
    put(A)
    masses = steps.Steps.masses

    def without_ties(self, weight):
        positives, tied, gap = masses(self, weight)
        return positives, tied * 0, gap

    monkeypatch.setattr(steps.Steps, "masses", without_ties)
    scorewatch.run(CONFIG)
    assert scorewatch.verify(CONFIG)["metric"].to_list() == ["roc_auc"]


def test_late_labels_are_joined_and_dates_without_input_are_named(caplog):
    config = CONFIG | {"labels": {"input": "outcomes"}}
    for date in range(3):
        put(predictions(200, date).drop("label"), date)
        put(predictions(200, date).head(150)["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")
    scorewatch.run(config)
    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    Path("outcomes/1.parquet").unlink()
    assert scorewatch.verify(config).is_empty()
    assert f"gone wholly or in part: {day(0)} of m" in caplog.text
    put(A, 2).write_bytes(b"")
    with pytest.raises(scorewatch.InputError, match="part-0"):
        scorewatch.verify(config)
