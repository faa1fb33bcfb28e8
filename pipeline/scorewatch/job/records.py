"""What a run remembers for the next one. Each record is a row of a stored table."""

import datetime as dt
from collections.abc import Iterable
from enum import StrEnum

import msgspec
from msgspec import Struct

from scorewatch.config.settings import digest
from scorewatch.inputs.sources import Source


class PartitionRecord(Struct):
    """A row of `partitions`. One that has only ever failed has no `run_id`."""

    model: str
    date: dt.date
    status: str = "ok"
    error: str | None = None
    files: int | None = None
    n_rows: int | None = None
    n: int | None = None
    n_unlabelled: int | None = None
    n_invalid: int | None = None
    n_filtered: int | None = None
    n_duplicates: int | None = None
    label_coverage: float | None = None
    label_delay: int | None = None
    new_labels: bool = False
    settings: str | None = None
    computed_at: dt.datetime | None = None
    run_id: str | None = None
    fingerprint: str | None = None

    @property
    def input_rows(self) -> int:
        """All the rows that its files held, with those that were filtered out or dropped."""
        return (self.n_rows or 0) + (self.n_filtered or 0) + (self.n_duplicates or 0)


class InputFile(Struct, frozen=True, array_like=True):
    """A file that a date's results were computed from."""

    name: str  # a digest of its path
    version: str
    size: int | None = None
    modified: float | None = None
    arrival: int = 0  # files that one run was the first to count share a number, and later ones have a higher one
    counted: bool = True  # a file that went is remembered, so that it is no new arrival if it comes back

    @classmethod
    def of(cls, source: Source, arrival: int = 0) -> "InputFile":
        return cls(digest(source.path), digest(source.version)[:8], source.size, source.modified, arrival)


def fingerprint(sources: Iterable[Source]) -> str:
    """Text that changes whenever any of the files does."""
    return " ".join(sorted(f"{file.name}:{file.version}" for file in map(InputFile.of, sources)))


class Cause(StrEnum):
    """Why a date's input lacks rows that its results count."""

    EXPIRED = "expired"  # they were the oldest, so the results stand
    MISSING = "missing"  # the whole date is gone, though it was not the oldest; the results stand
    MOVED = "moved"  # the same rows are now under other dates
    CORRECTED = "corrected"  # someone took them out, so the date is computed again


class InputRecord(Struct):
    """A row of `_inputs`: what a date's results were computed from, and what has become of that since."""

    model: str
    date: dt.date
    files: str | None = None  # JSON, since only the few dates whose files change need it decoded
    checksum: int | None = None
    rows_before: int | None = None  # before it last grew
    checksum_before: int | None = None
    loss: str | None = None  # a `Cause`
    loss_seen_in: str | None = None  # the fingerprint for which that was judged
    rows_left: int | None = None
    damaged: bool = False  # some of its stored results could not be read, and were dropped
    # With late labels:
    label_basis: str | None = None  # see `relabelling.label_bases`
    first_label: int | None = None  # no copy of a label file with a lower serial number names any of its ids
    conflicts: int | None = None  # a checksum of the ids of its rows with conflicting labels
    read_order: str | None = None  # of its files, when its ids were indexed: see `Task.read_orders`

    def known_files(self, record: PartitionRecord) -> list[InputFile]:
        """Stores before format 3 have only the names and versions in the partition's fingerprint."""
        if self.files:
            return msgspec.json.decode(self.files, type=list[InputFile])
        pairs = (file.split(":") for file in (record.fingerprint or "").split())
        return [InputFile(name, version) for name, version in pairs]

    def counted_files(self, record: PartitionRecord) -> list[InputFile]:
        return [file for file in self.known_files(record) if file.counted]


class PeriodRecord(Struct):
    """A row of `_periods`: what a stored week or month was made from."""

    model: str
    period: str
    date: dt.date
    made_from: str | None = None
    from_rows: bool = True  # or else from stored counts, as some day's rows could not be read
    pruned: str = ""  # the days that were taken out of it, with spaces between


class ModelRecord(Struct, frozen=True):
    """A row of `_models`: how far a model's drift and alerts are up to date, and the pace of its predictions."""

    model: str
    baseline_digest: str | None = None  # of the settings that its drift and estimates lean on
    alerts_digest: str | None = None  # of all else that its alerts were made from
    changed_since: dt.date | None = None  # its earliest date that was computed and not yet reviewed
    latest_date: dt.date | None = None
    latest_arrived_at: dt.datetime | None = None
    days_behind: int = 0  # the other models, when its latest date came
    relabelled_since: dt.date | None = None  # as `changed_since`, of the dates whose labels alone changed
    reference_digest: str | None = None  # of the files and settings that its stored validation set was made from
