"""Made-up predictions of three models, with late labels and one planted incident."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.errors import UsageError

FIRST, DAYS = dt.date(2026, 1, 5), 56
INCIDENT_MODEL, INCIDENT_REGION, INCIDENT_DAY = "fraud", "latam", 42
REGIONS = {"north_america": 0.34, "europe": 0.28, "asia": 0.2, "latam": 0.12, "africa": 0.06}
DEVICES = {"android": 0.45, "ios": 0.35, "web": 0.2}
CONFIG = """\
# Written by `scorewatch demo`.
input = "predictions"
output = "results"
slices = ["region", "device"]
periods = ["week"]

[labels]
input = "outcomes"
delay_days = 5

[drift]
features = ["amount"]

[[gates]]
metric = "roc_auc_low"
min = 0.7

[models.fraud]
threshold = 0.2
cost = { fp = 1, fn = 8 }
"""


class Model(Struct, frozen=True):
    """How many rows a made-up model scores in a day, and how its logits are spread."""

    rows: int
    mean_logit: float
    spread: float


MODELS = {"fraud": Model(12_000, -3.8, 1.9), "churn": Model(4_000, -1.4, 1.4), "upsell": Model(6_000, -0.9, 1.1)}


def write(home: Path) -> Path:
    """Returns the config. The same files come out every time."""
    config = home / "scorewatch.toml"
    ours = config.is_file() and config.read_bytes().startswith(CONFIG.splitlines()[0].encode())
    if home.exists() and not ours and (not home.is_dir() or any(home.iterdir())):
        raise UsageError(f"{home} is not empty. Give the demo a new folder.")
    home.mkdir(parents=True, exist_ok=True)
    config.write_text(CONFIG, encoding="utf-8")
    rng, outcomes, next_id = np.random.default_rng(7), [], 0
    for day in range(DAYS):
        date = FIRST + dt.timedelta(day)
        for name, model in MODELS.items():
            rows = _predictions(rng, name, model, day).with_row_index("id", next_id)
            next_id += rows.height
            rows.drop("label", "arrives").write_parquet(
                home / f"predictions/model={name}/date={date}/part-0.parquet", mkdir=True
            )
            outcomes.append(rows["id", "label", "arrives"])
    for (day,), labels in pl.concat(outcomes).filter(pl.col("arrives") < DAYS).group_by("arrives"):
        labels.drop("arrives").write_parquet(
            home / f"outcomes/date={FIRST + dt.timedelta(day)}/part-0.parquet", mkdir=True
        )
    return config


def _predictions(rng: np.random.Generator, name: str, model: Model, day: int) -> pl.DataFrame:
    rows = int(model.rows * rng.normal(0.7 if day % 7 >= 5 else 1, 0.03))
    region, device = (rng.choice(len(shares), rows, p=list(shares.values())) for shares in (REGIONS, DEVICES))
    logit = rng.normal(model.mean_logit + 0.15 * region - 0.1 * device, model.spread)
    label = rng.random(rows) < 1 / (1 + np.exp(-logit))
    if name == INCIDENT_MODEL and day >= INCIDENT_DAY:
        # As when a feature join breaks in one region: scores look as they always did, but belong to other rows.
        broken = (region == list(REGIONS).index(INCIDENT_REGION)) & (rng.random(rows) < 0.75)
        logit[broken] = rng.permutation(logit[broken])
    return pl.DataFrame(
        {
            "score": (1 / (1 + np.exp(-logit))).astype(np.float32),
            "region": pl.Series(list(REGIONS)).gather(region),
            "device": pl.Series(list(DEVICES)).gather(device),
            "amount": rng.lognormal(3.5, 0.9, rows).round(),
            "label": label,
            "arrives": day + rng.integers(1, np.where(label, 6, 4)),  # positives take longer to come to light
        }
    )
