"""Many equal floats, as from a stuck model or a class weight, add up without piling up their rounding."""

import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import scorewatch
from scorewatch.arrays import sums_at, sums_before, sums_between
from scorewatch.metrics.catalogue import METRICS
from support import first, put, same, same_frames, stored

ROWS = 600_000
IN_PIECES = {"memory_limit": "280MB", "workers": 2}


def stuck(share=0.95):
    """Most rows have one score and one of 2,000 groups. A weight is a whole number of tenths."""
    rng = np.random.default_rng(0)
    score = np.where(rng.random(ROWS) < share, 0.7, rng.random(ROWS))
    return pl.DataFrame(
        {
            "id": np.arange(ROWS),
            "label": (rng.random(ROWS) < score / 3).astype(np.int8),
            "score": score,
            "shop": np.where(rng.random(ROWS) < 0.95, 0, rng.integers(0, 2000, ROWS)),
            "tenths": np.where(rng.random(ROWS) < 0.01, 10, 1),
        }
    ).with_columns(w=pl.col("tenths") / 10)


def test_each_kind_of_sum_against_exact_arithmetic():
    values, starts = np.full(ROWS, 0.7), np.array([0, *range(ROWS - 100_000, ROWS + 1)])
    sizes = np.diff(starts)
    exact = [float(Fraction(0.7) * size) for size in sizes.tolist()]
    np.testing.assert_allclose(sums_between(values, starts), exact, rtol=5e-13)
    np.testing.assert_allclose(sums_at(np.arange(len(sizes)).repeat(sizes), len(sizes), values), [sizes, exact], 5e-13)
    halves = np.array([0, ROWS // 2 + 1, ROWS])
    before = np.concatenate([np.arange(size) * 0.7 for size in np.diff(halves)])
    np.testing.assert_allclose(sums_before(values, halves), before, rtol=5e-13, atol=1e-13)


@pytest.mark.parametrize("rows", [0, 1, 1000, 1001])
@pytest.mark.parametrize(("kind", "highest", "size"), [(np.uint8, 0, 1), (np.uint8, 255, 300), (np.int8, 127, 128)])
def test_bytes_are_counted_like_any_other_places(rows, kind, highest, size):
    place = np.random.default_rng(rows).integers(0, highest + 1, rows)
    assert sums_at(place.astype(kind), size).tolist() == [np.bincount(place, minlength=size).tolist()]


def test_the_means_of_a_stuck_model():
    frame = stuck()
    label, score = frame["label"].to_numpy(), frame["score"].to_numpy()
    terms = {"mean_score": score, "brier": (score - label) ** 2, "log_loss": -np.log(abs(1 - label - score))}
    expected = {name: math.fsum(term) / ROWS for name, term in terms.items()}
    same(first(scorewatch.evaluate(frame, by="shop")), expected, 5e-13)
    two_columns = frame.with_columns(rest=1 - pl.col("score"))
    got = first(scorewatch.evaluate(two_columns, by="shop", classes={"0": "rest", "1": "score"}))
    same(got, {"log_loss": expected["log_loss"], "brier": 2 * expected["brier"]}, 5e-13)


@pytest.mark.parametrize("share", [0, 0.95])
def test_weights_in_tenths_give_the_ratios_of_whole_weights(share):
    """Whole numbers add up with no rounding."""
    put(stuck(share))
    config = {"input": "predictions", "slices": ["shop"], "drift": {"features": ["id"]}}
    scorewatch.run(config, output="whole", weight="tenths")
    scorewatch.run(config, output="tenths", weight="w", execution=IN_PIECES)
    for table, columns in {
        "metrics": [name for name in METRICS if name != "cost"],
        "class_metrics": ["class", "average_precision", "f1"],
    }.items():
        same_frames(*(stored(table, output).select("slice_value", *columns) for output in ("whole", "tenths")))
    in_bins = [
        stored("feature_counts", output).select("slice_value", "value_low", "weight") for output in ("whole", "tenths")
    ]
    same_frames(in_bins[0].with_columns(pl.col("weight") / 10), in_bins[1])


@pytest.mark.parametrize("execution", [{}, IN_PIECES])
def test_models_that_rank_alike_do_not_differ(execution):
    frame = stuck()
    put(frame, model="a")
    put(frame.with_columns(pl.col("score") ** 2), model="b")
    got = scorewatch.compare("a", "b", {"input": "predictions"}, by="shop", weight="w", execution=execution)
    assert got.filter(metric="roc_auc")["p_value"].drop_nulls().unique().to_list() == [1]
    right = (frame["score"] > 0.5) == frame["label"].cast(bool)
    same(first(got, metric="accuracy"), {"value_a": frame["tenths"].filter(right).sum() / frame["tenths"].sum()}, 1e-12)
