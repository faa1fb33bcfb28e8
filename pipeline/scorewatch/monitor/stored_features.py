"""Read `feature_counts` so that every date of a feature is of one kind, however each was typed or counted.

A feature keeps the kind, numeric or categorical, that it has in the baseline. So nothing here depends on which other
dates are read along with it, and a nightly run derives what a backfill does.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.categories import RARE, rows_needed
from scorewatch.inputs.features import numbers_in
from scorewatch.inputs.values import spelt
from scorewatch.monitor.history import BaselinePeriod, History
from scorewatch.rows import PREDICTED_CLASS

COLUMNS = ("feature", "category", "value_low", "value_high", "mean", "n", "weight", "fitted")
COUNTS_AT_ONCE = 1_000_000  # rows of `feature_counts`, which take about 100 MB
COUNTS_PER_GROUP = 60  # of one feature and date: a little more than usual
FLAGS = dict.fromkeys(["0", "false", "f", "no", "n"], 0.0) | dict.fromkeys(["1", "true", "t", "yes", "y"], 1.0)
NEARLY_ALL = 0.9  # of a baseline's values must be numbers for it to be numeric. The rest may be words for "unknown"
LARGEST = 1e300  # distances between values up to this stay finite
WHOLE = pl.col("slice") == "all"


class Numbers(Struct, frozen=True):
    """A numeric feature's counts."""

    feature: str
    bins: pl.DataFrame  # row, value_low, value_high, mean and weight, in order of row and value
    nulls: pl.DataFrame  # row and weight
    has_fixed_bins: Array  # for each day: whether a release up to 0.3.0 counted it


class Categories(Struct, frozen=True):
    """A categorical feature's counts."""

    feature: str
    counts: pl.DataFrame  # row, column, n and weight, in order of row and column. The nulls' column comes last
    names: list[str]  # of each other column


def read_features(history: History, period: BaselinePeriod, days: Array) -> Iterator[Numbers | Categories]:
    """Each feature that has counts on any of the days, in order of name. Only a few are in memory at a time."""
    if not history.holds("feature_counts"):
        return
    rows = history.figure("n_rows")[np.isin(history.day, days)]
    step = max(1, int(COUNTS_AT_ONCE / max(np.minimum(rows, COUNTS_PER_GROUP).sum(), 1)))
    batches: list[pl.Expr | None] = [None]
    if len(history.settings.drift.features) > step:
        names = history.read("feature_counts", ["feature"], days, WHOLE)["feature"].unique().sort()
        batches = [pl.col("feature").is_between(pl.lit(some[0]), pl.lit(some[-1])) for some in _parts(names, step)]
    for batch in batches:
        counts = history.read("feature_counts", COLUMNS, days, batch).partition_by("feature", as_dict=True)
        for key in sorted(counts):
            yield _of_one_kind(str(key[0]), counts.pop(key).drop("feature"), history, period)


def _parts(names: pl.Series, step: int) -> Iterator[pl.Series]:
    return (names.slice(start, step) for start in range(0, len(names), step))


def became_numeric(history: History, period: BaselinePeriod, since: int) -> bool:
    """Whether a feature that the baseline has as text was first stored as numbers on this day or later.

    Releases up to 0.3.0 took a CSV file's numbers for categories. All that was derived from them is then out of date.
    """
    named = history.read("feature_counts", ["feature"], period.baseline, WHOLE & pl.col("category").is_not_null())
    if not named.height:
        return False
    is_number = WHOLE & pl.col("mean").is_not_null() & pl.col("feature").is_in(named["feature"].unique().implode())
    now = history.read("feature_counts", ["feature"], period.days[period.days >= since], is_number)["feature"]
    if not len(now):
        return False
    before = history.read("feature_counts", ["feature"], period.days[period.days < since], is_number)["feature"]
    return bool(set(now) - set(before))


def _of_one_kind(feature: str, counts: pl.DataFrame, history: History, period: BaselinePeriod) -> Numbers | Categories:
    if feature in history.settings.drift.categorical:
        return _categories(feature, _without_ranges(counts, history), history, period)
    if counts["category"].count() and not _is_numeric(feature, counts, history, period):
        return _categories(feature, counts, history, period)
    return _numbers(feature, counts, history)


def _in_baseline(counts: pl.DataFrame, history: History, period: BaselinePeriod) -> pl.DataFrame:
    """The values of the baseline's whole partitions or, if it has none, those of every date at hand."""
    filled = counts.filter(counts["category"].is_not_null() | counts["mean"].is_not_null())
    usual = filled.filter(np.isin(filled["row"].to_numpy(), history.whole[period.baseline]))
    return usual if usual.height else filled


def _is_numeric(feature: str, counts: pl.DataFrame, history: History, period: BaselinePeriod) -> bool:
    """For a feature that is text on some dates. Text that spells numbers counts once any date has real ones."""
    usual = _in_baseline(counts, history, period)
    has_numbers = usual["mean"].count() > 0
    numbers = _as_numbers(usual["category"]) if has_numbers else pl.Series(numbers_in(usual["category"])).fill_nan(None)
    is_readable = (numbers.is_not_null() | usual["mean"].is_not_null()).to_numpy()
    if usual.height and np.average(is_readable, weights=usual["n"].to_numpy()) < NEARLY_ALL:
        return False
    if has_numbers or counts["mean"].count():
        return True
    is_number = WHOLE & (pl.col("feature") == feature) & pl.col("mean").is_not_null()
    return history.read("feature_counts", [], period.days, is_number).height > 0


