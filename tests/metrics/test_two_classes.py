import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sk

from scorewatch import evaluate
from scorewatch.metrics.catalogue import METRICS
from support import TINY_MEMORY, Z, first, placements, predictions, put, same, sklearn_metrics, stored, whole


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("digits", [None, 3, 1])
@pytest.mark.parametrize("execution", [{}, TINY_MEMORY], ids=["whole", "in pieces"])
def test_every_metric_of_every_slice_equals_scikit_learns(weight, digits, execution):
    frame = predictions(5000, 1, digits)
    got = evaluate(frame, by=["region", "region,device"], weight=weight, threshold=0.4, execution=execution)
    assert got.height == 1 + 3 + 6
    for row in got.iter_rows(named=True):
        where = {} if row["slice"] == "all" else dict(zip(row["slice"].split(","), row["slice_value"].split(",")))
        same(row, sklearn_metrics(frame.filter(True, **where), 0.4, weight))


def test_the_comparison_leaves_no_metric_out():
    compared = set(sklearn_metrics(predictions())) | {"cost"}
    assert {name for name, metric in METRICS.items() if not metric.multiclass_only} <= compared


@pytest.mark.parametrize("digits", [None, 1])
@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_delongs_interval(digits, execution):
    frame = predictions(3000, 2, digits)
    of_positives, of_negatives = placements(frame["label"].to_numpy() == 1, frame["score"].to_numpy())
    error = np.sqrt(sum(side.var(ddof=1) / len(side) for side in (of_positives, of_negatives)))
    auc = of_positives.mean()
    same(first(evaluate(frame, execution=execution)), {"roc_auc_low": auc - Z * error, "roc_auc_high": auc + Z * error})


def test_wilsons_intervals_equal_scipys():
    row = first(evaluate(predictions()))
    shares = {"precision": ("tp", "fp"), "recall": ("tp", "fn")}
    for name, (hits, misses) in shares.items():
        low, high = stats.binomtest(int(row[hits]), int(row[hits] + row[misses])).proportion_ci(method="wilson")
        same(row, {f"{name}_low": low, f"{name}_high": high})


@pytest.mark.parametrize("weighting", ["none", "random", "negatives sampled"])
def test_intervals_cover_95_percent(weighting):
    rng, trials, rows = np.random.default_rng(0), 2000, 1000
    label = rng.random(trials * rows) < 0.3
    weight = {"none": 1.0, "random": rng.lognormal(0, 0.7, len(label)), "negatives sampled": np.where(label, 1.0, 5.0)}
    frame = pl.DataFrame({"label": label, "score": rng.normal(label, 1), "trial": np.arange(len(label)) // rows})
    got = evaluate(frame.with_columns(w=weight[weighting]), by="trial", weight="w", score_type="raw", threshold=0.5)[1:]
    recall, positives, negatives = stats.norm.cdf(0.5), 0.3, 0.7 * (5 if weighting == "negatives sampled" else 1)
    precision = positives * recall / (positives * recall + negatives * (1 - recall))
    truth = {"roc_auc": stats.norm.cdf(2**-0.5), "recall": recall, "accuracy": recall, "precision": precision}
    for name, value in truth.items():
        assert 0.93 <= ((got[f"{name}_low"] <= value) & (got[f"{name}_high"] >= value)).mean() <= 0.97, name


def test_raw_margins_of_either_sign_and_infinite():
    frame = predictions(digits=2).with_columns(score=pl.col("score") * 10 - 4)
    row = first(evaluate(frame, score_type="raw"))
    same(row, sklearn_metrics(frame, 0) | {"log_loss": None, "brier": None, "ece": None, "threshold": 0})
    extremes = pl.DataFrame({"label": [1, 0, 1, 0], "score": [np.inf, -np.inf, 0.0, -0.0]})
    row = first(evaluate(extremes, score_type="raw"))
    same(row, {"n": 4, "roc_auc": 0.875, "tp": 1, "mean_score": None})
    assert "infinite" in row["note"]


@pytest.mark.parametrize("centre", [0.0, 0.25, -3.0])
def test_scores_a_few_bits_apart_are_not_tied(centre):
    rng = np.random.default_rng(0)
    steps = rng.integers(0, 50, 3000)
    frame = pl.DataFrame({"label": rng.random(3000) < steps / 50, "score": centre + steps * np.spacing(abs(centre))})
    same(first(evaluate(frame, score_type="raw")), {"roc_auc": sk.roc_auc_score(frame["label"], steps)})


def test_negative_zero_ties_with_zero():
    same(first(evaluate(pl.DataFrame({"label": [1, 0, 1], "score": [-0.0, 0.0, 0.5]}))), {"roc_auc": 0.75})


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Float32, pl.Float64, pl.Decimal(38, 18), pl.String])
def test_a_stored_threshold_is_not_above_itself(dtype):
    frame = pl.DataFrame({"label": [1, 0, 1], "score": pl.Series(["0.3", "0.3", "0.9"]).cast(dtype)})
    same(first(evaluate(frame, threshold=0.3)), {"tp": 1, "fp": 0, "fn": 1, "tn": 1})


