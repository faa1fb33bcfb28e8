"""The Python interface. Every command is one of these functions and some printing.

A `config` is a path to a TOML file, a dict of the same shape, or None for `scorewatch.toml` if there is one.
Further keywords override it: any top-level key, any key of `[columns]`, and `by` for `slices`.
"""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from scorewatch.config.load import ConfigSource, load
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs.discover import discover_predictions
from scorewatch.inputs.sources import source_of_table
from scorewatch.job.one_shot import Evaluation, Progress, Sink, evaluate_once
from scorewatch.job.plan import Selection

# What `evaluate` does not need is imported where it is used: start-up is a third of a small job.
if TYPE_CHECKING:
    import duckdb
    import polars as pl

    from scorewatch.job.result import RunResult

Date = dt.date | str | None
Models = str | Sequence[str] | None


def evaluate(data: Any, *, config: ConfigSource = None, **settings: Any) -> pl.DataFrame:
    """The `metrics` table for a Parquet file or folder, a CSV file, or a Polars, pandas or Arrow table.

    >>> scorewatch.evaluate(frame, label="clicked", score="p", by=["region", ("region", "device")], threshold=0.3)

    No config file is read unless `config` names one. Raises `InputError` if any input cannot be evaluated.
    """
    result = evaluation(data, config=config or {}, **settings)
    if result.problems:
        raise InputError("\n".join(result.problems))
    return result.metrics


def evaluation(
    data: Any,
    *,
    config: ConfigSource = None,
    report: bool = False,
    progress: Progress | None = None,
    sink: Sink | None = None,
    processes: Executor | None = None,
    **settings: Any,
) -> Evaluation:
    """Like `evaluate`, but keeps what could be evaluated and lists the problems beside it."""
    if isinstance(data, str | os.PathLike):
        loaded = load(config, **settings | {"input": data})
        sources = discover_predictions(os.fspath(data), loaded)
        return evaluate_once(loaded, sources, report, progress, sink, processes=processes)
    return evaluate_once(load(config, **settings), [source_of_table(data)], report, progress, sink, allow_remote=False)


def run(
    config: ConfigSource = None,
    *,
    first: Date = None,
    last: Date = None,
    models: Models = None,
    force: bool = False,
    progress: Progress | None = None,
    processes: Executor | None = None,
    **settings: Any,
) -> RunResult:
    """The nightly job. Partitions that fail do not raise: see the result's `ok` and `problems`.

    `processes` is for the command, which forks its workers before it imports Polars.
    """
    from scorewatch.job import nightly

    return nightly.run(load(config, **settings), selection(first, last, models), force, progress, processes)


def connect(output: str | os.PathLike[str] | None = None) -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with every view and macro, over the last commit in `output` (by default the config's)."""
    from scorewatch.results.connection import connect_to
    from scorewatch.results.store import Store

    return connect_to(Store.existing(load().output if output is None else os.fspath(output)).file_set)


def status(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> pl.DataFrame:
    """Each partition's state: `ok`, `stale`, `failed`, `kept` or `waiting for labels`."""
    from scorewatch.job import status

    return status.status(load(config, **settings), selection(first, last, models))


def verify(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> pl.DataFrame:
    """The stored figures that differ from what plain SQL makes of the input. Bad input raises `InputError`."""
    from scorewatch.job import verify

    differences, problems = verify.verify(load(config, **settings), selection(first, last, models))
    if problems:
        raise InputError("\n".join(problems))
    return differences


def alerts(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> pl.DataFrame:
    """The stored alerts: a row on each date that one holds."""
    from scorewatch.job.state import require_models
    from scorewatch.monitor.tracking import with_severities
    from scorewatch.results.store import Store

    file_set, chosen = Store.existing(load(config, **settings).output).file_set, selection(first, last, models)
    require_models(chosen, {file.model for file in file_set.files if file.model})
    return with_severities(file_set.read("alerts").filter(chosen.condition())).sort(
        "date", "model", maintain_order=True
    )


def incidents(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> pl.DataFrame:
    """The stored incidents, open ones first. Each is told by its worst date."""
    from scorewatch.job import incidents

    return incidents.incidents(load(config, **settings), selection(first, last, models))


def ack(incident: str, config: ConfigSource = None, *, accept: bool = False, **settings: Any) -> pl.DataFrame:
    """Acknowledge an incident by its id, and return its row. `accept` also makes its level that series' normal."""
    from scorewatch.job import incidents

    return incidents.ack(load(config, **settings), incident, accept)


def backtest(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> pl.DataFrame:
    """The alerts that these settings would have raised on the stored history. Writes nothing."""
    from scorewatch.job import backtest

    return backtest.backtest(load(config, **settings), selection(first, last, models))


def compare(
    a: str, b: str, config: ConfigSource = None, *, first: Date = None, last: Date = None, **settings: Any
) -> pl.DataFrame:
    """Model `a` minus model `b` on the rows that both scored, with paired intervals and tests."""
    from scorewatch.job import compare

    return compare.compare(load(config, **settings), a, b, selection(first, last, None))


def check(config: ConfigSource = None, *, models: Models = None, **settings: Any) -> pl.DataFrame:
    """A verdict for each gate, model and group; see its `passed` column."""
    from scorewatch.job import check

    return check.check(load(config, **settings), selection(None, None, models))


def explain(
    model: str,
    date: dt.date | str,
    config: ConfigSource = None,
    *,
    metric: str | None = None,
    by: Sequence[str] | None = None,
    **settings: Any,
) -> pl.DataFrame:
    """The parts of a metric's change from its baseline, largest first. `by` limits which slices may explain it."""
    from scorewatch.job.state import require_models
    from scorewatch.monitor import explain
    from scorewatch.results.store import Store

    loaded = load(config, **settings)
    file_set, day = Store.existing(loaded.output).file_set, _date(date)
    require_models(Selection(models=[model]), {file.model for file in file_set.files if file.model})
    assert day
    return explain.explain(
        file_set.of(model), model, loaded.of(model), day, metric, [by] if isinstance(by, str) else by or ()
    )


def prune(
    config: ConfigSource = None,
    *,
    first: Date = None,
    last: Date = None,
    models: Models = None,
    deleted_labels: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> pl.DataFrame:
    """Remove the chosen models and dates from the store, and list them."""
    from scorewatch.job import prune

    chosen = selection(first, last, models) if first or last or models else None
    if not (chosen or deleted_labels):
        raise UsageError("Say what to remove: --model, --from, --to or --deleted-labels.")
    return prune.prune(load(config, **settings), chosen, deleted_labels, dry_run)


def report_html(
    config: ConfigSource = None, *, first: Date = None, last: Date = None, models: Models = None, **settings: Any
) -> str:
    """The report, as one page that needs no other file."""
    from scorewatch.report.page import render

    return render(load(config, **settings), selection(first, last, models))


def selection(first: Date, last: Date, models: Models) -> Selection:
    """The models and dates that some arguments choose."""
    chosen = Selection(_date(first), _date(last), [models] if isinstance(models, str) else list(models or ()))
    if chosen.first and chosen.last and chosen.first > chosen.last:
        raise UsageError(f"The range starts on {chosen.first}, after it ends on {chosen.last}.")
    return chosen


def _date(given: Date) -> dt.date | None:
    try:
        date = dt.date.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"{given!r} is not a date. Write it as YYYY-MM-DD.") from None
    return date.date() if isinstance(date, dt.datetime) else date
