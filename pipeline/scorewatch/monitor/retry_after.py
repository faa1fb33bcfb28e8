"""Leave an address alone for as long as its `Retry-After` header asks, from one run to the next."""

import datetime as dt
import email.utils

import polars as pl

from scorewatch.config.settings import digest
from scorewatch.results.files import FileSet
from scorewatch.results.tables import TABLES

LONGEST_SECONDS = 7 * 86_400  # a mistaken header must not silence an address for good


def seconds_asked(header: str | None) -> float | None:
    """The header holds a number of seconds or a date. None if there is none, or it is neither."""
    if header is None:
        return None
    if header.strip().isdecimal():
        return min(float(header), LONGEST_SECONDS)
    try:
        moment = email.utils.parsedate_to_datetime(header)
    except ValueError:
        return None
    left = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - dt.datetime.now(dt.UTC)
    return min(max(left.total_seconds(), 0), LONGEST_SECONDS)


class Pauses:
    """The addresses that have asked for a pause. They are secrets, so only their digests are stored."""

    def __init__(self, file_set: FileSet) -> None:
        self._file_set = file_set
        self._until: dict[str, dt.datetime] = dict(file_set.read("_retry_after").iter_rows())
        self._changed = False

    def problem(self, address: str) -> str | None:
        """Why nothing may be sent to the address yet, if that is so."""
        until = self._until.get(digest(address))
        return f"it asked to be left until {until:%Y-%m-%d %H:%M:%S} UTC" if until and until > _now() else None

    def note(self, address: str, seconds: float | None) -> None:
        if seconds:
            self._until[digest(address)], self._changed = _now() + dt.timedelta(seconds=seconds), True

    def save(self) -> bool:
        """Returns whether there was anything new."""
        if self._changed:
            rows = [(address, until) for address, until in self._until.items() if until > _now()]
            self._file_set.replace("_retry_after", pl.DataFrame(rows, TABLES["_retry_after"].schema, orient="row"))
        return self._changed


def _now() -> dt.datetime:
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)
