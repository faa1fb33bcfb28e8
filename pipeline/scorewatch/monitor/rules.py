"""The alert rules. Each turns stored figures into signals, which `incidents.judge` tests against their baseline.

A rule is a function from a `Panel` to `Signal`s. Listing it in `RULES` is all that it takes to raise its alerts.
"""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.monitor.drift import CATEGORY_SEPARATOR, FEWEST_ROWS, QUANTILES, TOP_CATEGORIES
from scorewatch.monitor.estimates import auc_variance
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.results.tables import SHARES

FEWEST_IN_CLASS = 10  # with fewer rows of a class, the errors of a slice are far from normal
Place = tuple[int, int, int]  # a date, a group and a point


class Signal(Struct, frozen=True):
    """One figure to judge, on a scale where its errors are about normal, and how to speak of it.

    Arrays are [date, group, point], with NaN where a group is not to be judged. Only drift has several points.
    """

    kind: str  # "performance" needs labels, and is judged against `Panel.labelled_baseline`; or "drift" or "data"
    metric: str
    subject: Callable[[Place], str]  # opens the message: "The positive rate"
    value: Array
    variance: Array  # of `value`, from sampling alone
    effect: float  # the smallest change in `value` that is worth an alert
    direction: int = 0  # -1 if only a fall matters, 1 if only a rise does
    natural: Callable[[float, Place], float] = lambda value, _: value  # from `value` back to the figure's own scale
    show: Callable[[float], str] = "{:.1%}".format
    usual: str = "a usual"  # comes before the expected figure in the message
    share_of_rule: float = 1  # of its rule's allowance of false alerts, where the rule has several signals
    follows: bool = False  # whether what is expected follows changes smaller than `effect`


class Panel:
    """The dates of one baseline period, by the groups that are large enough to judge. Group 0 is the whole."""

    def __init__(self, history: History, period: BaselinePeriod, shares: dict[str, pl.DataFrame]) -> None:
        self.history, self.period, self.shares = history, period, shares  # each feature's rows of `_shares`
        self.effects = history.settings.alerts.min_effect
        self.baseline = period.baseline - period.days[0]
        self.labelled_baseline = period.labelled_baseline - period.days[0]
        self.mature = history.mature[period.days][:, None, None]
        in_baseline = np.isin(history.day, period.baseline)
        rows = np.bincount(history.group, history.figure("n_rows") * in_baseline) / len(period.baseline)
        self.groups = np.flatnonzero((rows >= FEWEST_ROWS) | (np.arange(len(rows)) == 0))
        self.usual_rows = rows[self.groups]
        self.slicing = history.slicing[self.groups]
        self._column = np.full(history.groups.height, -1)
        self._column[self.groups] = np.arange(len(self.groups))

    def name_of(self, group: int) -> tuple[str, str | None]:
        return self.history.groups.row(self.groups[group])

    def grid(self, rows: Array, values: Array) -> Array:
        """[row, point] values of some rows of `metrics`, as [date, group, point]."""
        date, group = self.history.day[rows] - self.period.days[0], self._column[self.history.group[rows]]
        inside = (group >= 0) & (date >= 0) & (date < len(self.period.days))
        grid = np.full((len(self.period.days), len(self.groups), values.shape[1]), np.nan)
        grid[date[inside], group[inside]] = values[inside]
        return grid

    def figures(self, *names: str) -> list[Array]:
        """Each of these `history.FIGURES` as [date, group, 1], with NaN where it is undefined."""
        values = np.column_stack([self.history.figure(name) for name in names])
        return np.split(self.grid(np.arange(len(values)), values), len(names), axis=2)


def _ranking(panel: Panel) -> Iterator[Signal]:
    """ROC AUC has fallen."""
    size, rarest, auc, error = panel.figures("n_effective", "n_effective_rarest", "roc_auc", "roc_auc_se")
    # A small sample that ranks well by luck also understates its own error, so the usual AUC sets a floor.
    usual = np.minimum(_mean(auc[panel.labelled_baseline]), 1 - 1 / (2 + rarest))
    floor = auc_variance(usual, rarest, np.maximum(size - rarest, rarest))
    yield Signal(
        kind="performance",
        metric="roc_auc",
        subject=lambda _: "ROC AUC",
        value=np.where(rarest >= _fewest_in_class(panel) - 1e-9, auc, np.nan),
        variance=np.fmax(error**2, floor) + 1e-12,
        effect=panel.effects.roc_auc,
        direction=-1,
        show="{:.3f}".format,
    )


def _outcomes(panel: Panel) -> Iterator[Signal]:
    """The positive rate has moved away from the scores or, with several classes, accuracy has fallen."""
    history, days = panel.history, panel.period.days
    if any(history.kinds[day].several_classes for day in days[history.overall("n")[days] > 0]):
        size, accuracy = panel.figures("n_effective", "accuracy")
        yield Signal(
            kind="performance",
            metric="accuracy",
            subject=lambda _: "Accuracy",
            value=np.where(panel.mature & (size >= FEWEST_ROWS), accuracy, np.nan),
            variance=0.25 / size,
            effect=panel.effects.roc_auc,
            direction=-1,
        )
    else:
        yield _calibration(panel)


