"""CSV and JSON Lines as the files of a table."""

import bz2
import gzip
import json
from pathlib import Path

import polars as pl
import pytest

from scorewatch import InputError, evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs import text_files
from scorewatch.inputs.discover import discover
from support import day, first, predictions, put, same, same_frames, sklearn_metrics, whole

A = predictions(600, seed=1)
HOME = f"predictions/model=m/date={day(0)}"


def save(rows, path):
    content = (rows.write_csv() if ".csv" in path else rows.write_ndjson()).encode()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes({"gz": gzip.compress, "bz2": bz2.compress}.get(path.rpartition(".")[2], bytes)(content))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 997)


def test_the_parts_of_a_partition_may_be_in_any_format(run):
    put(A.head(100))
    for number, ending in enumerate(["csv", "csv.gz", "jsonl", "ndjson.bz2", "json.gz"], 1):
        save(A.slice(number * 100, 100), f"{HOME}/part-{number}.{ending}")
    Path(HOME, "part-6.csv").touch()
    assert run(by="region").ok
    same(whole(), sklearn_metrics(A))
    assert not run(by="region").computed


@pytest.mark.parametrize("ending", ["csv.gz", "jsonl"])
def test_blocks_end_between_rows_and_never_within_quotes(small_blocks, ending):
    rows = A.with_columns(note=pl.col("region") + ',\n"said"\n' * 3 + pl.col("device"), date=day(0))
    save(rows, f"predictions/rows.{ending}")
    same_frames(evaluate("predictions", by="note"), evaluate(rows, by="note"))


@pytest.mark.parametrize(
    "export",
    [
        "export.csv",
        "exports/all.csv",
        f"exports/{day(0)}/all.csv",
        "model=m/notes.json",
        f"model=m/date={day(0)}/run.json",
    ],
)
def test_a_stray_outside_the_partitions_is_passed_over_with_a_warning(run, caplog, export):
    put(A)
    save(A.with_columns(model=pl.lit("m"), date=day(0)), f"predictions/{export}")
    assert run().ok
    same(whole(), sklearn_metrics(A))
    assert export in caplog.text


def test_a_csv_beside_unpartitioned_parquet_is_passed_over_too(caplog):
    put(A, folder="")
    save(A, "predictions/part-1.csv")
    same(first(evaluate("predictions")), sklearn_metrics(A))
    assert "part-1.csv" in caplog.text


@pytest.mark.parametrize(
    ("original", "export"),
    [
        ("part-0.snappy.parquet", "part-0.csv"),
        ("part-0.parquet", "export.csv"),
        ("rows.csv", "rows.csv.gz"),
        ("hour=1/a.parquet", "a.jsonl"),
    ],
)
def test_what_may_be_an_export_fails_its_partition(run, original, export):
    put(A, name=original) if "parquet" in original else save(A, f"{HOME}/{original}")
    save(A, f"{HOME}/{export}")
    assert f"{export}: lies among files" in run().failed["m", day(0)]


@pytest.mark.parametrize("export", ["model=m/exports/all.csv", f"copy/model=m/date={day(0)}/part-1.csv"])
def test_an_export_in_folders_of_its_own_is_not_counted_either(run, export):
    put(A)
    save(A.with_columns(date=day(0)), f"predictions/{export}")
    assert f"{export}: lies among files" in run().problems[0]


def test_a_table_may_change_its_format_and_layout_from_one_date_to_the_next(run):
    put(A)
    save(A, f"predictions/model=m/date={day(1)}/rows.csv")
    for name, half in (("eu", A.head(300)), ("us", A.tail(300))):
        save(half, f"predictions/model=m/date={day(2)}/hour=1/rows.{name}.csv")
    assert run().ok
    for date in range(3):
        same(whole(date=date), sklearn_metrics(A))


def test_a_file_that_was_cut_short_fails_its_partition(run):
    save(A, f"{HOME}/rows.csv.gz")
    Path(HOME, "rows.csv.gz").write_bytes(Path(HOME, "rows.csv.gz").read_bytes()[:-2000])
    assert "rows.csv.gz: cannot be read" in run().failed["m", day(0)]


def test_json_fields_may_turn_up_or_widen_anywhere(small_blocks):
    early = [{"score": 1, "output": {"p": [1]}, "shop": 7}] * 200
    late = [{"score": float("nan"), "label": 1, "output": {"p": [0.5], "why": "NaN"}, "shop": "007"}]
    Path("rows.jsonl").write_bytes(("\ufeff" + "\r\n".join(map(json.dumps, early + late)) + "\r\n\r\n").encode())
    [source] = discover("rows.jsonl", Columns())
    rows = [row for table in source.read(dict.fromkeys(source.columns(), False), 50) for row in table.to_pylist()]
    assert rows == [
        *[{"score": 1, "label": None, "output": {"p": [1], "why": None}, "shop": "7"}] * 200,
        {"score": None, "label": 1, "output": {"p": [0.5], "why": "NaN"}, "shop": "007"},
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[{"label": 1, "score": 0.5}]',
        '{"label": 1, "score": 0.5}\n{"label": 1, "sco',
        "{\n}\n",
        '{"score": 1}\n{"score": {"p": 1}}\n3',
    ],
)
def test_what_is_not_json_lines_is_refused(text):
    Path("rows.jsonl").write_text(text)
    with pytest.raises(InputError, match="JSON Lines"):
        evaluate("rows.jsonl")
