"""What is watched: each family of series on a scale where its errors are about normal, and how to speak of it."""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct

from scorewatch.monitor.drift import CATEGORY_SEPARATOR, LEVELS, WATCHED_ROWS
from scorewatch.monitor.estimates import auc_variance
from scorewatch.monitor.history import Era, History
from scorewatch.results.tables import SHARES
from scorewatch.rows import Array
from scorewatch.sheets import Sheet, numbers, text

FAMILIES = 5  # ranking, calibration, drift, volume and invalid rows share the false-alert budget
FEWEST_IN_CLASS = 10
Place = tuple[int, int, int]  # a date, a group and a point


def _percent(value: float) -> str:
    return f"{value:.1%}"


class Family(Struct, frozen=True):
    """Arrays are [date, group, point]; group 0 is the whole partition. Only drift has several points."""

    kind: str
    metric: str
    subject: Callable[[Place], str]
    value: Array
    variance: Array
    baseline: Array
    effect: float
    direction: int = 0  # -1 if only a fall matters
    natural: Callable[[float, Place], float] = lambda value, _: value
    show: Callable[[float], str] = _percent
    usual: str = "a usual"
    budget: float = 1 / FAMILIES
    follows: bool = False


class Watched:
    """The groups of an era that are large enough to judge, with their figures as [date, group, 1]."""

    def __init__(self, history: History, era: Era) -> None:
        self.history, self.era = history, era
        in_baseline = np.isin(history.day, era.baseline)
        rows = np.bincount(history.group, history.figure("n_rows") * in_baseline) / len(era.baseline)
        self.groups = np.flatnonzero((rows >= WATCHED_ROWS) | (np.arange(len(rows)) == 0))
        self.usual_rows = rows[self.groups]
        self.slicing = history.slicing.codes[self.groups]
        self._column = np.full(len(history.slicing), -1)
        self._column[self.groups] = np.arange(len(self.groups))

    def name_of(self, group: int) -> tuple[str, str | None]:
        return self.history.name_of(self.groups[group])

    def grid(self, rows: Array, values: Array) -> Array:
        date, group = self.history.day[rows] - self.era.days[0], self._column[self.history.group[rows]]
        inside = (group >= 0) & (date >= 0) & (date < len(self.era.days))
        grid = np.full((len(self.era.days), len(self.groups), values.shape[1]), np.nan)
        grid[date[inside], group[inside]] = values[inside]
        return grid

    def figures(self, *names: str) -> list[Array]:
        values = np.column_stack([self.history.figure(name) for name in names])
        return np.split(self.grid(np.arange(len(values)), values), len(names), axis=2)


def families(watched: Watched, shares: dict[str, Sheet]) -> Iterator[Family]:
    """`shares` are each feature's rows of `_shares`."""
    if len(watched.era.labelled_baseline):
        yield from _performance(watched)
    yield from _data(watched)
    for feature in sorted(shares):
        yield _drift(watched, feature, shares[feature], 1 / FAMILIES / len(shares))


def _performance(watched: Watched) -> Iterator[Family]:
    history, era = watched.history, watched.era
    effects, baseline = history.settings.alerts.min_effect, era.labelled_baseline - era.days[0]
    size, rarest, rate, score, auc, error, accuracy = watched.figures(
        "n_effective", "n_effective_rarest", "positive_rate", "mean_score", "roc_auc", "roc_auc_se", "accuracy"
    )
    mature = history.mature[era.days][:, None, None]
    several_classes = np.isnan(rate) & ~np.isnan(accuracy)
    others = np.maximum(size - rarest, rarest)
    # The whole is judged even on very few, which the seven-date window then adds up.
    fewest = np.where(np.arange(size.shape[1]) > 0, FEWEST_IN_CLASS, 2)[:, None]
    enough = rarest >= fewest - 1e-9
    # A small sample that ranks well by luck also understates its own error, so the usual AUC sets a floor.
    floor = auc_variance(np.minimum(_mean(auc[baseline]), 1 - 1 / (2 + rarest)), rarest, others)
    yield Family(
        "performance",
        "roc_auc",
        lambda _: "ROC AUC",
        np.where(enough, auc, np.nan),
        np.fmax(error**2, floor) + 1e-12,
        baseline,
        effects.roc_auc,
        -1,
        show="{:.3f}".format,
    )
    if several_classes.any():
        value = np.where(mature & (size >= WATCHED_ROWS), accuracy, np.nan)
        yield Family("performance", "accuracy", lambda _: "Accuracy", value, 0.25 / size, baseline, effects.roc_auc, -1)
        return
    raw = bool(history.raw[era.days[0]])
    offset = np.zeros_like(score) if raw else _logit(np.clip(score, 1e-9, 1 - 1e-9))
    # Judged by the rows that were due, so that a class that vanishes is noticed too.
    due, usual = size * _mean((rarest / size)[baseline]), _mean(rate[baseline])
    half_a_row = 0.5 * np.minimum(usual, 1 - usual) / due
    value = np.log((rate + half_a_row) / (1 - rate + half_a_row)) - offset
    variance = 2 / (rarest + due) + 1 / np.maximum(others, due)
    yield Family(
        "performance",
        "positive_rate",
        lambda _: "The positive rate",
        np.where(mature & (due >= fewest), value, np.nan),
        variance,
        baseline,
        effects.calibration,
        natural=lambda value, at: 1 / (1 + np.exp(-value - offset[at])),
        show="{:.2%}".format,
        usual="a usual" if raw else "what its scores imply,",
    )


