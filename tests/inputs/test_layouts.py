import datetime as dt
import os
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest

from scorewatch import InputError, evaluate
from scorewatch.inputs.parquet import ParquetSource
from support import day, first, predictions, put, same, same_frames, sklearn_metrics, stored, whole

A, B = predictions(seed=1), predictions(seed=2)
TABLE = pl.concat(
    predictions(200, seed).with_columns(
        model=pl.lit(model), date=day(date), tier=pl.when(pl.col("id") % 4 > 0).then(pl.col("id") % 4)
    )
    for seed, (model, date) in enumerate([("a/b c", 0), ("a/b c", 1), ("1.10", 0), ("1.1", 1)])
)
WRITERS = {
    "polars": lambda keys: TABLE.write_parquet("t", partition_by=keys),
    "pandas": lambda keys: TABLE.to_pandas().to_parquet("t", partition_cols=keys),
    "pyarrow": lambda keys: pyarrow.dataset.write_dataset(
        TABLE.to_arrow(), "t", format="parquet", partitioning=keys, partitioning_flavor="hive"
    ),
    "duckdb": lambda keys: duckdb.from_arrow(TABLE.to_arrow()).write_parquet("t", partition_by=keys),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("keys", [["model", "date"], ["date", "model", "region"], ["date"], ["model"], ["device"]])
def test_each_writers_partitioned_table(writer, keys):
    WRITERS[writer](keys)
    same_frames(evaluate("t", by=["region", "tier"]), evaluate(TABLE, by=["region", "tier"]))


def test_a_table_in_memory_is_split_by_its_key_columns():
    got = evaluate(TABLE)
    assert got.height == 4
    same(first(got, model="1.10"), sklearn_metrics(TABLE.filter(model="1.10")))
    for other in (TABLE.to_pandas(), TABLE.to_arrow(), TABLE.lazy()):
        same_frames(evaluate(other), got)


def test_an_unpartitioned_table_is_read_once_for_all_its_dates(run, monkeypatch):
    put(TABLE, folder="")
    reads, read = [], ParquetSource.read
    monkeypatch.setattr(
        ParquetSource, "read", lambda self, wanted, rows: reads.append("score" in wanted) or read(self, wanted, rows)
    )
    assert len(run().computed) == 4
    assert reads == [False, True]
    assert not run().computed
    assert len(reads) == 2


@pytest.mark.parametrize(
    "folder",
    [
        "date=20260105",
        "date=2026-1-5",
        "date=2026_01_05",
        "date=2026-01-05 00%3A00%3A00.000",
        "DATE=2026-01-05T00%3A00%3A00Z",
        "year=2026/month=01/day=5",
    ],
)
def test_unambiguous_date_folders(folder):
    put(A, folder=folder)
    assert evaluate("predictions")["model", "date"].rows() == [("default", day(0))]


@pytest.mark.parametrize("written", ["01-02-2026", "2026-13-01", "2026-01", "yesterday", "__HIVE_DEFAULT_PARTITION__"])
def test_other_date_folders_are_refused_by_name(run, written):
    put(A)
    put(B, folder=f"model=m/date={written}")
    [problem] = run().problems
    assert written in problem
    same(whole(), sklearn_metrics(A))


@pytest.mark.parametrize(
    "value", [day(0), dt.datetime(2026, 1, 5, 13), "2026-01-05", 20260105, "2026-01-04T23:30:00-05:00"]
)
def test_dates_in_a_column(value):
    assert evaluate(A.with_columns(date=pl.lit(value)))["date"].to_list() == [day(0)]


def test_the_timezone_turns_instants_into_dates_for_each_model():
    late = pl.concat(A.with_columns(at=dt.datetime(2026, 1, 5, 20, tzinfo=dt.UTC), model=pl.lit(name)) for name in "ab")
    got = evaluate(late, date="at", config={"models": {"b": {"timezone": "Asia/Seoul"}}})
    assert got["date"].to_list() == [day(0), day(1)]


def test_int96_times_are_instants():
    table = A.with_columns(date=dt.datetime(2026, 1, 5, 20)).to_arrow()
    pyarrow.parquet.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert evaluate("spark.parquet", timezone="Asia/Seoul")["date"].to_list() == [day(1)]


@pytest.mark.parametrize(
    ("column", "values", "word"),
    [("date", ["2026-01-05", "03/04/2026"], "03/04/2026"), ("model", ["m", None], "empty")],
)
def test_rows_with_no_partition_are_never_dropped_in_silence(column, values, word):
    with pytest.raises(InputError, match=word):
        evaluate(A.head(2).with_columns(pl.Series(column, values)))


@pytest.mark.parametrize("column", [{"model": pl.lit("other")}, {"date": day(3)}, {"region": pl.lit("us")}])
def test_a_column_at_odds_with_its_folder(run, column):
    put(A.drop("region").with_columns(**column), folder=f"model=m/date={day(0)}/region=eu")
    assert "but its folder says" in run(by="region").failed["m", day(0)]


def test_leftovers_are_skipped_and_whatever_looks_like_data_is_mentioned(run, caplog):
    home = put(A).parent
    for name in ("_SUCCESS", ".part-0.parquet.crc", "_committed_1", "README.md", "q.metadata", "x_$folder$"):
        (home / name).write_text("x")
    put(B, folder=f"model=m/date={day(0)}/_temporary/0")
    assert run().ok
    assert not caplog.text
    put(B, name="_backup.parquet")
    put(B, name="part-0.parquet.bak")
    assert run(force=True).ok
    assert "_backup.parquet" in caplog.text
    assert "parquet.bak" in caplog.text
    same(whole(), sklearn_metrics(A))
    B.write_csv(home / "more.csv")
    assert "more.csv" in run().failed["m", day(0)]


@pytest.mark.parametrize("name", ["000000_0", "part-0.c000", "PART.PARQUET", "p[1]*.pq"])
def test_data_files_under_any_name(name):
    put(A, root="run[1] *")
    put(B, root="run[1] *", name=name)
    same(first(evaluate("run[1] *")), sklearn_metrics(pl.concat([A, B])))


def test_a_file_outside_every_partition_is_an_error(run):
    put(A)
    put(B, folder="", name="stray.parquet")
    [problem] = run().problems
    assert "stray.parquet" in problem


def test_our_own_output_inside_the_input_is_skipped(run):
    put(A)
    for _ in range(2):
        assert run(output="predictions/results").ok
    assert stored(output="predictions/results").height == evaluate("predictions").height == 1


def test_links_are_followed_but_not_in_circles():
    put(A, root="elsewhere")
    Path("predictions").mkdir()
    Path("predictions/model=m").symlink_to("../elsewhere/model=m")
    Path(f"elsewhere/model=m/date={day(0)}/up").symlink_to("../..")
    same(first(evaluate("predictions")), {"n": 400})


@pytest.mark.parametrize(
    ("name", "mark"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_table_formats_are_refused(name, mark):
    put(A)
    put(A, folder="", name=mark)
    with pytest.raises(InputError, match=name):
        evaluate("predictions")


def test_a_folder_inside_a_delta_table_is_refused_too():
    put(A)
    Path("predictions/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        evaluate("predictions/model=m")


def test_no_data_is_refused():
    with pytest.raises(InputError, match="no predictions in nowhere"):
        evaluate("nowhere")


def test_files_that_databricks_replaced_or_never_committed_are_not_read():
    home = put(A, name="part-0-tid-2-a.parquet").parent
    put(B, name="part-0-tid-1-a.parquet")
    put(B, name="part-0-tid-3-a.parquet")
    for marker in ("_started_2", "_started_3"):
        (home / marker).touch()
    (home / "_committed_2").write_text('{"added": ["part-0-tid-2-a.parquet"], "removed": ["part-0-tid-1-a.parquet"]}')
    (home / "latest.parquet").symlink_to("part-0-tid-2-a.parquet")
    same(first(evaluate("predictions")), sklearn_metrics(A))


def test_a_path_within_the_table_keeps_its_model_and_date():
    path = put(A)
    for inside in (path, path.parent, path.parent.parent):
        got = evaluate(inside, config={"models": {"m": {"threshold": 0.8}}})
        assert got["model", "date", "threshold"].rows() == [("m", day(0), 0.8)]


def test_a_damaged_file_in_a_date_folder_fails_every_model_of_that_date(run):
    for date in range(2):
        put(A.with_columns(model=pl.lit("m")), folder=f"date={day(date)}")
    put(A, folder=f"date={day(1)}", name="cut.parquet").write_bytes(b"PAR1")
    assert list(run().failed) == [("m", day(1))]


def test_key_columns_that_are_named_must_be_there_and_an_index_counts():
    for named in ({"date": "dtt"}, {"model": "mm"}):
        with pytest.raises(InputError, match=next(iter(named.values()))):
            evaluate(A, **named)
    assert evaluate(TABLE.to_pandas().set_index("model"), threshold=np.float64(0.3)).height == 4


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such names")
def test_names_that_are_not_utf8(run):
    file = put(A)
    home = Path(os.fsdecode(b"predictions/model=caf\xe9"))
    file.rename(file.with_name(os.fsdecode(b"d\xe9j\xe0.parquet"))).parent.parent.rename(home)
    assert run().ok
    assert run().unchanged == 1
    same(whole(model=r"caf\xe9"), sklearn_metrics(A))


def torn(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    path.write_bytes(content)


ODD_FILES = {
    "none": lambda rows: rows,
    "narrower": lambda rows: rows.cast({"label": pl.Int8}),
    "categorical": lambda rows: rows.cast({"region": pl.Categorical}),  # only the Arrow schema differs
    "reordered": lambda rows: rows.select(reversed(rows.columns)),
    "no rows": lambda rows: rows.clear(),
}


@pytest.mark.parametrize("odd", ODD_FILES)
@pytest.mark.parametrize("place", [0, 3])
def test_small_files_read_together_keep_their_own_rows(odd, place):
    days = [predictions(50 + date, date).select(pl.struct("id", "w").alias("nested"), pl.all()) for date in range(6)]
    days[place] = ODD_FILES[odd](days[place])
    for date, rows in enumerate(days):
        put(rows, date)
    got = evaluate("predictions", by="region")
    for date, rows in enumerate(days):
        if rows.height:
            same(first(got, date=day(date), slice_value="eu"), sklearn_metrics(rows.filter(region="eu")))


def test_one_damaged_file_among_small_ones_fails_only_its_date(run):
    for date in range(5):
        path = put(predictions(300, date), date)
        pyarrow.parquet.write_table(predictions(300, date)["label", "score"].to_arrow(), path, write_page_checksum=True)
        if date == 2:
            torn(path)
    result = run()
    assert list(result.failed) == [("m", day(2))]
    assert f"date={day(2)}/part-0.parquet: cannot be read" in result.problems[0]
    same(whole(date=3), sklearn_metrics(predictions(300, 3)))