def _calibration(panel: Panel) -> Signal:
    size, rarest, rate, score = panel.figures("n_effective", "n_effective_rarest", "positive_rate", "mean_score")
    baseline, raw = panel.labelled_baseline, bool(panel.history.raw[panel.period.days[0]])
    score = np.clip(score, 1e-9, 1 - 1e-9)
    offset = np.zeros_like(score) if raw else np.log(score / (1 - score))
    # Judged by the rows that were due, so that a class that vanishes is noticed too.
    due, usual = size * _mean((rarest / size)[baseline]), _mean(rate[baseline])
    half_a_row = 0.5 * np.minimum(usual, 1 - usual) / due
    value = np.log((rate + half_a_row) / (1 - rate + half_a_row)) - offset
    return Signal(
        kind="performance",
        metric="positive_rate",
        subject=lambda _: "The positive rate",
        value=np.where(panel.mature & (due >= _fewest_in_class(panel)), value, np.nan),
        variance=2 / (rarest + due) + 1 / np.maximum(np.maximum(size - rarest, rarest), due),
        effect=panel.effects.calibration,
        natural=lambda value, at: 1 / (1 + np.exp(-value - offset[at])),
        show="{:.2%}".format,
        usual="a usual" if raw else "what its scores imply,",
    )


def _volume(panel: Panel) -> Iterator[Signal]:
    """The number of predictions has jumped or dropped."""
    history, (rows,) = panel.history, panel.figures("n_rows")
    # A group with no row had no predictions, unless its whole slicing was not computed on that date.
    present = np.zeros((len(history.dates), history.slicing.max() + 1, 1), bool)
    present[history.day, history.slicing[history.group]] = True
    count = np.where(present[panel.period.days][:, panel.slicing], np.nan_to_num(rows), np.nan) + 0.5
    yield Signal(
        kind="data",
        metric="n_rows",
        subject=lambda _: "The number of predictions",
        value=np.log(count),
        variance=2 / (count + _mean(count[panel.baseline])),
        effect=np.log(panel.effects.volume),
        natural=lambda value, _: max(np.exp(value) - 0.5, 0),
        show="{:,.0f}".format,
        follows=True,
    )


def _invalid_rows(panel: Panel) -> Iterator[Signal]:
    """The share of invalid rows has risen."""
    rows, invalid = panel.figures("n_rows", "n_invalid")
    usual = _mean((invalid / rows)[panel.baseline])[0, 0]
    yield Signal(
        kind="data",
        metric="n_invalid",
        subject=lambda _: "The share of invalid rows",
        value=_angle(invalid / rows),
        variance=0.25 / rows,
        effect=float(np.nan_to_num(_angle(usual + panel.effects.invalid) - _angle(usual))),
        direction=1,
        natural=_share,
    )


def _drift(panel: Panel) -> Iterator[Signal]:
    """The distribution of the score or of a feature has moved."""
    return (_feature_drift(panel, feature, shares) for feature, shares in panel.shares.items())


# The rules share `false_alert_rate` equally.
RULES = (_ranking, _outcomes, _volume, _invalid_rows, _drift)


def _feature_drift(panel: Panel, feature: str, shares: pl.DataFrame) -> Signal:
    rows, categories = shares["row"].to_numpy(), shares["categories"]
    grid = panel.grid(rows, shares[["size", *SHARES]].to_numpy())
    size, points = grid[..., :1], grid[..., 1:]
    numeric = not categories.count()
    if numeric:
        # Each quantile counts the rows beyond it, on its own side.
        points[..., :-1] = np.where(QUANTILES < 0.5, points[..., :-1], 1 - points[..., :-1])

    def subject(at: Place) -> str:
        _, group, point = at
        noun = "scores" if feature == "score" else f"{feature} values"
        if point == len(SHARES) - 1:
            return f"The share of rows with no {feature}"
        if numeric:
            level = round(QUANTILES[point] * 100)
            quantile = {2: "2nd percentile", 50: "median"}.get(level, f"{level}th percentile")
            return f"The share of {noun} {'below' if level < 50 else 'above'} the baseline's {quantile}"
        if point == TOP_CATEGORIES:
            return f"The share of {noun} that the baseline never had"
        names = categories.filter(panel.history.group[rows] == panel.groups[group]).drop_nulls()[0]
        return f"The share of rows with {feature} = {names.split(CATEGORY_SEPARATOR)[point]}"

    return Signal(
        kind="drift",
        metric=feature,
        subject=subject,
        value=np.where(size >= FEWEST_ROWS, _angle(points), np.nan),
        variance=np.broadcast_to(0.25 / size, points.shape),
        effect=panel.effects.drift,
        natural=_share,
        share_of_rule=1 / len(panel.shares),
    )


def _fewest_in_class(panel: Panel) -> Array:
    """[group, 1]. The whole is judged even on very few, which the seven-date window then adds up."""
    return np.where(panel.groups > 0, FEWEST_IN_CLASS, 2)[:, None]


def _mean(values: Array) -> Array:
    mean: Array = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return mean


def _angle(share: Array) -> Array:
    """The arcsine root: on this scale a share of n rows has variance 1/(4n), however rare it is."""
    angle: Array = np.arcsin(np.sqrt(np.clip(share, 0, 1)))
    return angle


def _share(angle: float, _: Place) -> float:
    return float(np.sin(angle) ** 2)
