"""What `init` writes gives the true figures, or it writes nothing and names the flag that it needs."""

import datetime as dt
import json
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import scorewatch
from scorewatch import InputError
from scorewatch.proposal.propose import propose
from scorewatch.proposal.scoring import Given
from support import CLASSES, cli, day, first, many_classes, predictions, put, same, sklearn_metrics, whole

A = predictions(1500, 1)
SCORE, LABEL = pl.col("score"), pl.col("label")
FLAGGED = (SCORE > 0.5).cast(pl.Int64)
CONFIDENCE = pl.max_horizontal(SCORE, 1 - SCORE)
NOISE = SCORE.shuffle(1).round(2)
NOON = pl.lit(dt.datetime(2026, 1, 5, 12, tzinfo=dt.UTC))
TRUE_FIGURES = {name: sklearn_metrics(A)[name] for name in ("n", "tp", "fp", "roc_auc")}


def words(column, yes="yes", no="no"):
    return column.replace_strict({1: yes, 0: no})


def vector(*scores):
    nothing = {"size": pl.lit(None, pl.Int32), "indices": pl.lit(None, pl.List(pl.Int32))}
    return pl.struct(type=pl.lit(1, pl.Int8), **nothing, values=pl.concat_list(scores))


def pairs(**scores):
    return pl.concat_list(pl.struct(label=pl.lit(name), score=score) for name, score in scores.items())


def initialised(frame=None, path="predictions", labels=None, **flags):
    """The config as it is written, and what it gives."""
    if frame is not None:
        put(frame)
    draft, trial = propose(path, labels, "results", Given(**flags), ask=lambda _: "yes")
    config = tomllib.loads(draft.text())
    assert not trial.problems
    return config, first(scorewatch.evaluate(path, config=config))


BEST_FIRST = pl.when(SCORE > 0.5)
TWO_CLASSES = {
    "spark": {
        "label": LABEL * 1.0,
        "features": vector(NOISE, SCORE * 3),
        "rawPrediction": vector(20 - 20 * SCORE, 20 * SCORE),
        "probability": vector(1 - SCORE, SCORE),
        "prediction": FLAGGED * 1.0,
    },
    "spark's margins": {"label": LABEL, "rawPrediction": vector(0.5 - SCORE, SCORE - 0.5), "prediction": FLAGGED},
    "bigquery": {
        "churned": words(LABEL),
        "predicted_churned": words(FLAGGED),
        "predicted_churned_probs": pairs(yes=SCORE, no=1 - SCORE),
        "discount": NOISE,
    },
    "confidence": {"target": LABEL, "prediction_label": FLAGGED, "prediction_score": CONFIDENCE},
    "confidence beside Label": {"target": words(LABEL), "Label": words(FLAGGED), "Score": CONFIDENCE},
    "Label is the answer": {"target": LABEL, "Label": FLAGGED, "Score": SCORE},
    "Label is the answer, and the truth has its own name": {"churned": LABEL, "Label": FLAGGED, "churn_score": SCORE},
    "top class": {"label": LABEL, "out": pl.struct(label=words(FLAGGED, "POSITIVE", "NEGATIVE"), score=CONFIDENCE)},
    "top class in a list": {
        "label": LABEL,
        "out": pl.concat_list(pl.struct(label=words(FLAGGED, "toxic", "fine"), score=CONFIDENCE)),
    },
    "numbered pairs": {"label": LABEL, "out": pairs(LABEL_1=SCORE, LABEL_0=1 - SCORE)},
    "pairs in other words": {"label": LABEL, "out": pairs(toxic=SCORE, fine=1 - SCORE)},
    "classes beside scores": {
        "label": words(LABEL),
        "result": pl.struct(
            classes=BEST_FIRST.then(pl.lit(["yes", "no"])).otherwise(pl.lit(["no", "yes"])),
            scores=pl.concat_list(CONFIDENCE, 1 - CONFIDENCE),
        ),
    },
    "a list with the positive first": {"label": words(LABEL), "proba": pl.concat_list(SCORE, 1 - SCORE)},
    "a list of one": {"label": LABEL, "predictions": pl.concat_list(SCORE)},
    "a struct of classes": {"label": words(LABEL), "probs": pl.struct(yes=SCORE, no=1 - SCORE)},
    "a nested field": {"truth": pl.struct(label=LABEL), "output": pl.struct(**{"the score": SCORE, "ms": NOISE})},
    "json": {"label": LABEL, "response": pl.struct(result=pl.struct(score=SCORE), ms=NOISE).struct.json_encode()},
    "json pairs": {"label": words(LABEL), "body": pl.struct(out=pairs(no=1 - SCORE, yes=SCORE)).struct.json_encode()},
    "a list as text": {"label": LABEL, "proba": pl.format("[{}, {}]", 1 - SCORE, SCORE)},
    "percentages": {"label": LABEL, "score": SCORE * 100},
    "logarithms": {"label": LABEL, "score": SCORE.log()},
    "margins": {"label": LABEL, "margin": SCORE - 0.5},
    "points and a decision": {"label": LABEL, "score": 300 + 550 * SCORE**3, "decision": SCORE > 0.5},
    "a logit beside its probability": {"y": LABEL, "score": (SCORE / (1 - SCORE)).log(), "prob": SCORE},
    "a feature called a score": {"label": LABEL, "credit_score": 800 - 400 * NOISE, "default_prob": SCORE},
    "a column for each class": {"label": LABEL, "p0": 1 - SCORE, "p1": SCORE},
    "columns named for the classes alone": {"truth": words(LABEL), "yes": SCORE, "no": 1 - SCORE, "ratio": NOISE},
    "only the negative's column": {"label": words(LABEL), "prob_no": 1 - SCORE},
    "no telling names": {"is_mobile": NOISE > 0.4, "clicked": LABEL, "ctr": SCORE, "share": NOISE},
    "text throughout": {"label": (LABEL == 1).cast(pl.String), "score": (SCORE * 100).cast(pl.String)},
    "names that need quotes": {"label": LABEL, "order": FLAGGED.cast(pl.String), "Scored Probabilities": SCORE * 100},
}


