"""Tables whose folders hold more than their current rows."""

import json
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

from scorewatch import InputError, evaluate
from support import day, first, predictions, put, same, sklearn_metrics

A, B = predictions(seed=1), predictions(300, seed=2)
UUID = "6ffdea79-d350-4c0b-a47a-754f8b89d3b8"


@pytest.mark.parametrize("inside", ["", "/data", "/data/model=m", "/data/model=m/part-0.parquet"])
@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Iceberg", f"metadata/00001-{UUID}.metadata.json"),
        ("Iceberg", f"metadata/00001-{UUID}.gz.metadata.json"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_every_part_of_a_table_with_a_plainly_named_log_is_refused(inside, name, log):
    put(A, root="table", folder="data/model=m")
    put(A, root="table", folder="", name=log)
    with pytest.raises(InputError, match=name):
        evaluate(f"table{inside}")


@pytest.mark.parametrize(
    "folder", ["base_0000002", "base_0000002_v0000031", "delta_0000001_0000001_0000", "delete_delta_0000003_0000004"]
)
def test_a_transactional_hive_table_is_refused(folder):
    put(A, name=f"{folder}/000000_0")
    with pytest.raises(InputError, match="Hive"):
        evaluate("predictions")


def test_folders_that_only_look_alike_are_read():
    put(A, name="base_2/part-0.parquet")
    put(B, name="delta_2026_01/part-0.parquet")
    put(B, root="metadata", folder="", name="models.json")
    put(B, root="snapshot", folder="")
    assert evaluate("predictions")["n"].to_list() == [700]


def test_label_tables_are_held_to_the_same_rules():
    put(A.drop("label"))
    put(A["id", "label"], root="outcomes", folder="data")
    log = put(A, root="outcomes", folder="metadata", name=f"00001-{UUID}.metadata.json")
    with pytest.raises(InputError, match="Iceberg"):
        evaluate("predictions", config={"labels": {"input": "outcomes/data"}})
    log.unlink()
    put(A.select("id", label=1 - A["label"]), root="outcomes", folder="data", name="failed.parquet")
    spark_batch("outcomes/data", 0, ["part-0.parquet"])
    same(first(evaluate("predictions", config={"labels": {"input": "outcomes/data"}})), sklearn_metrics(A))


def spark_batch(root, name, paths, action="add"):
    """As Spark's file sink writes it, from the place where the table then was."""
    lines = [json.dumps({"path": f"hdfs://old/x=1/{quote(path, '/=')}", "size": 1, "action": action}) for path in paths]
    Path(root, "_spark_metadata").mkdir(exist_ok=True)
    Path(root, "_spark_metadata", str(name)).write_text("\n".join(["v1", *lines]))


@pytest.fixture
def sink():
    """Batches 9 to 11 hold A and B on two dates. Each date also has a file from a failed attempt."""
    homes = [f"model=a%3Ab c/date={day(date)}" for date in range(2)]
    for home, frame in zip(homes, (A, B)):
        for name, rows in {"one": frame.head(100), "two": frame.slice(100), "failed": frame}.items():
            put(rows, folder=home, name=f"{name}.parquet")
    spark_batch("predictions", 8, [f"{homes[0]}/one.parquet"])
    spark_batch("predictions", "9.compact", [f"{homes[0]}/one.parquet", f"{homes[1]}/one.parquet"])
    spark_batch("predictions", 10, [f"{homes[0]}/two.parquet", f"{homes[1]}/two.parquet"])
    spark_batch("predictions", 11, [])
    spark_batch("predictions", ".12.a1.tmp", [f"{homes[0]}/failed.parquet"])
    return [Path("predictions", home) for home in homes]


def test_a_spark_stream_is_read_by_its_log_from_any_level(sink, caplog):
    for place in (".", "predictions", sink[0].parent):
        got = evaluate(place)
        same(first(got, date=day(0)), sklearn_metrics(A))
        same(first(got, date=day(1)), sklearn_metrics(B))
    same(first(evaluate(sink[1])), sklearn_metrics(B))
    assert "failed.parquet" in caplog.text


def test_files_that_a_stream_deleted_or_that_expired_are_not_missed(sink):
    shutil.rmtree(sink[0])
    spark_batch("predictions", 12, [f"{sink[1].relative_to('predictions')}/two.parquet"], "delete")
    assert evaluate("predictions")["n"].to_list() == [100]


def test_each_stream_under_the_input_has_its_own_log():
    for model in "ab":
        put(A, model=model, name="a.parquet")
        put(B, model=model, name="b.parquet")
        spark_batch(f"predictions/model={model}", 0, [f"date={day(0)}/{model}.parquet"])
    put(A, model="plain")
    assert evaluate("predictions")["n"].to_list() == [400, 300, 400]


def test_a_stream_that_was_compacted_behind_its_log_is_refused(sink):
    (sink[0] / "one.parquet").unlink()
    with pytest.raises(InputError, match=r"failed\.parquet: is not in the Spark stream's log"):
        evaluate("predictions")


@pytest.mark.parametrize("content", [None, "", "v2\n", 'v1\n{"path": "cut sh'])
def test_a_damaged_log_is_refused(sink, content):
    batch = Path("predictions/_spark_metadata/10")
    batch.unlink()
    if content is not None:
        batch.write_text(content)
    with pytest.raises(InputError, match="Cannot follow the log"):
        evaluate("predictions")


def test_a_stray_file_at_another_depth_does_not_hide_the_committed_ones(sink):
    put(B, root=sink[0], folder="hour=1")
    put(B, folder="", name="export.parquet")
    assert evaluate("predictions")["n"].to_list() == [400, 300]
