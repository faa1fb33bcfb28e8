import datetime as dt
import logging
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch import InputError, UsageError
from scorewatch.config.load import load
from scorewatch.inputs import computing, syntax
from scorewatch.inputs.parquet import ParquetSource
from support import TINY_MEMORY, cli, day, first, predictions, put, same, sklearn_metrics, stored, whole

A, B = predictions(600, 1), predictions(400, 2)
NOON = int(dt.datetime(2026, 1, 5, 12, tzinfo=dt.UTC).timestamp())
MIXED = pl.concat([A.with_columns(is_test=False), B.with_columns(is_test=True)])


@pytest.mark.parametrize("execution", [{}, TINY_MEMORY])
def test_a_filter_and_derived_columns_give_the_clean_rows_figures(run, execution):
    raw = pl.concat([MIXED] * 4).select("label", "is_test", "region", ts=NOON * 1000, output=pl.struct(p="score"))
    put(raw, folder="model=m")
    derived = {"date": "epoch_ms(ts)", "score": "output.p", "abroad": "region <> 'eu'"}
    assert run(where="not is_test", derived=derived, slices=["abroad"], periods=["week"], execution=execution).ok
    clean = pl.concat([A] * 4)
    same(whole(), sklearn_metrics(clean))
    same(whole("metrics_weekly"), sklearn_metrics(clean))
    same(first(stored(), slice_value="false"), sklearn_metrics(clean.filter(region="eu")))
    same(first(stored("partitions")), {"n_rows": 2400, "n_filtered": 1600, "n_duplicates": 0})
    assert scorewatch.verify({"input": "predictions", "derived": derived}).is_empty()


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_a_table_in_memory(convert):
    table = convert(MIXED.with_columns(pl.col("score") * 128))
    same(first(scorewatch.evaluate(table, where="not IS_TEST", derived={"Score": "score / 128"})), sklearn_metrics(A))


def test_in_an_expression_a_name_means_the_inputs_column_and_else_the_derived_one():
    swapped = A.rename({"label": "score", "score": "label"})
    derived = {"a_flag": "loud = 'EU'", "loud": "upper(region)", "region": "'x'", "label": "score", "score": "label"}
    same(first(scorewatch.evaluate(swapped, where="a_flag", derived=derived)), sklearn_metrics(A.filter(region="eu")))
    with pytest.raises(InputError, match="no column 'a'"):
        scorewatch.evaluate(A, where="a", derived={"a": "b", "b": "a"})


def test_null_is_not_true_and_a_number_is_a_condition():
    marked = MIXED.with_columns(live=pl.when(~pl.col("is_test")).then(1))
    same(first(scorewatch.evaluate(marked, where="live -- null for tests")), sklearn_metrics(A))


def test_only_the_columns_in_use_are_read(monkeypatch):
    put(MIXED)
    asked, read = set(), ParquetSource.read
    monkeypatch.setattr(
        ParquetSource, "read", lambda self, wanted, rows: asked.update(wanted) or read(self, wanted, rows)
    )
    derived = {"score": "list_transform([w], lambda x: x / 8)[1]", "unused": "device"}
    scorewatch.evaluate("predictions", where="region.upper() <> 'EU'", derived=derived)
    assert asked == {"label", "w", "region", "model", "date"}


def test_a_derived_model_and_date_take_the_place_of_the_folders(run):
    put(A, folder="model=m/version=1.10/date=05.01.26")
    put(B, folder="model=m/version=1.1/date=06.01.26")
    derived = {"model": "model || '-' || version", "date": "strptime(date, '%d.%m.%y')", "version": "'v' || version"}
    assert run(derived=derived, slices=["version"]).ok
    same(whole(model="m-1.10"), sklearn_metrics(A))
    same(whole(model="m-1.1", date=1), sklearn_metrics(B))
    assert set(stored(slice="version")["slice_value"]) == {"v1.10", "v1.1"}


@pytest.mark.parametrize(
    "where",
    ["hour < 12", "hour // 6 = 1", "hour in (9, 10)", "abs(hour) = 9", "hour < last", "version = '1.10'", "rate = 1"],
)
def test_text_of_folders_and_csv_is_a_number_where_it_is_used_as_one(where):
    own = [
        {"hour": "09", "last": "10", "version": "1.10", "rate": "1"},
        {"hour": "13", "last": "9", "version": "1.1", "rate": "1.4"},
    ]
    for frame, keys in zip((A, B), own):
        put(frame, folder="/".join(map("=".join, keys.items())))
    parts = [
        frame.with_columns(**{name: pl.lit(text) for name, text in keys.items()}) for frame, keys in zip((A, B), own)
    ]
    pl.concat(parts).write_csv("rows.csv")
    for path in ("predictions", "rows.csv"):
        same(first(scorewatch.evaluate(path, where=where)), sklearn_metrics(A))


