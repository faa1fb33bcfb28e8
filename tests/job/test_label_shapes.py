"""`match`, `missing`, ids of several columns, and the defaults that are refused."""

import datetime as dt
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scorewatch
from scorewatch import InputError, UsageError
from scorewatch.labels import settling
from support import TINY_MEMORY, day, first, predictions, put, same, same_stores, sklearn_metrics, stored, whole

A = predictions(seed=1)
POSITIVES = A.filter(label=1)
LABELS = {"input": "outcomes"}
WAITING = {"n": 0, "n_unlabelled": 400, "precision": None}


def outcomes(frame, date=None, name="part-0.parquet"):
    return put(frame, root="outcomes", folder="" if date is None else f"date={day(date)}", name=name)


def customers(date):
    """The same 400, with other scores and labels on each date."""
    rows = predictions(seed=date).with_columns(id=pl.format("c-{}", pl.int_range(400)))
    put(rows.drop("label"), date)
    outcomes(rows["id", "label"], date)
    return rows


def label_by_the_manual(labels, customer, date, rule, latest):
    """`labels` are (id, time, label). The answer is 0, 1, None or "conflict"."""
    if "missing" in rule and (latest - date).days < rule["delay_days"]:
        return None
    own = [(at, label) for other, at, label in labels if other == customer]
    if rule["match"] != "latest":
        days = rule["delay_days"] if rule["match"] == "next" else 0
        own = [(at, label) for at, label in own if 0 <= (at.date() - date).days <= days]
    if not own:
        return rule.get("missing")
    decisive = (min if rule["match"] == "next" else max)(at for at, _ in own)
    found = {label for at, label in own if at == decisive}
    return found.pop() if len(found) == 1 else "conflict"


@pytest.mark.parametrize("missing", [{}, {"missing": 0}], ids=["labels", "missing"])
@pytest.mark.parametrize("match", ["latest", "date", "next"])
def test_night_by_night_each_row_gets_the_label_that_the_manual_says(match, missing, monkeypatch):
    rng, rule = np.random.default_rng(len(match)), {"match": match, "delay_days": 2, **missing}
    config = {"input": "predictions", "labels": LABELS | rule, "periods": ["week"], "drift": {"features": ["w"]}}
    days, labels = [], []
    for night in range(5):
        days.append(predictions(150, night).with_columns(id=pl.format("c-{}", pl.Series(rng.integers(0, 200, 150)))))
        put(days[-1].drop("label"), night)
        ages, hours = rng.choice([0, 0, 1, 3], 300).tolist(), rng.choice([0, 23], 300).tolist()
        times = [dt.datetime.combine(day(night - age), dt.time(hour)) for age, hour in zip(ages, hours)]
        new = pl.DataFrame({"id": [f"c-{n}" for n in rng.integers(0, 250, 300)], "date": times})
        new = new.with_columns(label=rng.integers(0, 2, 300))
        outcomes(new, name=f"{night}.parquet")
        labels += new.rows()
        assert scorewatch.run(config).ok
    judged = []
    for number, rows in enumerate(days):
        found = [label_by_the_manual(labels, customer, day(number), rule, day(4)) for customer in rows["id"]]
        same(whole(date=number), {"n_unlabelled": found.count(None), "n_invalid": found.count("conflict")})
        known = pl.Series([label if label in (0, 1) else None for label in found], dtype=pl.Int64)
        judged.append(rows.with_columns(label=known).drop_nulls("label"))
        if judged[-1].height:
            same(whole(date=number), sklearn_metrics(judged[-1]))
    same(whole("metrics_weekly"), sklearn_metrics(pl.concat(judged)))
    monkeypatch.setattr(settling, "PIECE_ROWS", 200)
    scorewatch.run(config, output="fresh", execution=TINY_MEMORY)
    same_stores("results", "fresh")
    assert scorewatch.verify(config).is_empty()


def test_many_snapshots_of_the_same_ids_are_settled_within_little_memory(run):
    rows = predictions(1500)
    put(rows.drop("label"))
    for date in range(6):
        outcomes(rows.select("id", label=pl.col("label") if date == 5 else pl.lit(date % 2)), date)
    assert run(labels=LABELS, execution=TINY_MEMORY).ok
    same(whole(), sklearn_metrics(rows))


