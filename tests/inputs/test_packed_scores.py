import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

import scorewatch
from scorewatch import InputError, UsageError
from support import CLASSES, first, many_classes, predictions, put, same, same_frames, sklearn_metrics, stored

# Scores of exactly 0 and 1 are those that a sparse vector leaves out.
A = predictions(500, 1).with_columns(score=(pl.col("score") * 1.6 - 0.2).clip(0, 1))
NAMED = A.with_columns(label=pl.col("label").replace_strict({1: "yes", 0: "no"}))
SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def spark_vector(scores):
    if all(scores):
        return {"type": 1, "values": scores}
    indices = np.flatnonzero(scores).tolist()
    return {"type": 0, "size": len(scores), "indices": indices, "values": [scores[at] for at in indices]}


def best_first(names, scores):
    return sorted(zip(names, scores), key=lambda pair: -pair[1])


SHAPES = {
    "list": lambda names, rows: pa.array(rows),
    "array": lambda names, rows: pa.array(rows, pa.list_(pa.float64(), len(names))),
    "spark": lambda names, rows: pa.array([row and spark_vector(row) for row in rows], SPARK),
    "map": lambda names, rows: pa.array(
        [row and best_first(names, row) for row in rows], pa.map_(pa.array(names).type, pa.float64())
    ),
    "struct": lambda names, rows: pa.array([row and dict(zip(map(str, names[::-1]), row[::-1])) for row in rows]),
    "bigquery": lambda names, rows: pa.array(
        [row and [{"label": n, "prob": p} for n, p in best_first(names, row)] for row in rows]
    ),
    "score first": lambda names, rows: pa.array(
        [row and [{"p": p, "name": n} for n, p in best_first(names, row)] for row in rows]
    ),
}


def packed(frame, shape, names, rows=None):
    rows = rows or [[1 - score, score] for score in frame["score"]]
    return frame.drop("score", strict=False).to_arrow().append_column("score", SHAPES[shape](names, rows))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("frame", "names", "settings"),
    [
        (A, [0, 1], {}),
        (NAMED, ["no", "yes"], {"positive_label": "yes"}),
        (NAMED, ["no", "yes"], {"classes": ["no", "yes"]}),
    ],
)
def test_two_classes_take_the_positive_ones_entry(shape, frame, names, settings):
    pq.write_table(packed(frame, shape, names), "rows.parquet", row_group_size=130)
    same(first(scorewatch.evaluate("rows.parquet", **settings)), sklearn_metrics(A))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_positive_class_may_be_the_first(shape):
    flipped = sklearn_metrics(A.with_columns(-pl.col("label", "score") + 1))
    same(first(scorewatch.evaluate(packed(A, shape, [0, 1]), positive_label=0)), flipped)
    named = packed(NAMED, shape, ["no", "yes"])
    same(first(scorewatch.evaluate(named, classes=["no", "yes"], positive_label="no")), flipped)


@pytest.mark.parametrize("shape", SHAPES)
def test_several_classes_equal_a_column_for_each(shape, run):
    frame = many_classes().with_columns(p_a=pl.when(pl.col("p_a") > 0.1).then("p_a").otherwise(0))
    frame = frame.with_columns(pl.col("^p_.*$") / pl.sum_horizontal("^p_.*$"))
    shares = frame.select("^p_.*$").to_numpy()
    pq.write_table(packed(frame.drop("^p_.*$"), shape, list("abcd"), shares.tolist()), put(frame))
    assert run(classes=list("abcd")).ok
    same(first(stored()), {"log_loss": sk.log_loss(frame["label"], shares)})
    same_frames(
        scorewatch.evaluate("predictions", classes=list("abcd")),
        scorewatch.evaluate(frame, classes=CLASSES),
        ["model", "date", "settings"],
    )
    assert scorewatch.verify({"input": "predictions"}).is_empty()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_null_is_invalid_also_in_a_slice_of_a_table(shape):
    rows = [None if at % 5 == 0 else [1 - score, score] for at, score in enumerate(A["score"])]
    found = first(scorewatch.evaluate(packed(A, shape, [0, 1], rows).slice(100)))
    same(found, sklearn_metrics(A[100:].filter(pl.int_range(400) % 5 > 0)) | {"n_invalid": 80})


def test_a_list_of_one_and_the_precision_of_its_floats():
    rows = pl.DataFrame({"label": [1, 0], "score": [[0.9], [0.3]]}, schema_overrides={"score": pl.List(pl.Float32)})
    same(first(scorewatch.evaluate(rows, threshold=0.3)), {"tp": 1, "fp": 0})


def test_classes_need_no_quotes():
    rows = pl.DataFrame({"label": [0.0, 1.0, 2.0], "score": [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]})
    same(first(scorewatch.evaluate(rows, classes=[0, 1, 2])), {"accuracy": 2 / 3})


@pytest.mark.parametrize(
    ("scores", "settings", "words"),
    [
        ([[0.2, 0.3, 0.5]] * 2, {}, "3 score.*for 2 classes"),
        ([[0.2, 0.3, 0.5], [0.5, 0.5]], {"classes": [0, 1, 2]}, "2 score.*for 3 classes"),
        ([0.2, 0.3], {"classes": [0, 1, 2]}, "no list or map"),
        ([[{"label": "LABEL_1", "score": 0.9}]] * 2, {}, "class '1'.*LABEL_1"),
        ([[{"label": 1, "score": 0.9}], [{"label": 0, "score": 0.9}]], {}, "one score for the class '1'"),
        ([[{"label": 1, "score": 0.9}] * 2] * 2, {}, "one score for the class '1'"),
        ([{"p": 0.9, "q": 0.1}] * 2, {}, r"'p', 'q'.*\[derived\]"),
        ([[{"a": 1, "b": 2, "c": 3}]] * 2, {}, "pairs"),
        ([[[0.1, 0.9]]] * 2, {}, "not single values"),
        ([[0.5, 7.0]] * 2, {}, "no probability"),
    ],
)
def test_scores_that_do_not_match_the_classes_are_refused(scores, settings, words):
    with pytest.raises(InputError, match=f"column 'score' .*{words}"):
        scorewatch.evaluate(pl.DataFrame({"label": [0, 1], "score": scores}), **settings)


def test_a_misfit_fails_only_its_own_partition_and_its_names_are_not_stored(run):
    for date, names in enumerate([["no", "yes"], ["no", "ada@example.com"]]):
        pq.write_table(packed(NAMED, "map", names), put(A, date))
    [error] = run(positive_label="yes").failed.values()
    assert "ada@" in error
    assert stored("partitions")["status"].to_list() == ["ok", "failed"]
    assert "ada@" not in str(stored("partitions").rows())


def test_a_list_of_two_classes_admits_no_other_label():
    with pytest.raises(InputError, match="'no'"):
        scorewatch.evaluate(NAMED, classes=["never", "yes"])
    with pytest.raises(UsageError, match="not one of the classes"):
        scorewatch.evaluate(NAMED, classes=["no", "yes"], positive_label="maybe")
