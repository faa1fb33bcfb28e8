"""Score bins resolve any model's scores, and pool honestly however each date has split them."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics as sk

import scorewatch
from scorewatch.score_bins import score_edges
from support import TINY_MEMORY, day, first, put, same, same_frames, stored

RANGE = f"'{day(0)}', '{day(9)}'"
SCALES = {
    "around a half": lambda z: 0.49 + 0.02 * expit(z),
    "around a half, float32": lambda z: (0.49 + 0.02 * expit(z)).astype(np.float32),
    "rounded float32": lambda z: (0.49 + 0.02 * expit(z)).round(4).astype(np.float32),
    "within a billionth": lambda z: 0.3 + 1e-10 * z,
    "near zero": lambda z: 10 ** (-100 + 8 * z),
    "near one": lambda z: 1 - 1e-13 * expit(-z),
    "a default among others": lambda z: np.where(np.abs(z) < 0.5, 0.123456789, 0.12345 + z * 1e-5),
    "raw ratings": lambda z: 1505 + 5 * z,
    "raw whole ratings": lambda z: (1505 + 5 * z).round().astype(np.int32),
    "raw float16": lambda z: (1505 + 5 * z).astype(np.float16),
    "raw millions": lambda z: 3e6 * z,
    "raw vast": lambda z: np.where(np.abs(z) > 4, np.sign(z) * np.inf, np.sign(z) * 10 ** (20 + 40 * np.abs(z))),
}


def sample(scale, seed=0, rows=20_000, shift=0.0, rate=-1.0):
    rng = np.random.default_rng(seed)
    z = rng.normal(shift, 1.5, rows)
    label = (rng.random(rows) < expit(z + rate)).astype(np.int8)
    score = SCALES.get(scale, scale)(z)
    return pl.DataFrame({"label": label, "score": score, "region": rng.integers(0, 3, rows), "w": 0.1})


def ask(query):
    return scorewatch.connect("results").sql(query).pl()


def exact(frames):
    """The rows' own AUC, best F1, and lowest cost where a miss costs five false alarms."""
    rows = pl.concat(frames, how="vertical_relaxed").drop_nulls("label")
    label, rank = rows["label"].to_numpy(), rows["score"].cast(pl.Float64).rank("dense").to_numpy()
    fpr, tpr, _ = sk.roc_curve(label, rank, drop_intermediate=False)
    tp, fp = tpr * label.sum(), fpr * (1 - label).sum()
    return sk.roc_auc_score(label, rank), (2 * tp / (tp + fp + label.sum())).max(), (fp + 5 * (tp[-1] - tp)).min()


def counts_at(frames, threshold):
    """By the rule for thresholds, which is rounded as each file's scores were."""
    counts = np.zeros(2)
    for frame in frames:
        score = frame["score"].to_numpy()
        cut = max(threshold, float(score.dtype.type(threshold))) if score.dtype.kind == "f" else threshold
        counts += np.bincount(frame["label"].to_numpy()[score.astype(float) > cut], minlength=2)
    return {"fp": counts[0], "tp": counts[1]}


def pools_well(frames, bound=0.005):
    auc, f1, cost = exact(frames)
    pooled = first(ask(f"from pooled_metrics({RANGE})"), slice="all")
    assert abs(pooled["roc_auc"] - auc) <= pooled["roc_auc_error"] + 1e-12 and pooled["roc_auc_error"] < bound
    for goal, is_near in (
        ("'f1'", lambda at: at["f1"] > 0.995 * f1),
        ("'cost'", lambda at: at["cost"] <= 1.005 * cost),
    ):
        best = first(ask(f"from best_threshold({RANGE}, goal := {goal}, fn_cost := 5)"), slice="all")
        true = counts_at(frames, best["threshold"])
        assert abs(best["tp"] - true["tp"]) + abs(best["fp"] - true["fp"]) <= best["unsure"]
        missed = best["tp"] + best["fn"] - true["tp"]
        assert is_near({"f1": 2 * true["tp"] / (2 * true["tp"] + true["fp"] + missed), "cost": true["fp"] + 5 * missed})
    return best


def store(run, frames, raw=False, **settings):
    for date, frame in enumerate(frames):
        put(frame, date)
    assert run(score_type="raw" if raw else "probability", **settings).ok