@pytest.mark.parametrize("execution", [{}, {"memory_limit": "1KB"}], ids=["one task", "little memory"])
def test_recurring_ids_whose_labels_change_are_refused_everywhere(run, execution):
    days = [customers(date) for date in range(2)]
    result = run(labels=LABELS, execution=execution)
    assert sorted(result.failed) == [("m", day(0)), ("m", day(1))]
    assert "`match`" in result.problems[0]
    assert stored().is_empty() and stored("score_counts").is_empty()
    with pytest.raises(InputError, match="`match`"):
        scorewatch.evaluate("predictions", labels=LABELS)
    with pytest.raises(InputError, match="`match`"):
        scorewatch.compare("m", "m", {"input": "predictions", "labels": LABELS})
    assert run(labels=LABELS | {"match": "latest"}).ok
    same(whole(), sklearn_metrics(days[0].with_columns(days[1]["label"])))
    assert run(labels=LABELS | {"match": "date"}).ok
    same(whole(), sklearn_metrics(days[0]))


def test_an_id_that_recurs_only_after_its_correction_is_refused_too(run):
    run = partial(run, labels=LABELS)
    put(A.drop("label"))
    put(A.drop("label"), 3, "another")
    outcomes(A.select("id", label=0), 1)
    outcomes(POSITIVES["id", "label"], 2)
    assert run().ok
    put(A.filter(label=0).drop("label"), 1)
    assert run().ok
    put(POSITIVES.head(1).drop("label"), 2)
    assert list(run().failed) == [("m", day(2))]
    same(whole(), sklearn_metrics(A))


def test_a_deleted_month_keeps_its_labels_though_the_next_names_the_same_ids(run):
    run = partial(run, labels=LABELS | {"match": "date"})
    january = customers(0)
    run()
    shutil.rmtree("outcomes")
    customers(31)
    assert list(run().computed) == [("m", day(31))]
    run(force=True)
    same(whole(), sklearn_metrics(january))


@pytest.mark.parametrize("match", ["date", "next"])
def test_labels_that_are_all_for_another_model_match_nothing(run, match):
    put(A.drop("label"))
    outcomes(A.select("id", "label", model=pl.lit("other")), 0)
    assert run(labels=LABELS | {"match": match, "delay_days": 1}).ok
    same(whole(), WAITING)


def test_matching_by_date_needs_dates(run):
    put(A.drop("label"))
    outcomes(A["id", "label"])
    assert "needs dates" in run(labels=LABELS | {"match": "date"}).problems[0]


@pytest.mark.parametrize("rule", [{"match": "next"}, {"missing": 0}, {"match": "first"}, {"id": ["a", "b"]}])
def test_settings_that_make_no_sense_are_refused(run, rule):
    with pytest.raises(UsageError, match=r"delay_days|match|as many columns"):
        run(labels=LABELS | rule)


def test_positives_only_give_no_metrics_and_fail_once_due(run, caplog):
    put(A.drop("label"))
    outcomes(POSITIVES["id", "label"], 2)
    assert run(labels=LABELS | {"delay_days": 3}).ok
    same(whole(), WAITING)
    assert "`missing`" in caplog.text
    outcomes(POSITIVES.head(1)["id", "label"], 3)
    assert "missing = 0" in run(labels=LABELS | {"delay_days": 3}).failed["m", day(0)]
    assert run(labels=LABELS | {"delay_days": 3, "missing": 0}).ok
    same(whole(), sklearn_metrics(A))


def test_the_first_negative_frees_dates_that_it_does_not_name(run):
    put(A.drop("label"))
    outcomes(POSITIVES["id", "label"], 1)
    run(labels=LABELS)
    outcomes(pl.DataFrame({"id": [-1], "label": [0]}), 2)
    run(labels=LABELS)
    assert whole()["n"] == POSITIVES.height


