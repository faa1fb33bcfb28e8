"""The alert rules. Each turns stored figures into signals, which judge themselves against their own past.

A rule is a function from a `Panel` to signals. Listing it in `RULES` is all that it takes to raise its alerts.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from scorewatch.arrays import Array
from scorewatch.config.settings import TaskKind
from scorewatch.monitor.breaks import Shape
from scorewatch.monitor.constant import ConstantScores
from scorewatch.monitor.estimates import auc_variance
from scorewatch.monitor.levels import Level, angle, share_of
from scorewatch.monitor.panel import FEWEST_ROWS, WEEK, Panel
from scorewatch.monitor.shapes import feature_signals
from scorewatch.monitor.wandering import Wandering

FEWEST_IN_CLASS = 10  # with fewer rows of a class, the errors of a slice are far from normal


Signal = Level | Shape | Wandering | ConstantScores


def constant(panel: Panel) -> Iterator[ConstantScores]:
    """Every row has the same score."""
    yield ConstantScores(panel.constant_scores)


def ranking(panel: Panel) -> Iterator[Level]:
    """ROC AUC has fallen, or is no better than chance."""
    size, rarest, auc, error = panel.figures("n_effective", "n_effective_rarest", "roc_auc", "roc_auc_se")
    # A small sample that ranks well by luck also understates its own error, so the usual AUC sets a floor.
    usual = np.minimum(_mean_so_far(auc), 1 - 1 / (2 + rarest))
    floor = auc_variance(usual, rarest, np.maximum(size - rarest, rarest))
    yield Level(
        kind="performance",
        metric="roc_auc",
        subject="ROC AUC",
        value=np.where((rarest >= _fewest_in_class(panel) - 1e-9) & panel.unexplained("roc_auc"), auc, np.nan),
        variance=np.fmax(error**2, floor) + 1e-12,
        effect=panel.effects.roc_auc,
        direction=-1,
        show="{:.3f}".format,
        explains=("accuracy", "balanced_accuracy"),
        is_auc=True,
    )


def outcomes(panel: Panel) -> Iterator[Level]:
    """The positive rate has moved away from the scores or, with several classes, accuracy has fallen."""
    history = panel.history
    if any(history.kinds[day].several_classes for day in panel.days[history.overall("n")[panel.days] > 0]):
        size, accuracy = panel.figures("n_effective", "accuracy")
        yield Level(
            kind="performance",
            metric="accuracy",
            subject="accuracy",
            value=np.where(panel.mature & (size >= FEWEST_ROWS) & panel.unexplained("accuracy"), accuracy, np.nan),
            variance=0.25 / size,
            effect=panel.effects.roc_auc,
            direction=-1,
        )
    else:
        yield _calibration(panel)
        yield from _decisions(panel)


def _decisions(panel: Panel) -> Iterator[Level]:
    """The logged decisions of a two-class model have got worse, as they can while its scores are fine.

    Plain accuracy would be blind where one class is rare, so this watches balanced accuracy.
    """
    logged = np.array([panel.history.kinds[day] is TaskKind.BINARY_LOGGED for day in panel.days])
    if not logged.any():
        return
    size, rarest, rate = panel.figures("n_effective", "n_effective_rarest", "positive_rate")
    balanced, recall = panel.figures("balanced_accuracy", "recall")
    commonest = np.maximum(size - rarest, rarest)
    positives, negatives = np.where(rate < 0.5, rarest, commonest), np.where(rate < 0.5, commonest, rarest)
    variance = np.zeros_like(size)
    for share, rows in ((recall, positives), (2 * balanced - recall, negatives)):
        usual = (_mean_so_far(share) * rows + 1) / (rows + 2)  # Laplace's rule keeps a perfect record from certainty
        variance += usual * (1 - usual) / rows / 4
    judged = logged[:, None] & (rarest >= _fewest_in_class(panel) - 1e-9) & panel.unexplained("balanced_accuracy")
    yield Level(
        kind="performance",
        metric="balanced_accuracy",
        subject="the balanced accuracy of its decisions",
        value=np.where(judged, balanced, np.nan),
        variance=variance,
        effect=panel.effects.roc_auc,
        direction=-1,
    )


def _calibration(panel: Panel) -> Level:
    size, rarest, rate, score = panel.figures("n_effective", "n_effective_rarest", "positive_rate", "mean_score")
    # Where the scores are no probabilities, or there are none, the positive rate is judged by itself.
    by_scores = not panel.raw and not np.isnan(score[~np.isnan(rate[:, 0]), 0][:1]).all()
    clipped = np.clip(score, 1e-9, 1 - 1e-9)
    offset = np.log(clipped / (1 - clipped)) if by_scores else np.zeros_like(rate)
    # Judged by the rows that were due, so that a class that vanishes is noticed too.
    due, usual = size * _mean_so_far(rarest / size), _mean_so_far(rate)
    half_a_row = 0.5 * np.minimum(usual, 1 - usual) / due
    value = np.log((rate + half_a_row) / (1 - rate + half_a_row)) - offset
    judged = panel.mature & (due >= _fewest_in_class(panel)) & panel.unexplained("positive_rate")

    def natural(figure: float, date: int, group: int) -> float:
        if figure == value[date, group]:
            return float(rate[date, group])
        return float(1 / (1 + np.exp(-figure - offset[date, group])))

    def usual_words(date: int, group: int) -> str:
        if by_scores:
            return f"with a mean score of {score[date, group]:.2%}, which for this model usually means"
        return "from a usual"

    return Level(
        kind="performance",
        metric="positive_rate",
        subject="the positive rate",
        value=np.where(judged, value, np.nan),
        variance=2 / (rarest + due) + 1 / np.maximum(np.maximum(size - rarest, rarest), due),
        effect=panel.effects.calibration,
        natural=natural,
        show="{:.2%}".format,
        usual=usual_words,
        verbs=("was", "was") if by_scores else ("fell to", "rose to"),
    )


def volume(panel: Panel) -> Iterator[Level]:
    """The number of predictions has jumped or dropped."""
    history = panel.history
    # A group with no row had no predictions, unless it has yet to appear or its slicing was not computed on that date.
    computed = np.zeros((len(history.dates), history.slicing.max() + 1), bool)
    computed[history.day, history.slicing[history.group]] = True
    rows = panel.rows.copy()
    rows[: panel.first_own] = np.nan  # the size of a validation set, or of another model's traffic, says nothing
    appeared = np.logical_or.accumulate(rows > 0)
    count = np.where(computed[panel.days][:, panel.slicing] & appeared, np.nan_to_num(rows), np.nan) + 1
    yield Level(
        kind="data",
        metric="n_rows",
        subject="the number of predictions",
        value=np.log(count),
        variance=2 / (count + _week_before(count)),
        effect=math.log(panel.effects.volume),
        natural=lambda value, date, group: max(round(math.exp(value) - 1, 6), 0),
        show="{:,.0f}".format,
        sudden=1.5,
        follows=True,
        least=math.log(FEWEST_ROWS),
    )


def invalid_rows(panel: Panel) -> Iterator[Level]:
    """The share of invalid rows has risen or, beside a logged decision, that of rows with no score."""
    subjects = {"n_invalid": "the share of invalid rows"}
    if any(kind.logged for kind in panel.history.kinds):
        subjects["n_unscored"] = "the share of rows with no score"
    for metric, subject in subjects.items():
        if not (panel.history.overall(metric) > 0).any():
            continue
        share = panel.figures(metric)[0] / panel.rows
        usual = np.nan_to_num(_mean_so_far(share[: panel.judged_from, 0])[-1])
        if usual + panel.effects.invalid < 1:
            yield Level(
                kind="data",
                metric=metric,
                subject=subject,
                value=np.where(panel.rows >= np.where(panel.groups > 0, FEWEST_ROWS, 0), angle(share), np.nan),
                variance=0.25 / panel.rows,
                effect=float(angle(usual + panel.effects.invalid) - angle(usual)),
                direction=1,
                natural=share_of,
                sudden=2,
            )


def drift(panel: Panel) -> Iterator[Signal]:
    """The score or a feature has broken with its past, lost its values, or wandered from its baseline."""
    for feature in panel.features:
        yield from feature_signals(panel, feature)


# The rules share `false_alert_rate` equally. Where one event trips several, it is told by the first.
RULES: tuple[Callable[[Panel], Iterator[Signal]], ...] = (constant, invalid_rows, ranking, drift, volume, outcomes)


def _fewest_in_class(panel: Panel) -> Array:
    """For each group. The whole is judged even on very few, since the test adds up the dates."""
    return np.where(panel.groups > 0, FEWEST_IN_CLASS, 2)


def _mean_so_far(values: Array) -> Array:
    """Up to and including each date, so that no date's verdict leans on a later one."""
    known = ~np.isnan(values)
    mean: Array = np.where(known, values, 0).cumsum(axis=0) / known.cumsum(axis=0)
    return mean


def _week_before(values: Array) -> Array:
    """Each date's value seven dates earlier, or its own where there is none."""
    earlier = np.concatenate([values[:WEEK], values[:-WEEK]])
    return np.where(np.isnan(earlier), values, earlier)
