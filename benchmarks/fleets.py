"""Synthetic prediction tables for the benchmarks."""

import datetime as dt
from dataclasses import dataclass, field

import numpy as np
import polars as pl

FIRST = dt.date(2026, 3, 2)
FILE_ROWS = 5_000_000
IDS = {
    "rising": pl.col("id"),
    "random": pl.col("id").hash().reinterpret(signed=True),
    "text": pl.format("order-{}", pl.col("id").hash()),
}


@dataclass(frozen=True)
class Fleet:
    models: int
    dates: int
    rows: int
    slices: dict[str, int] = field(default_factory=lambda: {"region": 12, "device": 3})
    classes: int = 2
    extras: bool = False  # a weight and a numeric feature
    ids: str = "rising"  # a key of IDS

    def by(self):
        return [word for name in self.slices for word in ("--by", name)]

    def frame(self, rng, rows, model=0, first_id=0):
        """Models take turns in their base rate and in how they store scores."""
        columns = {"id": first_id + rng.permutation(rows)}
        if self.classes == 2:
            logit = rng.normal((-2.0, -3.5, -0.5)[model % 3], 1.4, rows)
            score = 1 / (1 + np.exp(-logit - rng.normal(0, 0.4, rows)))
            columns["label"] = (rng.logistic(size=rows) < logit).astype(np.int8)
            columns["score"] = (score, score.astype(np.float32), score.round(3).clip(0.001, 0.999))[model % 3]
        else:
            logits = rng.normal(0, 1.5, (rows, self.classes))
            columns["label"] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
            shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
            columns |= {f"p{number}": shares[:, number].astype(np.float32) for number in range(self.classes)}
        for name, count in self.slices.items():
            long_tailed = np.minimum((count + 1) ** rng.random(rows) - 1, count - 1).astype(int)
            columns[name] = pl.Series([f"{name} {number}" for number in range(count)]).gather(long_tailed)
        if self.extras:
            columns |= {"w": rng.lognormal(0, 0.5, rows), "amount": rng.lognormal(3, 1, rows).round(2)}
        return pl.DataFrame(columns).with_columns(id=IDS[self.ids])

    def write(self, root, seed=0, dates=None):
        for date in dates or range(self.dates):
            for model in range(self.models):
                rng, folder = (
                    np.random.default_rng([seed, model, date]),
                    root / f"model=m{model}/date={FIRST + dt.timedelta(date)}",
                )
                for start in range(0, self.rows, FILE_ROWS):
                    frame = self.frame(rng, min(FILE_ROWS, self.rows - start), model, date * self.rows + start)
                    frame.write_parquet(folder / f"{start}.parquet", compression="snappy", mkdir=True)
        return root


SHAPES = {
    "nightly": Fleet(4, 10, 500_000),
    "huge": Fleet(1, 1, 40_000_000),
    "many": Fleet(20, 100, 2_000),
    "wide": Fleet(2, 5, 1_000_000, {"merchant": 5_000}),
}
