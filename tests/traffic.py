"""Daily traffic with a fault planted in it, for the tests of alerts."""

import numpy as np
import polars as pl

from support import day, put, stored

ONSET, DAYS = 20, 26
REGIONS = pl.Series(["a", "b", "c", "d", "e"])


def healthy(date, rows=4000, shift=0.0, seed=0):
    rng = np.random.default_rng([seed, date + 1000])
    region = rng.integers(0, 5, int(rows))
    score = 1 / (1 + np.exp(-rng.normal(-2 + shift + 0.3 * region, 1.5)))
    columns = {"label": rng.random(len(score)) < score, "score": score, "region": REGIONS.gather(region)}
    return pl.DataFrame(columns | {"device": rng.integers(0, 2, len(score)), "amount": rng.lognormal(3, 1, len(score))})


def shuffled(frame, where=True):
    return frame.with_columns(score=pl.when(where).then(pl.col("score").shuffle(0).over("region")).otherwise("score"))


def history(change=lambda frame: frame, dates=range(DAYS), model="m"):
    for date in dates:
        put(change(healthy(date)) if date >= ONSET else healthy(date), date, model)


def incidents():
    return set(serious().select("kind", "metric", "slice_value", "since").rows())


def serious():
    return stored("incidents").filter(pl.col("severity") != "notice").sort("since")


def season(make, dates, model="m"):
    """Many dates in one file, which is far quicker than a file for each. `make` gives a date's rows."""
    frames = [make(date).with_columns(date=day(date)) for date in dates]
    put(pl.concat(frames, how="diagonal_relaxed"), folder=f"model={model}", name=f"{dates[0]}.parquet")
