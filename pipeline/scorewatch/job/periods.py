"""Weeks and months: which are stale, and what a reader must know about each."""

import calendar
import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec import Struct

from scorewatch.config.settings import Config, digest
from scorewatch.inputs.batches import Partition
from scorewatch.job.plan import Records
from scorewatch.job.tasks import Unit


class StalePeriod(Struct, frozen=True):
    unit: Unit
    made_from: str
    unavailable: tuple[dt.date, ...]  # days whose rows cannot be read again; if any, stored counts stand in

    @property
    def mark(self) -> str:
        return mark_of(self.unit.period, self.unit.date, self.unit.model)


def mark_of(period: str, first: dt.date | None, model: str) -> str:
    return f"{period}/{first}/{model}"


def bounds(period: str, date: dt.date) -> tuple[dt.date, dt.date]:
    if period == "week":
        monday = date - dt.timedelta(date.weekday())
        return monday, monday + dt.timedelta(6)
    return date.replace(day=1), date.replace(day=calendar.monthrange(date.year, date.month)[1])


def stale_periods(
    model: str, records: Records, config: Config, marks: dict[str, str], readable: Collection[Partition]
) -> Iterator[StalePeriod]:
    """`records` are this model's. A period that is stored is kept right even if it is no longer configured."""
    stored = {mark.partition("/")[0] for mark in marks} & {"week", "month"}
    latest = max(partition.date or dt.date.min for partition in records)
    for period in sorted({*config.of(model).periods, *stored}):
        members = defaultdict(list)
        for partition in sorted(records):
            assert partition.date
            members[bounds(period, partition.date)].append(partition)
        for (first, last), days in members.items():
            mark = mark_of(period, first, model)
            computed = tuple(day for day in days if records[day]["run_id"])
            made_from = digest([(day.date, records[day]["run_id"]) for day in days], latest < last)
            if (
                not computed
                or marks.get(mark) == made_from
                or not (period in config.of(model).periods or mark in marks)
            ):
                continue
            notes = [f"the {period} is still open"] * (latest < last)
            pruned = set(marks.get(f"pruned/{mark}", "").split()) - {str(day.date) for day in days}
            notes += [f"{date} was pruned" for date in sorted(pruned)]
            notes += [f"{day.date} failed and is left out" for day in days if day not in computed]
            unit = Unit(model, first, computed, "its days changed", period, "; ".join(notes) or None)
            yield StalePeriod(unit, made_from, tuple(day.date for day in computed if day.date and day not in readable))
