"""Traffic that behaves as real traffic does: seasons, storms, spells, and faults that come and go."""

import numpy as np
import polars as pl
import pytest

from support import day, put, same_frames, stored
from traffic import healthy, incidents, season, serious, shuffled

SCORE, AMOUNT = pl.col("score"), pl.col("amount")


@pytest.fixture
def run(run):
    return lambda **more: run(**{"by": "region", "drift": {"features": ["amount"]}} | more)


def weathered(date):
    """A weak model whose AUC varies by about 0.05 a day, with a feature that follows the season and busy weekends."""
    rng = np.random.default_rng(date)
    frame = healthy(date, 1800 if date % 7 >= 5 else 1000)
    logit = np.log(frame["score"] / (1 - frame["score"])).to_numpy() + 1.4
    truth = logit * rng.normal(0.45, 0.12) + rng.normal(-1, 0.4)
    warmth = 60 - 25 * np.cos(date / 40) + rng.normal(0, 5) + rng.normal(0, 4, len(truth))
    return frame.with_columns(label=rng.random(len(truth)) < 1 / (1 + np.exp(-truth)), amount=warmth)


def struck(change, dates, usual=weathered):
    return lambda date: change(usual(date)) if date in dates else usual(date)


def test_a_season_is_only_a_notice(run):
    season(weathered, range(130))
    assert run().new_alerts.is_empty()
    [notice] = stored("incidents").to_dicts()
    assert (notice["metric"], notice["severity"]) == ("amount", "notice")


