"""Delta tables, as `deltalake` writes them and, for what it cannot write, as the protocol describes them."""

import datetime as dt
import json
import re
import struct
import sys
import uuid
import zlib
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

import scorewatch
from scorewatch import InputError, evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs.discover import discover
from support import ROOT, TINY_MEMORY, day, first, predictions, put, same, same_frames, sklearn_metrics, whole

A, B = predictions(seed=1), predictions(300, seed=2)
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def append(frame, date=0, by=("model", "date"), table="predictions", **options):
    rows = frame.with_columns(model=pl.lit("m"), date=day(date))
    write_deltalake(table, rows.to_arrow(), partition_by=list(by), **{"mode": "append"} | options)


def commit(*actions):
    log = Path("predictions/_delta_log")
    log.mkdir(parents=True, exist_ok=True)
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def created(fields, features=(), by=(), **configuration):
    protocol = {"readerFeatures": list(features), "writerFeatures": list(features)}
    schema = json.dumps({"type": "struct", "fields": fields})
    table = {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": schema}
    return (
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | protocol},
        {"metaData": table | {"partitionColumns": list(by), "configuration": configuration}},
    )


def field(name, kind, number=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if number else {}}


def added(name, partition=None, **more):
    path = Path("predictions", name)
    stats = json.dumps({"numRecords": pq.read_metadata(path).num_rows})
    facts = {"size": path.stat().st_size, "modificationTime": 1, "dataChange": True, "stats": stats}
    return {"add": {"path": name, "partitionValues": partition or {}} | facts | more}


def z85(content):
    words = struct.unpack(f">{(len(content) + 3) // 4}I", content + b"\0" * (-len(content) % 4))
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def vector(rows, kind):
    bitmap = struct.pack("<I", 1681511377) + BitMap64(rows).serialize()
    facts = {"storageType": kind, "sizeInBytes": len(bitmap), "cardinality": len(rows)}
    if kind == "i":
        return facts | {"pathOrInlineDv": z85(bitmap)}
    name = uuid.uuid4()
    path = Path(f"predictions/ab/deletion_vector_{name}.bin")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    return facts | {"offset": 1, "pathOrInlineDv": "ab" + z85(name.bytes) if kind == "u" else path.resolve().as_uri()}


@pytest.mark.parametrize("by", [(), ("model", "date"), ("region", "date", "flag")])
def test_the_current_snapshot_gives_what_its_rows_do(by):
    rows = A.with_columns(model=pl.lit("a/b c%20:é"), date=day(0), flag=pl.when(pl.col("w") > 1).then(pl.col("w") > 2))
    write_deltalake("the table%41", rows.head(50).to_arrow(), partition_by=list(by))
    write_deltalake("the table%41", rows.to_arrow(), mode="overwrite")
    DeltaTable("the table%41").create_checkpoint()
    DeltaTable("the table%41").delete("device = 'ios'")
    slices = ["region", "flag"]
    same_frames(evaluate("the table%41", by=slices), evaluate(rows.filter(device="web"), by=slices))


def test_a_run_reads_only_the_dates_that_a_commit_changed(run):
    for date in range(3):
        append(A, date)
        append(B, date)
    assert len(run().computed) == 3
    append(B.with_columns(extra=1), 3, schema_mode="merge")
    assert list(run().computed) == [("m", day(3))]
    DeltaTable("predictions").optimize.compact()
    DeltaTable("predictions").vacuum(0, enforce_retention_duration=False, dry_run=False)
    assert run().ok
    same(whole(), sklearn_metrics(pl.concat([A, B])))
    assert not run().computed


@pytest.mark.parametrize(
    ("by", "kept"), [((), "region <> 'eu'"), (("date",), "region = 'eu'"), (("date", "region"), "region <> 'eu'")]
)
def test_deleting_rows_of_the_oldest_date_is_a_correction_and_deleting_all_is_expiry(run, by, kept):
    for date in range(3):
        append(timed(A, date), date, by)
    run()
    DeltaTable("predictions").delete(f"date < '{day(1)}'")
    run()
    DeltaTable("predictions").delete(f"date = '{day(1)}' and not {kept}")
    assert list(run().computed) == [("m", day(1))]
    same(whole(), sklearn_metrics(A))
    same(whole(date=1), sklearn_metrics(A.filter(pl.sql_expr(kept))))


