"""Tell a table's retention from its corrections, where a date has lost some of its rows.

A Delta or Iceberg table changes by whole commits, so rows that went were deleted on purpose, and the date is computed
again. The exception is retention by time, such as `DELETE WHERE ts < now() - interval 30 days`, which cuts into the
oldest date. No log says reliably which it was. But after such a cut the date starts late, and the rows that it lost
are about as many as the next date has up to that time of day.
"""

import contextlib
import datetime as dt
from collections.abc import Iterator

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.inputs import times, values
from scorewatch.inputs.batches import Partition, batches, raise_fault
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source

# The next date's share of rows up to the cut may be this many times the share lost, or that much less, as at a weekend.
TRAFFIC_RATIO = 3
FEWEST_ROWS = 10  # fewer may come before the date's first row by chance
SAMPLED_ROWS, SCANNED_ROWS = 100, 500_000
HOUR = "hour"


def was_cut_by_time(partition: Partition, share_lost: float, inventory: Inventory, config: Config) -> bool:
    """Whether the rows that a model's oldest date has lost were its earliest."""
    following = next((other for other in inventory.of_model[partition.model] if other > partition), None)
    if not (following and following.date and partition.date):
        return False
    own, later = inventory.partitions[partition], inventory.partitions[following]
    zone, start = config.of(partition.model).timezone, dt.datetime.combine(partition.date, dt.time())
    for name in _time_columns(own[0], zone):
        first = min(filter(None, (_within(day, start).min() for day in _times(own, name, zone))), default=None)
        if not isinstance(first, dt.datetime):
            continue
        gap, earlier, rows = following.date - partition.date, 0, 0
        for moments in _times(later, name, zone):
            that_day = _within(moments, start + gap)
            earlier, rows = earlier + int((that_day < first + gap).sum()), rows + len(that_day)
        if earlier >= FEWEST_ROWS and _are_alike(earlier / rows, share_lost):
            return True
    return False


def _are_alike(one: float, other: float) -> bool:
    """Whether two shares are. All of a day's rows are like no part of them: that day's batch job only ran earlier."""
    return one < 1 and one <= TRAFFIC_RATIO * other and other <= TRAFFIC_RATIO * one


def _within(moments: pl.Series, midnight: dt.datetime) -> pl.Series:
    return moments.filter(moments.is_between(midnight, midnight + dt.timedelta(1), "left"))


def _time_columns(file: Source, zone: str) -> list[str]:
    """The columns whose first rows are times, in any spelling. A partition by the hour counts as one."""
    found = [HOUR] if HOUR in file.keys else []
    sample = next(file.read(dict.fromkeys(file.columns(), False), SAMPLED_ROWS), None)
    if sample is None:
        return found
    for name in sample.column_names:
        with contextlib.suppress(values.UnusableColumn):
            moments, _ = times.readings(values.series_of(sample[name]).drop_nulls().head(1), zone)
            if moments.count():
                found.append(name)
    return found


def _times(files: list[Source], name: str, zone: str) -> Iterator[pl.Series]:
    for batch in batches(files, {name: False}, SCANNED_ROWS, raise_fault):
        if name == HOUR:
            dates = pl.Series([file.date for file in batch.files.values], dtype=pl.Date).gather(batch.files.codes)
            hours = batch.series(name).cast(pl.Int64, strict=False)
            yield pl.select(dates.cast(times.TIME) + pl.duration(hours=pl.lit(hours))).to_series()
        else:
            yield times.local_times(batch.series(name), zone, batch.files, name)
