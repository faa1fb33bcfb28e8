"""Parquet as other programs write it."""

import datetime as dt

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorewatch import evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs.discover import discover
from support import TINY_MEMORY, day, first, predictions, put, same, sklearn_metrics

A = predictions(seed=1)


def test_nested_columns_are_read_whole():
    rows = A.select("id", output=pl.struct("score", "region"), both=pl.concat_list("score", "w"), last="device")
    put(rows)
    [source] = discover("predictions", Columns())
    [table] = source.read({"Output": True, "both": False, "last": False}, 1000)
    assert table.to_pydict() == rows.select("both", "last", Output="output").to_dict(as_series=False)


@pytest.mark.parametrize("offset", ["+05:30", "-03:30", "+05:45", "-08:00"])
def test_a_timestamp_at_a_fixed_offset_is_an_instant(offset):
    at = pa.array([dt.datetime(2026, 1, 5, 23, tzinfo=dt.UTC)] * len(A), pa.timestamp("us", offset))
    pq.write_table(A.to_arrow().append_column("date", at).append_column("at", at), put(A, folder=""))
    got = evaluate("predictions", by="at")
    assert got["date", "slice_value"].rows() == [(day(0), "all"), (day(0), "2026-01-05 23:00:00")]


@pytest.mark.parametrize("encoding", ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_delta_encoded_text(encoding, kind):
    rows = predictions(3000).with_columns(pl.col("region").cast(kind))
    for date in range(3):
        path = put(rows, date)
        if date:
            pq.write_table(rows.to_arrow(), path, 700, use_dictionary=False, column_encoding={"region": encoding})
    got = evaluate("predictions", by="region", config={"execution": TINY_MEMORY})
    for date in range(3):
        same(first(got, date=day(date), slice_value="eu"), sklearn_metrics(rows.filter(region="eu")))


@pytest.mark.parametrize("step", [1, -3])
def test_an_id_that_pandas_kept_as_its_index(step):
    rows = predictions(3000).with_columns(id=pl.int_range(3000) * step + 17)
    for name, half in (("a", rows.head(1500)), ("b", rows.tail(1500))):
        indexed = (
            half.select("score")
            .to_pandas()
            .set_axis(pd.RangeIndex(half["id"][0], half["id"][-1] + step, step, name="id"))
        )
        indexed.to_parquet(put(rows, name=f"{name}.parquet"))
    put(rows["id", "label"], root="outcomes", folder="")
    got = evaluate("predictions", config={"labels": {"input": "outcomes"}, "execution": TINY_MEMORY})
    same(first(got), sklearn_metrics(rows))
