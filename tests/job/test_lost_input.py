"""The rule for input that is gone, case by case, and what `status` and `check` say meanwhile."""

import datetime as dt
import os
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from support import cli, day, predictions, put, same, same_stores, sklearn_metrics, stored, whole

CONFIG = {"input": "predictions", "gates": [{"metric": "roc_auc", "min": 0.5}]}


def sizes(**settings):
    assert scorewatch.run(CONFIG, **settings).ok
    return stored().sort("model", "date")["n_rows"].to_list()


def statuses():
    return scorewatch.status(CONFIG)["status"].to_list()


def dated(date, rows=100, seed=None):
    return predictions(rows, abs(date) if seed is None else seed).with_columns(date=day(date))


def hourly(dates=3, hours=4):
    return {
        (date, hour): put(predictions(100, date * 10 + hour), date, name=f"{hour}.parquet")
        for date in range(dates)
        for hour in range(hours)
    }


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("hour", [1, 12, 23])
def test_a_rolling_export_with_stray_old_rows_keeps_whole_dates(hour, renamed):
    times = pl.datetime_range(day(0), day(8), "6m", closed="left", eager=True)
    rows = predictions(len(times)).with_columns(date=times)
    stray = rows.head(1).with_columns(date=dt.datetime(1970, 1, 1))
    for night in range(3, 7):
        end = dt.datetime.combine(day(night), dt.time(hour))
        window = rows.filter(pl.col("date").is_between(end - dt.timedelta(3), end, closed="left"))
        shutil.rmtree("predictions", ignore_errors=True)
        put(pl.concat([stray, window]), folder="", name=f"{night if renamed else 0}.parquet")
        found = sizes()
    assert found == [1, 240 - hour * 10, *[240] * 5, hour * 10]


def test_a_run_between_a_new_export_and_the_deletion_of_the_old():
    days = [dated(date) for date in range(4)]
    old = put(pl.concat([*days[:2], days[2].head(40)]), folder="", name="old.parquet")
    sizes()
    put(pl.concat(days), folder="", name="new.parquet")
    assert sizes() == [200, 200, 140, 100]
    old.unlink()
    assert sizes() == [100] * 4


def test_a_rewrite_that_filters_every_date_is_a_correction():
    rows = pl.concat(map(dated, range(3)))
    put(rows, folder="")
    sizes()
    put(rows.group_by("date").head(70), folder="")
    assert sizes() == [70] * 3


def test_a_rewrite_that_takes_back_a_double_append_is_a_correction():
    rows = pl.concat(map(dated, range(3)))
    for version, expected in ((rows, 100), (pl.concat([rows, dated(0)]), 200), (rows, 100)):
        put(version, folder="")
        assert sizes() == [expected, 100, 100]


def test_a_first_run_during_a_compaction_of_the_oldest_date():
    files = hourly()
    put(pl.concat(pl.read_parquet(files[0, hour]) for hour in range(3)), name="compacted.parquet")
    assert sizes() == [700, 400, 400]
    for hour in range(3):
        files[0, hour].unlink()
    assert sizes() == [400] * 3


def test_files_of_one_size_that_came_night_by_night_expire_one_by_one():
    put(predictions(100, 9), 1)
    files = []
    for hour in range(4):
        files.append(put(predictions(100, hour), name=f"{hour}.parquet"))
        sizes()
    for file in files:
        file.unlink()
        assert sizes() == [400, 100]


def test_a_later_file_expires_first_once_the_earlier_one_is_written_again():
    put(predictions(100, 9), 1)
    for seed, name in enumerate(["first", "later", "first"]):
        put(predictions(100 + seed, seed), name=f"{name}.parquet")
        sizes()
    Path(f"predictions/model=m/date={day(0)}/later.parquet").unlink()
    assert sizes() == [203, 100]


@pytest.mark.parametrize("hours", [(1, 2), (1, 2, 3)])
def test_runs_during_the_compaction_of_a_half_expired_date_keep_its_results(hours):
    files = hourly()
    sizes()
    files[0, 0].unlink()
    sizes()
    put(pl.concat(pl.read_parquet(files[0, hour]) for hour in hours), name="compacted.parquet")
    for hour in hours:
        sizes()
        files[0, hour].unlink()
    assert sizes() == [400] * 3


def test_retention_by_age_spares_a_date_behind_a_backfill_and_no_other():
    files = hourly(4)
    for (date, hour), path in files.items():
        os.utime(path, (1e9 + 86400 * (date or 50) + 3600 * hour,) * 2)
    sizes()
    files[1, 0].unlink()
    files[2, 0].unlink()
    assert sizes() == [400, 400, 300, 400]
    assert statuses() == ["ok", "kept", "ok", "ok"]


def test_a_half_expired_date_survives_a_copy_of_the_input_under_other_names():
    hourly()
    sizes()
    Path(f"predictions/model=m/date={day(0)}/0.parquet").unlink()
    shutil.copytree("predictions", "copy/deeper")
    assert sizes(input="copy") == sizes() == [400] * 3


