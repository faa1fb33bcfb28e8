"""One model's stored metrics, its baselines, and which of its dates have all their labels.

The numeric routines of this package index arrays by three numbers, all given here. A `day` is a date's place among
the model's dates. A `group` is a slice value's place among its groups, where 0 is the whole partition. A `row` is a
place in `History.metrics`, which stands for one day and one group.
"""

import datetime as dt
import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.config.settings import LABEL_TABLE_PATIENCE_DAYS, Settings, TaskKind
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, KEYS, REFERENCE_TABLES

BASELINE_DATES = 14  # two of each weekday
REPLACED_DATES = 28  # of a model that another replaces, which the new one is judged against
REFERENCE_DATE = dt.date.min  # stands for a validation set, which has no date
# The columns of `metrics` that every review uses. Others are read when they are first asked for.
FIGURES = (
    *("n_rows", "n", "n_unlabelled", "n_invalid", "label_coverage", "threshold"),
    *("n_effective", "n_effective_rarest", "n_effective_valid"),
    *("positive_rate", "mean_score", "precision", "recall", "f1", "accuracy", "roc_auc", "roc_auc_se"),
)
# How far a date's label coverage may fall short of the usual, for the date still to count as fully labelled.
CHANCE_DEVIATIONS = 5  # standard errors, so that chance alone never holds a date back
COVERAGE_WOBBLE = 0.15  # of the labelled or the unlabelled share, whichever is smaller: sampling rates vary
HARMLESS_SHARE = 0.05  # of the rarest class, which would hardly move if all the missing labels were its own
STEADY_ALLOWANCE = 10  # times that, where the shortfall has lasted: it is no longer labels on their way
OVERTAKEN_DAYS = 7  # once a date this much later has its labels, a date has all of its own, whatever the weekday


class BaselinePeriod(Struct, frozen=True):
    """Consecutive days that are judged against the same baseline."""

    days: Array
    baseline: Array
    labelled_baseline: Array  # differs where labels began later than predictions

    @property
    def complete(self) -> bool:
        """Whether a day has come after the baseline, so that there is something to judge."""
        return bool(len(self.baseline) and self.baseline[-1] < self.days[-1])

    def after(self, baseline: Array) -> Array:
        return self.days[self.days > baseline[-1]] if len(baseline) else self.days[:0]


