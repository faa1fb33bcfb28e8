"""What an owner can do about incidents, and what a model is compared with."""

import json
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch import UsageError
from scorewatch.config.load import load
from support import cli, day, first, put, same, sklearn_metrics, stored
from traffic import healthy, incidents, season, serious, shuffled

DRIFT = {"features": ["amount"]}


@pytest.fixture
def run(run):
    return lambda **more: run(**{"by": "region", "drift": DRIFT} | more)


def arrive(dates, change=lambda frame: frame, model="m"):
    season(lambda date: change(healthy(date, 2500)), dates, model)


def run_with(models):
    return scorewatch.run({"input": "predictions", "slices": ["region"], "drift": DRIFT, "models": models})


def worse(frame):
    return shuffled(frame, pl.int_range(pl.len()) < 0.45 * pl.len())


def dearer(frame):
    return frame.with_columns(pl.col("amount") * 10)


def test_the_commands_list_open_incidents_first_and_acknowledge_one(run):
    arrive(range(20))
    arrive([20, 21], shuffled)
    arrive(range(22, 26), dearer)
    run()
    rows = json.loads(cli("incidents", "--format", "json").stdout)
    assert [(row["metric"], row["ended"]) for row in rows] == [("amount", None), ("roc_auc", str(day(22)))]
    assert rows[1]["value"] == stored(slice="all")["roc_auc"].min()
    assert "acknowledged" in cli("ack", rows[0]["incident"]).stdout
    assert scorewatch.incidents({}, first=day(23))["acknowledged"].to_list() == [True]
    with pytest.raises(UsageError, match="no incident"):
        scorewatch.ack("0123456789", {})


def test_an_id_and_its_acknowledgement_survive_a_restatement(run):
    arrive(range(19))
    arrive([19])
    arrive(range(20, 24), shuffled)
    run()
    [name] = serious()["incident"]
    scorewatch.ack(name, {})
    arrive([19], shuffled)
    assert run(force=True).new_alerts.is_empty()
    assert serious()["incident", "since", "acknowledged"].rows() == [(name, day(19), True)]
    assert set(stored("alerts")["incident"]) == {name}


def test_an_accepted_loss_is_the_normal_of_that_series_alone(run):
    arrive(range(20))
    arrive(range(20, 24), lambda frame: dearer(worse(frame)))
    run()
    scorewatch.ack(serious().filter(metric="roc_auc")["incident"][0], {}, accept=True)
    arrive(range(24, 30), lambda frame: dearer(worse(frame)))
    assert run().new_alerts.is_empty()
    assert dict(serious()["metric", "ended"].rows()) == {"roc_auc": day(24), "amount": None}
    arrive(range(30, 33), shuffled)
    [expected] = run().new_alerts["expected"]
    assert expected == pytest.approx(stored(slice="all", date=day(25))["roc_auc"][0], abs=0.04)


def test_a_missing_date_cannot_be_accepted(run):
    arrive([*range(15), 16])
    run()
    assert serious()["metric", "severity", "ended"].rows() == [("missing_date", "critical", day(16))]
    with pytest.raises(UsageError, match="no level to accept"):
        scorewatch.ack(serious()["incident"][0], {}, accept=True)


def test_an_incident_that_outlasts_its_mute_is_sent_then(run):
    alerts = {"mute": [{"metric": "amount", "until": day(22)}, {"slice": "region", "slice_value": "a"}]}
    arrive(range(20))
    arrive(range(20, 23), dearer)
    assert run(alerts=alerts).new_alerts.is_empty()
    assert stored("incidents")["severity"].to_list() == ["notice"]
    arrive([23], dearer)
    assert run(alerts=alerts).new_alerts["metric", "date", "since"].rows() == [("amount", day(23), day(20))]


def test_a_release_is_judged_against_the_model_that_it_replaces():
    models = {"new": {"replaces": "old"}, "old": {"retired": day(20)}}
    arrive(range(20), model="old")
    arrive([20, 21], worse, "new")
    run_with(models)
    assert serious()["model", "metric", "since"].rows() == [("new", "roc_auc", day(20))]
    assert set(stored("drift", model="new")["date"]) == {day(20), day(21)}
    gates = [{"metric": "roc_auc", "min": 0.5}]
    assert scorewatch.check({"models": models, "gates": gates})["model"].to_list() == ["new"]
    arrive(range(20), worse, "old")
    run_with(models)
    assert not incidents()


def test_retiring_ends_what_is_open_and_keeps_the_history():
    arrive(range(20))
    arrive([20, 21], shuffled)
    run_with({"m": {"retired": "9999-01-01"}})
    assert serious()["ended"].to_list() == [None]
    run_with({"m": {"retired": day(21)}})
    assert serious()["ended", "ending"].rows() == [(day(21), "the model is retired")]
    assert stored(slice="all").height == 22


def test_a_validation_set_is_the_baseline_from_the_first_date(run):
    validation = healthy(99, 20_000).with_columns(date=day(-400))
    validation.write_parquet("validation.parquet")
    drift = DRIFT | {"reference": "validation.parquet"}
    arrive([0, 1])
    assert run(drift=drift).new_alerts.is_empty()
    same(first(stored("reference_metrics"), model="m", slice="all"), sklearn_metrics(validation))
    assert first(stored("estimates"), date=day(0), slice="all")["roc_auc"] > 0.75
    assert stored()["date"].min() == stored("drift")["date"].min() == day(0)
    arrive([2, 3], worse)
    assert run(drift=drift).new_alerts["metric"].to_list() == ["roc_auc"]
    dearer(validation).write_parquet("validation.parquet")
    result = run(drift=drift)
    assert not result.computed
    assert "in the reference set" in result.new_alerts.filter(metric="amount", since=day(0))["message"][0]
    Path("validation.parquet").write_text("damaged")
    assert "The reference of m cannot be used" in run(drift=drift).problems[0]
    assert stored("reference_metrics").height == 6
    run()
    assert stored("reference_metrics").is_empty()
    assert not incidents()


def test_a_validation_set_may_hold_several_models_and_its_own_labels(run):
    parts = {"m": healthy(98), "other": shuffled(healthy(99))}
    pl.concat(part.with_columns(model=pl.lit(name)) for name, part in parts.items()).write_parquet("held.parquet")
    rows = healthy(0).with_row_index("id")
    put(rows.drop("label"))
    put(rows["id", "label"], root="outcomes", folder="")
    assert run(drift={"reference": "held.parquet"}, labels={"input": "outcomes"}).ok
    same(first(stored("reference_metrics"), slice="all"), sklearn_metrics(parts["m"]))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"replaces": "old"}, "about one model"),
        ({"models": {"m": {"replaces": "m"}}}, "replace itself"),
        ({"alerts": {"mute": [{}]}}, "a mute needs"),
        ({"alerts": {"mute": [{"metrc": "x"}]}}, "metric"),
        ({"alerts": {"notify": [{"url": "x", "severity": "notice"}]}}, "severity"),
        ({"drift": {"reference": "x", "baseline": {"from": day(0), "to": day(1)}}}, "keep one"),
    ],
)
def test_mistaken_settings_are_named(config, words):
    with pytest.raises(UsageError, match=words):
        load(config)
