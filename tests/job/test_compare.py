import numpy as np
import polars as pl
import pytest
from scipy import stats

from scorewatch import InputError, UsageError, compare
from support import CLASSES, TINY_MEMORY, Z, first, many_classes, placements, predictions, put, same, sklearn_metrics

CONFIG = {"input": "predictions"}


def noisier(frame, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, frame.height)
    return frame.with_columns((pl.col("score") + noise).clip(0.01, 0.99).round(2))


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
@pytest.mark.parametrize("digits", [None, 1])
def test_paired_tests_equal_their_definitions(execution, digits, caplog):
    caplog.set_level("INFO")
    a = predictions(5000, 1, digits).with_columns(
        pl.col("id") % 2500, pl.col("score").clip(0.01, 0.99)
    )  # each id is on both dates
    b = noisier(a)
    for date in range(2):
        put(a.slice(date * 2500, 2500), date, "a")
        put(pl.concat([b.slice(date * 2500, 2500).reverse(), predictions(10, 9)]), date, "b")
    got = compare("a", "b", CONFIG, by="region", execution=execution).filter(slice_value="eu")
    assert "5,000 ids matched" in caplog.text
    a, b = a.filter(region="eu"), b.filter(region="eu")
    label, scores = a["label"].to_numpy() == 1, [a["score"].to_numpy(), b["score"].to_numpy()]
    gaps = [ours - theirs for ours, theirs in zip(*(placements(label, score) for score in scores))]
    change, error = gaps[0].mean(), np.sqrt(sum(gap.var(ddof=1) / len(gap) for gap in gaps))
    delong = {
        "difference": change,
        "difference_low": change - Z * error,
        "p_value": 2 * stats.norm.sf(abs(change) / error),
    }
    same(first(got, metric="roc_auc"), delong | {"value_a": sklearn_metrics(a)["roc_auc"], "n": a.height})
    right = [(score > 0.5) == label for score in scores]
    mcnemar = stats.binomtest(int((right[0] > right[1]).sum()), int((right[0] != right[1]).sum()))
    same(first(got, metric="accuracy"), {"p_value": mcnemar.pvalue})
    for metric, loss in (
        ("brier", lambda s: (s - label) ** 2),
        ("log_loss", lambda s: -np.log(np.where(label, s, 1 - s))),
    ):
        gap = loss(scores[0]) - loss(scores[1])
        same(first(got, metric=metric), {"difference": gap.mean(), "difference_high": gap.mean() + Z * stats.sem(gap)})


def test_weights_and_each_models_own_threshold():
    a = predictions(900)
    put(a, model="a")
    put(noisier(a), model="b")
    got = compare("a", "b", CONFIG | {"models": {"b": {"threshold": 0.3}}}, weight="w")
    ours, theirs = sklearn_metrics(a, 0.5, "w"), sklearn_metrics(noisier(a), 0.3, "w")
    same(dict(got["metric", "difference"].rows()), {name: ours[name] - theirs[name] for name in got["metric"]})


def test_a_model_does_not_differ_from_itself():
    put(many_classes(), model="a")
    got = compare("a", "a", CONFIG, classes=CLASSES)
    assert got["metric", "difference", "p_value"].rows() == [(name, 0, 1) for name in ("accuracy", "log_loss", "brier")]


def test_what_cannot_be_paired_is_refused():
    a = predictions()
    put(a, model="a")
    put(pl.concat([a, a.tail(1)]), model="repeats")
    put(predictions(seed=5), model="strangers")
    with pytest.raises(InputError, match="id 399 more than once"):
        compare("a", "repeats", CONFIG)
    with pytest.raises(InputError, match="0 ids matched"):
        compare("a", "strangers", CONFIG)
    with pytest.raises(UsageError, match="nearest is 'repeats'"):
        compare("a", "repeat", CONFIG)
