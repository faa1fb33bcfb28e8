"""Weeks and months: which are stale, and what a reader must know about each."""

import calendar
import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from scorewatch.config.settings import Settings, digest
from scorewatch.inputs.batches import Partition
from scorewatch.job.records import PartitionRecord, PeriodRecord
from scorewatch.job.tasks import Unit


class StalePeriod(Struct, frozen=True):
    """A week or month that must be made again."""

    unit: Unit
    made_from: str
    unavailable: tuple[dt.date, ...]  # days whose rows cannot be read again; if any, stored counts stand in

    @property
    def key(self) -> tuple[str, str, dt.date]:
        assert self.unit.date
        return self.unit.model, self.unit.period, self.unit.date


def bounds(period: str, date: dt.date) -> tuple[dt.date, dt.date]:
    """The first and last day of the week or month that holds the date."""
    if period == "week":
        monday = date - dt.timedelta(date.weekday())
        return monday, monday + dt.timedelta(6)
    return date.replace(day=1), date.replace(day=calendar.monthrange(date.year, date.month)[1])


def stale_periods(
    records: Mapping[Partition, PartitionRecord],
    stored: Mapping[tuple[str, str, dt.date], PeriodRecord],
    settings: Settings,
    readable: Collection[Partition],
) -> Iterator[StalePeriod]:
    """`records` are one model's. A period that is stored is kept right even if it is no longer configured."""
    if not (stored or settings.periods):
        return
    model, latest = next(iter(records)).model, max(record.date for record in records.values())
    members = defaultdict(list)
    for period in ("month", "week"):
        for partition in sorted(records):
            members[period, *bounds(period, records[partition].date)].append(partition)
    for (period, first, last), days in members.items():
        record = stored.get((model, period, first), PeriodRecord(model, period, first))
        computed = tuple(day for day in days if records[day].run_id)
        if not computed or not (period in settings.periods or record.made_from):
            continue
        made_from = digest([(day.date, records[day].run_id) for day in days], latest < last)
        unavailable = tuple(records[day].date for day in computed if day not in readable)
        # One that had to be made from stored counts is made again as soon as all its rows are back.
        if record.made_from == made_from and (record.from_rows or unavailable):
            continue
        notes = [f"the {period} is still open"] if latest < last else []
        notes += [f"{date} was pruned" for date in sorted(set(record.pruned.split()) - {str(day.date) for day in days})]
        notes += [f"{day.date} failed and is left out" for day in days if day not in computed]
        unit = Unit(model, first, computed, "its days changed", period, "; ".join(notes) or None)
        yield StalePeriod(unit, made_from, unavailable)
