"""Split a metric's change from its baseline into the mix of slices and the change within them. The parts add up."""

import datetime as dt
from collections.abc import Sequence

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.errors import ScorewatchError, UsageError, suggestion
from scorewatch.metrics.catalogue import FORMULAS
from scorewatch.monitor.history import History
from scorewatch.monitor.score_grid import ScoreGrid
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP

# Each is a mean over some of the rows: this is their weight.
MEANS = {
    **dict.fromkeys(["accuracy", "positive_rate"], "weight"),
    **dict.fromkeys(["log_loss", "brier", "mean_score"], "scored_weight"),
    **{"precision": "tp + fp", "recall": "tp + fn", "specificity": "tn + fp", "fpr": "tn + fp", "npv": "tn + fn"},
    "f1": "2 * tp + fp + fn",
}
EXPLAINABLE = ["roc_auc", *MEANS]


def explain(
    file_set: FileSet,
    model: str,
    settings: Settings,
    date: dt.date,
    metric: str | None = None,
    slices: Sequence[str] = (),
) -> pl.DataFrame:
    """Each group's part in the metric's change on `date`, largest first.

    The groups are those of whichever of `slices` (or of all stored) concentrates the change most in one group.
    """
    history = History(file_set, model, settings)
    if date not in history.dates:
        raise UsageError(f"{model} has no results for {date}. `scorewatch status` shows what is stored.")
    day = history.dates.index(date)
    several_classes = history.kinds[day].several_classes
    if not metric:
        unranked = history.kinds[day].logged and np.isnan(history.overall("roc_auc")[day])
        metric = "accuracy" if several_classes else "f1" if unranked else "roc_auc"
    if several_classes and metric not in ("accuracy", "log_loss", "brier"):
        raise UsageError(
            f"{model} has several classes, and a mean over classes cannot be split. Use accuracy, log_loss or brier."
        )
    if metric not in EXPLAINABLE:
        raise UsageError(
            f"Cannot explain {metric!r}{suggestion(metric, EXPLAINABLE)}. Choose from: {', '.join(EXPLAINABLE)}."
        )
    baseline = next(period.labelled_baseline for period in history.periods if day in period.days)
    reference = [history.dates[other] for other in baseline if other < day or day < baseline[0]]
    if not reference:
        raise ScorewatchError(f"{model} has no labelled baseline date before {date} to compare it with.")
    if metric in FORMULAS.keys() - {"positive_rate"}:
        _require_one_rule(history, [*baseline, day], metric)
    rows = file_set.read("score_counts" if metric == "roc_auc" else "metrics", dates=[*reference, date])
    if metric == "roc_auc":
        rows = _in_shared_bins(rows, bool(history.raw[day]))
    else:  # releases before 0.4.0 stored none, as every row had a score
        rows = rows.with_columns(pl.col("scored_weight").fill_null(pl.col("weight")))
    rows = rows.with_columns(after=pl.col("date") == date)
    # A slicing can only explain the change if every date that is compared has it.
    days = rows.group_by("slice").agg(pl.col("date").n_unique())
    usable = sorted(days.filter(pl.col("date") == len(reference) + 1)["slice"])
    for name in set(slices) - set(usable) if usable else ():
        raise UsageError(f"The slice {name!r} is not stored for all these dates. Choose from: {', '.join(usable)}.")
    candidates = slices or [name for name in usable if name != "all"] or usable
    splits = [split for name in candidates if usable and (split := _split(rows.filter(slice=name), metric)) is not None]
    if not splits:
        raise ScorewatchError(
            f"{metric} is undefined for {model} on {date} or on its baseline, so there is no change to explain."
        )
    best = max(splits, key=_concentration)
    return best.select(
        pl.lit(model).alias("model"), pl.lit(date).alias("date"), pl.lit(metric).alias("metric"), pl.all()
    )


def _require_one_rule(history: History, days: list[int], metric: str) -> None:
    """Counts are comparable only if the predicted class was found in one way on all the days."""
    if len({history.kinds[day].logged for day in days}) > 1:
        change = f"Only some dates of {history.model} were judged by its logged decision"
    elif np.ptp(history.overall("threshold")[days]) > 0:
        change = f"The threshold of {history.model} has changed since its baseline"
    else:
        return
    raise ScorewatchError(f"{change}, so {metric} is not comparable.")


def _in_shared_bins(counts: pl.DataFrame, raw: bool) -> pl.DataFrame:
    """No finer than every date can tell, so that a change of bins does not pass for a change of AUC."""
    wholes = counts.filter(slice="all").with_columns(weight=pl.col("positives") + pl.col("negatives"))
    return ScoreGrid.fitted(wholes, raw).renumbered(counts, ["positives", "negatives"])


