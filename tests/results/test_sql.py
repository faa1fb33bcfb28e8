import datetime as dt
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import scorewatch
from scorewatch.cli import output
from scorewatch.cli.options import Format
from scorewatch.metrics.catalogue import FORMULAS
from scorewatch.results import connection, queries
from support import ROOT, cli, day, first, predictions, put, same, same_frames, sklearn_metrics, stored

DAYS = [predictions(1500, seed).with_columns(pl.col("score") ** (1 + seed)) for seed in range(3)]
POOLED, RANGE = pl.concat(DAYS), f"'{day(0)}', '{day(2)}'"


@pytest.fixture
def ask(run):
    for date, frame in enumerate(DAYS):
        put(frame, date)
    run(by="region")
    database = queries.locked(scorewatch.connect("results"))
    return lambda query: queries.answer(database, query)


def test_pooled_metrics(ask):
    row = first(ask(f"from pooled_metrics({RANGE}) where slice_value = 'eu'"))
    exact = sklearn_metrics(POOLED.filter(region="eu"))
    assert abs(row["roc_auc"] - exact["roc_auc"]) <= row["roc_auc_error"] < 0.005
    same(row, {name: exact.pop(name) for name in ("roc_auc", "average_precision", "ks")}, 0.01)
    same(row, exact)


def test_pooled_auc_for_any_grouping(ask):
    row = first(ask(f"from pooled_auc(slice_value = 'us', slice = 'region' and date > '{day(0)}')"), key=False)
    rows = pl.concat(DAYS[1:]).filter(pl.col("region") != "us")
    assert abs(row["roc_auc"] - sk.roc_auc_score(rows["label"], rows["score"])) <= row["roc_auc_error"] < 0.005
    with pytest.raises(scorewatch.UsageError, match="Keep one slice"):
        ask("from pooled_auc(model, true)")


@pytest.mark.parametrize(
    ("centre", "transform", "score_type"),
    [
        (-8.8, lambda logit: 1 / (1 + np.exp(-logit)), "probability"),  # one positive in 2,000
        (8.8, lambda logit: 1 / (1 + np.exp(-logit)), "probability"),
        (-1, lambda logit: (1 / (1 + np.exp(-logit))).round(1), "probability"),
        (-8.8, lambda logit: logit, "raw"),
        (-1, lambda logit: 600 + 40 * logit, "raw"),
    ],
)
def test_the_bound_is_true_and_small_wherever_scores_bunch(run, centre, transform, score_type):
    rng = np.random.default_rng(0)
    logit = rng.normal(centre, 1.5, 300_000)
    put(pl.DataFrame({"label": rng.random(len(logit)) < 1 / (1 + np.exp(-logit)), "score": transform(logit)}))
    run(score_type=score_type)
    row = first(scorewatch.connect("results").sql(f"from pooled_metrics({RANGE})").pl())
    assert abs(row["roc_auc"] - stored()["roc_auc"][0]) <= row["roc_auc_error"] + 1e-12 < 0.005


def test_curve_points_are_exact_operating_points(ask):
    points = ask(f"from roc_curve where slice = 'all' and date = '{day(0)}' order by threshold")
    assert points["fpr", "recall"].gather([0, -1]).rows() == [(1, 1), (0, 0)]
    for point in points.gather_every(25).iter_rows(named=True):
        same(point, {"tp": DAYS[0].filter(pl.col("score") > point["threshold"])["label"].sum()})
    assert ask("from pr_curve")["precision"].null_count() == 0


def test_calibration_equals_scikit_learns(ask):
    got = ask(f"from calibration where slice = 'all' and date = '{day(0)}' order by score_low")
    expected = calibration_curve(DAYS[0]["label"], DAYS[0]["score"], n_bins=10)
    np.testing.assert_allclose(got["positive_rate", "mean_score"].to_numpy().T, expected)


@pytest.mark.parametrize(
    ("goal", "merit"),
    [
        ("'f1'", lambda row: row["f1"]),
        ("'youden'", lambda row: row["recall"] - row["fpr"]),
        ("'cost', fn_cost := 5", lambda row: -row["fp"] - 5 * row["fn"]),
        ("'recall_at_precision', target := 0.6", lambda row: row["recall"] * (row["precision"] >= 0.6)),
        ("'recall_at_fpr', target := 0.1", lambda row: row["recall"] * (row["fpr"] <= 0.1)),
    ],
)
def test_the_best_threshold_beats_every_round_one(ask, goal, merit):
    best = first(ask(f"from best_threshold({RANGE}, goal := {goal}) where slice = 'all'"))
    assert merit(best) == pytest.approx(merit(sklearn_metrics(POOLED, best["threshold"])))
    assert all(merit(best) >= merit(sklearn_metrics(POOLED, cut / 10)) - 1e-12 for cut in range(1, 9))


