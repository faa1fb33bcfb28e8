"""Other ways to get grouped counts, log loss and exact ROC AUC: python rivals.py NAME INPUT OUT.parquet SLICE..."""

import sys
from pathlib import Path


def clickhouse(root, out, slices):
    import chdb

    structure = ", ".join(["label Int8", "score Float64", *(f"{name} String" for name in slices)])
    queries = [
        f"""select replaceRegexpOne(_path, '[^/]+$', '') as folder, {name} as slice_value, count() as n,
            countIf(score > 0.5 and label = 1) as tp, countIf(score > 0.5 and label = 0) as fp,
            avg(-log(abs(1 - label - score))) as log_loss, arrayROCAUC(groupArray(score), groupArray(label)) as roc_auc
        from file('{root}/*/*/*.parquet', Parquet, '{structure}')
        group by folder, slice_value"""
        for name in ["'all'", *slices]
    ]
    settings = " settings use_hive_partitioning = 0"
    Path(out).write_bytes(chdb.query(" union all ".join(queries) + settings, "Parquet").bytes())


def polars(root, out, slices):
    """The Mann-Whitney sum of ranks, in one lazy query."""
    import polars as pl

    widen = pl.ScanCastOptions(float_cast="upcast")
    rows = pl.scan_parquet(root, hive_partitioning=True, cast_options=widen)
    hit, score = pl.col("label") == 1, pl.col("score").cast(pl.Float64)
    p, n = hit.sum().cast(pl.Float64), (~hit).sum().cast(pl.Float64)
    figures = {
        "n": pl.len(),
        "tp": (hit & (score > 0.5)).sum(),
        "fp": (~hit & (score > 0.5)).sum(),
        "log_loss": -(1 - pl.col("label") - score).abs().log().mean(),
        "roc_auc": ((score.rank() * hit).sum() / p - (p + 1) / 2) / n,
    }
    groupings = [pl.lit("all"), *map(pl.col, slices)]
    pl.concat(rows.group_by("model", "date", slice_value=by).agg(**figures) for by in groupings).sink_parquet(out)


def two_aucs(root, out, slices):
    """What `compare` is measured against: no pairing and no test."""
    import polars as pl
    from sklearn.metrics import roc_auc_score

    for model in Path(root).iterdir():
        rows = pl.read_parquet(model, columns=["label", "score"])
        roc_auc_score(rows["label"].to_numpy(), rows["score"].to_numpy())


if __name__ == "__main__":
    name, root, out, *slices = sys.argv[1:]
    {"clickhouse": clickhouse, "polars": polars, "two_aucs": two_aucs}[name](root, out, slices)
