"""Time scorewatch, small and large, beside other ways to do its work.

    python benchmarks/speed.py [SECTION...] [--seed 0] [--rounds 3]

Commands run as whole processes, in turns. Each line gives the median time and the peak memory.
"""

import argparse
import datetime as dt
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import scorewatch
from fleets import FIRST, IDS, SHAPES, Fleet

HERE = Path(__file__).resolve().parent
OURS, RIVAL = [Path(sys.executable).with_name("scorewatch")], [sys.executable, HERE / "rivals.py"]
RUN, EVAL = [*OURS, "run", "--input", "in"], [*OURS, "eval", "in", "--out", "ours.parquet"]
STOPWATCH = """
const stages = { figures: "#figure-f1[data-value]", "first chart": ".main-svg", "every chart": "body[data-shown]" };
window.reached = {};
new MutationObserver(() => {
  for (const [stage, selector] of Object.entries(stages))
    if (!reached[stage] && document.querySelector(selector)) reached[stage] = performance.now() / 1000;
}).observe(document, { subtree: true, childList: true, attributes: true });
"""


class Bench:
    def __init__(self, home, seed, rounds):
        self.home, self.seed, self.rounds = home, seed, rounds

    def fill(self, fleet):
        for child in self.home.iterdir():
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        fleet.write(self.home / "in", self.seed)
        os.sync()  # or the first commands would share the disk with it

    def config(self, name, text):
        (self.home / f"{name}.toml").write_text(text)
        return ["-c", f"{name}.toml"]

    def once(self, command):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", HERE / "meter.py", *map(str, command)], cwd=self.home, capture_output=True, text=True
        )
        code, kilobytes = map(int, done.stdout.split()[-2:])
        if code:
            sys.exit(f"{command} failed: {done.stderr}")
        return time.perf_counter() - start, kilobytes / 1024

    def race(self, title, commands, fresh=True, rounds=None):
        taken = {name: [] for name in commands}
        for _ in range(rounds or self.rounds):
            for name, command in commands.items():
                if fresh:
                    shutil.rmtree(self.home / "results", ignore_errors=True)
                taken[name].append(self.once(command))
        for name, samples in taken.items():
            seconds, megabytes = zip(*samples)
            print(f"{title:24} {name:28} {statistics.median(seconds):7.2f} s {max(megabytes):6.0f} MB", flush=True)


def rivals(bench):
    for name, fleet in SHAPES.items():
        bench.fill(fleet)
        others = {rival: [*RIVAL, rival, "in", f"{rival}.parquet", *fleet.slices] for rival in ("clickhouse", "polars")}
        bench.race(name, others | {"eval": EVAL + fleet.by(), "run": RUN + fleet.by()})
        ours, theirs = (pl.read_parquet(bench.home / f"{who}.parquet") for who in ("ours", "clickhouse"))
        for column in ("tp", "log_loss", "roc_auc"):
            figures = (frame[column].cast(pl.Float64).drop_nans().drop_nulls().sort() for frame in (ours, theirs))
            np.testing.assert_allclose(*figures, atol=1e-9)


def in_memory(bench):
    from sklearn.metrics import roc_auc_score

    for rows in (1_000, 100_000, 1_000_000, 10_000_000, 50_000_000):
        frame = Fleet(1, 1, rows, {}).frame(np.random.default_rng(bench.seed), rows)
        label, score = frame["label"].to_numpy(), frame["score"].to_numpy()
        calls = (lambda f=frame: scorewatch.evaluate(f), lambda y=label, s=score: roc_auc_score(y, s))
        ours, theirs = (
            statistics.median(timeit.repeat(call, number=1, repeat=7 if rows < 10**7 else 1)) for call in calls
        )
        print(
            f"{rows:>12,} rows: evaluate {ours:.3f} s, roc_auc_score {theirs:.3f} s, {theirs / ours:.1f}x", flush=True
        )


def features(bench):
    fleet = Fleet(2, 10, 500_000, extras=True)
    bench.fill(fleet)
    commands = {
        "eval": EVAL,
        "eval, weighted": [*EVAL, "--weight", "w"],
        "eval, and a crossing": [*EVAL, "--by", "region,device"],
        "run": RUN,
        "run, weighted": [*RUN, "--weight", "w"],
        "run, weeks and months": RUN + bench.config("periods", 'periods = ["week", "month"]'),
        "run, two features": RUN + bench.config("drift", 'drift.features = ["amount", "device"]'),
    }
    bench.race("10M rows", {name: command + fleet.by() for name, command in commands.items()})
    for classes, rows in ((10, 1_000_000), (200, 100_000)):
        bench.fill(Fleet(1, 2, rows, classes=classes))
        config = bench.config("classes", "\n".join(["[classes]", *(f'{n} = "p{n}"' for n in range(classes))]))
        bench.race(f"{2 * rows:,} rows", {f"eval, {classes} classes": EVAL + fleet.by() + config})


