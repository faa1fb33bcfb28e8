"""Judge the configured gates on each model's latest date with mature labels."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from scorewatch.config.settings import LABEL_TABLE_PATIENCE_DAYS, Config, Gate
from scorewatch.errors import UsageError, suggestion
from scorewatch.inputs.groups import slice_name
from scorewatch.monitor.history import History
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, TABLES

VERDICT = pl.Schema(
    {
        **{name: TABLES["metrics"].schema[name] for name in ("model", "date", *GROUP)},
        **dict.fromkeys(["metric", "versus"], pl.String()),
        **dict.fromkeys(["value", "min", "max"], pl.Float64()),
        "passed": pl.Boolean(),
        "note": pl.String(),
    }
)


def check(file_set: FileSet, config: Config, only: Sequence[str] = ()) -> pl.DataFrame:
    """One row of `VERDICT` for each gate, model and group. `only` limits the models."""
    if not config.gates:
        raise UsageError('There are no gates. Add one to the config:\n[[gates]]\nmetric = "roc_auc"\nmin = 0.75')
    figures = [name for name, dtype in TABLES["metrics"].schema.items() if dtype.is_numeric()]
    for gate in config.gates:
        if gate.metric not in figures:
            raise UsageError(f"A gate names the unknown metric {gate.metric!r}{suggestion(gate.metric, figures)}.")
    partitions = file_set.read("partitions")
    stored = sorted(set(partitions["model"]))
    latest_date = max(partitions["date"], default=dt.date.min)
    retired = {model for model, settings in config.models.items() if settings.is_retired(latest_date)}
    mature = {model: _mature_dates(History(file_set.of(model), model, config.of(model))) for model in stored}

    def obstacle(models: list[str], date: dt.date | None) -> str | None:
        """Why an earlier date's figures must not pass for the present."""
        for model in models:
            if model not in stored:
                return (
                    f"no results are stored for the model {model!r}{suggestion(model, stored)}"
                    if model
                    else "no results are stored"
                )
        if date is None:
            return "no date has mature labels"
        later = partitions.filter(pl.col("model").is_in(models), pl.col("date") >= date)
        if (failed := later.filter(status="failed")).height:
            return f"the predictions of {failed['date'][-1]} could not be evaluated"
        latest = later.filter(model=models[0]).row(-1, named=True)
        if latest["n_invalid"] and latest["n_invalid"] == latest["n_rows"]:
            return f"every row of {latest['date']} is invalid"
        if (latest["date"] - date).days > (config.of(models[0]).labels.delay_days or 0) + LABEL_TABLE_PATIENCE_DAYS:
            return f"no later date has mature labels, up to {latest['date']}; if they are only slow, set delay_days"
        return None

    verdicts: list[dict[str, Any]] = []
    for gate in config.gates:
        models = [gate.model] if gate.model else [model for model in only or stored if model != gate.versus]
        for model in (model for model in models or [""] if not only or model in only):
            if retired & {model, gate.versus}:
                continue
            dates = mature.get(model, set()) & mature.get(gate.versus or model, set())
            date = max(dates, default=None)
            asked = {
                "model": model or None,
                "slice": _slice_of(gate),
                "metric": gate.metric,
                "versus": gate.versus,
                "min": gate.min,
                "max": gate.max,
            }
            why_not = obstacle([model, *filter(None, [gate.versus])], date)
            verdicts += (asked | verdict for verdict in _judged(gate, file_set, model, date, why_not))
    if not verdicts:
        raise UsageError(f"No gate applies to {', '.join(only) or 'a model that is not retired'}.")
    return pl.DataFrame(verdicts, schema=VERDICT)


def _mature_dates(history: History) -> set[dt.date]:
    if not history.dates:
        return set()
    mature = history.mature
    if not mature.any() and (delay := history.settings.labels.delay_days) is not None:
        # A history shorter than the delay can only be told mature by the clock.
        mature = history.covered & (history.ordinals <= dt.datetime.now(dt.UTC).toordinal() - delay)
    return {date for date, is_mature in zip(history.dates, mature) if is_mature}


def _slice_of(gate: Gate) -> str:
    return gate.slice if isinstance(gate.slice, str) else slice_name(gate.slice)


def _judged(
    gate: Gate, file_set: FileSet, model: str, date: dt.date | None, obstacle: str | None
) -> Iterator[dict[str, Any]]:
    chosen = None if gate.slice_value is None else str(gate.slice_value)
    failing = {"date": date, "slice_value": chosen or ("all" if gate.slice == "all" else None), "passed": False}
    if obstacle or date is None:
        yield failing | {"note": obstacle}
        return

    def groups(name: str) -> pl.DataFrame:
        rows = file_set.of(name).read("metrics", dates=[date], where=pl.col("slice") == _slice_of(gate))
        rows = rows if chosen is None else rows.filter(slice_value=chosen)
        return rows.filter(pl.col("n") >= gate.min_n).select(
            "slice_value", "note", value=pl.col(gate.metric).cast(pl.Float64)
        )

    rows = groups(model)
    if gate.versus:
        rows = rows.join(groups(gate.versus), on="slice_value", how="left", nulls_equal=True, maintain_order="left")
        rows = rows.with_columns(value=pl.col("value") - pl.col("value_right"))
    if not rows.height:
        yield failing | {
            "note": f"no such group has {gate.min_n} labelled rows" if gate.min_n else "no such group is stored"
        }
    for group, why, value in rows["slice_value", "note", "value"].iter_rows():
        passed = (
            value is not None and (gate.min is None or value >= gate.min) and (gate.max is None or value <= gate.max)
        )
        yield {
            "date": date,
            "slice_value": group,
            "value": value,
            "passed": passed,
            "note": why or "the metric is null" if value is None else None,
        }