def test_a_new_timezone_moves_rows_and_counts_each_once():
    times = pl.datetime_range(day(0), day(2), "1h", closed="left", time_zone="UTC", eager=True)
    put(predictions(48).with_columns(date=times), folder="")
    assert sizes(timezone="America/New_York") == [5, 24, 19]
    assert sizes() == [24, 24]


def test_a_date_that_vanishes_from_a_file_is_kept_unless_its_rows_turn_up():
    put(pl.concat(map(dated, range(3))), folder="")
    sizes()
    put(pl.concat(map(dated, (0, 2, 3))), folder="")
    assert sizes() == [100] * 4
    assert statuses() == ["ok", "kept", "ok", "ok"]


def test_a_week_made_from_stored_counts_is_exact_again_when_the_rows_are_back():
    hourly(2)
    sizes(periods=["week"])
    Path(f"predictions/model=m/date={day(0)}").rename("away")
    put(predictions(), 2)
    sizes(periods=["week"])
    assert "stored counts" in whole("metrics_weekly")["note"]
    Path("away").rename(f"predictions/model=m/date={day(0)}")
    sizes(periods=["week"])
    scorewatch.run(CONFIG, periods=["week"], output="fresh")
    same_stores("results", "fresh")


@pytest.mark.parametrize(
    ("gone", "after"), [([(0, 0)], [300, 400, 400]), ([(1, hour) for hour in range(4)], [400] * 2)]
)
def test_status_gives_the_command_that_settles_a_date(gone, after):
    files = hourly()
    sizes()
    for key in gone:
        files[key].unlink()
    assert sizes() == [400] * 3
    Path("scorewatch.toml").write_text('input = "predictions"')
    for config in (CONFIG, {}):  # with no input, it tells what the last run found
        [detail] = scorewatch.status(config).filter(status="kept")["detail"]
    cli(*shlex.split(detail.partition(": scorewatch ")[2]))
    assert sizes() == after
    assert set(statuses()) == {"ok"}


def test_status_gives_the_command_for_stale_dates_only_while_there_are_any():
    put(predictions())
    assert "up to date with: scorewatch run" in cli("status", "--input", "predictions").stdout
    sizes()
    assert "scorewatch run" not in cli("status", "--input", "predictions").stdout


def test_check_fails_on_figures_whose_rows_are_replaced_or_gone(caplog):
    files = hourly()
    sizes()
    files[2, 1].rename(files[2, 1].with_name("renamed.parquet"))
    assert scorewatch.check(CONFIG)["passed"].all()
    sizes()
    put(predictions(), 2, name="late.parquet")
    assert scorewatch.check(CONFIG)["passed"].all()
    assert "scorewatch run" in caplog.text
    put(predictions(), 2, name="0.parquet")
    [verdict] = scorewatch.check(CONFIG).to_dicts()
    assert not verdict["passed"]
    assert verdict["note"].endswith("scorewatch run")
    shutil.rmtree(files[2, 0].parent)
    sizes()
    for config in (CONFIG, {"gates": CONFIG["gates"]}):
        [verdict] = scorewatch.check(config).to_dicts()
        assert not verdict["passed"]
        assert "scorewatch prune" in verdict["note"]


def test_check_needs_no_input(caplog):
    hourly()
    sizes()
    shutil.rmtree("predictions")
    assert scorewatch.check(CONFIG)["passed"].all()
    assert "cannot be set against the input" in caplog.text


def label_files(rows, *names):
    for name, part in zip(names, rows.iter_slices(-(-rows.height // len(names)))):
        put(part["id", "label"], root="outcomes", folder="", name=name)


def test_an_overwrite_of_labels_in_several_files_withdraws_the_rest():
    rows = predictions()
    put(rows.drop("label"))
    label_files(rows, "a.parquet")
    sizes(labels={"input": "outcomes"})
    shutil.rmtree("outcomes")
    label_files(rows.tail(300), "b.parquet", "c.parquet", "d.parquet")
    sizes(labels={"input": "outcomes"})
    same(whole(), sklearn_metrics(rows.tail(300)))


def test_labels_that_are_restated_night_by_night_are_no_overwrite():
    rows = predictions()
    put(rows.drop("label"))
    label_files(rows, "first.parquet")
    for night in range(6):
        sizes(labels={"input": "outcomes"})
        label_files(rows.slice(night * 60, 60), f"{night}.parquet")
        if night == 3:
            Path("outcomes/first.parquet").unlink()
    sizes(labels={"input": "outcomes"})
    same(whole(), sklearn_metrics(rows))


@pytest.mark.parametrize("column", ["label", "score", "w", "date", "region"])
def test_examples_of_cells_reach_the_terminal_alone(column):
    put(predictions())
    shifted = predictions().filter(region="eu").with_columns(pl.format("person{}@example.com", "id").alias(column))
    put(shifted, folder=f"model=m/date={day(1)}/region=eu")
    result = scorewatch.run(CONFIG, weight="w", by="region", alerts={"webhook": "${NOT_SET}"})
    assert "@example.com" in result.failed["m", day(1)]
    assert repr(column) in stored("partitions", status="failed")["error"][0]
    files = list(Path("results/data").rglob("*.parquet"))
    assert "_outbox" in {file.parent.name for file in files}
    assert not [file for file in files if "@example.com" in pl.read_parquet(file).write_csv()]
