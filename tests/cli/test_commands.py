import json
from pathlib import Path

import polars as pl
import pytest
import typer.main
from sklearn.metrics import classification_report

from scorewatch.cli.program import COMMANDS, program
from support import cli, day, predictions, put, same, same_frames, sklearn_metrics

A = predictions(seed=1)


def test_eval_reports_one_group_as_scikit_learn_does():
    named = A.with_columns(pl.col("label").replace_strict({1: "spam", 0: "ham"}))
    named.write_parquet("p.parquet")
    lines = [line.split() for line in cli("eval", "p.parquet", "--positive-label", "spam").stdout.splitlines()]
    predicted = ["spam" if score > 0.5 else "ham" for score in A["score"]]
    for line in filter(None, classification_report(named["label"], predicted, digits=4).splitlines()[1:]):
        assert line.split() in [[word for word in ours if word != "-"] for ours in lines]
    expected = sklearn_metrics(A)
    assert ["actual", "spam", f"{expected['fn']:.0f}", f"{expected['tp']:.0f}"] in lines


@pytest.mark.parametrize("width", [60, 80, 200])
def test_eval_fits_many_groups_to_the_terminal(width):
    put(A.with_columns(pl.col("region") + "지역" * 40), model="a")
    put(A, model="b")
    lines = cli("eval", "predictions", "--by", "region", env={"COLUMNS": str(width)}).stdout.splitlines()
    assert len(lines) == 9
    assert max(len(line) + line.count("지") + line.count("역") for line in lines) <= width


def test_eval_writes_each_format_and_keeps_what_it_could_evaluate():
    put(A)
    put(A, 1).write_bytes(b"")
    [row] = json.loads(cli("eval", "predictions", "--format", "json", code=1).stdout)
    same(row, sklearn_metrics(A) | {"date": str(day(0))})
    for name, read in (("m.csv", pl.read_csv), ("m.json", pl.read_json), ("predictions/m.parquet", pl.read_parquet)):
        cli("eval", "predictions", "--out", name, code=1)
        same(read(name).row(0, named=True), sklearn_metrics(A))
    assert "m.parquet" not in cli("eval", "predictions", "--out", "predictions/m.parquet", code=1).stderr


def test_eval_never_overwrites_its_input():
    path = put(A)
    for source in (path, "predictions"):
        assert "overwrite" in cli("eval", source, "--out", path, code=2).stderr
    same_frames(pl.read_parquet(path), A)


def test_run_logs_plain_lines_and_a_dry_run_writes_nothing():
    put(A)
    planned = cli("run", "--input", "predictions", "--dry-run", "--format", "json").stdout
    assert json.loads(planned) == [{"model": "m", "date": str(day(0)), "reason": "new"}]
    assert not Path("results").exists()
    done = cli("run", "--input", "predictions")
    assert done.stdout == ""
    assert "1 partition(s) computed (1 new)" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["run"], 2),
        (["run", "--input", "p", "--from", "01/02/2026"], 2),
        (["run", "--input", "hdfs://cluster/p"], 2),
        (["run", "-c", "absent.toml"], 2),
        (["eval", "absent.parquet"], 1),
        (["eval", "p", "--out", "m.xlsx"], 2),
        (["sql", "select 1"], 1),
        (["frobnicate"], 2),
    ],
)
def test_exit_codes(words, code):
    assert cli(*words, code=code).stderr


def test_the_demo_finds_and_explains_its_incident():
    for _ in range(2):
        shown = cli("demo", "here").stdout
    [alert] = [line for line in shown.splitlines() if "since" in line]
    assert "fraud, region = latam: ROC AUC fell" in alert
    assert "\nlatam " in shown
    assert Path(shown.split()[-1]).stat().st_size < 8_000_000
    assert "not empty" in cli("demo", ".", code=2).stderr


def test_every_help_has_an_example():
    for name, command in typer.main.get_command(program(COMMANDS)).commands.items():
        assert f"  scorewatch {name}" in command.help.partition("Example")[2]


def test_help_loads_no_heavy_library():
    log = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert loaded & {"typer", "polars", "numpy", "pyarrow", "duckdb"} == {"typer"}
