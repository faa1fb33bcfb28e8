"""What the page is told of one model: aggregates only, cut to an allowance."""

import contextlib
import datetime as dt
from typing import Any

import polars as pl
from msgspec import Struct

from scorewatch.config.settings import Settings
from scorewatch.errors import ScorewatchError
from scorewatch.job.plan import Selection
from scorewatch.monitor.explain import EXPLAINABLE, explain
from scorewatch.monitor.history import History
from scorewatch.monitor.tracking import stored_incidents, with_severities
from scorewatch.report import counts
from scorewatch.results.files import FileSet
from scorewatch.results.tables import ESTIMATED, GROUP

WITH_INTERVALS = [
    f"{name}{end}" for name in ("roc_auc", "precision", "recall", "accuracy") for end in ("", "_low", "_high")
]
FIGURES = [*WITH_INTERVALS, "f1", "average_precision", "log_loss", "brier", "ece", "positive_rate", "label_coverage"]
TREND_DATES, LISTED_INCIDENTS, EXPLAINED_INCIDENTS, EXPLAINED_PARTS = 60, 50, 6, 6
COVERAGE_DATES = 28


class Allowance(Struct, frozen=True):
    """How much of the page one model may fill."""

    rows: int  # of `metrics`
    counts: int  # of score bins or confusion cells


def columns(frame: pl.DataFrame) -> dict[str, list[Any]]:
    """A frame as the page's scripts take it: a list for each column, rounded to what is shown."""
    return frame.with_columns(pl.col(pl.Float64).round(4)).to_dict(as_series=False)


