import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorewatch import InputError, compare, evaluate
from scorewatch.inputs import groups
from support import day, first, predictions, put, same, sklearn_metrics, stored, whole

A, B = predictions(seed=1, digits=2), predictions(seed=2, digits=2)
BOTH = pl.concat([A, B])
LABEL = pl.col("label")


@pytest.mark.parametrize(
    "label",
    [
        *(LABEL.cast(dtype) for dtype in (pl.Boolean, pl.UInt8, pl.UInt64, pl.Float32, pl.Decimal(3, 1), pl.String)),
        LABEL.cast(pl.Boolean).cast(pl.String).str.to_uppercase().cast(pl.Categorical),
        LABEL.cast(pl.Float64).cast(pl.String) + " ",
    ],
)
def test_labels_of_any_type_beside_another_file(label):
    put(A.with_columns(label))
    put(B.rename({"label": "Label", "score": "SCORE"}), name="b.parquet")
    put(pl.DataFrame({"nothing": []}), name="empty.parquet")
    same(first(evaluate("predictions")), sklearn_metrics(BOTH))


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ([1, 1.0, Decimal("1.00"), "1", b"1", np.float32(1)], "1"),
        ([0.1, Decimal("0.10"), np.float32(0.1)], "0.1"),
        ([10**12, 1e12], "1000000000000"),
        ([True, "true"], "true"),
        (["caf\u00e9", "cafe\u0301"], "caf\u00e9"),
        ([day(0), dt.datetime(2026, 1, 5), "2026-01-05"], "2026-01-05"),
        ([None, float("nan")], None),
    ],
)
def test_one_value_has_one_spelling(spellings, expected):
    for number, value in enumerate(spellings):
        pq.write_table(pa.table({"label": [1], "score": [0.5], "tier": pa.array([value])}), f"{number}.parquet")
    assert evaluate(".", by="tier")["slice_value", "n"].rows()[1:] == [(expected, len(spellings))]


def test_narrow_dictionaries_that_together_outgrow_their_index():
    for file in range(3):
        shop = pd.Categorical(
            [f"{file}-{number % 100}" for number in range(400)],
            categories=[*(f"{file}-{n}" for n in range(100)), "unused"],
        )
        A.to_pandas().assign(shop=shop).to_parquet(f"{file}.parquet")
    assert evaluate(".", by="shop").height == 301


@pytest.mark.parametrize(
    "name", ["all", "slice", "n", "unit", "weight", "positive", "^a.*$", "*", "a.b", 'x"; drop', "지역"]
)
def test_any_column_name_can_be_a_slice(run, name):
    put(A.rename({"region": name}))
    assert run(by=[[name]], drift={"features": [name]}).ok
    assert stored().select("slice", "slice_value").n_unique() == 4
    assert stored(slice="all").height == 1
    same(first(stored(), slice_value="eu"), sklearn_metrics(A.filter(region="eu")))


def test_crossed_values_never_share_a_key():
    frame = A.head(5).with_columns(
        a=pl.Series(["x,y", "x", "x\\", None, "\\N"]), b=pl.Series(["z", "y,z", ",z", "z", "z"])
    )
    assert evaluate(frame, by="a,b")["slice_value"].n_unique() == 6


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.String])
def test_edges_cut_a_number_into_ranges(dtype):
    frame = A.head(6).with_columns(amount=pl.Series(["-1", "0.7", "5", "10", "inf", None]).cast(dtype))
    got = evaluate(frame, by="amount", edges={"amount": [0.7, 10]})
    assert dict(got["slice_value", "n"].rows()[1:]) == {"<0.7": 1, "[0.7, 10)": 2, ">=10": 2, None: 1}


def test_too_many_groups_fail_only_their_partition(run, monkeypatch):
    monkeypatch.setattr(groups, "GROUP_LIMIT", 100)
    put(A)
    put(B.head(50), 1)
    result = run(by="id")
    assert "[edges]" in result.failed["m", day(0)]
    assert list(result.computed) == [("m", day(1))]


def test_a_slice_missing_from_older_files_is_null_and_from_all_a_mistake(run, caplog):
    put(A.drop("region"))
    put(B, 1)
    assert run(by="region").ok
    assert "'region' is missing" in caplog.text
    same(first(stored().filter(pl.col("slice_value").is_null())), sklearn_metrics(A))
    with pytest.raises(InputError, match=r"'regoin'.*nearest is 'region'"):
        run(by="regoin")


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (pl.col("score") * 100, {}, ["'score'", "score_type"]),
        (pl.col("score").cast(pl.String) + " pts", {}, ["pts", "not a number"]),
        (pl.concat_list("label"), {}, ["'label'", "single values"]),
        (pl.lit(2**60).alias("score"), {"score_type": "raw"}, ["too large"]),
        (LABEL + 1, {}, ["'2'", "positive_label"]),
        ((pl.col("id") % 3 - 1).alias("label"), {}, ["'-1'", "'0'"]),
        (pl.col("w") - 1, {"weight": "w"}, ["'w'", "negative"]),
        (pl.col("score").alias("SCORE"), {"score": "Score"}, ["could be any"]),
    ],
)
def test_a_wrong_set_up_fails_its_own_partition_and_says_how_to_mend_it(run, change, settings, words):
    put(A.with_columns(change), name="bad.parquet")
    put(B, 1)
    result = run(**settings)
    assert all(word in result.failed["m", day(0)] for word in ["bad.parquet", *words])
    assert stored()["date"].to_list() == [day(1)]