def test_a_date_matures_by_the_label_table_and_not_by_the_predictions(run):
    run = partial(run, labels=LABELS | {"missing": 0, "delay_days": 3})
    put(A.drop("label"))
    put(predictions(seed=2).drop("label"), 20)
    run()
    outcomes(POSITIVES.select("id"), 2)
    outcomes(pl.DataFrame({"id": [-1], "date": [dt.date(9999, 12, 31)]}))
    assert not run().computed
    same(whole(), WAITING)
    outcomes(POSITIVES.select("id").clear(), 3)
    assert run().computed == {("m", day(0)): "labels changed"}
    same(whole(), sklearn_metrics(A))
    shutil.rmtree(f"outcomes/date={day(3)}")
    assert not run().computed


def test_a_table_with_no_dates_matures_by_the_predictions(run):
    run = partial(run, labels=LABELS | {"missing": "fine", "delay_days": 3}, positive_label="fraud")
    put(A.drop("label"))
    outcomes(POSITIVES.select("id"))
    run()
    same(whole(), WAITING)
    put(predictions(seed=2).drop("label"), 3)
    run()
    same(whole(), sklearn_metrics(A))
    assert set(stored("confusion", date=day(0))["actual"]) == {"fine", "fraud"}


def test_an_unreadable_label_file_makes_no_negatives(run):
    run = partial(run, labels=LABELS | {"missing": 0, "delay_days": 1})
    put(A.drop("label"))
    outcomes(POSITIVES.head(5).select("id"), 2)
    outcomes(POSITIVES.select("id"), 1).write_bytes(b"PAR1")
    assert list(run().failed) == [("m", day(0))]
    outcomes(POSITIVES.select("id"), 1)
    assert run().ok
    same(whole(), sklearn_metrics(A))


def test_a_list_of_positives_needs_a_negative_for_the_rest(run):
    put(A.drop("label"))
    outcomes(POSITIVES.select("id"), 1)
    assert "missing = 0" in run(labels=LABELS).problems[0]
    assert "negative label" in run(labels=LABELS | {"missing": 1, "delay_days": 0}).problems[0]


def test_an_id_of_two_columns_joins_pairs_and_is_named_in_conflicts(run, caplog):
    rows = A.drop("id").with_columns(customer=pl.int_range(400) // 20, product=pl.int_range(400) % 20)
    put(rows.drop("label"))
    put(rows.drop("label").reverse(), model="other")
    labels = rows.select("label", sku=pl.col("product").cast(pl.String), who="customer")
    outcomes(pl.concat([labels, labels.tail(1).with_columns(label=1 - pl.col("label"))]))
    config = {"columns": {"id": ["customer", "product"]}, "labels": LABELS | {"id": ["who", "sku"]}}
    run(**config)
    same(whole(), sklearn_metrics(rows.head(-1)) | {"n_invalid": 1})
    assert "(19, 19)" in caplog.text
    compared = scorewatch.compare("m", "other", {"input": "predictions", **config})
    same(first(compared, metric="roc_auc"), {"n": 399, "difference": 0})


def test_conflicting_text_ids_are_named_on_the_terminal_alone(run, caplog):
    rows = A.with_columns(id=pl.format("{}@example.com", "id"))
    put(rows.drop("label"))
    outcomes(pl.concat([rows, rows.tail(1).with_columns(label=1 - pl.col("label"))])["id", "label"])
    run(labels=LABELS)
    assert rows["id"][-1] in caplog.text
    assert not [file for file in Path("results").rglob("*.parquet") if "@" in pl.read_parquet(file).write_csv()]


def test_the_label_table_has_its_own_where_and_derived(run):
    put(A.drop("label"))
    real = A.select("id", status=pl.col("label").replace_strict({0: "paid", 1: "lost"}), is_test=False)
    outcomes(pl.concat([real, real.with_columns(status=pl.lit("lost"), is_test=True)]))
    run(labels=LABELS | {"where": "not is_test", "derived": {"label": "status = 'lost'"}})
    same(whole(), sklearn_metrics(A))
    run(labels=LABELS | {"where": "not is_test", "derived": {"label": "status = 'paid'"}})
    same(whole(), sklearn_metrics(A.with_columns(label=1 - pl.col("label"))))