class History:
    """What is stored of one model. `file_set` holds that model's files alone.

    With `before`, the first days are not the model's own but what it is compared with from its first date on: its
    validation set if that holds one, or else the last dates of the model whose files those are.
    """

    def __init__(self, file_set: FileSet, model: str, settings: Settings, before: FileSet | None = None) -> None:
        self.model, self.settings, self._file_set, self._before = model, settings, file_set, before
        columns = ["score_type", "settings", *FIGURES]
        stored = file_set.read("metrics", ["date", *GROUP, *columns])
        self.has_reference = bool(stored.height and settings.drift.reference and before)
        self.first_own = 0  # the first day that is the model's own
        if before and stored.height:
            earlier = self._earlier(before, stored["date"].min(), columns)
            self.first_own, stored = earlier["date"].n_unique(), pl.concat([earlier, stored])
            self.has_reference &= self.first_own > 0
        slices = pl.Enum(sorted(stored["slice"].unique(), key=lambda name: (name != "all", name)))
        values = pl.Enum(stored["slice_value"].unique().drop_nulls().sort())
        # One integer stands for a date and a group, and sorts as they do. A slice's null group comes first.
        per_slice = len(values.categories) + 1
        per_date = len(slices.categories) * per_slice
        slice_, value = pl.col("slice").cast(slices), pl.col("slice_value").cast(values)
        slice_code, value_code = (name.to_physical().cast(pl.Int64) for name in (slice_, value))
        group_key = slice_code * per_slice + (value_code + 1).fill_null(0)
        self._key = (pl.col("date").cast(pl.Int64) * per_date + group_key).alias("key")
        self.metrics = stored.with_columns(slice_, value, self._key, model=pl.lit(model, pl.Enum([model]))).sort("key")
        self._keys = self.metrics["key"].to_numpy()

        group_keys, first_rows, self.group = np.unique(self._keys % per_date, return_index=True, return_inverse=True)
        self.groups = self.metrics[GROUP][first_rows]
        self.slicing = group_keys // per_slice  # of each group: a number that the groups of one slice column share
        self.day = np.cumsum(self.group == 0) - 1  # of each row, as is `group`
        self.whole = np.flatnonzero(self.group == 0)  # of each day: its row for the whole partition
        self.dates: list[dt.date] = self.metrics["date"].gather(self.whole).to_list()
        self.ordinals = np.array([date.toordinal() for date in self.dates], np.int64)
        self.raw = self.metrics["score_type"].gather(self.whole).to_numpy() == "raw"

    def _earlier(self, before: FileSet, first: Any, columns: list[str]) -> pl.DataFrame:
        if self.has_reference:
            return before.read(REFERENCE_TABLES["metrics"], [pl.lit(REFERENCE_DATE).alias("date"), *GROUP, *columns])
        dates = before.read("metrics", ["date"], where=(pl.col("slice") == "all") & (pl.col("date") < first))["date"]
        return before.read("metrics", ["date", *GROUP, *columns], dates.sort().tail(REPLACED_DATES).to_list())

    def figure(self, name: str) -> Array:
        """A numeric column of `metrics` for each row, with NaN where it is undefined."""
        if name not in self.metrics:
            stored = self._file_set.read("metrics", ["date", *GROUP, name])
            if self._before and self.first_own:
                stored = pl.concat([self._earlier(self._before, self.dates[self.first_own], [name]), stored])
            self.metrics = self.metrics.hstack([stored.select(self._key, name).sort("key")[name]])
        return self.metrics[name].to_numpy().astype(float, copy=False)

    def overall(self, name: str) -> Array:
        """The same for each day's whole partition."""
        return self.figure(name)[self.whole]

    @cached_property
    def kinds(self) -> list[TaskKind]:
        """The kind of task on each day. A date whose input is gone keeps the kind that it was computed as."""
        made_by = self.metrics["settings"].gather(self.whole).to_list()
        if set(made_by) == {self.settings.id}:
            return [self.settings.kind] * len(made_by)
        kinds = self._file_set.task_kinds()
        return [kinds[digest] for digest in made_by]

    def known_on(self, days: Array, labelled: Array) -> Array:
        """For each of some days: how many of the rising `labelled` days had had the time to get their labels."""
        known_by = self.ordinals[days] - max(self.settings.labels.delay_days or 1, 1)
        return np.searchsorted(self.ordinals[labelled], known_by, side="right")

    def holds(self, table: str) -> bool:
        """Whether the model has any rows in a table. Asking is far quicker than reading none."""
        return bool(self._file_set.find(table))

    def read(
        self, table: str, columns: Sequence[str | pl.Expr], days: Array | Sequence[int], where: pl.Expr | None = None
    ) -> pl.DataFrame:
        """Some rising days of another table, with the `row` that each belongs to in place of its date and group."""
        selected, dates = [self._key, *columns], [self.dates[day] for day in days]
        earlier = [date for date in dates if date < self.dates[self.first_own]] if table in REFERENCE_TABLES else []
        frame = self._file_set.read(table, selected, dates[len(earlier) :], where)
        if earlier and self._before:
            source = REFERENCE_TABLES[table] if self.has_reference else table
            frame = pl.concat([self._before.read(source, selected, earlier, where), frame])
        # A group's bins are stored together, so each run of equal keys is looked up once.
        runs = frame.drop_in_place("key").rle().struct.unnest()
        rows = np.searchsorted(self._keys, runs["value"].to_numpy()).astype(np.int32)
        return frame.hstack([pl.Series("row", rows.repeat(runs["len"].to_numpy()))])

    def with_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with the model, date and group of each `row`, ready to be stored."""
        return frame.hstack(self.metrics[KEYS][frame["row"]])

    @cached_property
    def periods(self) -> list[BaselinePeriod]:
        """A new one opens at each accepted new normal, and where scores change their scale."""
        accepted = np.searchsorted(self.ordinals, [date.toordinal() for date in self.settings.alerts.new_normal])
        rescaled = np.flatnonzero(np.diff(self.raw)) + 1
        bounds = sorted({0, len(self.dates), *accepted[accepted > self.first_own].tolist(), *rescaled.tolist()})
        return [self._period(np.arange(start, stop)) for start, stop in itertools.pairwise(bounds)]

    def _period(self, days: Array) -> BaselinePeriod:
        """The configured baseline holds for the periods up to it. Later ones take their own first dates."""
        chosen, labelled = self.settings.drift.baseline, self.overall("n") > 0
        labelled[: self.first_own] = False
        started = np.logical_or.accumulate(self.overall("n_rows")[days] > 0)  # `where` may leave the first dates empty
        baseline, with_labels = days[started][:BASELINE_DATES], days[labelled[days]][:BASELINE_DATES]
        if days[0] < self.first_own:
            baseline = days[days < self.first_own]
        elif chosen:
            inside = days[[chosen.first <= self.dates[day] <= chosen.last for day in days]]
            if labelled[inside].any() or self.dates[days[-1]] < chosen.first:
                baseline, with_labels = inside, inside[labelled[inside]]
            elif len(inside):
                baseline = inside
        return BaselinePeriod(days, baseline, with_labels)

    @cached_property
    def usual_coverage(self) -> Array:
        """For each day, the share of rows that end up labelled: the upper quartile of its baseline's dates."""
        coverage, usual = self.overall("label_coverage"), np.full(len(self.dates), np.nan)
        for period in self.periods:
            labelled = period.labelled_baseline
            usual[period.days] = _upper_quartile(np.nan_to_num(coverage[labelled if len(labelled) else period.days]))
        return usual

    @cached_property
    def covered(self) -> Array:
        """Whether each day has as many of its labels as days usually get."""
        usual, n = self.usual_coverage, self.overall("n")
        coverage = np.nan_to_num(self.overall("label_coverage"))
        chance = CHANCE_DEVIATIONS * np.sqrt(usual * (1 - usual) / np.maximum(n + self.overall("n_unlabelled"), 1))
        rarest = self.overall("n_effective_rarest") / np.maximum(self.overall("n_effective"), 1)
        harmless = HARMLESS_SHARE * rarest * usual
        padded = np.append(np.ones(BASELINE_DATES), coverage)
        days_before = np.lib.stride_tricks.sliding_window_view(padded, BASELINE_DATES)[:-1]
        steady = _upper_quartile(days_before) - coverage <= harmless + chance
        wobble = COVERAGE_WOBBLE * np.minimum(usual, 1 - usual)
        tolerated = np.maximum(wobble, np.where(steady, STEADY_ALLOWANCE, 1) * harmless)
        covered = np.where(n > 0, coverage >= usual - chance - tolerated, False)
        if self.first_own:
            earlier = slice(self.first_own)
            covered[earlier] = (n[earlier] > 0) & (coverage[earlier] >= 0.9 * _upper_quartile(coverage[earlier]))
        return covered

    @cached_property
    def labels_ended(self) -> Array:
        """Whether each day has had the time to get all the labels that it will. Some rows may never get one."""
        if (delay := self.settings.labels.delay_days) is not None:
            return np.asarray(self.ordinals <= self.ordinals[-1] - delay)
        coverage = np.nan_to_num(self.overall("label_coverage"))
        week_later = np.searchsorted(self.ordinals, self.ordinals + OVERTAKEN_DAYS)

        def best_later(values: Array) -> Array:
            best: Array = np.maximum.accumulate(np.append(values, -1)[::-1])[::-1][week_later]
            return best

        # Where coverage has fallen for good, no later date is covered. Then more time must have brought no more labels.
        has_fallen = not self.covered[self.ordinals >= self.ordinals[-1] - LABEL_TABLE_PATIENCE_DAYS].any()
        level = has_fallen & self._mostly_labelled & (best_later(coverage) >= coverage)
        before_level = np.maximum.accumulate(level[::-1])[::-1]
        return np.asarray((best_later(self.covered) > 0) | before_level)

    @cached_property
    def mature(self) -> Array:
        """Whether each day's labels are in. Until then it is biased, as one class's labels come before the other's."""
        labels, labelled = self.settings.labels, self.overall("n") > 0
        if labels.input and labels.missing is not None:
            return labelled  # such a date gets all its labels at once
        if labels.delay_days is None:
            return np.asarray(self.covered | (labelled & self.labels_ended & self._mostly_labelled))
        return np.asarray(labelled & self.labels_ended)

    @property
    def _mostly_labelled(self) -> Array:
        """With under half of the usual labels, a day may have only one class's."""
        return np.asarray(self.overall("label_coverage") >= self.usual_coverage / 2)


def _upper_quartile(values: Array) -> Array:
    return np.sort(values)[..., values.shape[-1] * 3 // 4]
