import shutil

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from scorewatch.monitor import dense, distances
from support import CLASSES, day, first, many_classes, predictions, put, same, stored

A, B, C = (predictions(3000, seed) for seed in range(3))
BASELINE = {"from": day(0), "to": day(1)}


def drift(feature="score", reference="previous", date=1, slice_value="all"):
    return first(stored("drift"), feature=feature, reference=reference, date=day(date), slice_value=slice_value)


def test_distances_match_scipys_within_their_bin_error(run):
    moved = C.with_columns(pl.col("score") ** 0.9, pl.col("w") * 1.3 - 0.2)
    settings = {"by": "region", "drift": {"baseline": BASELINE, "features": ["w"]}}
    put(A)
    put(B, 1)
    run(**settings)
    shutil.rmtree("predictions")  # drift needs no old input
    put(moved, 2)
    run(**settings)
    for reference, before in (("baseline", pl.concat([A, B])), ("previous", B)):
        for feature, bin_width in (("score", 0.005), ("w", 0.02)):
            now, then = (frame.filter(region="eu")[feature].to_numpy() for frame in (moved, before))
            row, test = drift(feature, reference, 2, "eu"), stats.ks_2samp(now, then)
            assert -1e-12 <= test.statistic - row["ks"] <= row["ks_error"]
            assert row["wasserstein"] == pytest.approx(stats.wasserstein_distance(now, then), abs=bin_width)
        now, then = (frame["score"].to_numpy() for frame in (moved, before))
        deciles = np.quantile(then, np.arange(1, 10) / 10)
        p, q = (np.bincount(np.searchsorted(deciles, side)) / len(side) for side in (now, then))
        row = drift("score", reference, 2)
        assert row["psi"] == pytest.approx(((p - q) * np.log(p / q)).sum(), abs=0.005)
        assert row["js"] == pytest.approx(jensenshannon(p, q, base=2), abs=0.01)
        assert np.log10(row["p_value"]) == pytest.approx(np.log10(stats.ks_2samp(now, then).pvalue), abs=0.7)


def test_categories_match_scipy_exactly(run):
    moved = B.with_columns(
        region=pl.when(pl.col("id") % 50 == 0).then(pl.lit("new")).when(pl.col("id") % 70 > 0).then("region")
    )
    put(A)
    put(moved, 1)
    run(drift={"features": ["region"]})
    table = np.array(
        [
            [frame["region"].to_list().count(value) for value in ("eu", "us", "asia", "new", None)]
            for frame in (A, moved)
        ]
    )
    same(
        drift("region"),
        {"js": jensenshannon(*table, base=2), "p_value": stats.chi2_contingency(table).pvalue, "ks": None},
    )
    assert np.isfinite(drift("region")["psi"])


@pytest.mark.parametrize("after", [0.05, 0.3, 0.9])
def test_constant_scores(run, after):
    put(A.with_columns(score=0.3))
    put(B.with_columns(score=after), 1)
    run()
    moved = after != 0.3
    same(drift(), {"ks": moved, "js": moved, "wasserstein": abs(after - 0.3), "p_value": not moved})
    assert np.isfinite(drift()["psi"])


def test_a_change_of_storage_type_is_no_drift(run):
    frame = A.with_columns(pl.col("score", "w").round(2), code=pl.col("id") % 5, size=pl.col("id") % 300)
    narrow = (
        pl.col("score", "w", "size").cast(pl.Float32),
        pl.col("region").cast(pl.Categorical),
        pl.col("code").cast(pl.String),
    )
    put(frame)
    put(frame.with_columns(narrow), 1)
    run(drift={"features": ["w", "region", "code", "size"]})
    assert stored("drift")["feature"].n_unique() == 5
    assert stored("drift").select(pl.max_horizontal("psi", "ks", "wasserstein").max()).item() < 1e-12


def test_the_same_rows_under_scaled_weights_are_no_distance_apart(run):
    put(A)
    put(A.with_columns(pl.col("w") / 3), 1)
    run(weight="w", by=["region", "region,device"], drift={"features": ["device"]})
    assert stored("drift").select(pl.max_horizontal("psi", "js", "ks", "wasserstein").max()).item() < 1e-12


def test_a_feature_that_is_all_null(run):
    put(A.with_columns(w=None))
    put(A.with_columns(w=None), 1)
    put(A, 2)
    assert run(drift={"features": ["w"]}).ok
    same(drift("w"), {"psi": 0, "ks": None})
    same(drift("w", date=2), {"js": 1})


def test_several_classes_drift_in_confidence_and_predicted_class(run):
    put(many_classes())
    put(many_classes().with_columns(p_a=1.0), 1)
    run(classes=CLASSES)
    assert drift()["ks"] > 0.99
    assert drift("predicted class")["p_value"] < 1e-9


