"""Each recipe of the manual, as it is printed, gives the true figures for a log of its system's shape."""

import re
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from support import ROOT, day, first, predictions, put, same, sklearn_metrics, stored

A = predictions(500, 1)
SCORE, LABEL = pl.col("score"), pl.col("label")
FLAGGED = (SCORE > 0.5).cast(pl.Int64)


def scored(**columns):
    put(A.select(**columns), root="scored", folder=f"date={day(0)}")


def spark():
    nothing = {"size": pl.lit(None, pl.Int32), "indices": pl.lit(None, pl.List(pl.Int32))}
    vector = pl.struct(type=pl.lit(1, pl.Int8), **nothing, values=pl.concat_list(1 - SCORE, SCORE))
    scored(label=LABEL * 1.0, probability=vector, prediction=FLAGGED * 1.0)


def bigquery():
    pairs = pl.concat_list(pl.struct(label=pl.lit("yes"), prob=SCORE), pl.struct(label=pl.lit("no"), prob=1 - SCORE))
    scored(churned=LABEL.replace_strict({1: "yes", 0: "no"}), predicted_churned_probs=pairs)


def sagemaker():
    event, encoding = pl.format("event-{}", "id"), pl.lit("CSV")
    capture = A.select(
        captureData=pl.struct(endpointOutput=pl.struct(data=pl.format("{}\n", SCORE), encoding=encoding)),
        eventMetadata=pl.struct(eventId=event, inferenceTime=pl.lit("2026-01-05T10:30:45Z")),
    )
    truth = A.select(
        groundTruthData=pl.struct(data=LABEL.cast(pl.String), encoding=encoding), eventMetadata=pl.struct(eventId=event)
    )
    for folder, rows in {
        "capture/fraud/AllTraffic/2026/01/05/10": capture,
        "ground-truth/2026/01/07/03": truth,
    }.items():
        Path(folder).mkdir(parents=True)
        rows.write_ndjson(f"{folder}/part.jsonl")


def hugging_face():
    names = {1: "POSITIVE", 0: "NEGATIVE"}
    result = pl.struct(label=FLAGGED.replace_strict(names), score=pl.max_horizontal(SCORE, 1 - SCORE))
    scored(label=LABEL.replace_strict(names), result=result)


@pytest.mark.parametrize(
    ("heading", "write_log"),
    [
        ("Spark ML", spark),
        ("BigQuery ML", bigquery),
        ("SageMaker", sagemaker),
        ("A Hugging Face pipeline", hugging_face),
    ],
)
def test_a_recipe_gives_the_true_figures(heading, write_log):
    write_log()
    recipe = re.search(rf"## {heading}\n.*?```toml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    Path("scorewatch.toml").write_text(recipe[1])
    assert scorewatch.run().ok
    same(first(stored(), date=day(0)), sklearn_metrics(A))
