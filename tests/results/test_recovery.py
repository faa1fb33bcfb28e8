"""A store that was copied, lost its manifest, has a damaged file, or was written before a table changed."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

import scorewatch
from scorewatch import StoreError
from scorewatch.job import update
from scorewatch.results.tables import PUBLIC, TABLES
from support import ROOT, cli, day, predictions, put, same_stores, stored

CONFIG = {"input": "predictions", "slices": ["device"], "periods": ["week"], "labels": {"input": "outcomes"}}


@pytest.fixture(autouse=True)
def three_dates(in_an_empty_folder):
    for date in range(3):
        rows = predictions(200, date)
        put(rows.drop("label"), date)
        put(rows["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")
    scorewatch.run(CONFIG)


def data_files():
    return set(Path("results/data").rglob("*.parquet"))


def test_without_its_manifest_a_store_is_left_alone_until_that_is_back():
    before = data_files()
    shutil.copy("results/current/manifest.json", "saved.json")
    Path("results/current").unlink()
    shutil.rmtree("results/generations")
    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    for attempt in (scorewatch.run, scorewatch.status, lambda config: scorewatch.prune(config, models="m")):
        with pytest.raises(StoreError, match="no manifest"):
            attempt(CONFIG)
    assert data_files() == before
    shutil.copy("saved.json", "results/manifest.json")
    assert scorewatch.run(CONFIG).ok
    assert stored(slice="all").height == 3
    assert not Path("results/manifest.json").exists()


def test_an_old_manifest_deletes_no_newer_file():
    old = Path("results/current/manifest.json").read_bytes()
    for date in (3, 4):
        put(predictions(), date)
        scorewatch.run(CONFIG)
    before = data_files()
    Path("results/current/manifest.json").write_bytes(old)
    with pytest.raises(StoreError, match="newer than its manifest"):
        scorewatch.run(CONFIG)
    assert data_files() == before


def test_a_first_run_that_was_killed_is_swept_up_by_the_next():
    def kill(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scorewatch.run(CONFIG, output="other", progress=kill)
    assert scorewatch.run(CONFIG, output="other").ok
    same_stores("results", "other")


@pytest.mark.parametrize(
    "table",
    [
        "metrics",
        "score_counts",
        "metrics_weekly",
        "drift",
        "partitions",
        "settings",
        "_id_index",
        "_label_copies",
        "_inputs",
    ],
)
def test_a_forced_run_rebuilds_a_file_that_was_cut_short(table):
    path = next(Path("results/data", table).iterdir())
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(StoreError, match=rf"{path.name}.*run --force"):
        scorewatch.run(CONFIG)
    assert scorewatch.run(CONFIG, force=True).ok
    assert not scorewatch.run(CONFIG).computed
    scorewatch.run(CONFIG, output="fresh")
    same_stores("results", "fresh")


def test_readers_of_a_damaged_file_are_told_the_way_on():
    path = next(Path("results/data/metrics").iterdir())
    path.write_bytes(bytes(path.stat().st_size))
    for words in (["sql", "from metrics"], ["report"]):
        assert "run --force" in cli(*words, code=1).stderr
    assert scorewatch.run(CONFIG, force=True).ok
    assert stored(slice="all").height == 3


def test_damaged_metrics_of_expired_dates_are_given_up_only_by_prune():
    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    next(Path("results/data/metrics").iterdir()).unlink()
    with pytest.raises(StoreError, match="backup") as refusal:
        scorewatch.run(CONFIG, force=True)
    cli(*shlex.split(str(refusal.value).partition(": scorewatch ")[2]))
    assert scorewatch.run(CONFIG).ok
    assert stored(slice="all")["date"].sort().to_list() == [day(1), day(2)]


def test_a_metric_added_as_the_manual_says_is_null_in_old_rows():
    entry = (ROOT / "docs/architecture.md").read_text().partition('Metric("fdr"')[2].partition("\n")[0]
    shutil.copytree(ROOT / "pipeline", "changed")
    catalogue = Path("changed/scorewatch/metrics/catalogue.py")
    catalogue.write_text(catalogue.read_text().replace('Metric("npv"', f'Metric("fdr"{entry}\nMetric("npv"'))
    shutil.rmtree(f"predictions/model=m/date={day(0)}")

    def changed(*words):
        return cli(*words, env={"PYTHONPATH": "changed"}).stdout

    assert changed("sql", "select count(fdr) as n from metrics", "--format", "csv") == "n\n0\n"
    changed("report")
    Path("scorewatch.toml").write_text('input = "predictions"\nslices = ["device"]\nlabels.input = "outcomes"')
    changed("run", "--force")
    rows = stored(slice="all").sort("date")
    assert rows["fdr"].to_list() == pytest.approx([None, *(1 - rows["precision"][1:])])
    assert all(stored(table).width >= len(TABLES[table].columns) for table in PUBLIC)


def test_rows_that_lack_a_column_or_a_table_are_an_error(monkeypatch):
    with pytest.raises(ValueError, match="roc_auc"):
        TABLES["metrics"].checked(stored().drop("roc_auc"))
    monkeypatch.setattr(update, "DAILY", tuple(set(update.DAILY) - {"confusion"}))
    with pytest.raises(ValueError, match="confusion"):
        scorewatch.run(CONFIG, force=True)