@pytest.mark.parametrize("seed", range(6))
def test_duckdb_and_the_sweep_agree_on_raw_rows(ask, seed):
    frame = predictions([3, 40, 900][seed % 3], seed, [None, 1][seed % 2]).with_columns(
        pl.col("score").cast(pl.Float32).replace(0.5, float("nan")),
        pl.col("region").replace("us", None),
        pl.when(pl.col("id") % 9 > 0).then("label"),
    )
    frame.write_parquet("rows.parquet")
    columns = ["n", "tp", "fp", *FORMULAS, "roc_auc", "average_precision", "ks"]
    theirs = ask("from evaluate_rows('rows.parquet', label, score, cut := 0.3, per := region, weighing := w)")
    ours = scorewatch.evaluate(frame, by="region", threshold=0.3, weight="w").filter(pl.col("n") > 0, slice="region")
    same_frames(theirs.select("key", *columns), ours.select(pl.col("slice_value").alias("key"), *columns))


@pytest.mark.parametrize("example", sorted((ROOT / "sql/examples").iterdir()), ids=lambda path: path.stem)
def test_each_example_answers_on_the_demo(demo_home, example):
    assert queries.answer(scorewatch.connect(demo_home / "results"), example.read_text()).height


def test_every_column_has_a_meaning(demo_home):
    database = scorewatch.connect(demo_home / "results")
    for name in connection.contents().filter(pl.col("kind") != "macro")["name"]:
        assert (connection.columns_of(database, name)["meaning"].str.len_chars() > 3).all()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("'infinity'::date", "infinity"),
        ("'-infinity'::timestamptz", "-infinity"),
        ("'infinity'::timestamp_s", "infinity"),
        ("'infinity'::timestamp_ns", "infinity"),
        ("date '12026-01-05'", "12026-01-05"),
        ("date '0001-01-01' - 1", "0001-12-31 (BC)"),
        ("time '24:00:00'", "24:00:00"),
        ("[date '2026-01-05', 'infinity']", "[2026-01-05, infinity]"),
        ("{'a': [map {1: 'infinity'::timestamp}]}", "{'a': [{1=infinity}]}"),
        (f"'{2**128 - 1}'::uhugeint", str(2**128 - 1)),
    ],
)
def test_a_value_out_of_pythons_range_turns_its_column_into_text(value, text):
    rows = queries.answer(duckdb.connect(), f"select {value} as a, date '{day(0)}' as a, [date '9999-12-31'] as b")
    assert rows.rows() == [(text, day(0), [dt.date.max])]


def test_every_type_at_its_extremes_can_be_written_in_every_format(capfd, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)  # or the table is cut to that width
    rows = queries.answer(duckdb.connect(), "from test_all_types()")
    for style in Format:
        output.emit(rows, style)
        assert "infinity" in capfd.readouterr().out
    output.emit(rows, Format.table, Path("all.parquet"))
    assert pl.read_parquet("all.parquet").shape == rows.shape


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:100])])
def test_a_damaged_stored_file_is_named_with_the_way_on(ask, damage):
    file = next(Path("results/data/metrics").iterdir())
    damage(file)
    with pytest.raises(scorewatch.StoreError, match=f"{file.name}.*run --force"):
        ask("select sum(n) from metrics")


def test_formats_files_and_errors(ask):
    query = """select date, sum(n) as n, 'nan'::double as x, '=cmd()' as "@t",
        '-1' as s, interval 1 day as i, [1] as l from metrics where slice = 'all' group by 1 order by 1 limit 1"""
    expected = {"date": str(day(0)), "n": 1500, "x": None, "@t": "=cmd()", "s": "-1", "i": "1 day", "l": [1]}
    assert json.loads(cli("sql", query, "--format", "json").stdout) == [expected]
    Path("q.sql").write_text(f"-- 사기\ncreate table t as {query};\nfrom t; -- 사기; done", encoding="utf-8-sig")
    assert (
        cli("sql", "-f", "q.sql", "--format", "csv").stdout
        == f"date,n,x,'@t,s,i,l\n{day(0)},1500,NaN,'=cmd(),-1,1 day,[1]\n"
    )
    cli("sql", "--out", "all.parquet", stdin="from metrics")
    assert pl.read_parquet("all.parquet").height == 12
    assert "roc_aux from metrics\n" in cli("sql", "select roc_aux from metrics", code=2).stderr
    assert "among the stored" in cli("sql", "select 1", "--out", "results/current/metrics/x.parquet", code=2).stderr
    assert "\\x1b[2J" in cli("sql", "select chr(27) || '[2J'").stdout


def test_the_prompt_answers_and_remembers(ask, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"select nonsense;\nselect count(*) * 1000\nfrom metrics;\n.describe drift\n.quit\n")
    command = [sys.executable, "-m", "scorewatch", "sql"]
    session = subprocess.Popen(
        command, stdin=terminal, stdout=terminal, stderr=terminal, env=os.environ | {"HOME": str(tmp_path)}
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):
        while chunk := os.read(keyboard, 65536) or os.read(-1, 1):
            shown += chunk
    assert session.wait() == 0
    assert all(word in shown for word in (b"nonsense", b"12000", b"Population stability"))
    assert "metrics;" in (tmp_path / ".scorewatch_history").read_text()


def test_a_users_own_duckdb_gets_views_that_follow_new_commits(ask, run):
    cli("views", "--out", "own.duckdb")
    put(DAYS[0], 3)
    run(by="region")
    query = f"select days from pooled_metrics('{day(0)}', '{day(9)}') where slice = 'all'"
    assert duckdb.connect("own.duckdb").sql(query).fetchall() == [(4,)]
    assert duckdb.connect().execute(cli("views").stdout).sql(query).fetchall() == [(4,)]
