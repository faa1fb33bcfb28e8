"""Feature drift from files to tables, against SciPy on the raw rows."""

import shutil

import numpy as np
import polars as pl
import pytest
from scipy import stats

import scorewatch
from scorewatch.inputs import vocabulary
from scorewatch.monitor import feature_drift, stored_features
from support import TINY_MEMORY, day, first, predictions, put, same, same_frames, stored

ROWS = 4000
# Each takes a generator and how far the feature has moved.
SHAPES = {
    "latitude": lambda rng, moved: rng.normal(40.61 + 0.02 * moved, 0.02, ROWS),
    "longitude": lambda rng, moved: rng.normal(-73.9, 0.01 * (1 + moved), ROWS).astype(np.float32),
    "year": lambda rng, moved: rng.integers(2017, 2020, ROWS) + 2 * moved,
    "code": lambda rng, moved: rng.choice([5411, 5412, 5812, 5814], ROWS, p=np.roll([0.4, 0.1, 0.4, 0.1], moved)),
    "nanoseconds": lambda rng, moved: 1_767_000_000 * 10**9 + rng.integers(0, 10**9, ROWS) + moved * 10**8,
    "heavy": lambda rng, moved: rng.standard_cauchy(ROWS) + moved,
    "tiny": lambda rng, moved: rng.lognormal(-200 + moved, 3, ROWS),
    "outlier": lambda rng, moved: np.append(rng.normal(moved / 3, 1, ROWS - 1), 1e30),
    "far": lambda rng, moved: rng.normal(1e7 * moved, 1, ROWS),
    "mostly_zero": lambda rng, moved: rng.exponential(30, ROWS).round(2) * (rng.random(ROWS) < 0.2 + 0.1 * moved),
    "steady": lambda rng, moved: rng.gamma(2, 1, ROWS),
}


def rows_of(date, **features):
    size = len(next(iter(features.values())))
    return predictions(size, date).with_columns(**{name: pl.Series(values) for name, values in features.items()})


def drift(feature="x", date=1, reference="previous", slice_value="all"):
    return first(stored("drift"), feature=feature, reference=reference, date=day(date), slice_value=slice_value)


def plain_psi(now, then):
    cuts = np.quantile(then, np.arange(1, 10) / 10, method="inverted_cdf")
    cuts = np.append(np.nextafter(cuts[0], -np.inf), cuts) if cuts[0] == then.min() else cuts
    p, q = (np.bincount(np.searchsorted(cuts, side), minlength=11) / len(side) for side in (now, then))
    p, q = np.maximum(p, 1e-4), np.maximum(q, 1e-4)
    return ((p - q) * np.log(p / q)).sum()


