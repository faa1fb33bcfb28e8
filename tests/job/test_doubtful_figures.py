"""Labels that are no labels, and scores that are upside down."""

import polars as pl
import pytest

import scorewatch
from support import CLASSES, cli, day, many_classes, predictions, put, stored

A = predictions(600, 1)


def named(positive, negative, seed=1):
    return predictions(600, seed).with_columns(label=pl.col("label").replace_strict({1: positive, 0: negative}))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("days", "failing"),
    [
        ([("yes", "no"), ("pending", "pending")], [1]),
        ([("yes", "no"), ("yes", "nan")], [1]),
        ([("yes", "no"), ("in review", "in review")], [1]),
        ([("yes", "no"), ("-1", "-1")], [1]),
        ([("no", "no"), ("in review", "in review"), ("yes", "no")], [1]),
        ([("pending", "pending"), ("yes", "no"), ("no", "no"), ("pending", "pending")], [0, 3]),
        ([("yes", "no"), ("no", "no"), ("yes", "yes")], []),
        ([("yes", "yes"), ("no", "no")], []),
        ([("yes", "unknown"), ("unknown", "unknown")], []),
    ],
)
def test_a_day_of_placeholders_is_not_negative(run, late, days, failing):
    for number, labels in enumerate(days):
        frame = named(*labels, seed=number)
        put(frame.drop("label") if late else frame, number)
        put(frame["id", "label"], root="outcomes", folder="", name=f"{number}.parquet")
    result = run(positive_label="yes", labels={"input": "outcomes" if late else ""})
    assert sorted(partition.date for partition in result.failed) == list(map(day, failing))
    for number in failing:
        assert repr(days[number][1]) in result.failed["m", day(number)]
        assert days[number][1] not in stored("partitions", date=day(number))["error"][0]


def test_any_other_word_beside_positives_is_refused_and_both_ways_out_work(run):
    put(named("yes", "no"))
    put(named("yes", "in review"), 1)
    assert "nullif" in run(positive_label="yes").problems[0]
    assert run(positive_label="yes", derived={"label": "nullif(label, 'in review')"}).ok
    assert stored(date=day(1))["negatives"].to_list() == [0]
    assert scorewatch.evaluate(named("pending", "pending"), classes=["pending", "yes"])["negatives"][0] == 600


@pytest.mark.parametrize("command", [["eval", "predictions"], ["run", "--input", "predictions"]])
def test_inverted_scores_are_pointed_out(command):
    put(A)
    assert "0.5" not in cli(*command).stderr
    put(A.with_columns(score=1 - pl.col("score")), model="upside")
    assert "warning: ROC AUC is clearly under 0.5 in 1 partition(s) of upside" in cli(*command).stderr


def test_classes_in_the_wrong_order_are_too(caplog):
    scorewatch.evaluate(many_classes(3000), classes=dict(zip(CLASSES, reversed(CLASSES.values()))))
    assert "clearly under 0.5" in caplog.text


def test_chance_and_a_handful_of_rows_are_not(caplog):
    noise = predictions(40_000).with_columns(pl.col("score").shuffle(1), model=pl.col("id") % 200)
    assert scorewatch.evaluate(noise)["roc_auc_high"].min() < 0.5
    assert scorewatch.evaluate({"label": [0, 0, 1, 1], "score": [0.9, 0.8, 0.2, 0.1]})["roc_auc"][0] == 0
    assert "clearly under" not in caplog.text
