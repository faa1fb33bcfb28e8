"""One model's stored metrics as arrays, and what counts as normal on each of its dates."""

import datetime as dt
import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from scorewatch.config.settings import Settings
from scorewatch.metrics.groups import ALL
from scorewatch.results.files import FileSet
from scorewatch.results.tables import GROUP, TABLES
from scorewatch.rows import Array, keep, run_bounds
from scorewatch.sheets import EPOCH, Coded, Sheet, Text, constant, numbers, stacked, text, text_of

BASELINE_DATES = 14
FIGURES = (
    *("n_rows", "n", "n_unlabelled", "n_invalid", "n_effective", "label_coverage", "threshold"),
    *("n_effective_rarest", "n_effective_valid"),
    *("positive_rate", "mean_score", "accuracy", "roc_auc", "roc_auc_se"),
)


class Era(Struct, frozen=True):
    """Consecutive dates that share a baseline. All four fields number the model's dates."""

    days: Array
    baseline: Array
    labelled_baseline: Array  # differs where labels began later than predictions
    complete: bool  # whether a date has come after the baseline

    def after(self, baseline: Array) -> Array:
        return self.days[self.days > baseline[-1]] if len(baseline) else self.days[:0]


class History:
    def __init__(self, file_set: FileSet, model: str, settings: Settings) -> None:
        self.model, self.settings, self._file_set = model, settings, file_set
        columns = ["date", *GROUP, "score_type", *FIGURES]
        self._stored = stored = stacked(list(file_set.sheets("metrics", columns)) or [TABLES["metrics"].sheet([])])
        slicings, values = (text(stored, name) for name in GROUP)
        # Groups are numbered with the whole partition first, and in each slicing the null group.
        self._slicing_ranks = _ranks(sorted({*slicings.values}, key=lambda name: (name != ALL, name)))
        self._value_ranks = _ranks([None, *sorted({value for value in values.values if value is not None})])
        self._keys, first, group = np.unique(self._key(slicings, values), return_index=True, return_inverse=True)
        self.slicing = Coded(self._keys // len(self._value_ranks), list(self._slicing_ranks))  # of each group
        self.slice_value = text_of(values.take(first).tolist())
        days = numbers(stored, "date").astype(np.int32)
        self._order = np.lexsort((group, days))
        self.group: Array = group.take(self._order)
        self.whole = np.flatnonzero(self.group == 0)  # each date's row for the whole partition
        self.day = np.cumsum(self.group == 0) - 1
        self._days = days.take(self._order[self.whole])
        self.ordinals = self._days.astype(np.int64) + EPOCH.toordinal()
        self.dates = list(map(dt.date.fromordinal, self.ordinals.tolist()))
        self.raw = np.array(
            [kind == "raw" for kind in text(stored, "score_type").take(self._order[self.whole]).tolist()], bool
        )

    def _key(self, slicings: Text, values: Text) -> Array:
        slicing, value = (
            np.fromiter(map(ranks.get, column.values, itertools.repeat(0)), np.int64).take(column.codes)
            for column, ranks in ((slicings, self._slicing_ranks), (values, self._value_ranks))
        )
        return slicing * len(self._value_ranks) + value

    def figure(self, name: str) -> Array:
        return numbers(self._stored, name).astype(float, copy=False).take(self._order)

    def name_of(self, group: int) -> tuple[str, str | None]:
        return str(self.slicing[group]), self.slice_value[group]

    def overall(self, name: str) -> Array:
        return self.figure(name)[self.whole]

    @cached_property
    def size(self) -> Array:
        return self.figure("n_effective_valid")

    def beside(self, table: str, columns: Iterable[str], wanted: Array) -> Iterator[Sheet]:
        """Another table's rows for the `wanted` rows of `metrics`, file by file, with `row` in place of the keys."""
        keys = ["date", *GROUP]
        dates = [self.dates[day] for day in np.flatnonzero(np.bincount(self.day[wanted])).tolist()]
        for sheet in self._file_set.sheets(table, [*keys, *columns], dates):
            sheet["row"] = row = self._rows_of({key: sheet.pop(key) for key in keys})
            yield sheet if wanted[row.min() : row.max() + 1].all() else keep(sheet, wanted.take(row))

    def _rows_of(self, sheet: Sheet) -> Array:
        days, names = numbers(sheet, "date"), [text(sheet, name) for name in GROUP]
        runs = run_bounds(days, *(name.codes for name in names))  # keys mostly come in runs
        starts = runs[:-1]
        day = np.searchsorted(self._days, days.take(starts))
        group = np.searchsorted(self._keys, self._key(*(name.take(starts) for name in names)))
        rows = np.searchsorted(self._places, day * len(self.slicing) + group)
        return rows.astype(np.int32).repeat(np.diff(runs))

    @cached_property
    def _places(self) -> Array:
        places: Array = self.day * len(self.slicing) + self.group
        return places

    def keys_of(self, rows: Array) -> Sheet:
        group = self.group.take(rows)
        return {
            "model": constant(self.model, len(rows)),
            "date": self._days.take(self.day.take(rows)),
            "slice": self.slicing.take(group),
            "slice_value": self.slice_value.take(group),
        }

    @cached_property
    def eras(self) -> list[Era]:
        """A new one opens at each accepted new normal, and where scores change their scale."""
        accepted = np.searchsorted(self.ordinals, [date.toordinal() for date in self.settings.alerts.new_normal])
        opens = sorted({0, len(self.dates), *accepted.tolist(), *(np.flatnonzero(np.diff(self.raw)) + 1).tolist()})
        chosen, labelled = self.settings.drift.baseline, self.overall("n") > 0
        eras = []
        for start, stop in itertools.pairwise(opens):
            days = np.arange(start, stop)
            baseline, with_labels = days[:BASELINE_DATES], days[labelled[days]][:BASELINE_DATES]
            if chosen:
                inside = days[[chosen.first <= self.dates[day] <= chosen.last for day in days]]
                if len(inside) or self.dates[stop - 1] < chosen.first:
                    baseline = inside
                    with_labels = inside[labelled[inside]] if labelled[inside].any() or not len(inside) else with_labels
            eras.append(Era(days, baseline, with_labels, bool(len(baseline) and baseline[-1] < stop - 1)))
        return eras

    def blind_spots(self) -> list[str]:
        """What is configured but cannot raise an alert."""
        era, chosen = self.eras[-1], self.settings.drift.baseline
        if chosen and not any(chosen.first <= date <= chosen.last for date in self.dates):
            return [f"its baseline, {chosen.first} to {chosen.last}, holds none of its dates"]
        latest, usual = (
            self.slicing.codes[self.group[np.isin(self.day, days)]] for days in (era.days[-1:], era.baseline)
        )
        lacking = [str(self.slicing.values[code]) for code in set(latest.tolist()) - set(usual.tolist())]
        return [f"its baseline lacks the slice {name!r}" for name in sorted(lacking)]

    @cached_property
    def usual_coverage(self) -> Array:
        """The share of rows that end up labelled, told from the better-covered dates of each baseline."""
        coverage, usual = self.overall("label_coverage"), np.full(len(self.dates), np.nan)
        for era in self.eras:
            known = np.sort(
                coverage[era.labelled_baseline] if len(era.labelled_baseline) else np.nan_to_num(coverage[era.days])
            )
            usual[era.days] = known[len(known) * 3 // 4]
        return usual

    @cached_property
    def covered(self) -> Array:
        """Whether each date has as many of its labels as dates usually get."""
        usual, n = self.usual_coverage, self.overall("n")
        coverage = np.nan_to_num(self.overall("label_coverage"))
        chance = 5 * np.sqrt(usual * (1 - usual) / np.maximum(n + self.overall("n_unlabelled"), 1))
        rarest = self.overall("n_effective_rarest") / np.maximum(self.overall("n_effective"), 1)
        # So few that the rarest class would hardly notice if all were its own.
        harmless = 0.05 * rarest * usual
        # A small shortfall that has been the same for two weeks is how things are now, not labels on their way.
        lately = np.lib.stride_tricks.sliding_window_view(np.append(np.ones(BASELINE_DATES), coverage), BASELINE_DATES)
        steady = np.sort(lately[:-1])[:, BASELINE_DATES * 3 // 4] - coverage <= harmless + chance
        tolerated = np.maximum(0.15 * np.minimum(usual, 1 - usual), np.where(steady, 10, 1) * harmless)
        return np.where(n > 0, coverage >= usual - chance - tolerated, False)

    @cached_property
    def mature(self) -> Array:
        """Until its labels are mature a date is biased, since one class's labels come sooner than the other's."""
        delay = self.settings.labels.delay_days
        if delay is None:
            return self.covered
        return np.where(self.overall("n") > 0, self.ordinals <= self.ordinals[-1] - delay, False)


def _ranks(names: list[str | None]) -> dict[str | None, int]:
    return {name: rank for rank, name in enumerate(names)}
