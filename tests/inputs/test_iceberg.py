"""Iceberg tables, as PyIceberg writes them. It writes no deletes, so those follow the specification."""

import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    DataFile,
    ManifestEntry,
    ManifestFile,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, StructType
from pyroaring import BitMap64

import scorewatch
from scorewatch import InputError, evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs.discover import discover
from support import cli, day, first, predictions, same, same_frames, sklearn_metrics, whole

A, B = predictions(seed=1), predictions(300, seed=2)
HOME = "ml/scores"


def dated(frame, date=0):
    return frame.with_columns(model=pl.lit("a/b c"), date=day(date)).to_arrow()


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("local", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("ml")
        yield catalog


@pytest.fixture
def table(catalog):
    table = catalog.create_table("ml.scores", dated(A).schema)
    table.append(dated(A))
    return table


def stands(rows, date=0):
    same(whole(date=date, model="a/b c"), sklearn_metrics(rows))


def test_a_folder_a_metadata_file_and_a_catalog_give_the_current_rows(table, tmp_path):
    before = table.metadata_location.removeprefix("file://")
    table.overwrite(dated(B))
    same(first(evaluate(HOME)), sklearn_metrics(B))
    same(first(evaluate(before)), sklearn_metrics(A))
    Path(".pyiceberg.yaml").write_text(f"catalog:\n  local:\n    type: sql\n    uri: sqlite:///{tmp_path}/catalog.db\n")
    home = {"PYICEBERG_HOME": str(tmp_path)}
    [row] = json.loads(cli("eval", "iceberg://local/ml.scores", "--format", "json", env=home).stdout)
    same(row, sklearn_metrics(B))
    assert "ml.other" in cli("eval", "iceberg://local/ml.other", env=home, code=1).stderr
    shutil.move(HOME, "moved")
    same(first(evaluate("moved")), sklearn_metrics(B))


def test_runs_stay_incremental_while_partitioning_and_schema_evolve(table, run):
    run(input=HOME)
    with table.update_spec() as spec:
        for name in ("model", "date", "region"):
            spec.add_identity(name)
    with table.update_schema() as schema:
        schema.add_column("newer", DoubleType())
    table.append(dated(B.with_columns(newer=1 - B["score"]), 1))
    assert list(run(input=HOME).computed) == [("a/b c", day(1))]
    same_frames(evaluate(HOME, by="region"), evaluate(pa.concat_tables([dated(A), dated(B, 1)]), by="region"))
    table.delete(f"date = '{day(0)}' and region != 'eu'")
    assert list(run(input=HOME).computed) == [("a/b c", day(0))]
    stands(A.filter(region="eu"))
    table.update_schema().rename_column("score", "older").commit()
    table.update_schema().rename_column("newer", "score").commit()
    run(input=HOME)
    stands(B.with_columns(score=1 - B["score"]), 1)
    assert whole(model="a/b c")["n"] == 0


def test_a_column_that_was_dropped_and_added_again_is_a_new_one(table):
    table.update_schema().delete_column("score").commit()
    table.update_schema().add_column("score", DoubleType()).commit()
    table.append(dated(B))
    same(first(evaluate(HOME)), sklearn_metrics(B) | {"n_invalid": len(A)})


def test_nested_fields_and_files_without_field_ids_follow_renames(catalog):
    rows = A.select("label", output=pl.struct("score", "w")).to_arrow()
    tags = pa.array([[("k", {"v": id})] for id in A["id"]], pa.map_(pa.string(), pa.struct([("v", pa.int64())])))
    rows = rows.append_column("tags", tags)
    table = catalog.create_table("ml.scores", rows.schema)
    table.append(rows)
    pq.write_table(rows, "imported.parquet")
    table.add_files([str(Path("imported.parquet").resolve())])
    table.update_schema().rename_column("output.score", "p").rename_column("tags.value.v", "id").commit()
    for source in discover(HOME, Columns()):
        read = pa.concat_tables(source.read({"output": False, "tags": False}, 150))
        assert read["output"].to_pylist() == A.select("w", p="score").to_dicts()
        assert read["tags"].to_pylist() == [[("k", {"id": id})] for id in A["id"]]


def test_older_rows_have_the_default_of_a_column_that_was_added(table):
    path = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    tier = {"id": 50, "name": "tier", "type": "string", "required": False, "initial-default": "gold"}
    metadata["schemas"][0]["fields"].append(tier)
    path.write_text(json.dumps(metadata))
    same(first(evaluate(HOME, by="tier"), slice_value="gold"), sklearn_metrics(A))


def with_deletes(table, **file):
    """Add a manifest of one delete file to the current snapshot."""
    snapshot, path = table.current_snapshot(), Path("deletes.avro").resolve()
    schema = manifest_entry_schema_with_data_file(3, data_file_with_partition(StructType(), 3))
    facts = {"partition": Record(), "record_count": 1, "file_size_in_bytes": Path(file["file_path"]).stat().st_size}
    entry = ManifestEntry.from_args(3, status=1, data_file=DataFile.from_args(3, **facts, **file))
    with AvroOutputFile(table.io.new_output(str(path)), schema, "manifest_entry") as writer:
        writer.write_block([entry])
    counts = {f"{kind}_{unit}_count": 1 for kind in ("added", "existing", "deleted") for unit in ("files", "rows")}
    manifest = ManifestFile.from_args(
        manifest_path=str(path),
        manifest_length=path.stat().st_size,
        partition_spec_id=0,
        content=1,
        sequence_number=9,
        min_sequence_number=9,
        added_snapshot_id=snapshot.snapshot_id,
        **counts,
    )
    manifests = [*snapshot.manifests(table.io), manifest]
    table.io.delete(snapshot.manifest_list)
    with AvroOutputFile(
        table.io.new_output(snapshot.manifest_list), MANIFEST_LIST_FILE_SCHEMAS[2], "manifest_file"
    ) as writer:
        writer.write_block(manifests)


@pytest.mark.parametrize("kind", ["PARQUET", "PUFFIN"])
def test_position_deletes_and_deletion_vectors_take_out_their_rows(table, run, kind):
    [task] = table.scan().plan_files()
    table.append(dated(B, 1))
    run(input=HOME)
    gone, data, path = [0, *range(100, 350), 399], task.file.file_path, Path("deletes").resolve()
    if kind == "PARQUET":
        pl.DataFrame({"file_path": [data] * len(gone) + ["another"], "pos": [*gone, 5]}).write_parquet(path)
        more = {}
    else:
        bitmap = bytes.fromhex("d1d33964") + BitMap64(gone).serialize()
        path.write_bytes(b"PFA1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
        more = {"referenced_data_file": data, "content_offset": 4, "content_size_in_bytes": len(bitmap) + 8}
    with_deletes(table, content=1, file_path=str(path), file_format=kind, **more)
    assert run(input=HOME).ok
    stands(A.filter(~pl.int_range(pl.len()).is_in(gone)))
    stands(B, 1)


@pytest.mark.parametrize(("content", "kind", "words"), [(2, "PARQUET", "equality deletes"), (1, "ORC", "ORC files")])
def test_what_cannot_be_read_is_refused_by_name(table, content, kind, words):
    Path("deletes").touch()
    with_deletes(table, content=content, file_path=str(Path("deletes").resolve()), file_format=kind)
    with pytest.raises(InputError, match=words):
        evaluate(HOME)


def test_a_folder_that_leaves_the_snapshot_in_doubt_says_so(table, catalog):
    current = Path(table.metadata_location.removeprefix("file://"))
    rival = Path(shutil.copy(current, current.with_name("00001-failed.metadata.json")))
    with pytest.raises(InputError, match=r"in doubt: either.*00001-failed"):
        evaluate(HOME)
    table.append(dated(B))
    assert evaluate(HOME)["n"].to_list() == [700]
    rival.with_name("version-hint.text").write_text(current.name)
    with pytest.raises(InputError, match=r"in doubt: version-hint"):
        evaluate(HOME)
    rival.with_name("version-hint.text").unlink()
    catalog.drop_table("ml.scores")
    catalog.create_table("ml.scores", dated(A).schema).append(dated(B))
    with pytest.raises(InputError, match="in doubt"):
        evaluate(HOME)


def test_a_table_with_no_catalog_is_read_at_its_last_version_though_the_hint_lags(table):
    table.overwrite(dated(B))
    for number, path in enumerate(sorted(Path(HOME).glob("metadata/*.json")), 8):
        path.rename(path.with_name(f"v{number}.metadata.json"))
    Path(HOME, "metadata/version-hint.text").write_text("9")
    same(first(evaluate(HOME)), sklearn_metrics(B))


def test_a_missing_extra_gives_its_command(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "scorewatch.inputs.iceberg", None)
    with pytest.raises(scorewatch.UsageError, match=r"scorewatch\[iceberg\]"):
        evaluate(HOME)