def _data(watched: Watched) -> Iterator[Family]:
    effects, baseline = watched.history.settings.alerts.min_effect, watched.era.baseline - watched.era.days[0]
    rows, invalid = watched.figures("n_rows", "n_invalid")
    # A group with no row had no predictions, unless its whole slicing was not computed on that date.
    history = watched.history
    slicing = history.slicing.codes
    present = np.zeros((len(history.dates), slicing.max() + 1, 1), bool)
    present[history.day, slicing[history.group]] = True
    computed = present[watched.era.days][:, watched.slicing]
    count = np.where(computed, np.nan_to_num(rows), np.nan) + 0.5
    yield Family(
        "data",
        "n_rows",
        lambda _: "The number of predictions",
        np.log(count),
        2 / (count + _mean(count[baseline])),
        baseline,
        np.log(effects.volume),
        natural=lambda value, _: max(np.exp(value) - 0.5, 0),
        show="{:,.0f}".format,
        follows=True,
    )
    usual = _mean((invalid / rows)[baseline])
    effect = float(np.nan_to_num(_angle(usual[0, 0] + effects.invalid) - _angle(usual[0, 0])))
    yield Family(
        "data",
        "n_invalid",
        lambda _: "The share of invalid rows",
        _angle(invalid / rows),
        0.25 / rows,
        baseline,
        effect,
        1,
        _share,
    )


def _drift(watched: Watched, feature: str, shares: Sheet, budget: float) -> Family:
    rows, categories = numbers(shares, "row"), text(shares, "categories")
    grid = watched.grid(rows, np.column_stack([numbers(shares, name) for name in ("size", *SHARES)]))
    size, points = grid[..., :1], grid[..., 1:]
    # Each landmark counts the rows beyond it, on its own side.
    numeric = not categories.mapped([names is not None for names in categories.values], np.bool_).any()
    if numeric:
        points[..., :-1] = np.where(LEVELS < 0.5, points[..., :-1], 1 - points[..., :-1])

    def subject(at: Place) -> str:
        noun = "scores" if feature == "score" else f"{feature} values"
        if at[2] == len(SHARES) - 1:
            return f"The share of rows with no {feature}"
        if numeric:
            level = round(LEVELS[at[2]] * 100)
            landmark = "median" if level == 50 else f"{level}{'nd' if level == 2 else 'th'} percentile"
            return f"The share of {noun} {'below' if level < 50 else 'above'} the baseline's {landmark}"
        if at[2] == len(SHARES) - 2:
            return f"The share of {noun} that the baseline never had"
        own = categories.take(np.flatnonzero(watched.history.group[rows] == watched.groups[at[1]]))
        names = next(names for names in own.tolist() if names is not None)
        return f"The share of rows with {feature} = {names.split(CATEGORY_SEPARATOR)[at[2]]}"

    value = np.where(size >= WATCHED_ROWS, _angle(points), np.nan)
    variance = np.broadcast_to(0.25 / size, value.shape)
    baseline = watched.era.baseline - watched.era.days[0]
    effect = watched.history.settings.alerts.min_effect.drift
    return Family("drift", feature, subject, value, variance, baseline, effect, natural=_share, budget=budget)


def _mean(values: Array) -> Array:
    mean: Array = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return mean


def _logit(share: Array) -> Array:
    logit: Array = np.log(share / (1 - share))
    return logit


def _angle(share: Array) -> Array:
    """The arcsine root: on this scale a share of n rows has variance 1/(4n), however rare it is."""
    angle: Array = np.arcsin(np.sqrt(np.clip(share, 0, 1)))
    return angle


def _share(angle: float, _: Place) -> float:
    return float(np.sin(angle) ** 2)
