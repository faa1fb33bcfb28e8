"""Parquet as other programs write it."""

import datetime as dt

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorewatch import evaluate
from scorewatch.config.settings import Columns
from scorewatch.inputs.discover import discover
from support import day, predictions, put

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