@pytest.mark.parametrize("scale", SCALES)
def test_any_scale_is_resolved(run, scale):
    frames = [sample(scale, seed) for seed in range(3)]
    store(run, frames, scale.startswith("raw"), by="region")
    assert pools_well(frames)["unsure"] == 0
    bins = stored("score_counts").with_columns(whole=pl.col("slice") == "all")
    sums = bins.group_by("whole", "date", "bin", "score_low", "score_high").agg(pl.sum("positives", "negatives"))
    same_frames(*(sums.filter(whole=whole).drop("whole").sort("date", "score_high") for whole in (True, False)))
    edges = pl.Series(score_edges(scale.startswith("raw")))
    assert (edges[bins["bin"]] <= bins["score_low"]).all() and (bins["score_high"] <= edges[bins["bin"] + 1]).all()
    assert bins.filter("whole", date=day(0)).height < 4000


@pytest.mark.parametrize(
    "frames",
    [
        lambda: [sample("raw ratings", seed, shift=2 * seed - 3) for seed in range(4)],
        lambda: [sample("raw millions", seed, rate=-6) for seed in range(4)],
        lambda: [sample("raw ratings", seed, rows=40) for seed in range(10)],
        lambda: [sample("raw ratings"), sample(lambda z: 1505 + 300 * z, 1)],
        lambda: [sample(lambda z, seed=seed: 1501 + z.round().clip(-1, 1) * 10 + seed / 9, seed) for seed in range(3)],
        lambda: [sample(lambda z: z).with_columns(label=(pl.col("score") > 0.3012).cast(pl.Int8))],
    ],
    ids=["drifting", "rare positives", "tiny dates", "one date spread", "three leaves", "separable"],
)
def test_dates_that_split_differently_pool(run, frames, request):
    store(run, frames := frames(), raw=True)
    if "three leaves" in request.node.name:  # no date has an edge between its leaf and another date's
        same(first(ask(f"from pooled_metrics({RANGE})")), {"roc_auc": exact(frames)[0], "roc_auc_error": 0})
    else:
        pools_well(frames)


@pytest.mark.parametrize("other", ["around a half", "rounded float32"])
def test_every_point_of_a_curve_is_exact_and_round_thresholds_are_among_them(run, other):
    frames = [sample(scale, seed, 3000) for seed, scale in enumerate([other, "around a half, float32", other])]
    store(run, frames)
    curve = ask(f"from pooled_curve({RANGE})")
    assert {0.495, 0.5, 0.505} <= set(curve["threshold"]) and curve.filter(unsure=0).height > 100
    for point in curve.iter_rows(named=True):
        true = counts_at(frames, point["threshold"])
        assert abs(point["tp"] - true["tp"]) + abs(point["fp"] - true["fp"]) <= point["unsure"]
    for point in ask(f"from roc_curve where date = '{day(0)}'").iter_rows(named=True):
        same(point, counts_at(frames[:1], point["threshold"]))
    pools_well(frames)


def test_a_dates_bins_depend_on_its_own_rows_alone(run):
    rows = sample("around a half", rows=9000).with_columns(label=pl.when(pl.int_range(9000) % 5 > 0).then("label"))
    parts = [rows[:6000], rows[6000:].cast({"score": pl.Float32})]
    for number, part in enumerate(parts):
        put(part, name=f"{number}.parquet")
    run(by="region", weight="w")
    for number, part in enumerate([parts[1].reverse(), parts[0][2000:], parts[0][:2000].sort("score")]):
        put(part, name=f"{number}.parquet")
    put(sample(expit, rows=2000).cast({"score": pl.Float16}), 1), put(sample("near zero", rows=2000), 2)
    alone = stored("score_counts").sort("slice_value", "score_high")
    for output, execution in (("together", {}), ("tiny", TINY_MEMORY)):
        run(by="region", weight="w", output=output, execution=execution)
        same_frames(stored("score_counts", output, date=day(0)).sort("slice_value", "score_high"), alone)


def test_well_spread_scores_keep_the_fixed_bins(run):
    store(run, [sample(lambda z, mean=mean: expit(z + mean), rows=5000, rate=mean) for mean in (-4.5, -2.5, -1, 0, 3)])
    bins, edges = stored("score_counts"), pl.Series(score_edges(False))
    assert (edges[bins["bin"]] == bins["score_low"]).all() and (bins["score_high"] == edges[bins["bin"] + 1]).all()


def test_a_score_of_one_has_the_same_bin_in_every_width(run):
    frame = pl.DataFrame({"label": [0, 1, 1, 0], "score": [1.0, 1.0, 1.0, 0.0]})
    store(run, [frame.cast({"score": width}) for width in (pl.Float16, pl.Float32, pl.Float64)], thresholds=[1 - 1e-9])
    assert stored("score_counts", only_score=1)["score_high"].to_list() == [1, 1, 1]
    assert stored("threshold_metrics")["tp"].to_list() == [2, 2, 2]
    assert scorewatch.verify({"input": "predictions"}).is_empty()