def timed(frame, date):
    minutes = pl.int_range(pl.len()) * 1440 // pl.len()
    ts = dt.datetime.combine(day(date), dt.time(), dt.UTC) + pl.duration(minutes=minutes)
    return frame.with_columns(ts=ts)


@pytest.mark.parametrize(
    ("by", "clock"), [((), "ts"), (("date",), "ts"), (("date",), "epoch"), (("date", "hour"), "hour")]
)
def test_retention_by_time_does_not_shrink_the_date_that_it_cuts(run, by, clock):
    clocks = {"ts": pl.col("ts"), "epoch": pl.col("ts").dt.epoch("ms"), "hour": pl.col("ts").dt.hour()}
    for date in range(3):
        append(timed(A, date).select(*A.columns, clocks[clock].alias(clock)), date, by)
    run()
    for hour in (6, 20):
        cut = dt.datetime.combine(day(0), dt.time(hour), dt.UTC)
        before = {
            "ts": f"'{cut.isoformat()}'",
            "epoch": int(cut.timestamp() * 1000),
            "hour": f"{hour} and date = '{day(0)}'",
        }
        DeltaTable("predictions").delete(f"{clock} < {before[clock]}")
        assert run().ok
        DeltaTable("predictions").optimize.compact()
        assert run().ok
        same(whole(), sklearn_metrics(A))


def test_partition_values_reach_expressions_in_their_types():
    append(A.with_columns(is_test=pl.col("id") % 2 == 0), by=["date", "is_test"])
    got = evaluate("predictions", config={"where": "not is_test", "derived": {"date": "date + 1"}})
    same(first(got, date=day(1)), sklearn_metrics(A.filter(pl.col("id") % 2 == 1)))


def test_a_smaller_overwrite_of_the_oldest_date_counts(run):
    append(A)
    append(A, 1)
    run()
    append(B.head(60), mode="overwrite", predicate=f"date = '{day(0)}'")
    run()
    same(whole(), sklearn_metrics(B.head(60)))


def test_a_column_that_was_added_later_is_null_before(run):
    append(A.drop("label", "region"))
    append(B, schema_mode="merge")
    same(first(evaluate("predictions", by="region"), slice="all"), sklearn_metrics(B) | {"n_unlabelled": len(A)})