@pytest.mark.parametrize(
    ("change", "metric", "group", "within", "words"),
    [
        (lambda frame: frame.with_columns(amount=None), "amount", "all", 0, "no amount rose to 100.0%"),
        (lambda frame: frame.with_columns(amount=60.0), "amount", "all", 0, "is stuck at about 60"),
        (lambda frame: frame.with_columns(AMOUNT * 10), "amount", "all", 0, "amount jumped"),
        (lambda frame: frame.with_columns(score=0.3), "score", "all", 0, "every row has the score 0.3"),
        (lambda frame: frame.with_columns(score=1 - SCORE), "roc_auc", "all", 1, "inverted"),
        (lambda frame: frame.with_columns(SCORE.shuffle(0)), "roc_auc", "all", 4, "no better than chance"),
        (lambda frame: frame.head(frame.height // 2), "n_rows", "all", 1, "predictions fell"),
        (lambda frame: frame.filter(pl.col("region") != "b"), "n_rows", "b", 0, "fell to 0"),
    ],
)
def test_a_fault_is_one_incident_each_time_and_its_end_is_none(run, change, metric, group, within, words):
    season(struck(change, [*range(40, 50), *range(80, 90)]), range(110))
    run()
    found = serious().to_dicts()
    assert [(one["metric"], one["slice_value"]) for one in found] == [(metric, group)] * 2
    for one, onset in zip(found, (40, 80)):
        assert day(onset) <= one["since"] <= day(onset + within)
        assert day(onset + 10) <= one["ended"] <= day(onset + 13)
        assert words in one["message"]


def test_one_storm_raises_nothing_and_slow_decay_does(run):
    def decaying(date):
        return shuffled(healthy(date, 2000), pl.int_range(pl.len()) < 2 * max(date - 40, 0))

    season(struck(shuffled, [30]), range(40), "stormy")
    season(decaying, range(150), "decaying")
    run(by=[], alerts={"mute": [{"metric": "missing_date"}]})
    assert serious()["model", "metric", "ended"].rows() == [("decaying", "roc_auc", None)]


def test_a_lasting_level_becomes_normal_and_a_loss_never_does(run):
    def change(frame):
        return shuffled(frame.head(700).with_columns(AMOUNT * 5), pl.int_range(pl.len()) < 350)

    season(struck(change, range(20, 70), lambda date: healthy(date, 2000)), range(70))
    run(by=[])
    assert dict(serious()["metric", "ended"].rows()) == {"amount": day(34), "n_rows": day(34), "roc_auc": None}
    season(lambda date: healthy(date, 2000), range(70, 80))
    assert run(by=[]).new_alerts.is_empty()  # nor is the return to the old level news
    assert serious().filter(metric="roc_auc")["ended"].to_list() == [day(70)]


def test_a_much_worse_fault_is_new_and_its_end_leaves_the_old_one_open(run):
    def make(date):
        share = 0 if date < 20 else 1 if 40 <= date < 45 else 0.2
        return shuffled(healthy(date), pl.int_range(pl.len()) < share * pl.len())

    season(make, range(55))
    run()
    assert serious()["severity", "ended"].rows() == [("warning", None), ("critical", day(45))]
    assert serious()["since"][1] == day(40)


def test_a_slice_and_a_feature_that_appear_later_are_judged(run):
    def make(date):
        frame = healthy(date)
        if date < 20:
            return frame.filter(pl.col("region") != "e").with_columns(amount=None)
        return shuffled(frame, pl.col("region") == "e").with_columns(AMOUNT * 5) if date >= 45 else frame

    season(make, range(50))
    run()
    assert {one[1:3] for one in incidents()} == {("roc_auc", "e"), ("amount", "all")}


def test_a_new_weekly_habit_stops_being_news(run):
    def change(frame):
        return frame.head(500).with_columns(AMOUNT * 5)

    season(struck(change, range(27, 80, 7), lambda date: healthy(date, 2000)), range(80))
    run(by=[])
    assert set(serious()["since"]) == {day(27), day(34)}


@pytest.mark.parametrize(("score", "metric"), [(pl.lit(0.3), "score"), (1 - SCORE, "roc_auc")])
def test_what_needs_no_history(run, score, metric):
    season(lambda date: healthy(date).with_columns(score=score), range(20))
    run()
    assert serious()["metric", "severity", "since", "ended"].rows() == [(metric, "critical", day(0), None)]


def test_bunched_scores_and_rare_decisions_are_not_constant(run):
    season(lambda date: healthy(date).with_columns(score=0.501 + SCORE / 1000), range(20), "bunched")
    season(lambda date: healthy(date, 300).with_columns(score=(SCORE > 0.95) * 1.0), range(20), "decisions")
    run()
    assert serious().filter(metric="score").filter(pl.col("since") > day(1)).is_empty()
    assert serious().filter(model="bunched").is_empty()


def test_the_positive_rate_is_told_beside_the_true_mean_score(run):
    season(struck(lambda frame: frame.with_columns(~pl.col("label") | pl.col("label")), [20], healthy), range(21))
    run()
    mean = stored(date=day(20), slice="all")["mean_score"][0]
    assert f"was 100.00% with a mean score of {mean:.2%}" in serious()["message"][0]


def test_nightly_runs_agree_with_a_backfill(run):
    def make(date):
        frame = weathered(date).with_columns(shop=pl.format("s{}", pl.int_range(pl.len()) * (date + 1) % 700))
        frame = frame.with_columns(AMOUNT * 10) if 22 <= date < 25 else frame
        return shuffled(frame) if 30 <= date < 38 else frame

    settings = {"drift": {"features": ["amount", "shop"]}}
    nights = [range(13), [13], [14], range(15, 23), range(23, 31), [31], [32], range(33, 44)]
    seen = []
    for dates in nights:
        season(make, dates)
        run(**settings)
        seen.append(stored("alerts"))
    run(output="backfill", **settings)
    for table in ("alerts", "incidents", "estimates"):
        same_frames(stored(table), stored(table, "backfill"))
    for dates, then in zip(nights, seen):
        same_frames(then, stored("alerts").filter(pl.col("date") <= day(dates[-1])))
    assert {"amount", "roc_auc"} <= set(serious()["metric"])


@pytest.mark.parametrize("with_score", [True, False])
def test_logged_decisions_are_judged_with_a_score_or_without(run, with_score):
    def make(date):
        frame = healthy(date).with_columns(decision=SCORE > 0.3)
        frame = frame.with_columns(pl.col("decision").shuffle(0)) if date >= 20 else frame
        return frame if with_score else frame.drop("score")

    season(make, range(24))
    run(prediction="decision")
    assert serious().filter(kind="performance")["metric", "slice", "since"].rows() == [
        ("balanced_accuracy", "all", day(20))
    ]
    assert serious().filter(kind="data").is_empty()


def test_scores_that_stop_beside_a_decision_are_one_incident(run):
    def make(date):
        return healthy(date).with_columns(decision=SCORE > 0.3, score=SCORE if date < 20 else pl.lit(None, pl.Float64))

    season(make, range(24))
    run(prediction="decision")
    assert incidents() == {("data", "n_unscored", "all", day(20))}


def test_dates_that_a_filter_empties_are_no_baseline(run):
    season(lambda date: healthy(date, 1000).with_columns(live=date >= 16), range(34))
    run(where="live")
    assert stored("alerts").is_empty()


def test_a_band_is_the_mean_of_its_share_of_the_sorted_rows(run):
    put(healthy(0, 1600).with_columns(amount=(AMOUNT / 4).round().clip(0, 200) + 1))
    run(by=[])
    [row] = pl.read_parquet("results/data/_profiles").filter(feature="amount").to_dicts()
    values = np.sort(pl.read_parquet("predictions")["amount"].to_numpy())[16:-16]
    bands = [row["centre"] + row[f"profile_{number}"] for number in range(16)]
    np.testing.assert_allclose(bands, values.reshape(16, -1).mean(axis=1), rtol=0.02)