def test_a_bad_value_in_a_table_of_many_dates_fails_one(run):
    put(pl.concat([A.with_columns(date=day(0), score=2.0), B.with_columns(date=day(1))]), folder="model=m")
    assert list(run().failed) == [("m", day(0))]
    same(whole(date=1), sklearn_metrics(B))


def test_named_classes_keep_their_names(run):
    put(A.with_columns(LABEL.replace_strict({1: "fraud", 0: "ok"})))
    assert "'fraud', 'ok'" in run(positive_label="Fraud").problems[0]
    assert run(positive_label="fraud").ok
    same(whole(), sklearn_metrics(A))
    assert stored("class_metrics").sort("position")["class"].to_list() == ["ok", "fraud"]


def flip_a_bit(path):
    pq.write_table(A.to_arrow(), path, compression="none", use_dictionary=False, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[content.index(A["score"].to_numpy()[50:58].tobytes())] ^= 1
    return content


@pytest.mark.parametrize(
    "damage", [lambda path: b"", lambda path: path.read_bytes()[:-20], lambda path: b"id,label\n", flip_a_bit]
)
def test_a_damaged_file_fails_only_its_partition(run, damage):
    path = put(A, name="damaged.parquet")
    put(A)
    put(B, 1)
    path.write_bytes(damage(path))
    assert "damaged.parquet" in run().failed["m", day(0)]
    assert stored()["date"].to_list() == [day(1)]


def test_random_damage_never_crashes_the_run(run):
    rng = np.random.default_rng(0)
    for date in range(60):
        path = put(A.head(40), date)
        content = np.frombuffer(path.read_bytes(), np.uint8).copy()
        content[rng.integers(0, len(content), 3)] = rng.integers(0, 256, 3)
        path.write_bytes(content.tobytes())
    result = run(by="region")
    assert result.failed
    assert len(result.failed) + len(result.computed) == 60


def test_a_day_of_minus_ones_is_negative_only_for_a_model_that_has_no_zeros(run):
    put(A, 0, "zeros")
    put(A.with_columns(label=2 * pl.col("label") - 1), 0, "signs")
    run()
    for model in ("zeros", "signs"):
        put(A.with_columns(label=-1), 1, model)
    [(failed, error)] = run().failed.items()
    assert failed == ("zeros", day(1))
    assert "holds only '-1'" in error
    same(whole(date=1, model="signs"), {"negatives": A.height})
    with pytest.raises(InputError, match="Set unknown labels to null"):
        evaluate("predictions")
    assert run(positive_label=1).ok


def test_placeholders_are_refused_by_compare_and_in_late_labels(run):
    waiting = A.with_columns(pl.col("id") + A.height, pl.col("label") * 0 - 1)
    for model in "ab":
        put(A, 0, model)
        put(waiting, 1, model)
    with pytest.raises(InputError, match="holds only '-1'"):
        compare("a", "b", {"input": "predictions"}, first=day(1))
    pl.concat([A, waiting])["id", "label"].write_parquet("outcomes.parquet")
    result = run(labels={"input": "outcomes.parquet"})
    assert list(result.failed) == [("a", day(1)), ("b", day(1))]
    assert "outcomes.parquet: column 'label' holds only '-1'" in result.problems[0]


@pytest.mark.parametrize("column", ["label", "region", "score", "id"])
def test_text_that_is_not_utf8_is_refused(column):
    table = A.head(2).to_arrow()
    latin = pa.array([b"caf\xe9", b"1"]).view(pa.string())
    pq.write_table(table.set_column(table.column_names.index(column), column, latin), "latin.parquet")
    A["id", "label"].write_parquet("outcomes.parquet")
    with pytest.raises(InputError, match=f"{column}' holds text that is not UTF-8"):
        evaluate("latin.parquet", by="region", labels={"input": "outcomes.parquet"} if column == "id" else None)


@pytest.mark.parametrize(("dtype", "low"), [(pl.Int8, -120), (pl.UInt64, 2**64 - 240), (pl.Int64, -(2**63))])
def test_integer_slices_at_the_ends_of_their_type(dtype, low):
    codes = [None if row % 997 == 0 else low + row % 240 for row in range(20_000)]
    frame = predictions(len(codes)).with_columns(code=pl.Series(codes, dtype=dtype))
    for rows in (frame, frame.drop_nulls()):
        found = evaluate(rows, by="code").filter(slice="code")
        assert dict(found["slice_value", "n"].rows()) == dict(rows["code"].cast(pl.String).value_counts().rows())
