"""Drift, estimates, alerts and `explain` for scores that the fixed bins cannot tell apart."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

import scorewatch
from scorewatch.kernel import binary, cuts
from support import day, first, put, same_frames, stored, whole

CONFIG = {"input": "predictions", "slices": ["region"], "drift": {"baseline": {"from": day(0), "to": day(3)}}}


def bunched(seed, shift=0.0, rows=3000):
    """All within one fixed bin, and a third of them one and the same score."""
    rng = np.random.default_rng(seed)
    z = np.where(rng.random(rows) < 0.3, 0.1234567, rng.normal(shift, 1.5, rows))
    label = (rng.random(rows) < expit(z)).astype(np.int8)
    frame = {"id": np.arange(rows) + seed * rows, "label": label, "score": 0.4975 + z * 1e-4}
    return pl.DataFrame(frame | {"region": rng.choice(["eu", "us"], rows)})


def auc(frame):
    return roc_auc_score(frame["label"], frame["score"])


def as_released(monkeypatch):
    """Bins as 0.3.0 stored them: never split, and with a narrow 1.0 under the first edge that rounds to it."""
    monkeypatch.setattr(binary, "refined", lambda bins, *_: bins)
    monkeypatch.setattr(cuts, "as_stored", lambda edges, bits: np.maximum(edges, edges.astype(f"f{bits // 8}")))


def test_drift_and_estimates_see_within_a_fixed_bin():
    frames = [bunched(seed, shift=1.0 if seed == 5 else 0) for seed in range(6)]
    for date, frame in enumerate(frames):
        put(frame, date)
    scorewatch.run(CONFIG)
    baseline = pl.concat(frames[:4])["score"]
    for date in (4, 5):
        got = first(stored("drift"), date=day(date), slice="all", reference="baseline")
        assert got["ks"] == pytest.approx(ks_2samp(frames[date]["score"], baseline).statistic, abs=0.01)
    assert whole("estimates", 4)["roc_auc"] == pytest.approx(auc(frames[4]), abs=0.025)
    assert scorewatch.alerts(CONFIG).filter(pl.col("date") < day(5)).is_empty()


def test_night_by_night_with_late_labels_equals_all_at_once():
    config, frames = CONFIG | {"labels": {"input": "labels"}}, [bunched(seed, rows=1000) for seed in range(6)]
    for date, frame in enumerate(frames):
        put(frame.drop("label"), date)
        if date != 1:
            put(frame.select("id", "label"), root="labels", folder="", name=f"{date}.parquet")
        if date >= 4:
            scorewatch.run(config)
    put(frames[1].select("id", "label"), root="labels", folder="", name="1.parquet")
    scorewatch.run(config)
    scorewatch.run(config, output="again")
    for table in ("drift", "estimates"):
        same_frames(stored(table), stored(table, "again"))


def test_explain_finds_the_slice_whose_ranking_broke():
    frames = [bunched(seed) for seed in range(5)]
    frames[4] = frames[4].with_columns(score=pl.when(region="eu").then(pl.col("score").reverse()).otherwise("score"))
    for date, frame in enumerate(frames):
        put(frame, date)
    scorewatch.run(CONFIG)
    top = first(scorewatch.explain("m", day(4), CONFIG))
    assert (top["slice_value"], top["part"]) == ("eu", "within")
    assert (top["before"], top["after"]) == pytest.approx((auc(pl.concat(frames[:4])), auc(frames[4])), abs=0.003)


def saturated(seed):
    frame = bunched(seed)
    return frame.with_columns(score=((pl.col("score") - 0.4971) * 2500).clip(0, 1).cast(pl.Float32))


@pytest.mark.parametrize("sample", [bunched, saturated])
@pytest.mark.parametrize("old", [range(4), range(4, 6)], ids=["old baseline", "new baseline"])
def test_dates_of_an_earlier_release_pool_honestly_and_show_no_change(monkeypatch, sample, old):
    frames = [sample(seed) for seed in range(6)]
    with monkeypatch.context() as patched:
        as_released(patched)
        for date in old:
            put(frames[date], date)
        scorewatch.run(CONFIG)
    for date in set(range(6)) - set(old):
        put(frames[date], date)
    scorewatch.run(CONFIG)
    database, rows = scorewatch.connect("results"), pl.concat(frames)
    pooled = first(database.sql(f"from pooled_metrics('{day(0)}', '{day(5)}')").pl(), slice="all")
    assert abs(pooled["roc_auc"] - auc(rows)) <= pooled["roc_auc_error"] < (0.5 if sample is bunched else 0.005)
    for point in database.sql(f"from pooled_curve('{day(0)}', '{day(5)}') where slice = 'all'").pl().to_dicts():
        cut = point["threshold"] if sample is bunched else cuts.as_stored(np.array([point["threshold"]]), 32)[0]
        assert abs(point["tp"] - rows["label"].filter(rows["score"].cast(float) > cut).sum()) <= point["unsure"]
    assert stored("drift", slice="all", date=day(4))["ks"].max() < 0.05
    assert abs(first(scorewatch.explain("m", day(4), CONFIG))["change"]) < 0.03


def test_scores_that_move_into_one_bin_are_not_called_constant():
    for date in range(5):
        frame = bunched(date)
        put(frame if date == 4 else frame.with_columns(score=(pl.col("score") - 0.4965) * 500), date)
    scorewatch.run(CONFIG)
    messages = scorewatch.alerts(CONFIG)["message"]
    assert len(messages) and not messages.str.contains("has the score").any()


def test_with_logged_decisions_only_the_auc_is_estimated():
    for date in range(3):
        frame = bunched(date).with_columns(decision=pl.col("id") % 2)
        put(frame if date else frame.drop("score"), date)
    scorewatch.run(CONFIG, prediction="decision")
    assert "no earlier date" in whole("estimates", 1)["note"]
    got = whole("estimates", 2)
    assert got["roc_auc"] == pytest.approx(auc(frame), abs=0.04)
    assert got["recall"] is got["recall_high"] is None and "only ROC AUC" in got["note"]
