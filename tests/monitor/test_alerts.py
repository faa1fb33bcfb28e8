import datetime as dt
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scorewatch
from scorewatch.job import nightly
from scorewatch.monitor import rules
from support import CLASSES, MONDAY, cli, day, many_classes, put, same_frames, stored
from traffic import DAYS, ONSET, healthy, history, incidents, shuffled


@pytest.fixture
def run(run):
    return lambda **more: run(**{"by": ["region", "device"], "drift": {"features": ["amount", "region"]}} | more)


def test_healthy_models_stay_quiet_through_weekends_wobble_and_growth(run):
    rng = np.random.default_rng(0)
    for date in range(60):
        weekend = date % 7 >= 5
        put(healthy(date, 300), date, "thin")
        put(healthy(date, 2000 if weekend else 6000, shift=0.5 * weekend), date, "weekly")
        put(healthy(date, shift=rng.normal(0, 0.2)), date, "restless")
        put(healthy(date, 1000 * 1.02**date), date, "growing")
        if not weekend:
            put(healthy(date), date, "office hours")
        if date % 7 == 0:
            put(healthy(date), date, "mondays")
    run()
    assert stored("alerts").select("model", "date").n_unique() <= 0.01 * 5 * 46


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (shuffled, ("performance", "roc_auc", "all")),
        (lambda frame: shuffled(frame, pl.col("region") == "d"), ("performance", "roc_auc", "d")),
        (lambda frame: frame.with_columns(label=False), ("performance", "positive_rate", "all")),
        (lambda frame: frame.with_columns(pl.col("amount") * 1.5), ("drift", "amount", "all")),
        (
            lambda frame: frame.with_columns(amount=pl.when(pl.col("region") != "b").then("amount")),
            ("drift", "amount", "b"),
        ),
        (lambda frame: frame.head(1500), ("data", "n_rows", "all")),
        (
            lambda frame: frame.with_columns(score=pl.when(pl.int_range(pl.len()) % 10 > 0).then("score")),
            ("data", "n_invalid", "all"),
        ),
    ],
)
def test_an_incident_is_told_once_where_it_is(run, change, expected):
    history(change)
    result = run()
    assert incidents() == {(*expected, day(ONSET))}
    assert stored("alerts").filter(pl.col("severity") != "notice")["date"].to_list() == list(
        map(day, range(ONSET, DAYS))
    )
    [message] = result.new_alerts["message"]
    assert message.startswith("m" if expected[2] == "all" else f"m, region = {expected[2]}")
    assert f"since {day(ONSET)}" in message
    put(change(healthy(DAYS)), DAYS)
    assert run().new_alerts.is_empty()


def test_a_new_category_and_a_vanished_slice(run):
    history(lambda frame: frame.with_columns(pl.col("region").replace("e", "E")))
    run()
    assert incidents() == {("drift", "region", "all", day(ONSET))}
    assert "that the baseline never had rose to" in stored("alerts")["message"][0]
    run(drift={})
    assert incidents() == {("data", "n_rows", "e", day(ONSET))}


def test_several_classes(run):
    for date in range(DAYS):
        frame = many_classes(2000, date)
        put(frame.with_columns(pl.col("label").shuffle(0)) if date >= ONSET else frame, date)
    run(classes=CLASSES, drift={})
    assert incidents() == {("performance", "roc_auc", "all", day(ONSET))}


def test_accuracy_can_fall_while_the_ranking_holds(run):
    for date in range(DAYS):
        frame = many_classes(2000, date)
        put(frame.with_columns(pl.col("p_b", "p_c", "p_d") / 20) if date >= ONSET else frame, date)
    run(classes=CLASSES, drift={}, by=[])
    assert ("performance", "accuracy", "all", day(ONSET)) in incidents()


def test_one_bad_baseline_date_does_not_blind_it(run):
    history(shuffled)
    put(shuffled(healthy(3)), 3)
    run()
    assert incidents() == {("performance", "roc_auc", "all", day(ONSET))}