def test_each_row_meets_the_threshold_in_its_own_width(run):
    put(pl.DataFrame({"label": [1, 0], "score": pl.Series([0.3, 0.3], dtype=pl.Float32)}))
    put(pl.DataFrame({"label": [1, 0], "score": [0.3, float(np.float32(0.3))]}), name="wide.parquet")
    run(threshold=0.3)
    same(whole(), {"tp": 0, "fn": 2, "fp": 1, "tn": 1})
    assert stored("score_counts").sort("bin")["positives", "negatives"].rows() == [(2, 1), (0, 1)]


def test_certain_and_wrong_is_clipped():
    frame = pl.DataFrame({"label": [1, 0, 1, 0], "score": [0.0, 1.0, 1.0, 0.0]})
    row = first(evaluate(frame))
    same(row, {"log_loss": sk.log_loss(frame["label"], frame["score"])})
    assert "decisions" in row["note"]


def test_a_light_group_beside_a_heavy_one_keeps_its_precision():
    frame = predictions(3000).with_columns(w=pl.col("w") * pl.when(region="us").then(1e-6).otherwise(1e12))
    got = evaluate(frame, by="region", weight="w")
    same(first(got, slice_value="us"), sklearn_metrics(frame.filter(region="us"), weight="w"))


def test_left_out_rows_are_counted():
    clean = predictions()
    bad = pl.DataFrame(
        {"label": [1, None, None, 0], "score": [np.nan, None, 0.9, 0.2], "w": [1, 1, 1, None], "region": "eu"}
    )
    got = evaluate(pl.concat([bad, clean], how="diagonal_relaxed"), weight="w", by="region")
    same(first(got), sklearn_metrics(clean, weight="w") | {"n_rows": 404, "n_invalid": 3, "n_unlabelled": 1})
    same(first(got, slice_value="eu"), {"n_invalid": 3, "n_unlabelled": 1})


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("digits", [None, 2, 0])
@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_the_tables_beside_metrics(run, weight, digits, execution):
    frame = predictions(4000, 3, digits)
    put(frame)
    run(weight=weight, thresholds=[0.123, 0.8], cost={"fp": 2, "fn": 7}, by="region", execution=execution)
    eu = frame.filter(region="eu")
    expected = sklearn_metrics(eu, 0.123, weight)
    figures = {name: expected[name] for name in ("tp", "fp", "fn", "tn", "f1", "mcc")}
    row = first(stored("threshold_metrics"), threshold=0.123, slice_value="eu")
    same(row, figures | {"cost": 2 * expected["fp"] + 7 * expected["fn"]})
    mirrored = sklearn_metrics(eu.with_columns(label=1 - pl.col("label"), score=-pl.col("score")), -0.5 - 1e-12, weight)
    figures = {name: mirrored[name] for name in ("precision", "recall", "f1", "roc_auc", "average_precision")}
    same(
        first(stored("class_metrics"), slice_value="eu", **{"class": "0"}), figures | {"support": mirrored["positives"]}
    )
    cell = first(stored("confusion"), slice_value="eu", actual="1", predicted="0")
    same(
        cell, {"n": eu.filter(pl.col("score") <= 0.5, label=1).height, "weight": sklearn_metrics(eu, 0.5, weight)["fn"]}
    )
    for row in stored("score_counts", slice_value="eu").sample(2, seed=0).iter_rows(named=True):
        inside = eu.filter(pl.col("score").is_between(row["score_low"], row["score_high"], closed="right"))
        mass = inside[weight] if weight else pl.Series(np.ones(inside.height))
        only = inside["score"][0] if inside["score"].n_unique() == 1 else None
        same(row, {"positives": mass.dot(inside["label"]), "score_sum": mass.dot(inside["score"]), "only_score": only})
