"""Dates and times in the spellings that have one reading. Polars parses them, by a list of formats."""

import contextlib
import datetime as dt
import itertools
import re
import zoneinfo
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.errors import InputError, Quote
from scorewatch.inputs import values
from scorewatch.inputs.coded import Coded
from scorewatch.inputs.sources import Source

# In these formats a space stands for any number of spaces, %B for a month's long or short name, and %#z for Z too.
PLAIN_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y_%m_%d", "%Y-%B-%d"),
    *("%d-%B-%Y", "%d %B %Y", "%d/%B/%Y", "%d. %B %Y", "%B %d, %Y", "%B %d %Y", "%A, %d %B %Y", "%A, %B %d, %Y"),
    "%d-%B-%y",
)
DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y")
MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y")
CLOCKS = (
    "T%H:%M:%S%.f",
    " %H:%M:%S%.f",
    "T%H:%M",
    " %H:%M",
    " %I:%M:%S%.f %p",
    " %I:%M %p",
    ", %H:%M:%S",
    ", %I:%M:%S %p",
    ":%H:%M:%S",
)
ZONES = ("", " %#z", " UTC", " GMT")
EITHER_ORDER = r"^(\d{1,2})[/.-](\d{1,2})[/.-]\d{4}"
# Epoch times from 2001 to 2033 start with a 1. Their number of digits gives the unit, here in microseconds.
EPOCH_UNITS = {10: 1e6, 13: 1e3, 16: 1, 19: 1e-3}
# Other numbers are a date and as much of the time as their digits hold. These are the zeros that complete them.
COMPACT_PADDING = {8: 10**6, 10: 10**4, 12: 10**2, 14: 1}
EARLIEST_YEAR = 1000  # The parser would take the 26 of 13/01/26 for the year 26.
MONTHS = 12
SAMPLED_ROWS = 1000  # if these repeat each other, only a column's distinct texts are parsed
MOST_MISSES = 3  # texts that fit no format, after which a column is given up
SCANNED_ROWS = 500_000
TIME = pl.Datetime("us")
_formats_met: dict[str, None] = {}  # They are tried first, which saves each batch some milliseconds.


def local_times(written: pl.Series, timezone: str, files: Coded[Source], name: str | None) -> pl.Series:
    """Wall-clock times in `timezone`, and null where there is none. A time with no zone is taken as written.

    `written` is column `name` of `files`. A date such as 01/02/2026 is read in the order that its whole file shows.
    A computed column has no `name` in the files, and only these rows to go by.
    """
    day_first, month_first = readings(written, timezone)
    if month_first is day_first:
        return day_first
    times, in_doubt = day_first.fill_null(month_first), (day_first != month_first).fill_null(False)
    orders: list[bool | None] = [None] * len(files.values)
    for code in np.unique(files.codes[in_doubt.to_numpy()]).tolist():
        if name:
            orders[code] = _is_day_first(files.values[code], name)
        else:
            orders[code] = _order_shown(values.spelt(written.filter(files.codes == code)).str.strip_chars())
    order = pl.Series(orders, dtype=pl.Boolean).gather(files.codes)
    chosen = pl.when(~in_doubt).then(times).when(order).then(day_first).when(~order).then(month_first)
    return pl.select(chosen).to_series()


def times_of(texts: Sequence[str]) -> list[dt.datetime | None]:
    """The same for some names of folders, in the order of day and month that they show together."""
    written = pl.Series(texts, dtype=pl.String)
    day_first, month_first = readings(written, "UTC")
    order = _order_shown(written)
    if order is None:
        return [
            None if early and late and early != late else early or late for early, late in zip(day_first, month_first)
        ]
    return (day_first if order else month_first).to_list()


def not_a_date(text: str | None, quote: Quote = repr) -> str:
    """Why some text was not taken for a date, and what to do."""
    if (parts := re.match(EITHER_ORDER, (text or "").strip())) and max(int(parts[1]), int(parts[2])) <= MONTHS:
        problem = "may have the day or the month first, and the other dates do not settle which"
    else:
        problem = "is not an unambiguous date"
    fix = """Write dates as YYYY-MM-DD, or give their format under [derived]: date = "strptime(date, '%d/%m/%Y')\""""
    return f"{quote(text)} {problem}. {fix}"


def readings(written: pl.Series, timezone: str) -> tuple[pl.Series, pl.Series]:
    """The times if the day comes first, and if the month does. They are one object where that makes no difference."""
    if isinstance(written.dtype, pl.Datetime) or written.dtype == pl.Date:
        return (times := _on_the_wall(written, timezone)), times
    if written.dtype.is_numeric():
        return (times := _of_numbers(written.cast(pl.Float64), timezone)), times
    sample = written.head(SAMPLED_ROWS)
    if sample.n_unique() * 2 > len(sample):
        return _of_text(values.spelt(written), timezone)
    distinct = values.coded(pa.chunked_array([written.to_arrow()]))
    day_first, month_first = _of_text(pl.Series(distinct.values, dtype=pl.String), timezone)
    times = day_first.gather(distinct.codes)
    return times, times if month_first is day_first else month_first.gather(distinct.codes)


def _on_the_wall(times: pl.Series, timezone: str) -> pl.Series:
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
        return times.dt.convert_time_zone(timezone).dt.replace_time_zone(None).dt.cast_time_unit("us")
    return times.cast(TIME)


