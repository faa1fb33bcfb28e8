"""A user's SQL reads any file and writes none."""

from pathlib import Path

import duckdb
import polars as pl
import pytest

import scorewatch
from scorewatch.results import queries
from support import predictions, put

SERIALIZED = "json_execute_serialized_sql(json_serialize_sql('with x as (copy (select 1) to ''{}'') select 1 a'))"


@pytest.fixture
def ask(run):
    put(predictions())
    run()
    database = queries.locked(scorewatch.connect("results"))
    return lambda query: queries.answer(database, query)


@pytest.mark.parametrize(
    "query",
    [
        "copy (select 1) to '{}'",
        "select 1; /* x */ copy metrics to '{}'",
        "explain analyze copy (select 1) to '{}'",
        "explain (analyze) copy (select 1) to '{}'",
        "prepare p as copy (select 1) to '{}'; execute p",
        "attach '{}' as other",
        "export database '{}'",
        "set log_query_path = '{}'",
        "pragma enable_profiling; pragma profiling_output = '{}'; select 1",
        "from enable_logging(storage = 'file', storage_path = '{}')",
        "from enable_profiling(save_location := '{}'); select 1",
        "from query('copy (select 1) to ''{}''')",
        "with x as (copy (select 1) to '{}') select 1",
        "with x as materialized (/* */ COPY metrics to '{}') select 1 where false",
        "create table t as with x as (copy (select 1) to '{}') select 1",
        "create table t (a int); insert into t with x as (copy (select 1) to '{}') select 1",
        "explain analyze with x as (copy (select 1) to '{}') select 1",
        "with x as (copy metrics to '{}') pivot metrics on model",
        "explain pivot metrics on n in (with x as (copy metrics to '{}') select 1)",
        "copy (pivot metrics on model) to '{}'",
        "create view v as from enable_logging(storage = 'file', storage_path = '{}'); from v",
        "from query('from enable_' || 'logging(storage = ''file'', storage_path = ''{}'')')",
        f"from {SERIALIZED}",
        f"create macro m() as table from {SERIALIZED}; from m()",
        f"create macro m() as table from {SERIALIZED}; pivot m() on a",
        f"create view v as from {SERIALIZED}; pivot v on a",
        f"set variable a = (from {SERIALIZED})",
    ],
)
def test_a_query_cannot_write(ask, query):
    with pytest.raises(scorewatch.ScorewatchError):
        ask(query.format("results/current/metrics/new.csv"))
    assert not Path("results/current/metrics/new.csv").exists()


def test_stored_secrets_are_neither_made_nor_dropped(tmp_path):
    def opened():
        return duckdb.connect(config={"secret_directory": str(tmp_path / "secrets")})

    opened().execute("create persistent secret mine (type http)")
    for query in (
        "create persistent secret (type http)",
        "create secret in local_file (type http)",
        "drop secret mine",
    ):
        with pytest.raises(scorewatch.UsageError, match="only reads"):
            queries.answer(queries.locked(opened()), query)
    assert [path.stem for path in (tmp_path / "secrets").iterdir()] == ["mine"]


def test_what_only_reads_is_answered(ask):
    rows = pl.DataFrame({"copy": [1, 2], "b": ["x", "y"]})
    rows.write_csv("a.csv"), rows.write_parquet("a.parquet"), rows.write_ndjson("a.json")
    for query in (
        *(f"from 'a.{kind}'" for kind in ("csv", "parquet", "json")),
        "from query('from ''a.csv''')",
        "create table t as from 'a.csv'; create index i on t (b); from t",
        "begin; insert into t values (3, 'z'); update t set b = 'w' where copy = 3; commit; from t where b != 'w'",
        "delete from t where copy = 3; create or replace temp view v as from t; from v",
        "drop view v; create macro m() as table from t; set variable n = 9; from m() limit getvariable('n')",
        "select t.* from t, range(copy) as r where r.range = 0 order by 1",
    ):
        assert ask(query).equals(rows), query
    assert ask("pivot t on b using count(*) order by 1")["x", "y"].rows() == [(1, 0), (0, 1)]
    for query in ("describe t", "summarize t", "show tables", "explain analyze from t", "from glob('*')", "values (1)"):
        assert ask(query).height, query
    assert ask("create table u (a int); drop table if exists absent; truncate t; from t").is_empty()
    with pytest.raises(scorewatch.UsageError, match="LINE 2: from nowhere"):
        ask("select 1\nfrom nowhere")