def test_numbers_of_any_scale_and_offset_match_scipy(run):
    rng = np.random.default_rng(0)
    days = [rows_of(date, **{name: make(rng, date // 3) for name, make in SHAPES.items()}) for date in range(5)]
    for date, rows in enumerate(days):
        put(rows, date)
    run(by="region", drift={"features": list(SHAPES), "baseline": {"from": day(0), "to": day(3)}})
    for row in stored("drift").filter(pl.col("feature") != "score").iter_rows(named=True):
        date, whole = (row["date"] - day(0)).days, row["slice"] == "all"
        sides = days[date], days[date - 1] if row["reference"] == "previous" else pl.concat(days[:date])
        now, then = (
            (side if whole else side.filter(region=row["slice_value"]))[row["feature"]].cast(pl.Float64).to_numpy()
            for side in sides
        )
        error = abs(row["ks"] - stats.ks_2samp(now, then, method="asymp").statistic)
        assert error <= min(row["ks_error"] + 1e-12, 0.01 if whole else 0.04), row
        if whole:
            assert row["ks_error"] < 0.02
            assert row["psi"] == pytest.approx(plain_psi(now, then), rel=0.1, abs=0.005), row
        if whole and row["feature"] not in ("outlier", "heavy", "tiny"):
            assert row["wasserstein"] == pytest.approx(stats.wasserstein_distance(now, then), abs=0.01 * now.std()), row
    bins = stored("feature_counts", feature="steady", date=day(0))["slice_value"].value_counts()
    assert dict(bins.rows())["eu"] * 4 < dict(bins.rows())["all"] < 250


def test_ks_is_by_weight(run):
    rng = np.random.default_rng(0)
    days = [rows_of(date, x=rng.normal(date / 5, 1, ROWS)) for date in range(2)]
    days = [rows.with_columns(w=pl.when(pl.col("x").abs() < 0.05).then(60).otherwise(1)) for rows in days]
    for date, rows in enumerate(days):
        put(rows, date)
    run(weight="w", drift={"features": ["x"]})
    same(drift(), {"ks": stats.ks_2samp(*(np.repeat(rows["x"], rows["w"]) for rows in days)).statistic}, 0.016)


def test_whole_numbers_with_few_values_stay_apart_however_rare(run):
    put(rows_of(0, x=np.append(np.full(ROWS, 5411), np.arange(5412, 5450))))
    run(by="device", drift={"features": ["x"]})
    counts = stored("feature_counts")
    assert counts["value_low"].equals(counts["value_high"])
    assert counts.filter(slice="all")["value_low"].sort().to_list() == list(range(5411, 5450))


@pytest.mark.parametrize("kind", [pl.Datetime("ms"), pl.Datetime("ns", "Europe/Paris"), pl.Duration("ms"), "csv"])
def test_times_are_numbers_of_seconds(run, kind):
    moments = 1_767_000_000_000 + np.random.default_rng(0).integers(0, 60_000, ROWS)
    days = [rows_of(date, x=moments + 15_000 * date) for date in range(2)]
    if kind == "csv":
        run_on_csv([rows.cast({"x": pl.Datetime("ms")}) for rows in days], ["x"])
    else:
        for date, rows in enumerate(days):
            put(rows.cast({"x": kind if kind == pl.Duration else pl.Datetime("ms")}).cast({"x": kind}), date)
        run(drift={"features": ["x"]})
    same(drift(), {"ks": 0.25, "wasserstein": 15}, 0.03)


def test_declared_codes_are_categories(run):
    codes = np.random.default_rng(0).integers(1000, 1040, ROWS)
    put(rows_of(0, x=codes))
    put(rows_of(1, x=np.where(codes == 1020, 1021, codes).astype(float)), 1)
    run(drift={"features": ["x"]})
    assert drift()["psi"] < 0.05
    run(drift={"categorical": ["x"]})
    assert drift()["psi"] > 0.1
    assert drift()["ks"] is None
    assert "1020" in stored("feature_counts")["category"]
    assert scorewatch.verify({"input": "predictions", "drift": {"categorical": ["x"]}}).is_empty()


def run_on_csv(days, features, execution=(), **options):
    pl.concat(rows.with_columns(date=day(date)) for date, rows in enumerate(days)).write_csv("rows.csv", **options)
    config = {"input": "rows.csv", "drift": {"features": features}, "execution": dict(execution)}
    assert scorewatch.run(config, by="region").ok


@pytest.mark.parametrize("options", [{}, {"null_value": "NA"}, {"separator": ";", "decimal_comma": True}])
def test_numbers_in_a_csv_are_counted_as_in_parquet(run, options):
    x = pl.Series(np.random.default_rng(0).lognormal(4, 1, ROWS).round(2)).scatter(range(50), None)
    put(rows_of(0, x=x))
    run(by="region", drift={"features": ["x"]}, output="parquet")
    run_on_csv([rows_of(0, x=x)], ["x"], **options)
    same_frames(stored("feature_counts"), stored("feature_counts", "parquet"), ignore=["model"])


@pytest.mark.parametrize(
    ("few", "most", "expected"),
    [("?", "12", {None}), ("02134", "90210", {"02134", "90210"}), ("12", "A1", {"12", "A1"})],
)
def test_a_csv_columns_kind_is_decided_by_the_whole_date(few, most, expected):
    run_on_csv([rows_of(0, x=[most] * 2500 + [few] * 30), rows_of(1, x=["1.5"] * 300)], ["x"], TINY_MEMORY)
    counts = stored("feature_counts", date=day(0), slice="all")
    assert set(counts["category"]) == expected
    assert counts["n"].sort().to_list() == [30, 2500]
    assert stored("feature_counts", date=day(1), slice="all")["mean"].to_list() == [1.5]


@pytest.mark.parametrize("turn", range(5))
def test_a_flag_is_the_same_however_it_is_typed(run, turn):
    flag = np.random.default_rng(0).random(400) < 0.3
    texts = [np.where(flag, *pair) for pair in (("True", "False"), ("1", "0"), ("yes", "no"))]
    spellings = [flag, flag.astype(int), *texts, flag.astype(float)]
    for date, x in enumerate([spellings[turn]] * 15 + spellings):
        put(rows_of(0, x=x), date)
    run(by="region", drift={"features": ["x"]})
    assert stored("drift", feature="x")["psi"].max() < 1e-12
    assert stored("alerts").is_empty()


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_no_rare_value_is_stored(run, monkeypatch, execution):
    monkeypatch.setattr(vocabulary, "NAMES_IN_MEMORY", 100)
    x = [f"person{number // 9}@example.com" for number in range(9000)] + ["guest"] * 10 + [None]
    put(rows_of(0, x=x))
    run(by="region", drift={"features": ["x"]}, execution=execution)
    assert dict(stored("feature_counts", slice="all")["category", "n"].rows()) == {
        "(rare values)": 9000,
        "guest": 10,
        None: 1,
    }
    assert set(stored("feature_counts")["category"]) == {"(rare values)", "guest", None}


def test_an_identifier_that_recurs_on_a_large_date_is_not_stored(run):
    put(rows_of(0, x=(pl.int_range(60_000, eager=True) % 4000).cast(pl.String)))
    run(drift={"features": ["x"]})
    assert stored("feature_counts")["category"].to_list() == ["(rare values)"]


def test_categories_near_the_limit_are_no_drift_at_any_volume(run):
    rng, shares = np.random.default_rng(0), 1 / np.arange(20, 170)
    for date, rows in enumerate([3000] * 20 + [700, 700, 3000, 12_000, 12_000]):
        put(rows_of(date, x=rng.choice(150, rows, p=shares / shares.sum()).astype(str)), date)
    put(rows_of(25, x=rng.choice(150, 3000, p=shares[::-1] / shares.sum()).astype(str)), 25)
    run(drift={"features": ["x"]})
    assert stored("drift", feature="x").filter(pl.col("date") < day(25))["psi"].max() < 0.1
    assert stored("alerts", metric="x")["date"].to_list() == [day(25)]


def varied(date):
    rng = np.random.default_rng(date)
    features = {name: SHAPES[name](rng, date // 4)[:1500] for name in ("latitude", "far", "code", "mostly_zero")}
    text = pl.Series(rng.integers(0, 9, 1500))
    shop = (rng.zipf(1.2, 1500) + date * 3).astype(str)
    return rows_of(date, **features, shop=shop, retyped=text if date > 4 else text.cast(pl.String))


def test_a_backfill_and_nightly_runs_give_the_same_tables(run, monkeypatch):
    features = ["latitude", "far", "code", "mostly_zero", "shop", "retyped"]
    settings = {
        "by": "region",
        "weight": "w",
        "drift": {"features": features, "baseline": {"from": day(0), "to": day(2)}},
    }
    for date in range(7):
        put(varied(date), date)
    run(**settings, output="backfill")
    shutil.rmtree("predictions")
    monkeypatch.setattr(feature_drift, "POINTS_AT_ONCE", 1000)
    monkeypatch.setattr(stored_features, "COUNTS_AT_ONCE", 2000)
    for date in range(7):
        for number, part in enumerate(varied(date).sample(fraction=1, shuffle=True, seed=0).iter_slices(600)):
            put(part, date, name=f"{number}.parquet")
        if date > 2:
            run(**settings, execution=TINY_MEMORY)
    for table in ("feature_counts", "drift"):
        same_frames(stored(table), stored(table, "backfill"))
    assert stored("drift", feature="retyped")["ks"].null_count() == 0


def test_dates_in_one_file_are_counted_as_they_are_apart(run):
    days = [varied(date).drop("retyped") for date in range(3)]
    for date, rows in enumerate(days):
        put(rows, date)
    put(pl.concat(rows.with_columns(date=day(date)) for date, rows in enumerate(days)), root="one", folder="model=m")
    settings = {"by": "region", "drift": {"features": ["latitude", "code", "shop"]}}
    run(**settings)
    scorewatch.run({"input": "one"}, **settings, output="together")
    same_frames(stored("feature_counts"), stored("feature_counts", "together"))


def test_a_float32_copy_of_a_repeated_value_is_that_value(run):
    x = np.where(np.arange(ROWS) % 3, 1 / 3, np.random.default_rng(0).normal(0, 1, ROWS))
    put(rows_of(0, x=x))
    put(rows_of(0, x=x.astype(np.float32)), 1)
    run(drift={"features": ["x"]})
    same(drift(), {"ks": 0, "psi": 0})


def test_groups_that_come_and_go_are_compared_wherever_both_sides_have_them(run):
    shops = ["ab", "bcd", "ade", "cef"]
    days = [
        rows_of(date, x=np.arange(60) % (3 + date), shop=np.resize(list(own), 60)) for date, own in enumerate(shops)
    ]
    for date, rows in enumerate(days):
        put(rows, date)
    run(by="shop", drift={"features": ["x"], "baseline": {"from": day(0), "to": day(1)}})
    compared = {"baseline": [(1, "b"), (2, "a"), (2, "d"), (3, "c")], "previous": [(1, "b"), (2, "d"), (3, "e")]}
    for reference, expected in compared.items():
        for feature in ("score", "x"):
            found = stored("drift", slice="shop", feature=feature, reference=reference)["date", "slice_value"]
            assert sorted(found.rows()) == [(day(date), shop) for date, shop in expected]
        for date, shop in expected:
            before = days[date - 1] if reference == "previous" else pl.concat(days[: min(date, 2)])
            ks = stats.ks_2samp(*(side.filter(shop=shop)["x"] for side in (days[date], before)), method="asymp")
            same(drift("x", date, reference, shop), {"ks": ks.statistic})