def test_each_date_is_judged_on_its_own_past(run):
    history(shuffled)
    run(last=day(ONSET + 1))
    early = stored("alerts")
    run()
    same_frames(early, stored("alerts").filter(pl.col("date") <= day(ONSET + 1)))


def test_a_new_normal_a_larger_effect_and_backtest(run):
    history(shuffled, range(40))
    run()
    before = sorted(Path("results").rglob("*"))
    config = {"input": "predictions"}
    assert scorewatch.backtest(config)["stored"].to_list() == [True] * 20
    assert scorewatch.backtest(config, alerts={"min_effect": {"roc_auc": 0.5}}).is_empty()
    accepted = {"new_normal": [day(ONSET + 2)]}
    replayed = scorewatch.backtest(config, alerts=accepted)
    assert sorted(Path("results").rglob("*")) == before
    assert not run(alerts=accepted).computed
    same_frames(replayed, stored("alerts"), ignore=["stored"])
    assert replayed["date"].to_list() == [day(ONSET), day(ONSET + 1)]


def test_missing_dates_short_long_and_latest(run):
    history(dates=[*range(16), *range(17, 30), *range(60, 70)])
    history(dates=range(69), model="late")
    run()
    assert stored("alerts").sort("date")["model", "date"].rows() == [("m", day(16)), ("m", day(30)), ("late", day(69))]


def test_the_clock_tells_of_a_feed_that_has_stopped(run, monkeypatch):
    history()
    run()
    tomorrow = nightly.utc_now() + dt.timedelta(hours=23)
    monkeypatch.setattr(nightly, "utc_now", lambda: tomorrow)
    assert run().new_alerts["metric", "date"].rows() == [("missing_date", day(DAYS))]


def test_backtest_does_not_miss_the_dates_since_the_last_run(run, monkeypatch):
    last_week = nightly.utc_now() - dt.timedelta(7)
    history()
    with monkeypatch.context() as then:
        then.setattr(nightly, "utc_now", lambda: last_week)
        run()
    assert scorewatch.backtest({"input": "predictions"}).is_empty()
    assert run().new_alerts["metric"].to_list() == ["missing_date"]


def test_a_recent_feed_is_overdue_at_first_sight(run):
    today = (nightly.utc_now().date() - MONDAY).days
    history(dates=range(today - 12, today - 2))
    assert run().new_alerts["since"].to_list() == [day(today - 2)]


def test_labels_that_are_slow_are_waited_for_and_labels_that_stop_are_told(run):
    history(lambda frame: frame.with_columns(label=pl.when(~pl.col("label") | (pl.col("device") == 0)).then("label")))
    run()
    assert not incidents()
    history(lambda frame: frame.with_columns(label=None))
    run()
    assert not incidents()
    run(labels={"delay_days": 2})
    assert incidents() == {("data", "label_coverage", "all", day(ONSET))}


@pytest.mark.parametrize("metric", ["roc_auc", "accuracy", "recall", "log_loss", "f1"])
def test_explain_adds_up_and_tells_mix_from_decay(run, metric):
    history(dates=range(14))
    put(shuffled(healthy(14, 40_000), pl.col("region") == "d"), 14)
    put(pl.concat([healthy(15, 8000), healthy(16, 200_000).filter(region="e")]), 15)
    run()
    for date, part in ((14, "within"), (15, "mix")):
        parts = scorewatch.explain("m", day(date), {}, metric=metric, by="region")
        top = parts.row(0, named=True)
        assert parts["contribution"].sum() == pytest.approx(top["after"] - top["before"], abs=1e-12)
        assert top["after"] == pytest.approx(stored(date=day(date), slice="all")[metric][0], abs=1e-3)
        if part == "within":
            assert (top["slice_value"], top["part"]) == ("d", "within")
        elif metric != "roc_auc":
            assert abs(parts.filter(part="mix")["contribution"].sum()) > 0.6 * abs(top["change"])
    assert scorewatch.explain("m", day(14), {})["slice"][0] == "region"


