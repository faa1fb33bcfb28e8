"""Dates as people and programs write them."""

import datetime as dt

import polars as pl
import pytest

import scorewatch
from scorewatch import InputError, evaluate
from support import TINY_MEMORY, day, predictions, put

A = predictions(seed=1)
LATE = dt.datetime(2026, 1, 13, 23, 30, tzinfo=dt.UTC)  # the 14th in Paris
SECONDS = int(LATE.timestamp())
AS_WRITTEN = [
    *("13/01/2026", "1/13/2026", "13.1.2026", "13-01-2026 23:30", "1/13/2026 11:30:00 PM", "1/13/2026, 11:30:00 PM"),
    *("13-Jan-2026", "13-JAN-26", "13 January 2026", "Jan 13, 2026", "13JAN2026:23:30:00", "Tuesday, January 13, 2026"),
    *("2026/1/13 23:30", " 2026-01-13T23:30:00.123456789 ", "20260113T2330", 20260113, "20260113.0", 2026011323),
    20260113233000,
]
INSTANTS = [
    *(SECONDS, SECONDS + 0.5, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, str(SECONDS), str(SECONDS * 10**3)),
    *("2026-01-13 15:30:00.000 -0800", "2026-01-13T23:30:00Z", "2026-01-13 23:30:00 UTC", "2026-01-13 23:30:00+00"),
    *("2026-01-14T05:00:00+05:30", "Tue, 13 Jan 2026 23:30:00 GMT", "13/Jan/2026:15:30:00 -0800"),
]


def dates(written, **settings):
    rows = predictions(len(written)).with_columns(date=pl.Series(written))
    return dict(evaluate(rows, **settings)["date", "n"].rows())


@pytest.mark.parametrize("written", AS_WRITTEN + INSTANTS)
def test_what_has_one_reading_is_read(written):
    assert dates([written] * 3, timezone="europe/paris") == {dt.date(2026, 1, 14 if written in INSTANTS else 13): 3}


def test_spellings_may_be_mixed_and_all_distinct():
    written = [text for text in AS_WRITTEN + INSTANTS if isinstance(text, str)]
    assert dates(written, timezone="utc") == {LATE.date(): len(written)}


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (["01/02/2026"], "day or the month first"),
        (["01/02/2026", "13/01/2026", "01/13/2026"], "day or the month first"),
        (["13/01/26"], "not an unambiguous date"),
        (["2026-01-13 10:00:00 PST"], "not an unambiguous date"),
        (["31/02/2026"], "not an unambiguous date"),
        ([46035], "not an unambiguous date"),
    ],
)
def test_what_has_none_or_two_is_refused(written, words):
    with pytest.raises(InputError, match=f"{written[0]}.*{words}"):
        dates(written)


@pytest.mark.parametrize("style", ["%d/%m/%Y", "%m/%d/%Y"])
def test_one_date_at_the_end_of_a_file_settles_the_order_for_all(style):
    written = [day(0).strftime(style)] * 4000 + [day(8).strftime(style)]
    assert dates(written, config={"execution": TINY_MEMORY}) == {day(0): 4000, day(8): 1}


def test_each_file_has_its_own_order_and_its_folder_may_settle_it():
    put(A.with_columns(date=pl.lit("05/01/2026")))
    put(A.with_columns(date=pl.lit("01/06/2026")), 1)
    assert evaluate("predictions")["date"].to_list() == [day(0), day(1)]


@pytest.mark.parametrize(
    "folders",
    [
        ("2026/01/05/10", "2026/01/13/03"),
        ("model=m/2026/1/5", "model=m/2026/1/13"),
        ("2026-01-05", "logs/20260113"),
        ("date=05-01-2026", "date=13-01-2026"),
        ("date=05-Jan-2026", "date=1768262400"),
    ],
)
def test_dates_in_folders(run, folders):
    for folder in folders:
        put(A, folder=folder)
    assert [partition.date for partition in run().computed] == [day(0), day(8)]


def test_a_date_column_outranks_folders_that_only_tell_when_a_file_arrived():
    put(A.with_columns(date=day(0)), folder="2026/01/06/00")
    assert evaluate("predictions")["date"].to_list() == [day(0)]
    with pytest.raises(InputError, match="has no date"):
        evaluate("predictions", date="misspelt")


def test_a_zone_in_another_case_is_the_same_setting(run):
    put(A)
    run()
    assert not run(timezone="utc").computed
    with pytest.raises(scorewatch.UsageError, match="unknown timezone"):
        run(timezone="Mars")
