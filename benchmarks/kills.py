"""Kill `scorewatch run` at random moments while readers watch, and fail on any loss or mixture.

    python benchmarks/kills.py [--kills 200] [--seed 0]

Every night rewrites all dates with one more row each, so a whole commit has one row count in every table.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import scorewatch

DATES = 12
# One model is always committed at once, however long the job takes.
COMMAND = [sys.executable, "-m", "scorewatch", "run", "--input", "in", "--output", "out", "--by", "region"]
ACROSS_TABLES = """
    select n from metrics where slice = 'all' union all select n from partitions
    union all select sum(n) from confusion where slice = 'all' group by date
    union all select sum(positives + negatives) from score_counts where slice = 'region' group by date
"""


def write(home, rows):
    rng = np.random.default_rng(rows)
    frame = pl.DataFrame(
        {"label": rng.random(rows) < 0.3, "score": rng.random(rows), "region": rng.integers(0, 3, rows)}
    )
    for date in range(DATES):
        frame.write_parquet(home / f"in/model=m/date=2026-01-{date + 1:02}/part.parquet", mkdir=True)


def readers(home):
    """Each returns some row counts, and how many of them a whole commit has."""
    files = home / "out/current/metrics"
    return [
        lambda: (pl.read_parquet(files).filter(slice="all")["n"].to_list(), DATES),
        lambda: (
            [n for (n,) in duckdb.connect().sql(f"select n from '{files}/*.parquet' where slice = 'all'").fetchall()],
            DATES,
        ),
        lambda: ([n for (n,) in scorewatch.connect(home / "out").sql(ACROSS_TABLES).fetchall()], 4 * DATES),
    ]


def watch(home, stop, seen):
    newest = 0
    while not stop.wait(0.02):
        for read in readers(home):
            try:
                counts, due = read()
            except (OSError, duckdb.Error, pl.exceptions.PolarsError, scorewatch.StoreError):
                seen["refused"] += 1  # allowed during a commit
                continue
            whole = len(counts) == due and len(set(counts)) == 1 and counts[0] >= newest
            seen["right" if whole else "wrong"] += 1
            newest = counts[0] if whole else newest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, seen, stop, rows = random.Random(arguments.seed), Counter(), threading.Event(), 2000
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        write(home, rows)
        subprocess.run(COMMAND, cwd=home, check=True, capture_output=True)
        watcher = threading.Thread(target=watch, args=(home, stop, seen), daemon=True)
        watcher.start()
        patience = 0.3  # seconds from the job's first new file; it settles where some jobs just finish
        while seen["killed"] < arguments.kills:
            rows += 1
            write(home, rows)
            before = set((home / "out/data/metrics").iterdir())
            job = subprocess.Popen(COMMAND, cwd=home, stderr=subprocess.DEVNULL)
            while job.poll() is None and set((home / "out/data/metrics").iterdir()) <= before:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, patience))
            job.kill()
            outcome = {0: "finished", -9: "killed"}.get(job.wait(), "wrong")
            seen[outcome] += 1
            patience *= 1.03 if outcome == "killed" else 0.85
            counts, due = readers(home)[-1]()
            seen["wrong"] += len(counts) != due or len(set(counts)) != 1
            seen["killed after their commit"] += outcome == "killed" and counts[0] == rows
        subprocess.run(COMMAND, cwd=home, check=True, capture_output=True)
        stop.set()
        watcher.join()
        seen["wrong"] += readers(home)[-1]()[0] != [rows] * 4 * DATES
    print(", ".join(f"{count} {what}" for what, count in seen.items()))
    sys.exit(seen["wrong"] > 0 or not seen["right"])


if __name__ == "__main__":
    main()