def test_each_model_has_its_own_expressions():
    both = pl.concat([MIXED.with_columns(model=pl.lit(name)) for name in "abc"]).with_columns(date=day(0))
    put(both, folder="")
    models = {"b": {"where": "is_test", "derived": {"score": "score / 2"}}, "c": {"where": ""}}
    assert scorewatch.run({"input": "predictions", "where": "not is_test", "models": models}).ok
    same(whole(model="a"), sklearn_metrics(A))
    same(whole(model="b"), {"n": 400, "mean_score": B["score"].mean() / 2})
    same(whole(model="c"), sklearn_metrics(MIXED))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("score > (select 0.1)", "subquery"),
        ("id in (from 'other.csv')", "subquery"),
        ("row_number() over () < 5", "window"),
        ("score > avg(score)", "aggregate avg"),
        ("score > geomean(score)", "aggregate avg"),
        ("count(*) > 1", "aggregate|pattern"),
        ("random() < 0.5", "volatile function random"),
        ("date > current_date - 7", "volatile function current_date"),
        ("ts < now()", "volatile"),
        ("ts < today()", "volatile"),
        ("ts > ago('1 day')", "volatile"),
        ("age(ts) > interval 1 day", "volatile"),
        ("read_text('other.csv') is null", "table function"),
        ("unnest(flags)", "several rows"),
        ("columns('a.*') > 0", "pattern of columns"),
        ("score > ?", "parameter"),
        ("score >", "not a DuckDB expression"),
        ("true) or (true", "not a DuckDB expression"),
        ("true; select 1", "one expression"),
        ("true, false", "one expression"),
        ("true from other", "not a DuckDB expression"),
        ("uper(region) = 'EU'", "uper"),
    ],
)
def test_an_expression_beyond_one_row_is_a_config_error_that_names_its_key(text, words):
    places = {
        "`where`": {"where": text},
        r"\[derived\] extra": {"derived": {"extra": text}},
        r"\[models.m\] `where`": {"models": {"m": {"where": text}}},
        r"\[labels\] \[derived\] label": {"labels": {"derived": {"label": text}}},
    }
    for key, settings in places.items():
        with pytest.raises(UsageError, match=f"{key} .*({words})"):
            scorewatch.evaluate(A, **settings)


@pytest.mark.parametrize(
    "text",
    [
        "date(ts) = ts::date and year(ts) + 1 > 0 and extract(hour from ts) = 12",
        "age(ts, ts) = interval 0 day and ts + interval 1 day > ts",
        "list_sum([x for x in [w, 1] if x > 0]) > 0",
        "if(w > 0, nullif(region, ''), split_part(device, 'x', 1)) like '%'",
        """('{"a": 1}'->'a')::int = 1 and try(region::int) is null""",
        "hash(id) % 10 < 10 and trim(both 'x' from region) <> '' and position('!' in region) = 0",
    ],
)
def test_what_depends_on_the_row_alone_is_taken(text):
    assert first(scorewatch.evaluate(A.with_columns(ts=dt.datetime(2026, 1, 5, 12)), where=text))["n"] == 600


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"derived": {"a": "1", "A": "2"}}, "only in case"),
        ({"models": {"m": {"derived": {"date": "ts"}}}}, "alike for all models"),
    ],
)
def test_derived_columns_that_contradict_each_other(settings, words):
    with pytest.raises(UsageError, match=words):
        scorewatch.evaluate(A, **settings)


@pytest.mark.parametrize("one_file", [False, True])
def test_a_failure_on_a_row_fails_its_partition_and_stores_no_cell(run, one_file):
    days = [A.with_columns(pl.col("score").cast(pl.String), date=day(number)) for number in range(5)]
    days[3][17, "score"] = "ada@example.com"
    for number, frame in enumerate([pl.concat(days)] if one_file else days):
        put(frame, folder="model=m", name=f"{number}.parquet")
    result = run(derived={"score": "score::double"})
    [(partition, error)] = result.failed.items()
    assert (partition.date, len(result.computed)) == (day(3), 4)
    assert "[derived] score fails on a row" in error
    assert "ada@example.com" in error
    assert "[derived] score" in first(stored("partitions"), status="failed")["error"]
    assert "ada@" not in str(stored("partitions").rows())
    assert run(derived={"score": "score::double"}, where="score not like '%@%'").ok


def test_a_row_that_is_filtered_out_needs_no_model_date_or_valid_score(run):
    good = A.with_columns(is_test=False, model=pl.lit("m"), at=pl.lit("05.01.26"))
    junk = B.with_columns(is_test=True, score=7.0, model=pl.lit(None, pl.String), at=pl.lit("soon"))
    put(pl.concat([good, junk]), folder="")
    derived = {"date": """strptime("at", '%d.%m.%y')"""}
    assert run(derived=derived, where="not is_test").ok
    same(whole(), sklearn_metrics(A))
    assert "[derived] date fails on a row" in run(derived=derived).problems[0]