@pytest.mark.parametrize("shape", TWO_CLASSES)
def test_two_classes(shape):
    same(initialised(A.select(**TWO_CLASSES[shape]))[1], TRUE_FIGURES)


@pytest.mark.parametrize("shape", ["confidence", "confidence beside Label", "json", "a list as text", "percentages"])
def test_the_same_from_csv(shape):
    A.select(**TWO_CLASSES[shape]).write_csv("rows.csv")
    same(initialised(path="rows.csv")[1], TRUE_FIGURES)


ANIMALS = ["cat", "big cat", "fox"]
ZOO = many_classes(1500, classes=ANIMALS)
SHARES = [pl.col(f"p_{name}") for name in ANIMALS]
NUMBERED = LABEL.replace_strict(ANIMALS, range(3))
BEST = pl.concat_list(SHARES).list.arg_max().replace_strict(range(3), ANIMALS)
SEVERAL_CLASSES = {
    "one name inside another": {"label": LABEL, **{f"p_{name}": share for name, share in zip(ANIMALS, SHARES)}},
    "in snake case, after": {"label": LABEL, **dict(zip(["cat_prob", "big_cat_prob", "fox_prob"], SHARES))},
    "numbered columns": {"label": LABEL, **dict(zip(["p0", "p1", "p2"], SHARES))},
    "a list in no known order": {"actual": LABEL, "label": BEST, "probs": pl.concat_list(SHARES)},
    "a vector": {"label": NUMBERED * 1.0, "probability": vector(*SHARES)},
    "pairs": {"label": LABEL, "out": pairs(**dict(zip(ANIMALS, SHARES))), "score": pl.max_horizontal(SHARES)},
    "numbered pairs": {"label": NUMBERED, "out": pairs(**{f"LABEL_{at}": one for at, one in enumerate(SHARES)})},
    "a struct": {"label": LABEL, "probs": pl.struct(**dict(zip(ANIMALS, SHARES)))},
}


@pytest.mark.parametrize("shape", SEVERAL_CLASSES)
def test_several_classes(shape):
    numbers, shares = ZOO.select(NUMBERED).to_series(), ZOO.select(SHARES).to_numpy()
    expected = {"log_loss": sk.log_loss(numbers, shares), "accuracy": sk.accuracy_score(numbers, shares.argmax(1))}
    same(initialised(ZOO.select(**SEVERAL_CLASSES[shape]))[1], expected)