def _as_flags(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(FLAGS, default=None, return_dtype=pl.Float64)


def _as_numbers(text: pl.Series) -> pl.Series:
    return pl.Series(numbers_in(text)).fill_nan(None).fill_null(_as_flags(text))


def _numbers(feature: str, counts: pl.DataFrame, history: History) -> Numbers:
    """Text that spells no number counts as null."""
    is_fixed = counts["mean"].is_not_null() & counts["fitted"].is_null()
    has_fixed_bins = np.zeros(len(history.dates), bool)
    has_fixed_bins[history.day[counts["row"].filter(is_fixed).to_numpy()]] = True
    places = ("value_low", "value_high", "mean")
    if counts["category"].count():
        spelt_out = _as_numbers(counts["category"])
        counts = counts.with_columns(counts[name].fill_null(spelt_out) for name in places)
    is_null = counts["mean"].is_null()
    bins = counts["row", *places, "weight"].filter(~is_null)
    bins = _as_singles(bins.with_columns(bins[name].clip(-LARGEST, LARGEST) for name in places), history)
    return Numbers(feature, in_order(bins, "mean"), counts["row", "weight"].filter(is_null), has_fixed_bins)


def in_order(counts: pl.DataFrame, within: str) -> pl.DataFrame:
    """By row, and `within` it. They are mostly stored so, which makes a stable sort quick."""
    order = np.argsort(counts["row"].to_numpy() + 1j * counts[within].to_numpy(), kind="stable")
    return counts[order]


def _as_singles(bins: pl.DataFrame, history: History) -> pl.DataFrame:
    """Where some dates were stored as float32, round the other dates' single values to match: 0.1 is 0.1 in both."""
    at = np.flatnonzero((bins["value_low"] == bins["value_high"]).to_numpy())
    value, day = bins["mean"].to_numpy().take(at), history.day.take(bins["row"].to_numpy().take(at))
    with np.errstate(over="ignore"):
        single = value.astype(np.float32).astype(float)
    is_double = np.isin(day, day[single != value])
    matched = is_double & np.isin(single, value[~is_double & (value % 1 != 0)])
    if not matched.any():
        return bins
    places = ("value_low", "value_high", "mean")
    return bins.with_columns(bins[name].clone().scatter(at[matched], single[matched]) for name in places)


def _single_values(counts: pl.DataFrame) -> pl.Series:
    """Null for a bin of several values. A fixed bin is taken to hold one if its mean is a whole number."""
    is_single = (counts["value_low"] == counts["value_high"]) | (counts["fitted"].is_null() & (counts["mean"] % 1 == 0))
    return counts["mean"].set(~is_single.fill_null(False), None)


def _without_ranges(counts: pl.DataFrame, history: History) -> pl.DataFrame:
    """Leave out the dates that were binned before the feature was declared categorical, if that merged its codes."""
    day = history.day.take(counts["row"].to_numpy())
    is_range = (counts["mean"].is_not_null() & _single_values(counts).is_null()).to_numpy()
    return counts.filter(~np.isin(day, day[is_range]))


def _categories(feature: str, counts: pl.DataFrame, history: History, period: BaselinePeriod) -> Categories:
    """Numbers are the same categories as their text, and a flag is the same however it is spelt."""
    name = counts["category"]
    if counts["mean"].count():
        name = name.fill_null(spelt(_single_values(counts)))
        name = name.set(name.is_null() & counts["mean"].is_not_null(), RARE)
    if feature != PREDICTED_CLASS.partition(":")[2]:
        usual = _in_baseline(counts.with_columns(name), history, period)["category"].unique()
        if not _as_flags(usual.filter(usual != RARE)).has_nulls():
            name = _as_flags(name).cast(pl.Boolean).cast(pl.String).fill_null(name)
        name = name.set(_is_rare(counts.with_columns(name), history), RARE)
    names = name.unique().drop_nulls().sort()
    column = name.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(len(names))
    summed = (
        counts.with_columns(column=column).group_by("row", "column", maintain_order=True).agg(pl.sum("n", "weight"))
    )
    return Categories(feature, in_order(summed, "column"), names.to_list())


def _is_rare(counts: pl.DataFrame, history: History) -> pl.Series:
    """Dates that were counted as numbers, or by a release up to 0.3.0, still name their rare values."""
    row = counts["row"].to_numpy()
    day, is_whole = history.day.take(row), history.group.take(row) == 0
    in_whole = counts["n"].to_numpy() * is_whole
    needed = rows_needed(np.bincount(day, in_whole)).take(day)
    if not ((in_whole < needed) & is_whole & (counts["category"] != RARE).fill_null(False).to_numpy()).any():
        return pl.repeat(False, len(counts), eager=True)
    rows = pl.DataFrame({"day": day, "category": counts["category"], "n": in_whole, "needed": needed})
    is_rare = (pl.sum("n").over("day", "category") < pl.col("needed")) & pl.col("category").is_not_null()
    return rows.select(is_rare).to_series()
