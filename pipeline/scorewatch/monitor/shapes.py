"""The signals of one feature, or of the score, and the words for what happened to it."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.inputs.values import spelt
from scorewatch.monitor.breaks import ANGLE_PER_DEVIATION, SHAPE, Shape
from scorewatch.monitor.levels import Level, angle, share_of
from scorewatch.monitor.normal import median
from scorewatch.monitor.panel import FEWEST_ROWS, Panel, on_grid
from scorewatch.monitor.profiles import LARGEST
from scorewatch.monitor.wandering import Wandering
from scorewatch.results.alert_tables import PROFILE

LONGEST_NAME = 40  # characters of a category that a message quotes


def feature_signals(panel: Panel, feature: str) -> Iterator[Level | Shape | Wandering]:
    """Its nulls, its unseen values, its breaks and its slow movement. They share one feature's part of the budget."""
    if not panel.period.complete:
        return
    stored = panel.profiles.of(feature)
    places = panel.places(stored["row"].to_numpy())

    def grid(name: str) -> Array:
        return on_grid(stored[name].to_numpy(), places)

    [all_rows], nulls, unseen = panel.figures("n_effective_valid"), grid("null_share"), grid("unseen")
    with_value = all_rows * (1 - nulls)
    size = np.where((with_value >= FEWEST_ROWS) & panel.unexplained(feature), with_value, np.nan)
    # The score counts for as much as all the features together.
    share = 1 / 2 if feature == "score" else 1 / 2 / max(len(panel.features) - 1, 1)
    if nulls[nulls > 0].size:
        subject = f"the share of rows with no {feature}"
        yield _rising_share(panel, feature, subject, np.where(all_rows >= FEWEST_ROWS, nulls, np.nan), all_rows, share)
    if panel.has_reference:
        unseen[0] = np.nan  # with no other date in the baseline, every value of its own counts as unseen
    if unseen[unseen > 0].size:
        subject = f"the share of {feature} values that the baseline never had"
        yield _rising_share(panel, feature, subject, unseen, size, share)

    middle, centre = grid("median"), grid("centre")
    numeric = not np.isnan(middle).all()
    # Short floats keep their precision near the origin, so that is put at the model's first centre.
    origin = float(centre[~np.isnan(centre[:, 0]), 0][:1].sum())
    offset = np.clip(centre - origin, -LARGEST, LARGEST) if numeric else 0
    profile = np.empty((*size.shape, len(PROFILE)), np.float32)
    for point, name in enumerate(PROFILE):
        profile[..., point] = grid(name) + offset
    words = _Numbers(panel, feature, grid("low"), middle, grid("high")) if numeric else _Categories(panel, feature)
    explains = ("positive_rate", "predicted class") if feature == "score" else ()
    shape = Shape(
        metric=feature,
        profile=profile,
        origin=origin,
        size=size,
        peak=grid("peak"),
        numeric=numeric,
        effect=panel.effects.drift,
        describe=words.describe,
        figure=words.figure,
        share_of_rule=share,
        explains=explains,
    )
    if feature == "score":
        yield _mean_score(panel, shape)
    yield shape
    yield Wandering(shape, feature)


def _mean_score(panel: Panel, shape: Shape) -> Level:
    """A shift of all the scores may resemble some past storm, and so be no break. No storm lasts as it does."""
    mean, spread = shape.profile.mean(axis=-1, dtype=float) + shape.origin, shape.profile.std(axis=-1)
    usual_spread = median(spread[panel.learns_from : panel.judged_from, 0])
    return Level(
        kind="drift",
        metric="score",
        subject="the typical score",
        value=np.where(np.isnan(shape.size) | (panel.groups > 0), np.nan, mean),
        variance=np.square(spread) / shape.size + 1e-24,
        effect=float(np.nan_to_num(usual_spread)) * 2 * shape.effect / ANGLE_PER_DEVIATION,
        follows=True,
        share_of_rule=shape.share_of_rule,
        explains=shape.explains,
        test=SHAPE,
        natural=lambda value, date, group: value if panel.raw else 1 / (1 + math.exp(-value)),
        show="{:.4g}".format,
    )