def test_a_class_that_the_sample_has_no_label_of_keeps_its_column():
    assert initialised(many_classes().filter(LABEL < "c"))[0]["classes"] == CLASSES


@pytest.mark.parametrize("extra", [{}, {"score": pl.max_horizontal(SHARES)}])
def test_several_classes_with_only_the_one_that_won(extra):
    config, found = initialised(ZOO.select("label", predicted=BEST, **extra))
    same(found, {"accuracy": ZOO.select(BEST == LABEL).to_series().mean(), "roc_auc": None})
    assert config["columns"]["prediction"] == "predicted"


@pytest.mark.parametrize("decision", [SCORE > 0.3, words((SCORE > 0.3).cast(pl.Int8), "block", "allow")])
def test_a_decision_that_the_usual_threshold_does_not_give_is_what_counts(decision):
    expected = sklearn_metrics(A, 0.3)
    same(initialised(A.with_columns(decision=decision))[1], {name: expected[name] for name in TRUE_FIGURES})
    same(initialised(A.select("label", "w", prediction=decision))[1], {"tp": expected["tp"], "roc_auc": None})


@pytest.mark.parametrize(
    ("columns", "flag", "answer"),
    [
        ({"label": FLAGGED, "score": SCORE}, "--label", None),
        ({"label": FLAGGED, "score": CONFIDENCE}, "confidence", None),
        (
            {"label": (SCORE + NOISE > 0.9).cast(pl.Int8), "target": LABEL, "score": SCORE},
            "--label",
            {"label": "target"},
        ),
        ({"is_paid": LABEL, "is_big": SCORE + NOISE > 0.9, "score": SCORE}, "--label", {"label": "is_paid"}),
        ({"label": LABEL, "old_prob": (SCORE + NOISE) / 2, "new_prob": SCORE}, "--score", {"score": "new_prob"}),
        ({"label": LABEL, "a": (SCORE + NOISE) / 2, "b": SCORE}, "--score", {"score": "b"}),
        ({"label": LABEL, "discount": NOISE}, "--score", None),
        ({"label": LABEL, "discount": (SCORE + NOISE) / 20, "price": NOISE * 9}, "--score", None),
        ({"is_mobile": SCORE + NOISE > 0.5, "score": SCORE}, "--labels", None),
        ({"label": LABEL, "score": 1 - SCORE}, "another class's", None),
        ({"label": LABEL, "score": 300 + 400 * SCORE**0.1}, "--threshold", {"threshold": 300 + 400 * 0.5**0.1}),
        ({"label": words(LABEL), "proba": pl.concat_list(NOISE, 1 - NOISE)}, "which label", None),
        ({"label": pl.col("id") % 3 - 1, "score": SCORE}, "3 values", None),
    ],
)
def test_it_stops_at_two_readings_and_the_flag_that_it_names_settles_them(columns, flag, answer):
    with pytest.raises(InputError, match=flag):
        initialised(A.select(**columns))
    if answer:
        same(initialised(**answer)[1], TRUE_FIGURES)


def test_a_word_for_no_label_yet_is_made_null():
    waiting = predictions(300, 2).with_columns(label=pl.lit("pending"))
    same(initialised(pl.concat([A.with_columns(words(LABEL)), waiting]))[1], TRUE_FIGURES | {"n_unlabelled": 300})


def test_retries_are_dropped_though_they_lie_in_another_file_but_a_customers_orders_are_not():
    put(A.filter(SCORE < 0.3, label=1), name="retries.parquet")
    config, found = initialised(A)
    same(found, TRUE_FIGURES)
    assert config["drop_duplicates"]
    put(A.select("label", customer_id=(SCORE * 20).round(), score=(SCORE * 20).round() / 20), root="orders")
    assert initialised(path="orders")[1]["n"] == A.height