def _of_numbers(numbers: pl.Series, timezone: str) -> pl.Series:
    times = pl.Series(dtype=TIME).clear(len(numbers))
    for digits, unit in EPOCH_UNITS.items():
        if (fits := numbers.is_between(10.0 ** (digits - 1), 2 * 10.0 ** (digits - 1), "left")).any():
            instants = (_only(numbers, fits) * unit).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
            times = times.fill_null(_on_the_wall(instants, timezone))
    for digits, padding in COMPACT_PADDING.items() if times.count() < numbers.count() else ():
        if (fits := numbers.is_between(10.0 ** (digits - 1), 10.0**digits, "left") & (numbers % 1 == 0)).any():
            whole = _only(numbers, fits).cast(pl.Int64) * padding
            distinct = whole.unique().drop_nulls()
            parsed = distinct.cast(pl.String).str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
            times = times.fill_null(whole.replace_strict(distinct, parsed, return_dtype=TIME))
    return times


def _only(series: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(mask).then(series)).to_series()


def _of_text(written: pl.Series, timezone: str) -> tuple[pl.Series, pl.Series]:
    text = written.str.strip_chars()
    numbers, either_order = text.cast(pl.Float64, strict=False), text.str.contains(EITHER_ORDER)
    times = _parsed(_only(text, numbers.is_null() & ~either_order), PLAIN_DATES, timezone)
    if numbers.count():
        times = times.fill_null(_of_numbers(numbers, timezone))
    if (left := _only(text, times.is_null() & numbers.is_null() & ~either_order)).count():
        times = times.fill_null(_by_python(left, timezone))
    if not either_order.any():
        return times, times
    # A text that cannot be in some order must not be the one that its format is looked for by.
    day_first = _only(text, _number_at(text, 2) <= MONTHS)
    month_first = _only(text, _number_at(text, 1) <= MONTHS)
    return (
        times.fill_null(_parsed(day_first, DAY_FIRST, timezone)),
        times.fill_null(_parsed(month_first, MONTH_FIRST, timezone)),
    )


def _number_at(text: pl.Series, place: int) -> pl.Series:
    """The first or second number of each date that may be in either order."""
    return text.str.extract(EITHER_ORDER, place).cast(pl.Int8, strict=False)


def _parsed(text: pl.Series, dates: Sequence[str], timezone: str) -> pl.Series:
    """Find a format for the first text that has no time yet, and apply it to all. Most columns take one round."""
    times = pl.Series(dtype=TIME).clear(len(text))
    misses = 0
    while text.count() and misses < MOST_MISSES:
        first = text.drop_nulls()[0]
        if found := _format_of(first, dates):
            times = times.fill_null(_in_format(text, found, timezone))
        else:
            misses += 1
        text = _only(text, times.is_null() & (text != first))
    return times


def _format_of(text: str, dates: Sequence[str]) -> str | None:
    met = [known for known in list(_formats_met) if known.startswith(tuple(dates))]
    one = pl.Series([text])
    within = (date for date in dates if one.str.to_date(date, strict=False, exact=False).count())
    endings = ["", *(clock + zone for clock in CLOCKS for zone in ZONES)]
    for candidate in itertools.chain(met, (date + ending for date in within for ending in endings)):
        if _in_format(one, candidate, "UTC").count():
            _formats_met[candidate] = None
            return candidate
    return None


def _in_format(text: pl.Series, pattern: str, timezone: str) -> pl.Series:
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    if pattern.endswith(("UTC", "GMT")):
        times = times.dt.replace_time_zone("UTC")
    times = _on_the_wall(times, timezone)
    return _only(times, times >= dt.datetime(EARLIEST_YEAR, 1, 1))


def _by_python(text: pl.Series, timezone: str) -> pl.Series:
    """The rarer forms of ISO 8601, such as 20260105T1300, one distinct value at a time."""
    zone, distinct = zoneinfo.ZoneInfo(timezone), values.coded(pa.chunked_array([text.to_arrow()]))
    moments = (values.moment_of(text) if text else None for text in distinct.values)
    local = [moment.astimezone(zone).replace(tzinfo=None) if moment and moment.tzinfo else moment for moment in moments]
    return pl.Series(local, dtype=TIME).gather(distinct.codes)


def _is_day_first(file: Source, name: str) -> bool | None:
    """By all the file's dates, or else by its folder's. None if neither tells."""
    if name not in file.day_first:
        dates = pl.Series(dtype=pl.String)
        with contextlib.suppress(InputError):  # The read that asked will meet the same fault, and report it.
            for table in file.read({name: False}, SCANNED_ROWS):
                text = values.spelt(values.series_of(table[name])).str.strip_chars()
                dates = dates.append(text.str.extract(EITHER_ORDER, 0).unique()).unique()
        order = _order_shown(dates)
        if order is None and (folder := file.date or file.fallback_date):
            day_first, month_first = (folder in times.dt.date() for times in readings(dates, "UTC"))
            order = day_first if day_first != month_first else None
        file.day_first[name] = order
    return file.day_first[name]


def _order_shown(dates: pl.Series) -> bool | None:
    """True if only the first number is ever over 12, and False if only the second is."""
    first, second = ((_number_at(dates, place) > MONTHS).any() for place in (1, 2))
    return first if first != second else None