class ModelContent:
    """One model's part of the page. Shown groups and dates are numbered, as `group` and `day`."""

    def __init__(
        self, file_set: FileSet, model: str, settings: Settings, selection: Selection, allowance: Allowance
    ) -> None:
        self.file_set, self.model, self.settings, self.allowance = file_set, model, settings, allowance
        self.history = history = History(file_set, model, settings)
        self.left_out: list[str] = []
        first, last = selection.first or dt.date.min, selection.last or dt.date.max
        chosen = [day for day, date in enumerate(history.dates) if first <= date <= last]
        # Counts on two scales do not add up, so only the latest scale is shown.
        shown = [day for day in chosen if history.raw[day] == history.raw[chosen[-1]]][-max(allowance.rows, 30) :]
        self._days = shown
        self.dates = [history.dates[day] for day in shown]
        self.mature = [bool(history.mature[day]) for day in shown]
        if len(shown) < len(chosen):
            self.left_out.append(f"{len(chosen) - len(shown):,} earlier dates")
        # Notices are never sent, so they mark no chart and need no attention.
        alerts = with_severities(file_set.read("alerts").filter(selection.condition()))
        self.alerts = alerts.filter(pl.col("severity") != "notice")
        last_dates = alerts.group_by("incident").agg(pl.max("date"))
        incidents = stored_incidents(file_set).join(last_dates, on="incident", maintain_order="left")
        needs_attention = pl.col("ended").is_null() & ~pl.col("acknowledged") & (pl.col("severity") != "notice")
        incidents = incidents.with_columns(open=needs_attention & (not settings.is_retired()))
        open_first = incidents.sort(
            "open", pl.col("severity") != "notice", "date", descending=True, maintain_order=True
        )
        self.incidents = open_first.head(LISTED_INCIDENTS).to_dicts()
        metrics = file_set.read("metrics", dates=self.dates)
        self.groups = self._groups(metrics)
        self.metrics = self._numbered(metrics)
        self.logged = any(history.kinds[day].logged for day in shown)
        unscored = metrics["n_unscored"].fill_null(0)
        self.scored = not self.logged or bool((metrics["n"] + metrics["n_unlabelled"] > unscored).any())

    def _groups(self, metrics: pl.DataFrame) -> pl.DataFrame:
        """The whole partition first, then groups with alerts, then the largest."""
        sizes = metrics.group_by(GROUP).agg(pl.sum("n_rows"))
        alerted = self.alerts.select(*GROUP, alerted=True).unique()
        ranked = sizes.join(alerted, on=GROUP, how="left", nulls_equal=True).sort(
            pl.col("slice") != "all", pl.col("alerted").is_null(), -pl.col("n_rows"), *GROUP
        )
        room = max(self.allowance.rows // max(len(self.dates), 1), 1)
        if ranked.height > room:
            self.left_out.append(f"the {ranked.height - room:,} smallest slices")
        return ranked.head(room).select(GROUP).with_row_index("group")

    def _numbered(self, frame: pl.DataFrame) -> pl.DataFrame:
        days = pl.DataFrame({"date": self.dates}, schema={"date": pl.Date}).with_row_index("day")
        return frame.join(self.groups, on=GROUP, nulls_equal=True).join(days, on="date").sort("group", "day")

    def _cells(self, table: str, columns: list[str]) -> pl.DataFrame:
        """A long table's rows for what is shown, with `group` and `day`."""
        rows = self.history.metrics.select("date", pl.col(GROUP).cast(pl.String)).with_row_index("row")
        places = self._numbered(rows).select(pl.col("row").cast(pl.Int32), pl.col("group", "day").cast(pl.Int64))
        # This keeps the values that are not shown out of memory. The join drops those that another slice shares.
        shown = pl.col("slice_value").is_in(self.groups["slice_value"].implode(), nulls_equal=True)
        cells = self.history.read(table, columns, self._days, shown)
        return cells.join(places, on="row", maintain_order="left").drop("row")

    def summary(self) -> dict[str, Any]:
        """What the list of models shows."""
        whole = self.metrics.filter(group=0)
        judged = whole.filter(pl.Series(self.mature, dtype=pl.Boolean))
        latest = (judged if judged.height else whole).tail(1).select("date", "n", "note", *FIGURES)
        headline = "roc_auc" if self.scored else "f1"
        return {
            "name": self.model,
            "headline": headline,
            "retired": self.settings.is_retired(),
            "last_date": self.dates[-1] if self.dates else None,
            "coverage": whole.tail(COVERAGE_DATES).select(pl.sum("n") / (pl.sum("n") + pl.sum("n_unlabelled"))).item(),
            "latest": {name: values[0] if values else None for name, values in columns(latest).items()},
            "trend": columns(judged.tail(TREND_DATES).select(headline))[headline],
            "open": [{"kind": one["kind"], "message": one["message"]} for one in self.incidents if one["open"]],
        }

    def detail(self) -> dict[str, Any]:
        """What the model's own view shows."""
        if not self.dates:
            return {"dates": [], "groups": [], "incidents": self._incidents(), "left_out": []}
        bounds = [f"{name}{end}" for name in ESTIMATED for end in ("", "_low", "_high")]
        waiting = [date for date, mature in zip(self.dates, self.mature) if not mature]
        estimates = self._numbered(self.file_set.read("estimates", dates=waiting)).select("group", "day", *bounds)
        drift = self._numbered(
            self.file_set.read(
                "drift", ["date", *GROUP, "feature", "psi"], self.dates, pl.col("reference") == "baseline"
            )
        )
        if drift.height > 3 * self.allowance.rows:
            drift = drift.filter(group=0)
            self.left_out.append("drift within slices")
        pooled, left_out = self._counts()
        return {
            "dates": self.dates,
            "mature": self.mature,
            "groups": self.groups.select(GROUP).rows(),
            "rows": columns(self.metrics.select("group", "day", "n", "n_rows", "note", *FIGURES)),
            "estimates": columns(estimates),
            "drift": {
                str(name): columns(part["group", "day", "psi"])
                for (name,), part in sorted(drift.partition_by("feature", as_dict=True).items())
            },
            "alerts": columns(self._numbered(self.alerts).select("group", "day", "kind", "metric", "message")),
            "incidents": self._incidents(),
            "raw": self.metrics["score_type"][0] == "raw",
            "logged": self.logged,
            "scored": self.scored,
            **pooled,
            "left_out": self.left_out + left_out,
        }

    def _counts(self) -> tuple[dict[str, Any], list[str]]:
        """Score bins where two classes have scores, and confusion cells where no threshold gives the matrix."""
        two_classes = not all(self.history.kinds[day].several_classes for day in self._days)
        builders = {}
        if two_classes and self.scored:
            builders["scores"] = counts.of_scores
        if self.logged or not two_classes:
            builders["classes"] = counts.of_classes
        pooled, left_out = {}, []
        for name, build in builders.items():
            pooled[name], cut = build(self.file_set, self._cells, self.metrics, self.allowance.counts // len(builders))
            left_out += cut
        return pooled, list(dict.fromkeys(left_out))

    def _incidents(self) -> list[dict[str, Any]]:
        explainable = [one for one in self.incidents if one["kind"] == "performance" and one["metric"] in EXPLAINABLE]
        mature_dates = [date for date, mature in zip(self.dates, self.mature) if mature]
        for incident in explainable[:EXPLAINED_INCIDENTS]:
            with contextlib.suppress(ScorewatchError):
                by = [] if incident["slice"] == "all" else [incident["slice"]]
                during = [date for date in mature_dates if incident["since"] <= date <= incident["date"]]
                date = max(during, default=incident["date"])
                parts = explain(self.file_set, self.model, self.settings, date, incident["metric"], by)
                incident["parts"] = parts.head(EXPLAINED_PARTS).to_dicts()
                incident["rest"] = parts["contribution"][EXPLAINED_PARTS:].sum()
        return self.incidents