@pytest.mark.parametrize("kind", "iup")
def test_deletion_vectors_take_out_their_rows_and_are_corrections(run, kind):
    rows = predictions(5000)["label", "score"]
    pq.write_table(rows.to_arrow(), put(rows, folder=""), row_group_size=700)
    fields = [field("label", "long"), field("score", "double"), field("date", "date")]
    partition = {"date": str(day(0))}
    commit(*created(fields, ["deletionVectors"], by=["date"]), added("part-0.parquet", partition))
    run()
    gone = [0, 699, 700, *range(1500, 4000), 4999]
    removed = {"remove": {"path": "part-0.parquet", "dataChange": True, "deletionTimestamp": 2}}
    commit(removed, added("part-0.parquet", partition, deletionVector=vector(gone, kind)))
    assert scorewatch.run({"input": "predictions", "execution": TINY_MEMORY}).ok
    same(whole(model="default"), sklearn_metrics(rows.filter(~pl.int_range(pl.len()).is_in(gone))))
    for path in Path("predictions").glob("ab/*.bin"):
        path.write_bytes(path.read_bytes()[:-6] + b"broken")
        with pytest.raises(InputError, match="wrong checksum"):
            evaluate("predictions")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_follow_a_rename_at_any_depth(run, mode):
    def stored(number, kind):
        return pa.field(
            f"col-{number}" if mode == "name" else f"c{number}", kind, metadata={"PARQUET:field_id": str(number)}
        )

    def schema(score, other, inner):
        output = {"type": "array", "containsNull": True, "elementType": {"type": "struct", "fields": inner}}
        fields = [field("label", "long", 1), field(score, "double", 2), field(other, "double", 3)]
        fields += [field("output", output, 4), field("date", "date", 6)]
        settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "7"}
        return created(fields, ["columnMapping"], by=["date"], **settings)

    kinds = [pa.int64(), pa.float64(), pa.float64(), pa.list_(pa.struct([stored(5, pa.int64())]))]
    columns = [A["label"].to_list(), A["score"].to_list(), (1 - A["score"]).to_list(), [[(id,)] for id in A["id"]]]
    pq.write_table(pa.table(columns, pa.schema(map(stored, range(1, 5), kinds))), put(A, folder=""))
    commit(*schema("score", "other", [field("a", "long", 5)]), added("part-0.parquet", {"col-6": str(day(0))}))
    run()
    same(whole(model="default"), sklearn_metrics(A))
    commit(*schema("old", "score", [field("a", "long", 7), field("b", "long", 5)]))
    run()
    same(whole(model="default"), sklearn_metrics(A.with_columns(score=1 - A["score"])))
    [source] = discover("predictions", Columns())
    outputs = [row for table in source.read({"output": False}, 150) for row in table["output"].to_pylist()]
    assert outputs == [[{"a": None, "b": id}] for id in A["id"]]


@pytest.mark.parametrize("dated", [False, True])
def test_deleted_labels_stop_counting_but_expired_ones_do_not(dated):
    def run():
        assert scorewatch.run({"input": "predictions", "labels": {"input": "outcomes"}}).ok

    days = [predictions(200, seed) for seed in range(4)]
    for date, rows in enumerate(days):
        put(rows.drop("label"), date)
        labels = rows.select("id", "label", "region", batch=date, date=day(date))
        write_deltalake("outcomes", labels.drop([] if dated else ["date"]).to_arrow(), mode="append")
    run()
    for condition in ("batch = 0", "batch = 1 and region <> 'eu'", "batch = 3"):
        DeltaTable("outcomes").delete(condition)
        run()
    DeltaTable("outcomes").optimize.compact()
    run()
    for date, rows in enumerate([days[0], days[1].filter(region="eu"), days[2]]):
        same(whole(date=date), sklearn_metrics(rows))
    assert whole(date=3)["n"] == 0


def test_the_manuals_recipe():
    recipe = re.search(r"## Delta Lake.*?```toml\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)
    Path("scorewatch.toml").write_text(recipe[1])
    nothing = {"size": pl.lit(None, pl.Int32), "indices": pl.lit(None, pl.List(pl.Int32))}
    probability = pl.struct(type=pl.lit(1, pl.Int8), **nothing, values=pl.concat_list(1 - pl.col("score"), "score"))
    scored = timed(A, 0).select("id", "region", model_name=pl.lit("m"), scored_at="ts", probability=probability)
    write_deltalake("lake/scored", scored.to_arrow(), partition_by=["model_name"])
    write_deltalake("lake/outcomes", A["id", "label"].to_arrow())
    assert scorewatch.run("scorewatch.toml").ok
    same(whole(), sklearn_metrics(A))


def test_what_cannot_be_read_is_refused_by_name(monkeypatch):
    commit(*created([field("label", "long")], ["teleportation"]))
    with pytest.raises(InputError, match="teleportation"):
        evaluate("predictions")
    append(A, table="tables/one")
    for place in ("tables", "tables/one/model=m"):
        with pytest.raises(InputError, match=r"Delta format.*top folder"):
            evaluate(place)
    monkeypatch.setitem(sys.modules, "scorewatch.inputs.delta", None)
    with pytest.raises(scorewatch.UsageError, match=r"scorewatch\[delta\]"):
        evaluate("tables/one")
