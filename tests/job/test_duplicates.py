import numpy as np
import polars as pl
import pytest

import scorewatch
from scorewatch import InputError
from support import (
    CLASSES,
    TINY_MEMORY,
    day,
    first,
    many_classes,
    predictions,
    put,
    same,
    same_frames,
    sklearn_metrics,
    stored,
    whole,
)

A = predictions(3000, 1, digits=2)
RETRIED = A.filter(pl.col("score") < 0.3, label=1)


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
@pytest.mark.parametrize("ids", [pl.col("id"), pl.format("request-{}", "id")])
def test_retries_count_once_within_a_date_also_in_its_week(run, execution, ids):
    for date in (0, 1):  # the same ids and scores on another date are no retries
        put(pl.concat([A, RETRIED]).sample(fraction=1, shuffle=True, seed=date).with_columns(id=ids), date)
        put(RETRIED.with_columns(id=ids), date, name="late.parquet")
    assert run(drop_duplicates=True, periods=["week"], slices=["region"], execution=execution).ok
    same(whole(), sklearn_metrics(A))
    same(first(stored(), slice_value="eu"), sklearn_metrics(A.filter(region="eu")))
    same(whole("metrics_weekly"), sklearn_metrics(pl.concat([A, A])))
    assert stored("partitions")["n_rows", "n_duplicates"].rows() == [(3000, 2 * RETRIED.height)] * 2
    assert scorewatch.verify({"input": "predictions"}).is_empty()


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
@pytest.mark.parametrize("seed", range(3))
def test_against_a_plain_loop(execution, seed):
    """One id has most of the rows, which is more than a bucket holds."""
    rng, size = np.random.default_rng(seed), 9000
    ids = np.where(rng.random(size) < 0.6, 0, rng.integers(1, 1500, size)).tolist()
    rows = [
        (None if one == 1 else one, one and rng.choice([0.2, 0.7]), rng.choice([None, 0, 1], p=[0.4, 0.5, 0.1]))
        for one in ids
    ]
    labels = {}
    for place, (one, score, label) in enumerate(rows):
        labels.setdefault((one, score) if one is not None else place, set()).add(label)
    known = [found - {None} for found in labels.values()]
    expected = {
        "n_rows": len(known),
        "n_unlabelled": known.count(set()),
        "n_invalid": known.count({0, 1}),
        "positives": known.count({1}),
    }
    frame = pl.DataFrame(rows, {"id": pl.Int64, "score": pl.Float64, "label": pl.Int8}, orient="row")
    same(first(scorewatch.evaluate(frame, drop_duplicates=True, execution=execution)), expected)


def test_with_late_labels_and_a_filter(run):
    put(pl.concat([A, RETRIED]).drop("label"))
    put(A["id", "label"], root="outcomes", folder="")
    assert run(drop_duplicates=True, where="region = 'eu'", labels={"input": "outcomes"}).ok
    same(whole(), sklearn_metrics(A.filter(region="eu")))
    same(first(stored("partitions")), {"n_duplicates": RETRIED.filter(region="eu").height})


def test_with_several_classes_every_score_must_repeat():
    frame = many_classes()
    rescored = frame[:50].with_columns(p_c="p_d", p_d="p_c")
    found = scorewatch.evaluate(pl.concat([frame, frame[:200], rescored]), classes=CLASSES, drop_duplicates=True)
    same_frames(found, scorewatch.evaluate(pl.concat([frame, rescored]), classes=CLASSES), ["settings"])


def test_it_needs_an_id():
    with pytest.raises(InputError, match="no column 'id'"):
        scorewatch.evaluate(A.drop("id"), drop_duplicates=True)


def test_turning_it_on_recomputes_and_a_compaction_is_still_no_expiry(run):
    parts = [put(frame, name=f"{name}.parquet") for name, frame in {"a": A, "b": RETRIED}.items()]
    put(A, 1)
    run()
    assert len(run(drop_duplicates=True).computed) == 2
    put(pl.concat([A, RETRIED]), name="compacted.parquet")
    run(drop_duplicates=True)
    for path in parts:
        path.unlink()
    run(drop_duplicates=True)
    same(first(stored("partitions"), date=day(0)), {"n_rows": 3000, "n_duplicates": RETRIED.height})