def _concentration(parts: pl.DataFrame) -> float:
    """How far one part exceeds what an even change would give its group."""
    even = pl.col("change") * pl.col("share_after") * (pl.col("part") == "within")
    return float(parts.select((pl.col("contribution") - even).abs().max()).item())


def _split(rows: pl.DataFrame, metric: str) -> pl.DataFrame | None:
    keys = rows.select(GROUP).unique().sort(GROUP)
    rows = rows.join(keys.with_row_index("group"), on=GROUP, nulls_equal=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares, values, whole, mix, within = (_auc_parts if metric == "roc_auc" else _mean_parts)(
            rows, keys.height, metric
        )
    if np.isnan(whole).any():
        return None
    context = {"share_before": shares[0], "share_after": shares[1], "value_before": values[0], "value_after": values[1]}
    groups = keys.hstack(pl.DataFrame(context, nan_to_null=True))
    parts = pl.concat(
        groups.select(*GROUP, pl.lit(name).alias("part"), pl.Series("contribution", values, nan_to_null=True), *context)
        for name, values in (("within", within), ("mix", mix))
    )
    overall = {"before": float(whole[0]), "after": float(whole[1]), "change": float(whole[1] - whole[0])}
    return parts.with_columns(**overall).sort(pl.col("contribution").abs(), descending=True, maintain_order=True)


def _totals(rows: pl.DataFrame, values: pl.Expr, groups: int, column: Array | int = 0, width: int = 1) -> Array:
    """[before or after, group, column]"""
    place = (rows["after"].to_numpy() * groups + rows["group"].to_numpy().astype(np.int64)) * width + column
    return np.bincount(place, rows.select(values.fill_null(0)).to_series().to_numpy(), 2 * groups * width).reshape(
        2, groups, width
    )


def _mean_parts(rows: pl.DataFrame, groups: int, metric: str) -> tuple[Array, ...]:
    """Kitagawa's split: each factor's change, at the mean of the other's two values."""
    weight = pl.sql_expr(MEANS[metric]) * pl.col(metric).is_not_null()
    weights, sums = (_totals(rows, values, groups)[..., 0] for values in (weight, weight * pl.col(metric)))
    shares, values = weights / weights.sum(axis=1, keepdims=True), sums / weights
    whole = sums.sum(axis=1) / weights.sum(axis=1)
    filled = np.nan_to_num(np.where(np.isnan(values), values[::-1], values))  # a group that came or went is all mix
    mix = (shares[1] - shares[0]) * (filled.mean(axis=0) - whole.mean())
    return shares, values, whole, mix, shares.mean(axis=0) * (filled[1] - filled[0])


def _auc_parts(rows: pl.DataFrame, groups: int, _: str) -> tuple[Array, ...]:
    """AUC is no mean over groups, so the split passes through a day with the new mix and the old groups."""
    bins, column = np.unique(rows["bin"].to_numpy(), return_inverse=True)
    before, after = np.stack(
        [_totals(rows, pl.col(name), groups, column, len(bins)) for name in ("negatives", "positives")], axis=1
    )
    sizes = np.stack([before, after]).sum(axis=(1, 3))
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    between = np.where(sizes[0][:, None] > 0, before * (sizes[1] / sizes[0])[:, None], after)
    if not between.sum(axis=(1, 2)).all():
        between = before
    values = np.stack([_auc(before), _auc(after)])
    whole = np.array([_auc(state.sum(axis=1)) for state in (before, after)])
    return shares, values, whole, _contributions(before, between), _contributions(between, after)


def _placements(counts: Array) -> Array:
    """[class, ..., bin]: the share of the other class that a row in each bin is rightly ordered against."""
    shares = counts / counts.sum(axis=-1, keepdims=True)
    below = shares.cumsum(axis=-1) - shares / 2
    return np.stack([1 - below[1], below[0]])


def _auc(counts: Array) -> Array:
    auc: Array = (counts[1] * _placements(counts)[1]).sum(axis=-1) / counts[1].sum(axis=-1)
    return auc


def _contributions(start: Array, end: Array) -> Array:
    """AUC is bilinear in the two classes' distributions, so each one's change, at the other's midpoint, is exact."""
    states = [state / state.sum(axis=(1, 2), keepdims=True) for state in (start, end)]
    middle = (states[0] + states[1]).sum(axis=1)
    gain = _placements(middle) - _auc(middle)
    contributions: Array = ((states[1] - states[0]) * gain[:, None]).sum(axis=(0, 2))
    return contributions