@pytest.mark.parametrize(
    ("columns", "zone", "date"),
    [
        ({"scored_at": NOON.dt.convert_time_zone("Pacific/Auckland"), "signup_date": day(-9)}, "Pacific/Auckland", 1),
        ({"meta": pl.struct(inferenceTime=NOON.dt.epoch("ms")), "label_time": NOON.dt.offset_by("9d")}, "UTC", 0),
        ({"when": day(3)}, None, 3),
    ],
)
def test_the_date_and_its_zone(columns, zone, date):
    put(A.with_columns(**columns), folder="")
    config, found = initialised()
    assert (config.get("timezone"), found["date"]) == (zone, day(date))


def test_two_dates_are_a_question():
    put(A.with_columns(order_date=day(0), ship_date=day(2)), folder="")
    with pytest.raises(InputError, match="--date"):
        initialised()
    assert initialised(date="ship_date")[1]["date"] == day(2)


def test_slices_and_features_leave_out_ids_answers_and_the_label_in_other_words():
    random = np.random.default_rng(0)
    extra = {
        "household": random.integers(0, 900, A.height),
        "amount": random.lognormal(3, 1, A.height).round(2),
        "user": pl.struct(plan=pl.col("device").shuffle(1)),
        "status": words(LABEL),
        "predicted": FLAGGED,
        "is_test": NOISE > 0.8,
    }
    config, found = initialised(A.with_columns(**extra))
    same(found, TRUE_FIGURES)
    assert config["slices"] == ["region", "device", "user_plan"]
    assert config["drift"]["features"] == ["w", "amount"]


def test_a_filter_applies_to_the_sample_too():
    tests = predictions(900, 2).with_columns(score=-1.0, region=pl.lit("test"))
    same(initialised(pl.concat([A, tests]), where="region <> 'test'")[1], TRUE_FIGURES)


def test_late_labels_with_an_id_of_another_name_and_a_label_column_that_is_the_answer():
    put(A.select(request_id=pl.format("r{}", "id"), label=words(FLAGGED), score=CONFIDENCE))
    outcomes = A.select(
        id=pl.int_range(pl.len()), event=pl.struct(prediction_id=pl.format("r{}", "id")), outcome=words(LABEL)
    )
    put(outcomes.reverse(), root="outcomes", folder="")
    same(initialised(labels="outcomes")[1], TRUE_FIGURES)


def test_the_command_asks_for_the_positive_class_and_ends_with_its_figures():
    frame = A.select("region", "device", request_id="id", outcome=words(LABEL, "churned", "stayed"))
    put(frame.hstack(A.select(output=pl.struct(churn_prob="score"))), folder="model_name=m/dt=20260105")
    assert "--positive-label" in cli("init", "predictions", code=2).stderr
    assert not Path("scorewatch.toml").exists()
    shown = cli("init", "predictions", stdin="churned\n").stdout
    assert "churned (" in shown
    assert "output (output.churn_prob)" in shown
    assert f"{TRUE_FIGURES['roc_auc']:.4f}" in shown
    config = tomllib.loads(Path("scorewatch.toml").read_text())
    assert (config["slices"], config["columns"]["id"]) == (["region", "device"], "request_id")
    assert scorewatch.run().ok
    same(whole(), sklearn_metrics(A))
    assert "exists already" in cli("init", "predictions", code=2).stderr


def test_paths_are_written_as_the_config_sees_them():
    put(A.drop("label").with_columns(SCORE * 9 - 4), folder="model=m/year=2026/month=1/day=5")
    put(A["id", "label"], root="outcomes", folder="")
    Path("home").mkdir()
    cli("init", "predictions", "--labels", "outcomes", "-c", "home/c.toml")
    assert scorewatch.run("home/c.toml", output="results").ok
    same(whole(), {"roc_auc": TRUE_FIGURES["roc_auc"], "score_type": "raw"})


def test_names_from_the_input_stay_text_in_the_config():
    hostile = 'score"\n[alerts]\nwebhook = "x'
    config, found = initialised(
        A.select("label", pl.struct(SCORE.alias(hostile) * 100).alias("output")), score=f"output.{hostile}"
    )
    same(found, TRUE_FIGURES)
    assert "alerts" not in config
    assert json.dumps(hostile.replace('"', '""'))[1:-1] in json.dumps(config["derived"])
