"""Counts from the class that production chose, beside a score or with none."""

import shutil

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import scorewatch
from scorewatch.cli import summaries
from scorewatch.config.load import load
from scorewatch.errors import InputError
from scorewatch.results.store import Store
from support import (
    CLASSES,
    TINY_MEMORY,
    day,
    first,
    many_classes,
    predictions,
    put,
    same,
    sklearn_metrics,
    stored,
    whole,
)

OF_THE_SCORE = ["roc_auc", "average_precision", "ks", "log_loss", "brier", "ece", "mean_score"]
LOGGED = {"input": "predictions", "columns": {"prediction": "decision"}}


def decided(rows=400, seed=0):
    """Production overrules the score now and then, so that no threshold gives its decisions."""
    overruled = np.random.default_rng(seed + 99).random(rows) < 0.15
    return predictions(rows, seed).with_columns(decision=(pl.col("score") > 0.3) ^ pl.Series(overruled))


def truth(frame, weight=None):
    counts = sklearn_metrics(frame.with_columns(score=pl.col("decision").cast(float)), weight=weight)
    scored = frame.drop_nulls("score") if "score" in frame.columns else frame.clear()
    ranking = sklearn_metrics(scored, weight=weight) if scored.height else dict.fromkeys(OF_THE_SCORE)
    return counts | {name: ranking[name] for name in OF_THE_SCORE} | {"threshold": None}


SCORES = {
    "all": lambda frame: frame,
    "none": lambda frame: frame.drop("score"),
    "some": lambda frame: frame.with_columns(score=pl.when(pl.col("id") % 4 > 0).then("score")),
}


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize(("weight", "execution"), [(None, {}), ("w", TINY_MEMORY)])
def test_two_classes(scores, weight, execution):
    frame = SCORES[scores](decided(4000))
    got = scorewatch.evaluate(frame, prediction="decision", by="region", weight=weight, execution=execution)
    same(first(got), truth(frame, weight))
    same(first(got, slice_value="eu"), truth(frame.filter(region="eu"), weight))
    assert first(got)["n_unscored"] == {"all": 0, "none": 4000, "some": 1000}[scores]
    assert ("no score" in (first(got)["note"] or "")) == (scores != "all")
    if scores == "some":
        alone = first(scorewatch.evaluate(frame.drop_nulls("score"), weight=weight))
        same(first(got), {"roc_auc_se": alone["roc_auc_se"], "scored_weight": alone["weight"]})


@pytest.mark.parametrize("scores", ["all", "none", "some"])
def test_several_classes(scores):
    frame = many_classes().with_columns(
        decision=pl.when(pl.col("id") % 3 > 0).then("label").otherwise(pl.col("label").reverse())
    )
    if scores == "some":
        frame = frame.with_columns(p_b=pl.when(pl.col("id") % 4 > 0).then("p_b"))
    classes = list(CLASSES) if scores == "none" else CLASSES
    got = first(scorewatch.evaluate(frame, prediction="decision", classes=classes, weight="w"))
    pair, by = (frame["label"], frame["decision"]), {"sample_weight": frame["w"]}
    same(got, {"accuracy": sk.accuracy_score(*pair, **by), "mcc": sk.matthews_corrcoef(*pair, **by)})
    same(
        got,
        {"f1": sk.f1_score(*pair, average="macro", **by), "f1_weighted": sk.f1_score(*pair, average="weighted", **by)},
    )
    ranking = ["roc_auc", "roc_auc_weighted", "roc_auc_ovo", "average_precision", "log_loss", "brier"]
    alone = first(scorewatch.evaluate(frame.drop_nulls("p_b"), classes=CLASSES, weight="w"))
    same(got, {name: None if scores == "none" else alone[name] for name in ranking})


@pytest.mark.parametrize(
    ("labels", "decisions", "settings"),
    [
        ((0, 1), ("FALSE", "true"), {}),
        ((-1, 1), (False, True), {}),
        ((1, 0), (1.0, 0.0), {"positive_label": 0}),
        (("ok", "fraud"), ("ok", "fraud"), {"positive_label": "fraud"}),
        (("ok", "fraud"), (False, True), {"positive_label": "fraud"}),
        (("ok", "fraud"), ("ok", "fraud"), {"classes": ["ok", "fraud"]}),
    ],
)
def test_ways_to_spell_a_decision(labels, decisions, settings):
    frame = pl.DataFrame(
        {"label": pl.Series(labels)[[1, 1, 1, 0, 0]], "decision": pl.Series(decisions)[[1, 1, 0, 0, 0]]}
    )
    same(first(scorewatch.evaluate(frame, prediction="decision", **settings)), {"tp": 2, "fn": 1, "tn": 2, "fp": 0})