def _rising_share(panel: Panel, feature: str, subject: str, share: Array, size: Array, of_rule: float) -> Level:
    return Level(
        kind="drift",
        metric=feature,
        subject=subject,
        value=angle(share.astype(float)),
        variance=0.25 / size,
        effect=2 * panel.effects.drift,
        direction=1,
        natural=share_of,
        sudden=2.5,
        follows=True,
        outage=math.pi / 2,
        share_of_rule=of_rule,
    )


def _date_name(panel: Panel, date: int) -> str:
    if panel.has_reference and not date:
        return "in the reference set"
    name = f"on {panel.history.dates[panel.days[date]]}"
    return f"for {panel.history.settings.replaces} {name}" if date < panel.first_own else name


def _compared(panel: Panel, date: int, how: str) -> str:
    if panel.has_reference and not date:
        return _date_name(panel, date)
    return f"{_date_name(panel, date)}, {'in its baseline' if how == 'wandering' else 'the most similar normal date'}"


class _Numbers(Struct, frozen=True):
    """Words for a number, from [date, group] arrays. Its figure is the median."""

    panel: Panel
    feature: str
    low: Array
    median: Array
    high: Array

    def figure(self, date: int, group: int) -> float | None:
        return float(f"{self.median[date, group]:.7g}")

    def describe(self, date: int, group: int, other: int, how: str) -> str:
        now, then = (self._summary(one, group) for one in (date, other))
        name = "the score" if self.feature == "score" else self.feature
        if how == "constant":
            value = self._number(self.median[date, group])
            return f"{name} is stuck at about {value}, against {then} {_date_name(self.panel, other)}"
        verb = "has drifted" if how == "wandering" else "jumped"
        return f"{name} {verb} to {now}, against {then} {_compared(self.panel, other, how)}"

    def _summary(self, date: int, group: int) -> str:
        low, median, high = (self._number(one[date, group]) for one in (self.low, self.median, self.high))
        return (
            f"about {median} throughout" if low == high else f"a median of about {median} (most from {low} to {high})"
        )

    @staticmethod
    def _number(value: float) -> str:
        return (
            np.format_float_positional(value, 4, fractional=False, trim="-")
            if 1e-4 < abs(value) < 1e12
            else f"{value:.3g}"
        )


class _Categories(Struct, dict=True):
    """Words for categories. A profile has no names, so the counts of the dates that are told of are read."""

    panel: Panel
    feature: str

    def figure(self, date: int, group: int) -> float | None:
        return None

    @cached_property
    def _read(self) -> dict[int, pl.DataFrame]:
        return {}

    def _shares(self, date: int, group: int) -> dict[str, float]:
        panel, history = self.panel, self.panel.history
        if date not in self._read:
            where = pl.col("feature") == self.feature
            counts = history.read("feature_counts", ["category", "mean", "weight"], panel.days[[date]], where)
            self._read[date] = counts.with_columns(pl.col("category").fill_null(spelt(counts["mean"])))
        counts = self._read[date]
        own = counts.filter(history.group[counts["row"].to_numpy()] == panel.groups[group]).drop_nulls("category")
        return dict(zip(own["category"], own["weight"] / own["weight"].sum()))

    def describe(self, date: int, group: int, other: int, how: str) -> str:
        now, then = self._shares(date, group), self._shares(other, group)
        moves = {name: abs(math.sqrt(now.get(name, 0)) - math.sqrt(then.get(name, 0))) for name in sorted(now | then)}
        name = max(now if how == "constant" else moves, key=moves.__getitem__)
        verb = {"constant": "is stuck at one value", "wandering": "has drifted", "break": "changed its mix"}[how]
        return (
            f"{self.feature} {verb}: {name[:LONGEST_NAME]!r} is {now.get(name, 0):.1%} of its values, "
            f"against {then.get(name, 0):.1%} {_compared(self.panel, other, how)}"
        )
