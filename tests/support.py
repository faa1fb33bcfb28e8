"""Sample data, and independent answers to hold ours against."""

import datetime as dt
import math
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import scorewatch
from scorewatch.results.tables import PUBLIC

ROOT = Path(__file__).parent.parent
MONDAY = dt.date(2026, 1, 5)
KEYS = ["model", "date", "slice", "slice_value"]
Z = 1.959963984540054
KEPT_IDS = ["incident"]  # an incident whose start was restated keeps its id, where a fresh store would make another
TINY_MEMORY = {"memory_limit": "1MB", "workers": 2}  # so that a few thousand rows spill and are cut into pieces


def day(number):
    return MONDAY + dt.timedelta(number)


def predictions(rows=400, seed=0, digits=None):
    rng = np.random.default_rng(seed)
    score = rng.beta(2, 3, rows)
    return pl.DataFrame(
        {
            "id": np.arange(rows) + seed * 10**7,
            "label": (rng.random(rows) < score).astype(np.int64),
            "score": score if digits is None else score.round(digits),
            "region": rng.choice(["eu", "us", "asia"], rows),
            "device": rng.choice(["ios", "web"], rows),
            "w": rng.integers(0, 6, rows) * rng.random(rows),
        }
    )


def many_classes(rows=600, seed=0, classes="abcd"):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(len(classes)), rows)
    label = np.array(list(classes))[(rng.random((rows, 1)) > shares.cumsum(axis=1)).sum(axis=1)]
    frame = predictions(rows, seed).drop("score").with_columns(label=pl.Series(label))
    return frame.hstack(pl.DataFrame(shares, schema=[f"p_{name}" for name in classes]))


CLASSES = {name: f"p_{name}" for name in "abcd"}


def put(frame, date=0, model="m", name="part-0.parquet", root="predictions", folder=None):
    path = Path(root, folder if folder is not None else f"model={model}/date={day(date)}", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path)
    return path


def stored(table="metrics", output="results", **where):
    frame = pl.read_parquet(f"{output}/current/{table}")
    return frame.filter(**where) if where else frame


def whole(table="metrics", date=0, model="m"):
    return stored(table, model=model, date=day(date), slice="all").row(0, named=True)


def first(frame, **where):
    return (frame.filter(**where) if where else frame).row(0, named=True)


def cli(*words, code=0, stdin="", env=None):
    command = [sys.executable, "-m", "scorewatch", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, input=stdin, env=os.environ | (env or {}))
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def same(row, expected, tolerance=1e-10):
    for name, value in expected.items():
        if value is None or isinstance(value, str):
            assert row[name] == value, name
        else:
            assert row[name] is not None, name
            assert math.isclose(row[name], value, rel_tol=tolerance, abs_tol=tolerance), (name, row[name], value)


def same_frames(left, right, ignore=()):
    left, right = (frame.drop(*ignore, strict=False) for frame in (left, right))
    order = [
        name
        for name, dtype in left.schema.items()
        if not dtype.is_float() or name in ("threshold", "value_low", "score_low")
    ]
    assert_frame_equal(left.sort(order), right.sort(order), rel_tol=1e-12, abs_tol=1e-12)


def placements(label, score):
    """By comparing every pair."""
    wins = (np.sign(score[label][:, None] - score[~label][None, :]) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


def sklearn_metrics(frame, threshold=0.5, weight=None):
    y, s = frame["label"].cast(pl.Int64).to_numpy(), frame["score"].cast(pl.Float64).to_numpy()
    w = frame[weight].to_numpy() if weight else np.ones(len(y))
    by, predicted = {"sample_weight": w}, s > threshold
    tn, fp, fn, tp = sk.confusion_matrix(y, predicted, labels=[0, 1], **by).ravel()
    with warnings.catch_warnings(action="ignore"):
        fpr, tpr, _ = sk.roc_curve(y, s, **by)
        expected = {
            **{"n": len(y), "tp": tp, "fp": fp, "fn": fn, "tn": tn, "positives": tp + fn, "negatives": tn + fp},
            "accuracy": sk.accuracy_score(y, predicted, **by),
            "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, **by),
            "precision": sk.precision_score(y, predicted, **by),
            "recall": sk.recall_score(y, predicted, **by),
            "specificity": sk.recall_score(y, predicted, pos_label=0, **by),
            "fpr": 1 - sk.recall_score(y, predicted, pos_label=0, **by),
            "npv": sk.precision_score(y, predicted, pos_label=0, **by),
            "f1": sk.f1_score(y, predicted, **by),
            "mcc": sk.matthews_corrcoef(y, predicted, **by),
            "kappa": sk.cohen_kappa_score(y, predicted, **by),
            "roc_auc": sk.roc_auc_score(y, s, **by),
            "average_precision": sk.average_precision_score(y, s, **by),
            "ks": np.abs(tpr - fpr).max(),
            "mean_score": np.average(s, weights=w),
            "positive_rate": np.average(y, weights=w),
        }
    if s.min() >= 0 and s.max() <= 1:
        decile = np.searchsorted(np.arange(1, 10) / 10, s)
        expected["ece"] = np.abs(np.bincount(decile, w * (y - s))).sum() / w.sum()
        expected |= {"log_loss": sk.log_loss(y, s, **by), "brier": sk.brier_score_loss(y, s, **by)}
    return expected


def same_stores(left, right, histories=(), ignore=()):
    databases = [scorewatch.connect(output) for output in (left, right)]
    for table in set(PUBLIC) - {"runs", "restatements", *histories}:
        tables = (database.table(table).pl() for database in databases)
        same_frames(*tables, ignore=["run_id", "computed_at", "label_delay", "fingerprint", *ignore])
    assert databases[0].table("drift").fetchall()