def late_labels(bench):
    def outcomes(date):
        day = f"date={FIRST + dt.timedelta(date)}"
        labels = pl.read_parquet(bench.home / "in/model=m0" / day, columns=["id", "label"]).reverse()
        labels.write_parquet(bench.home / "outcomes" / day / "0.parquet", compression="snappy", mkdir=True)

    for ids in IDS:
        fleet = Fleet(2, 10, 500_000, ids=ids)
        bench.fill(fleet)
        for date in range(fleet.dates):
            outcomes(date)
        run = RUN + fleet.by() + bench.config("late", 'labels.input = "outcomes"')
        bench.race(f"{ids} ids", {"run, from nothing": run})
        for date in range(fleet.dates, fleet.dates + bench.rounds):
            fleet.write(bench.home / "in", bench.seed, [date])
            outcomes(date)
            bench.race(f"{ids} ids", {"run, one date more": run}, fresh=False, rounds=1)


def compare(bench):
    fleet = Fleet(1, 1, 5_000_000)
    bench.fill(fleet)
    rows, rng = pl.read_parquet(bench.home / "in/model=m0", hive_partitioning=False), np.random.default_rng(bench.seed)
    rows = rows.with_columns(pl.col("score") ** rng.lognormal(0, 0.1, rows.height)).sample(
        fraction=1, shuffle=True, seed=0
    )
    rows.write_parquet(bench.home / f"in/model=m1/date={FIRST}/0.parquet", compression="snappy", mkdir=True)
    ours = [*OURS, "compare", "m0", "m1", "--input", "in"]
    bench.race(
        "5M pairs",
        {
            "two roc_auc_score": [*RIVAL, "two_aucs", "in", "-"],
            "compare": ours,
            "compare, two slices": ours + fleet.by(),
        },
    )


def incremental(bench):
    fleet = SHAPES["many"]
    bench.fill(fleet)
    bench.race("many", {"run, from nothing": RUN + fleet.by()})
    bench.race("many", {"run, nothing new": RUN + fleet.by()}, fresh=False)
    for date in range(fleet.dates, fleet.dates + bench.rounds):
        fleet.write(bench.home / "in", bench.seed, [date])
        bench.race("many", {"run, one date more": RUN + fleet.by()}, fresh=False, rounds=1)


def questions(bench):
    fleet = Fleet(20, 365, 2_000)
    bench.fill(fleet)
    bench.race("a year, 20 models", {"run": RUN + fleet.by()}, rounds=1)
    commands = {path.stem: ["sql", "-f", path.stem] for path in sorted((HERE.parent / "sql/examples").iterdir())}
    commands |= {
        "pooled_metrics, all year": ["sql", "from pooled_metrics('2026-01-01', '2027-12-31')"],
        "explain": ["explain", "m0", "2026-12-01"],
        "status": ["status", "--input", "in", *fleet.by()],
        **{name: [name] for name in ("alerts", "backtest", "report")},
    }
    bench.race("a year, 20 models", {name: OURS + words for name, words in commands.items()}, fresh=False)


def page_loads(bench):
    from playwright.sync_api import sync_playwright

    def seconds_to_load(browser, report):
        with browser.new_context() as context:
            page = context.new_page()
            page.add_init_script(STOPWATCH)
            page.goto(report.as_uri())
            page.wait_for_selector("body[data-shown]")
            return page.evaluate("reached")

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for name in ("demo", "many", "wide"):
            if name == "demo":
                bench.once([*OURS, "demo", "."])
            else:
                bench.fill(SHAPES[name])
                bench.once(RUN + SHAPES[name].by())
                bench.once([*OURS, "report", "--out", "report.html"])
            report = bench.home / "report.html"
            loads = [seconds_to_load(browser, report) for _ in range(bench.rounds)]
            times = (f"{what} {statistics.median(load[what] for load in loads):.2f} s" for what in loads[0])
            print(f"{name:24} {report.stat().st_size / 1e6:.1f} MB,", ", ".join(times), flush=True)


def start_up(bench):
    bench.fill(Fleet(1, 1, 1_000))
    bench.race(
        "start-up",
        {"import typer": [sys.executable, "-c", "import typer"], "--help": [*OURS, "--help"], "eval, 1,000 rows": EVAL},
    )


def scaling(bench):
    capped = 'execution.memory_limit = "2GB"'
    for fleet in (Fleet(1, 1, 20_000_000), Fleet(1, 1, 200_000_000)):
        bench.fill(fleet)
        bench.race(
            f"{fleet.rows:,} rows", {"run, 2 GB limit": RUN + fleet.by() + bench.config("capped", capped)}, rounds=1
        )
    bench.race(f"{fleet.rows:,} rows", {"eval, default limit": EVAL + fleet.by()}, fresh=False, rounds=1)
    tables = (pl.read_parquet(bench.home / name) for name in ("results/current/metrics", "ours.parquet"))
    assert_frame_equal(*tables, rel_tol=1e-12, abs_tol=1e-12)
    for fleet in (Fleet(10, 100, 2_000), Fleet(100, 100, 2_000)):
        bench.fill(fleet)
        commands = {"run": RUN + fleet.by()}
        bench.race(f"{fleet.models * fleet.dates:,} partitions", commands, rounds=1)


SECTIONS = {
    section.__name__: section
    for section in (
        rivals,
        in_memory,
        features,
        late_labels,
        compare,
        incremental,
        questions,
        page_loads,
        start_up,
        scaling,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[name](Bench(Path(folder), arguments.seed, arguments.rounds))
