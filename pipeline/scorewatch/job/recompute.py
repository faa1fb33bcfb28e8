"""A task's figures from plain SQL in DuckDB. It shares the reading and the label join with `run`, and no kernel."""

from collections.abc import Callable
from importlib import resources
from typing import NamedTuple

import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.errors import Fault
from scorewatch.inputs.packed_scores import columns_of
from scorewatch.job.labelled import labelled_rows
from scorewatch.job.tasks import Task
from scorewatch.metrics.catalogue import COUNTS
from scorewatch.results.connection import in_memory
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, KEYS, PERIOD_TABLES
from scorewatch.rows import score_column
from scorewatch.spool import Scratch

ROW_COUNTS = ("n_rows", "n", "n_unlabelled", "n_invalid")
FLOATS = {16: pl.Float16, 32: pl.Float32, 64: pl.Float64}
LEAST_MEMORY = 200_000_000  # DuckDB spills to disk beyond its limit, but needs about this much to do so
FIGURES = pl.Schema({"grp": pl.Int64, "metric": pl.String, "recomputed": pl.Float64})


def recompute(task: Task) -> tuple[pl.DataFrame, dict[int, Fault]]:
    """A row for each key and `metric`, with its `recomputed` value; and the faults of the units that have none."""
    read = labelled_rows(task, Scratch(task.budget.spool_bytes))
    settings, parts = task.settings, [pl.DataFrame(schema=FIGURES)]
    method = _method(settings)
    shared = {"raw": settings.raw, "logged": settings.kind.logged}
    with in_memory(
        threads=task.budget.threads, memory_limit=f"{max(task.budget.memory // 2, LEAST_MEMORY)}B"
    ) as database:
        database.execute(_script("auc"))
        database.register("cuts", _cuts(settings))
        for number, frame in enumerate(read.rows.drain()):
            weight = pl.col("weight") if settings.columns.weight else pl.lit(1.0)
            columns = pl.col(name for name in read.groups.sizes).cast(pl.Int64), pl.col("label").cast(pl.Int32)
            database.register(
                "batch", _filled(frame, settings).select(*columns, method.scores(settings), "prediction", weight=weight)
            )
            database.execute("insert into checked from batch" if number else "create table checked as from batch")
        for place, offset in enumerate(read.groups.offsets.values() if len(read.faults) < len(task.units) else (), 1):
            database.execute(f"create or replace view grouped as select #{place} + {offset} as grp, * from checked")
            for name, parameters in (("rows", None), (method.script, shared | method.parameters(settings))):
                figures = database.sql(_script(name), params=parameters).pl()
                parts.append(figures.rename({"value": "recomputed"}).cast(FIGURES))
    units = pl.DataFrame({"model": [unit.model for unit in task.units], "date": [unit.date for unit in task.units]})
    figures = pl.concat(parts)
    groups = read.groups.names[figures["grp"]]
    named = units[groups["unit"]].hstack(groups[GROUP]).hstack(figures["metric", "recomputed"])
    return named.filter(~groups["unit"].is_in(list(read.faults))), read.faults


def _filled(frame: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The rows with every column that the SQL reads. A score or decision that is not there is null."""
    types = dict.fromkeys(columns_of(settings), pl.Float64()) | {"score_bits": pl.UInt8(), "prediction": pl.Int32()}
    absent = [pl.lit(None, dtype).alias(name) for name, dtype in types.items() if name not in frame.columns]
    return frame.with_columns(absent).fill_nan(None)


def stored_figures(file_set: FileSet, task: Task) -> pl.DataFrame:
    """The same figures as the store has them, as `stored`."""
    period, method, parts = task.units[0].period, _method(task.settings), []
    for model in {unit.model for unit in task.units}:
        own, dates = file_set.of(model), [unit.date for unit in task.units if unit.model == model and unit.date]
        metrics = own.read(PERIOD_TABLES[period], dates=dates)
        parts.append(_long(metrics, [*ROW_COUNTS, *method.columns]))
        if period == "day":
            parts.append(method.stored_counts(own.read(method.table, dates=dates)))
    return pl.concat(parts)


def _long(table: pl.DataFrame, columns: list[str], index: list[str] = KEYS) -> pl.DataFrame:
    wide = table.select(*index, pl.col(columns).cast(pl.Float64))
    return wide.unpivot(columns, index=index, variable_name="metric", value_name="stored")


def _script(name: str) -> str:
    return (resources.files("scorewatch") / "sql/verify" / f"{name}.sql").read_text("utf-8")


def _cuts(settings: Settings) -> pl.DataFrame:
    """A score that was stored as the float32 0.3 is not above the threshold 0.3, though as a double it is."""
    further = pl.DataFrame({"threshold": sorted(set(settings.thresholds))}, {"threshold": pl.Float64})
    named = further.with_columns(suffix=_suffix())
    if not settings.kind.logged:
        named = named.vstack(pl.DataFrame({"threshold": float(settings.cutoff), "suffix": ""}))
    exact = pl.col("threshold")
    rounded = {bits: exact.cast(dtype).cast(pl.Float64) for bits, dtype in FLOATS.items()}
    return pl.concat(
        named.select(
            "suffix",
            score_bits=bits,
            cut=pl.when(cut.is_finite() & (cut > exact) & (cut != 1)).then(cut).otherwise(exact),
        )
        for bits, cut in rounded.items()
    )


def _suffix() -> pl.Expr:
    return pl.format(" at {}", "threshold")


class Method(NamedTuple):
    """How the tasks of two classes, or those of several, are verified."""

    script: str  # in `sql/verify`
    scores: Callable[[Settings], pl.Expr]  # the score columns that the SQL reads
    parameters: Callable[[Settings], dict[str, object]]
    columns: tuple[str, ...]  # of `metrics`, that the SQL gives
    table: str  # a daily table with further counts
    stored_counts: Callable[[pl.DataFrame], pl.DataFrame]  # from that table, under the names that the SQL gives them


TWO_CLASSES = Method(
    "binary",
    lambda _: pl.col("score", "score_bits"),
    lambda _: {},
    (*COUNTS, "log_loss", "roc_auc"),
    "threshold_metrics",
    lambda table: _long(table, list(COUNTS), [*KEYS, "threshold"]).select(
        *KEYS, pl.col("metric") + _suffix(), "stored"
    ),
)
SEVERAL_CLASSES = Method(
    "multiclass",
    lambda settings: pl.concat_list(map(score_column, range(len(settings.classes)))).alias("scores"),
    lambda settings: {"classes": list(settings.classes)},
    ("log_loss", "roc_auc"),
    "confusion",
    lambda table: table.select(*KEYS, metric=pl.format("{} predicted as {}", "actual", "predicted"), stored="weight"),
)


def _method(settings: Settings) -> Method:
    return SEVERAL_CLASSES if settings.kind.several_classes else TWO_CLASSES
