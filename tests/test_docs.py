"""The manual's commands, queries, code and configs all run, and its lists are complete."""

import datetime as dt
import re
import shlex
import shutil
from pathlib import Path

import msgspec
import polars as pl
import pytest

import scorewatch
from scorewatch.config import settings
from scorewatch.config.load import load
from scorewatch.metrics.catalogue import METRICS
from scorewatch.results.tables import PUBLIC
from support import ROOT, cli, many_classes, predictions, put, stored

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_a_page_shows_runs_on_the_demo(page, demo_home):
    shutil.copytree(demo_home, ".", symlinks=True, dirs_exist_ok=True)
    for line in "".join(blocks(page, "console")).splitlines():
        words = shlex.split(line.removeprefix("$ scorewatch "))
        if words[0] == "init":  # a new user has neither a config nor results
            Path("scorewatch.toml").unlink()
            shutil.rmtree("results")
            words += ["--labels", "outcomes"]  # the demo's labels come late
        cli(*words)
    for query in blocks(page, "sql"):
        assert scorewatch.connect("results").sql(query).fetchall()
    for code in blocks(page, "python"):
        exec(code, {})
    for text in blocks(page, "toml"):
        Path("shown.toml").write_text(text)
        load("shown.toml")
    for target in re.findall(r"\]\((?!https://)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("config", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.stem)
def test_each_example_config_runs(config):
    animals = many_classes(classes=["cat", "dog", "bird"]).select("^p_.*$", animal="label")
    frame = predictions(600).hstack(animals)
    frame = frame.with_columns(
        amount=pl.col("id") * 3, margin=pl.col("score") - 0.5, sample_weight="w", scored_at=dt.datetime(2026, 1, 5, 12)
    )
    put(frame, model="challenger")
    outcomes = frame.select("id", outcome=pl.col("label").replace_strict({1: "chargeback", 0: "settled"}))
    put(outcomes, root="outcomes", folder="")
    assert scorewatch.run(shutil.copy(config, ".")).ok
    assert stored(slice="all")["n"].to_list() == [600]


def test_the_metrics_page_has_a_full_row_for_each_metric_of_the_catalogue():
    rows = re.findall(r"^\| `(\w+)` \| \S.* \| \S.* \|.*\|.*\|$", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(METRICS)


def test_every_table_and_config_key_is_documented():
    tables, keys = ((ROOT / f"docs/{name}.md").read_text() for name in ("tables", "config"))
    assert [table for table in PUBLIC if f"`{table}`" not in tables] == []
    sections = [settings.Config, *settings.Section.__subclasses__()]
    names = {field.encode_name for section in sections for field in msgspec.structs.fields(section)}
    assert [name for name in names if not re.search(rf"[`\[ ]{name}[`\]. ]", keys)] == []