def test_the_ks_p_value_is_kolmogorovs_limit(run):
    days = [rows.with_columns(pl.col("score").round(2)) for rows in (A, B.head(1000))]
    for date, rows in enumerate(days):
        put(rows, date)
    run()
    ks = stats.ks_2samp(*(rows["score"] for rows in days)).statistic
    same(drift(), {"p_value": stats.kstwobign.sf(ks * np.sqrt(3000 * 1000 / 4000))})


def test_the_p_value_keeps_its_rate_on_sparse_categories(run):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 301) ** 1.2
    frame = predictions(150 * 300).with_columns(
        date=pl.Series([day(number) for number in range(300)]).gather(np.arange(150 * 300) // 150),
        shop=pl.Series(rng.choice(300, 150 * 300, p=shares / shares.sum())).cast(pl.String),
    )
    put(frame, folder="model=m")
    run(drift={"features": ["shop"]})
    for reference in ("baseline", "previous"):
        assert 0.01 < (stored("drift", feature="shop", reference=reference)["p_value"] < 0.05).mean() < 0.09


def test_the_bands_take_in_how_much_dates_really_differ(run):
    rng, frames = np.random.default_rng(0), []
    for date in range(120):
        logit = rng.normal(-0.5, 1.5, 1500)
        truth = logit * rng.uniform(0.6, 1.4) + rng.normal(0, 0.4)
        columns = {"label": rng.random(1500) < 1 / (1 + np.exp(-truth)), "score": 1 / (1 + np.exp(-logit))}
        frames.append(pl.DataFrame(columns | {"region": rng.integers(0, 2, 1500), "date": day(date)}))
    put(pl.concat(frames), folder="model=m")
    run(by="region")
    both = (
        stored("estimates").join(stored(), on=["date", "slice_value"], suffix="_true").filter(pl.col("date") > day(7))
    )
    for name in ("roc_auc", "precision", "recall", "f1", "accuracy"):
        assert 0.9 < both[f"{name}_true"].is_between(both[f"{name}_low"], both[f"{name}_high"]).mean() < 0.999, name


@pytest.mark.parametrize("score_type", ["probability", "raw"])
def test_estimates_follow_a_shift_in_the_scores_without_its_labels(run, score_type):
    def miscalibrated(seed, spread):
        rng = np.random.default_rng(seed)
        logit = rng.normal(-1, spread, 20_000)
        score = 2 * logit + 1 if score_type == "raw" else 1 / (1 + np.exp(-2 * logit - 1))
        return pl.DataFrame({"label": rng.random(len(logit)) < 1 / (1 + np.exp(-logit)), "score": score})

    for date in range(5):
        put(miscalibrated(date, 1.5), date)
    narrower = miscalibrated(9, 0.9)
    put(narrower.with_columns(label=None), 5)
    put(narrower, 5, "truth")
    run(score_type=score_type, threshold=0.123)
    estimate, truth = first(stored("estimates"), model="m", date=day(5)), first(stored(), model="truth")
    assert first(stored(), model="m", date=day(4))["roc_auc"] - truth["roc_auc"] > 0.07
    for name in ("roc_auc", "precision", "recall", "f1", "accuracy"):
        assert estimate[f"{name}_low"] < truth[name] < estimate[f"{name}_high"] < estimate[f"{name}_low"] + 0.04, name
    same(
        first(stored("estimates"), model="m", date=day(0)),
        {"roc_auc": None, "note": "no earlier date has mature labels"},
    )


def test_groups_of_every_size_match_scipy_on_scores_that_lie_on_bin_edges(run, monkeypatch):
    monkeypatch.setattr(dense, "BLOCK_CELLS", 1000)  # so that groups of unlike sizes go apart
    shop = pl.Series(np.random.default_rng(0).zipf(1.5, A.height) % 40).cast(pl.String)
    days = [rows.with_columns(pl.col("score").round(2), shop=shop) for rows in (A, B)]
    for date, rows in enumerate(days):
        put(rows, date)
    run(by="shop")
    for value in set(shop):
        then, now = (rows.filter(shop=value)["score"].to_numpy() for rows in days)
        expected = {"ks": stats.ks_2samp(now, then).statistic, "wasserstein": stats.wasserstein_distance(now, then)}
        same(drift(slice_value=value), expected)


def test_against_nothing_but_nulls_all_values_are_one_cell(run):
    put(A.with_columns(w=pl.lit(None, pl.Float64)))
    put(B.with_columns(pl.col("w") // 3), 1)
    run(drift={"features": ["w"]})
    least = distances.SMALLEST_SHARE
    same(drift("w"), {"psi": 2 * (1 - least) * np.log(1 / least), "js": 1, "ks": None})
