"""A store moves between a disk and S3 as a plain copy of its files, which is what `aws s3 sync` makes."""

import os
import shutil
from pathlib import Path

import scorewatch
from support import day, predictions, put, same_stores

CONFIG = {"input": "predictions", "labels": {"input": "outcomes"}}


def night(date, **settings):
    rows = predictions(200, date)
    put(rows.drop("label"), date)
    put(rows["id", "label"], root="outcomes", folder="", name=f"{date}.parquet")
    for output in ("stayed", settings.pop("output")):
        assert scorewatch.run(CONFIG, output=output, **settings).ok


def test_to_s3_and_back_keeps_expired_dates_and_labels(bucket, s3_client):
    night(0, output="results")
    night(1, output="results")
    shutil.rmtree(f"predictions/model=m/date={day(0)}")
    shutil.rmtree("outcomes")
    for folder, _, names in os.walk("results", followlinks=True):
        for path in (Path(folder, name) for name in names):
            s3_client.put_object(Bucket=bucket, Key=str(path), Body=path.read_bytes())
    same_stores(f"s3://{bucket}/results", "results")
    night(2, output=f"s3://{bucket}/results", threshold=0.3)
    for item in s3_client.list_objects_v2(Bucket=bucket)["Contents"]:
        path = Path("back", item["Key"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(s3_client.get_object(Bucket=bucket, Key=item["Key"])["Body"].read())
    night(3, output="back/results", threshold=0.4)
    same_stores("back/results", "stayed")
    assert scorewatch.connect("back/results").sql("select list(n) from metrics").fetchall() == [([200] * 4,)]
