"""One model's stored metrics as arrays, and what counts as normal on each of its dates."""

import datetime as dt
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from scorewatch.config.settings import Settings
from scorewatch.results.shelf import Shelf
from scorewatch.results.tables import GROUP
from scorewatch.rows import Array
from scorewatch.sheets import Sheet, constant, picked, text_of

BASELINE_DATES = 14
FIGURES = (
    *("n_rows", "n", "n_unlabelled", "n_invalid", "n_effective", "label_coverage", "threshold"),
    *("n_effective_rarest", "n_effective_valid"),
    *("positive_rate", "mean_score", "accuracy", "roc_auc", "roc_auc_se"),
)


@dataclass(frozen=True)
class Era:
    """Consecutive dates that share a baseline. All four fields number the model's dates."""

    days: Array
    baseline: Array
    labelled_baseline: Array  # differs where labels began later than predictions
    complete: bool  # whether a date has come after the baseline

    def after(self, baseline: Array) -> Array:
        return self.days[self.days > baseline[-1]] if len(baseline) else self.days[:0]


class History:
    def __init__(self, shelf: Shelf, model: str, settings: Settings) -> None:
        self.model, self.settings = model, settings
        metrics = shelf.read("metrics", columns=["date", *GROUP, "score_type", *FIGURES])
        self.groups = metrics.select(GROUP).unique().sort(pl.col("slice") != "all", *GROUP)
        numbered = self.groups.with_row_index("group")
        self.metrics = metrics.join(numbered, on=GROUP, nulls_equal=True).sort("date", "group")
        self.group = self.metrics["group"].to_numpy().astype(np.int64)
        self.whole = np.flatnonzero(self.group == 0)  # each date's row for the whole partition
        self.day = np.cumsum(self.group == 0) - 1
        self.dates: list[dt.date] = self.metrics["date"].gather(self.whole).to_list()
        self.ordinals = np.array([date.toordinal() for date in self.dates], np.int64)
        self.raw = (self.metrics["score_type"] == "raw").to_numpy()[self.whole]

    def figure(self, name: str) -> Array:
        return self.metrics[name].cast(pl.Float64).to_numpy()

    def overall(self, name: str) -> Array:
        return self.figure(name)[self.whole]

    @cached_property
    def size(self) -> Array:
        return self.figure("n_effective_valid")

    def rows_of(self, frame: pl.DataFrame) -> Array:
        """For each row of another of the model's tables, its row in `metrics`. Keys mostly come in runs."""
        keys = ["date", *GROUP]
        opens = np.zeros(frame.height, bool)
        opens[:1] = True
        for column in frame[keys].get_columns():
            codes = (column.cast(pl.Categorical) if column.dtype == pl.String else column).to_physical()
            plain = (codes.fill_null(2**31 - 1) if codes.has_nulls() else codes).to_numpy()
            opens[1:] |= plain[1:] != plain[:-1]
        starts = np.flatnonzero(opens)
        found = (
            frame[keys][starts]
            .cast(dict.fromkeys(GROUP, pl.String))
            .join(
                self.metrics.select(keys).with_row_index("row"),
                on=keys,
                how="left",
                nulls_equal=True,
                maintain_order="left",
            )
        )
        return np.repeat(found["row"].to_numpy().astype(np.int32), np.diff(starts, append=frame.height))

    @cached_property
    def _keys(self) -> Sheet:
        return {
            "model": constant(self.model, len(self.day)),
            "date": np.array(self.dates, "datetime64[D]").take(self.day),
            **{name: text_of(self.groups[name].to_list()).take(self.group) for name in GROUP},
        }

    def keys_of(self, rows: Array) -> Sheet:
        return picked(self._keys, rows)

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
        slices = self.metrics["slice"]
        lacking = set(slices.filter(self.day == era.days[-1]).unique()) - set(
            slices.filter(np.isin(self.day, era.baseline)).unique()
        )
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