@pytest.mark.parametrize(
    ("labels", "decisions", "settings", "named"),
    [
        ([0, 1], ["approve", "approve"], {}, "approve"),
        ([0, 1], [-1, 1], {}, "-1"),
        ([0, 1], [0.2, 0.9], {}, "0.2"),
        (["ok", "fraud"], [0, 1], {"positive_label": "fraud"}, "0"),
        (["ok", "fraud"], ["review", "fraud"], {"positive_label": "fraud"}, "review"),
        ([None, None], ["ok", "review"], {"positive_label": "fraud"}, "review"),
        (["a", "b"], ["a", "e"], {"classes": ["a", "b", "c"]}, "e"),
    ],
)
def test_a_decision_that_is_no_class_is_refused(labels, decisions, settings, named):
    with pytest.raises(InputError, match=f"column 'decision' holds '{named}', which is not one of the classes"):
        scorewatch.evaluate(pl.DataFrame({"label": labels, "decision": decisions}), prediction="decision", **settings)


def test_a_null_decision_is_invalid():
    frame = decided().with_columns(decision=pl.when(pl.col("id") >= 10).then("decision"))
    same(first(scorewatch.evaluate(frame, prediction="decision")), truth(frame[10:]) | {"n_invalid": 10})


@pytest.mark.parametrize(
    "settings", [{"score": "score"}, {"score": "p"}, {"classes": CLASSES}, {"prediction": "chose"}]
)
def test_a_column_that_is_named_must_be_there(settings):
    with pytest.raises(InputError, match="has no column"):
        scorewatch.evaluate(decided().drop("score"), **{"prediction": "decision"} | settings)


def test_the_threshold_rewrites_nothing_and_other_settings_keep_their_digest():
    assert load(LOGGED, threshold=0.3).id == load(LOGGED).id != load(LOGGED, score="score").id
    assert load({}, score="score").id == load({}).id == "a802c9b5ddeb"


@pytest.mark.parametrize("late", [False, True])
def test_a_week_in_which_the_score_comes_and_goes(late):
    """From its rows, from stored counts, and in SQL. One date has a file of each sort."""
    frames = [SCORES[scores](decided(seed=seed)) for seed, scores in enumerate(["none", "all", "some", "none"])]
    config = LOGGED | {"periods": ["week"], "slices": ["region"], "thresholds": [0.4], "cost": {"fn": 5}}
    for number, frame in enumerate(frames):
        put(frame.drop("label") if late else frame, min(number, 2), name=f"{number}.parquet")
    week = pl.concat(frames, how="diagonal")
    if late:
        put(week.select("id", "label"), root="labels", folder="")
        config["labels"] = {"input": "labels"}
    assert scorewatch.run(config, weight="w").ok
    expected = truth(week, "w")
    same(whole("metrics_weekly"), expected | {"cost": expected["fp"] + 5 * expected["fn"]})
    at_threshold = sklearn_metrics(frames[1], 0.4, "w")
    same(whole("threshold_metrics", 1), {"tp": at_threshold["tp"], "fp": at_threshold["fp"]})
    assert scorewatch.verify(config, weight="w").is_empty()
    drift = stored("drift", feature="predicted class", slice="all")
    assert set(drift["date"]) == {day(1), day(2)}

    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    extra = decided(seed=9).with_columns(label=None)
    put(extra.drop("label") if late else extra, 3)
    assert scorewatch.run(config, weight="w").ok
    pooled = whole("metrics_weekly")
    assert "stored counts" in pooled["note"] and "no score" in pooled["note"]
    same(pooled, {name: expected[name] for name in expected.keys() - {"roc_auc", "average_precision", "ks"}})
    assert abs(pooled["roc_auc"] - expected["roc_auc"]) <= pooled["roc_auc_error"]


def test_several_classes_with_no_score_from_stored_counts():
    frames = [
        many_classes(seed=seed).select("label", decision=pl.col("label").shift(1, fill_value="a")) for seed in range(3)
    ]
    config = LOGGED | {"classes": list(CLASSES), "periods": ["month"]}
    put(frames[0], 0), put(frames[1], 1)
    assert scorewatch.run(config).ok and scorewatch.verify(config).is_empty()
    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    put(frames[2], 2)
    assert scorewatch.run(config).ok
    month, got = pl.concat(frames), first(stored("metrics_monthly"))
    same(got, {"f1": sk.f1_score(month["label"], month["decision"], average="macro"), "roc_auc": None})
    assert "there is no score" in got["note"]