def test_a_column_that_a_file_lacks_fails_it_unless_coalesce_allows_for_that(run, caplog):
    put(A)
    put(MIXED, date=1)
    [error] = run(where="not is_test").failed.values()
    assert "no column 'is_test'" in error
    assert "`where`" in error
    assert run(where="not coalesce(is_test, false)").ok
    assert stored()["n"].to_list() == [600, 600]
    assert "'is_test' is missing from 1 file" in caplog.text
    with pytest.raises(InputError, match="does not fit the types"):
        scorewatch.evaluate(A, where="region + 1 > 2")


def test_times_with_a_zone_are_in_the_configured_one():
    late = A.with_columns(ts=NOON + 11 * 3600)
    found = scorewatch.evaluate(
        late, timezone="Asia/Tokyo", derived={"date": "to_timestamp(ts)"}, where="hour(date) = 8"
    )
    same(first(found, date=day(1)), sklearn_metrics(A))


@pytest.mark.parametrize("one_file", [False, True])
def test_a_new_filter_recomputes_even_the_oldest_date_and_a_date_that_it_empties(run, caplog, one_file):
    days = [
        frame.with_columns(date=day(number)) for number, frame in enumerate([MIXED, MIXED.filter("is_test"), MIXED])
    ]

    def write(*extra):
        for number, frame in enumerate([pl.concat([*days, *extra])] if one_file else [*days, *extra]):
            put(frame, folder="model=m", name=f"{number}.parquet")

    write()
    run()
    write(MIXED.with_columns(date=day(3)))  # the files are written again on the same night
    assert len(run(where="not is_test").computed) == 4
    assert stored().sort("date")["n"].to_list() == [600, 0, 600, 600]
    assert stored("partitions")["n_filtered"].to_list() == [400] * 4
    assert "leaves out every row of 1 partition" in caplog.text
    assert not run(where="not is_test").computed
    run()
    assert stored().sort("date")["n"].to_list() == [1000, 400, 1000, 1000]


def test_expiry_is_told_by_the_rows_that_the_files_held(run):
    """What is left of the oldest date has more rows than `where` ever kept of it."""
    expiring = put(A.with_columns(is_test=False), name="a.parquet")
    put(pl.concat([B] * 2).with_columns(is_test=pl.col("w") > 0.01), name="b.parquet")
    put(MIXED, date=1)
    run(where="not is_test")
    before = whole()["n"]
    expiring.unlink()
    assert not run(where="not is_test").computed
    assert whole()["n"] == before


def test_a_new_derived_date_moves_the_rows(run):
    put(A.with_columns(ts=NOON), folder="model=m")
    run(derived={"date": "to_timestamp(ts)"})
    assert run(derived={"date": "to_timestamp(ts + 86400)"}).ok
    assert stored()["date"].to_list() == [day(1)]


def test_the_thread_that_checked_an_expression_can_run_it():
    table = pl.DataFrame({"x": [1, 2]}).to_arrow()
    syntax.require_one_row("x + 1")
    assert computing.compute("x + 1", {"x": table["x"]}, (), 2, "UTC").to_pylist() == [2, 3]


def test_a_config_without_expressions_keeps_its_digest_and_loads_no_duckdb():
    assert load({}).id == "a802c9b5ddeb"
    put(A)
    assert "duckdb" not in cli("eval", "predictions", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


def test_the_flag_outranks_the_file_and_eval_lists_only_what_it_keeps(caplog):
    put(MIXED)
    put(MIXED, date=1)
    Path("scorewatch.toml").write_text('input = "predictions"\nwhere = "is_test"')
    shown = cli("eval", "--where", f"not is_test and date = '{day(1)}'", "--format", "csv")
    assert pl.read_csv(shown.stdout.encode())["date", "n"].rows() == [(str(day(1)), 600)]
    assert "warning" not in shown.stderr
    with caplog.at_level(logging.WARNING):
        assert scorewatch.evaluate(A, where="false").is_empty()
    assert "leaves out every row" in caplog.text


def test_the_label_table_has_expressions_of_its_own_and_a_change_recomputes(run):
    put(A.drop("label"))
    final = A.select(event=pl.struct(id="id", fraud=pl.col("label") == 1), stage=pl.lit("final"))
    drafts = A.select(event=pl.struct(id="id", fraud=pl.col("label") == 0), stage=pl.lit("draft"))
    put(pl.concat([final, drafts]), root="outcomes", folder="")
    labels = {"input": "outcomes", "derived": {"id": "event.id", "label": "event.fraud"}}
    assert run(labels=labels | {"where": "stage = 'draft'"}).ok
    same(whole(), {"roc_auc": 1 - sklearn_metrics(A)["roc_auc"]})
    assert run(labels=labels | {"where": "stage = 'final'"}).computed
    same(whole(), sklearn_metrics(A))
    assert not run(labels=labels | {"where": "stage = 'final'"}).computed


def test_a_csv_cell_that_keeps_its_column_from_being_numbers_is_named():
    Path("rows.csv").write_text("label,score,amount\n1,0.9,700\n0,0.2,12 EUR\n")
    with pytest.raises(InputError, match="'amount' holds '12 EUR'"):
        scorewatch.evaluate("rows.csv", where="amount > 500")