def test_fail_on_alert_and_what_outranks_it():
    history(shuffled)
    nightly_job = ("run", "--input", "predictions", "--fail-on-alert")
    cli(*nightly_job, code=3)
    cli(*nightly_job)
    assert "ROC AUC fell" in cli("alerts", "--from", day(ONSET)).stdout
    assert json.loads(cli("alerts", "--to", day(ONSET - 1), "--format", "json").stdout) == []
    put(healthy(0), DAYS).write_bytes(b"")
    cli(*nightly_job, code=1)


def test_heavily_sampled_negatives_do_not_hide_a_collapse(run):
    for date in range(DAYS):
        frame = healthy(date).with_columns(w=pl.when("label").then(1).otherwise(300))
        put(frame.with_columns(pl.col("label", "w").shuffle(0)) if date >= ONSET else frame, date)
    run(weight="w")
    assert ("performance", "roc_auc", "all", day(ONSET)) in incidents()


def test_unequal_weights_and_rare_classes_raise_nothing():
    rng = np.random.default_rng(0)
    for date in range(50):
        frame = healthy(date, 2000).with_columns(w=rng.lognormal(0, 1.5, 2000))
        put(frame.with_columns(label=None) if date >= 38 else frame, date, "weighted")
        frame = many_classes(2000, date)
        put(frame.filter((pl.col("label") != "d") | (pl.col("id") % 100 == 0)), date, "rare")
    scorewatch.run(
        {
            "input": "predictions",
            "slices": ["region"],
            "models": {"weighted": {"columns": {"weight": "w"}}, "rare": {"classes": CLASSES}},
        }
    )
    assert not incidents()


def test_a_collapse_among_few_positives_is_one_incident(run):
    for date in range(60):
        frame = healthy(date, 3000, shift=-5)
        put(shuffled(frame) if date >= ONSET else frame, date)
    run()
    [(_, metric, _, since)] = incidents()
    assert metric == "roc_auc"
    assert day(ONSET) <= since <= day(ONSET + 10)


def test_a_slice_column_that_goes_null(run):
    history(lambda frame: frame.with_columns(region=None))
    run(drift={})
    assert {(kind, metric) for kind, metric, _, _ in incidents()} == {("data", "n_rows")}


def test_status_says_what_cannot_be_watched(run, caplog):
    def unwatched():
        return scorewatch.status({"input": "predictions", "drift": {"features": ["amount"]}})["unwatched"][-1]

    history(dates=range(5))
    run(by=[], drift={})
    assert "it has 5 of the 14 dates" in unwatched()
    history(dates=range(5, 15))
    run(by=[], drift={})
    shutil.rmtree("predictions")
    put(healthy(15).with_columns(region=pl.when(pl.int_range(pl.len()) < 5).then(pl.lit("z")).otherwise("region")), 15)
    run(by="region")
    assert "1 slice(s) are not judged, with under 20 rows a date: region = z" in unwatched()
    assert "5 slice(s) are not judged, with under 14 dates so far: region = a" in unwatched()
    assert "the feature 'amount' has 1 of the 14 dates" in unwatched()
    assert "a fall in ROC AUC of under 0.0" in unwatched()
    run(drift={"baseline": {"from": day(365), "to": day(370)}})
    assert "holds none of its dates" in caplog.text


def test_a_listed_rule_raises_its_alerts(run, monkeypatch):
    def mean_score(panel):
        score, size = panel.figures("mean_score", "n_effective")
        yield rules.Level("drift", "mean_score", "the mean score", score, 0.25 / size, effect=0.02)

    monkeypatch.setattr(rules, "RULES", (mean_score,))
    history(lambda frame: frame.with_columns(pl.col("score").sqrt()))
    run()
    assert incidents() == {("drift", "mean_score", "all", day(ONSET))}
    assert stored("alerts")["message"][0].startswith("m: the mean score rose to ")


def test_dates_keep_the_kind_of_task_that_they_were_computed_as(run):
    for date in range(3):
        put(many_classes(seed=date), date)
    run(classes=CLASSES, drift={"features": []})
    assert scorewatch.explain("m", day(2), {})["metric"][0] == "accuracy"  # though this config names no classes