def test_pooled_dates_have_no_threshold_unless_all_have_it():
    put(decided(), 0)
    scorewatch.run({"input": "predictions"})
    shutil.rmtree("predictions")
    put(decided(seed=1), 1)
    scorewatch.run(LOGGED)
    pooled = scorewatch.connect("results").sql(f"select days, threshold from pooled_metrics('{day(0)}', '{day(1)}')")
    assert pooled.fetchall() == [(2, None)]


@pytest.mark.parametrize("classes", [[], list(CLASSES)])
def test_verify_sees_a_changed_decision(classes):
    frame = (many_classes() if classes else predictions()).select("label", decision=pl.col("label").reverse())
    put(frame)
    scorewatch.run(LOGGED, classes=classes)
    put(frame.with_columns(decision="label"))
    assert scorewatch.verify(LOGGED, classes=classes).height


def test_the_checksum_of_rows_with_no_score_follows_the_decisions_and_not_the_files():
    a, b = (decided(seed=seed).drop("score") for seed in range(2))
    paths = put(a, name="a.parquet"), put(b, name="b.parquet")
    scorewatch.run(LOGGED)

    def checksum():
        return Store.existing("results").read("_inputs")["checksum"].item()

    before = checksum()
    for path in paths:
        path.unlink()
    put(pl.concat([b[:100], a]), name="c.parquet"), put(b[100:], name="d.parquet")
    scorewatch.run(LOGGED)
    assert checksum() == before
    put(b[100:].with_columns(~pl.col("decision")), name="d.parquet")
    scorewatch.run(LOGGED)
    assert checksum() != before


@pytest.mark.parametrize("scores", SCORES)
def test_compare_with_a_model_that_has_a_threshold(scores):
    a, b = SCORES[scores](decided()), decided().with_columns(pl.col("score") ** 2)
    put(a, model="a"), put(b, model="b")
    config = {"input": "predictions", "models": {"a": {"columns": {"prediction": "decision"}}}}
    got = scorewatch.compare("a", "b", config)
    same(first(got, metric="accuracy"), {"value_a": truth(a)["accuracy"], "value_b": sklearn_metrics(b)["accuracy"]})
    same(first(scorewatch.compare("b", "a", config), metric="accuracy"), {"value_b": truth(a)["accuracy"]})
    if scores == "none":
        assert got["metric"].to_list() == ["accuracy"]
    else:
        expected = truth(a)["log_loss"], sklearn_metrics(b.filter(a["score"].is_not_null()))["log_loss"]
        same(first(got, metric="log_loss"), dict(zip(("value_a", "value_b"), expected)))
        same(first(got, metric="roc_auc"), {"value_a": truth(a)["roc_auc"], "difference": 0})


def test_explain_and_gates_with_no_score():
    before, after = decided(2000).drop("score"), decided(2000, 1).drop("score")
    after = after.with_columns(decision=pl.col("decision") & (pl.col("region") != "eu"))
    put(before, 0), put(after, 1)
    config = LOGGED | {"slices": ["region"], "gates": [{"metric": name, "min": 0.1} for name in ("recall", "roc_auc")]}
    scorewatch.run(config)
    top = first(scorewatch.explain("m", day(1), config))
    same(top, {"metric": "f1", "slice_value": "eu", "change": truth(after)["f1"] - truth(before)["f1"]})
    verdicts = scorewatch.check(config)
    assert verdicts["passed"].to_list() == [True, False] and "no score" in verdicts["note"][1]


def test_the_printout(capsys):
    frame, config = decided().drop("score"), load({}, prediction="decision")
    result = scorewatch.api.evaluation(frame, config=config, report=True)
    summaries.print_evaluation(result.metrics, result.details, config)
    printed = capsys.readouterr().out
    assert "400 rows, predicted as logged in 'decision'" in printed and "there is no score" in printed


@pytest.mark.parametrize("score", [{}, {"score": [None, None, None]}])
def test_retries_with_no_score_are_told_by_their_decision(score):
    frame = pl.DataFrame({"id": [1, 1, 1], "label": [1, 1, 1], "decision": [1, 1, 0], **score})
    same(first(scorewatch.evaluate(frame, prediction="decision", drop_duplicates=True)), {"tp": 1, "fn": 1})
