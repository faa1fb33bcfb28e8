"""What holds for every metric in the catalogue, on seeded random tables that include the awkward ones."""

import numpy as np
import polars as pl
import pytest

from scorewatch import evaluate
from scorewatch.metrics.catalogue import METRICS
from support import CLASSES, TINY_MEMORY, first, many_classes, predictions, put, same, same_frames

RATIOS = [name for name in METRICS if name != "cost"]


@pytest.fixture(params=range(12))
def case(request):
    rng = np.random.default_rng(request.param)
    rows = int(rng.choice([1, 2, 7, 60, 1700, 3500]))
    if request.param % 4 == 3:
        return many_classes(rows, request.param), {"classes": CLASSES, "by": ["region", "region,device"]}
    frame = predictions(rows, request.param, [None, 2, 0][request.param % 4])
    return frame.with_columns(label=pl.col("label") | int(request.param == 5)), {"by": ["region", "region,device"]}


@pytest.mark.parametrize("weight", [None, "w"])
def test_row_order_file_split_and_memory_change_nothing(case, weight):
    frame, settings = case
    for number, part in enumerate(frame.sample(fraction=1, shuffle=True, seed=1).iter_slices(frame.height // 3 + 1)):
        put(part, folder="", name=f"{number}.parquet")
    expected = evaluate(frame, weight=weight, **settings)
    same_frames(evaluate("predictions", weight=weight, **settings), expected)
    same_frames(evaluate("predictions", weight=weight, execution=TINY_MEMORY, **settings), expected)


def test_a_whole_weight_is_that_many_rows(case):
    frame, settings = case
    frame = frame.with_columns(w=pl.col("id") % 3 + pl.col("id").is_in([frame["id"][0]]))
    repeated = frame[np.repeat(np.arange(frame.height), frame["w"])]
    weighted = evaluate(frame, weight="w", **settings).filter(pl.col("weight") > 0)
    same_frames(*(got.select("slice_value", *RATIOS) for got in (weighted, evaluate(repeated, **settings))))


def test_scaling_the_weights_changes_no_ratio_or_interval(case):
    frame, settings = case
    tables = (evaluate(frame.with_columns(pl.col("w") * scale), weight="w", **settings) for scale in (1, 1024))
    same_frames(*(got.select("slice_value", *RATIOS, "^.*_(low|high)$") for got in tables))


def test_groups_add_up_and_undefined_is_null_with_a_note(case):
    frame, settings = case
    got = evaluate(frame, **settings)
    assert got.group_by("slice").agg(pl.col("n", "tp").sum()).drop("slice").n_unique() == 1
    assert not got.select(pl.col(pl.Float64).is_nan().any()).max_horizontal().item()
    expected = ["roc_auc", "precision", "mcc", "kappa", "log_loss"] + ["roc_auc_low", "npv"] * (
        "classes" not in settings
    )
    assert got.filter(pl.any_horizontal(pl.col(expected).is_null()))["note"].null_count() == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_rising_transform_keeps_the_ranking_metrics(seed):
    frame = predictions(800, seed, 2)
    before = first(evaluate(frame))
    after = first(evaluate(frame.with_columns(pl.col("score") * 40 - 20), score_type="raw"))
    same(after, {name: before[name] for name in ("roc_auc", "roc_auc_low", "average_precision", "ks", "f1")})


def test_one_class_and_one_row():
    row = first(evaluate(pl.DataFrame({"label": [1], "score": [0.7]})))
    same(row, {"recall": 1, "accuracy": 1, "roc_auc": None, "specificity": None, "mcc": None, "ks": None})
    assert "no negatives" in row["note"]


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_all_scores_tied(execution):
    frame = predictions(9000).with_columns(score=0.2)
    expected = {"roc_auc": 0.5, "roc_auc_low": 0.5, "ks": 0, "average_precision": frame["label"].mean()}
    same(first(evaluate(frame, execution=execution)), expected, 1e-12)


def test_more_groups_than_sixteen_bits_can_number():
    frame = pl.DataFrame({"label": [0, 1] * 70_000, "score": [0.2, 0.8] * 70_000, "pair": np.arange(140_000) // 2})
    got = evaluate(frame, by="pair")
    assert got.height == 70_001
    assert (got["roc_auc"] == 1).all()
