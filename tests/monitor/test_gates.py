from pathlib import Path

import polars as pl
import pytest

import scorewatch
from support import cli, day, predictions, put, sklearn_metrics

A = predictions(2000, 1)
AUC = sklearn_metrics(A)["roc_auc"]


def passed(**gate):
    return scorewatch.check({"gates": [{"metric": "roc_auc", "model": "m"} | gate]})["passed"].to_list()


def test_values_bounds_slices_and_rivals(run):
    put(A)
    put(A.with_columns(pl.col("score").reverse()), model="worse")
    run(by="region")
    assert passed(min=AUC - 0.001) == passed(max=AUC + 0.001) == [True]
    assert passed(min=AUC + 0.001) == passed(metric="roc_auc_low", min=AUC - 0.001) == [False]
    assert passed(min=0.6, slice="region") == [True] * 3
    assert passed(min=0.6, slice="region", slice_value="eu") == [True]
    assert passed(min=0.1, versus="worse") == [True]
    assert passed(min=0, versus="m", model="worse") == [False]


def test_nothing_to_judge_fails(run):
    assert passed(min=0) == passed(min=0, model=None) == [False]
    put(A.filter(label=0))
    put(A, model="sound")
    run()
    assert passed(min=0) == [False]
    for lacking in ({"min_n": 2001}, {"slice": "region"}, {"versus": "nobody"}):
        assert passed(min=0, model="sound", **lacking) == [False]
    put(A, 1, "sound").write_bytes(b"")
    run()
    assert passed(min=0, model="sound") == [False]


@pytest.mark.parametrize(("labels", "judged"), [({}, 7), ({"delay_days": 5}, 4), ({"delay_days": 30}, 7)])
def test_the_latest_date_with_mature_labels_is_judged(run, labels, judged):
    for date in range(10):
        put(A if date < 8 else A.with_columns(pl.when(pl.col("id") % 2 == 0).then("label")), date)
    run()
    assert scorewatch.check({"labels": labels, "gates": [{"metric": "f1", "min": 0}]})["date"].to_list() == [
        day(judged)
    ]


def test_verdicts_and_exit_codes(run):
    put(A)
    run()
    assert "no gates" in cli("check", code=2).stderr
    Path("scorewatch.toml").write_text('[[gates]]\nmetric = "f1"\nmin = 0.1\n[[gates]]\nmetric = "brier"\nmax = 0.1')
    assert [line[:4] for line in cli("check", code=3).stdout.splitlines()] == ["PASS", "FAIL"]
    Path("scorewatch.toml").write_text('[[gates]]\nmetric = "auc_roc"\nmin = 0.1')
    assert "unknown metric" in cli("check", code=2).stderr


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"label": pl.when(pl.col("id") % 2000 > 0).then("label")}, (True, 59)),
        ({"label": pl.when(pl.col("id") % 20 > 0).then("label")}, (True, 59)),
        ({"label": None}, (False, 19)),
        ({"score": None}, (False, 19)),
    ],
)
def test_an_old_date_never_passes_for_the_present(run, change, expected):
    for date in range(60):
        put(A if date < 20 else A.with_columns(**change), date)
    run()
    assert scorewatch.check({"gates": [{"metric": "f1", "min": 0}]})["passed", "date"].row(0) == (
        expected[0],
        day(expected[1]),
    )
