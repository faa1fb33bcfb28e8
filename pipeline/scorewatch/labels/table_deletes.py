"""Which labels a Delta or Iceberg table has deleted on purpose.

Such a table deletes a row by writing its file again without it. So labels that went were taken back, unless they were
the oldest: those of the first-written files, or those dated before all that are left. That is retention, and they
alone are then treated as a deleted file's.
"""

import datetime as dt
from collections.abc import Iterator

from scorewatch.labels.deleted import OVERWRITE_SHARE
from scorewatch.labels.lookup import Lookup
from scorewatch.labels.parts import LABEL_COLUMNS, Part, parts_of, write_copy
from scorewatch.results.files import FileSet


def without_deleted_rows(before: list[Part], after: list[Part], target: FileSet) -> list[Part]:
    """The parts `after` a refresh, less the rows that the table took back. Trimmed copies are written to `target`."""
    was_present = {part.file.path for part in before if not part.gone}
    just_gone = [part for part in after if part.gone and part.file.path in was_present]
    present = [part for part in after if not part.gone and part.file.rows]
    if not (just_gone and present):
        return after
    kept = [part for part in after if not (part.gone and part.file.path in was_present)]
    new = [part for part in present if part.file.path not in was_present]
    first_written, earliest = min(part.origin.modified for part in present), _earliest(present)
    for part in just_gone:
        if part.origin.modified < first_written and not _is_rewritten(part, new):
            kept.append(part)
        elif earliest:
            kept += _before(earliest, part, target)
    return kept


def _earliest(parts: list[Part]) -> dt.datetime | None:
    first = min((part.file.first for part in parts if part.file.first), default=None)
    times = (part.read(["at"])["at"].min() for part in parts if first and part.file.first == first)
    return min((time for time in times if isinstance(time, dt.datetime)), default=None)


def _before(earliest: dt.datetime, part: Part, target: FileSet) -> Iterator[Part]:
    older = (part.read(["at"])["at"] < earliest).fill_null(False)
    if older.all():
        yield part
    elif older.any():
        yield from parts_of(target, [write_copy(target, part.read(LABEL_COLUMNS).filter(older), part.origin)])


def _is_rewritten(part: Part, new: list[Part]) -> bool:
    """Whether some new file holds mostly its ids."""
    if not part.file.rows:
        return False
    named = Lookup(part.read(["key"])["key"]).rows(new, ["key"])
    return any(len(rows) > OVERWRITE_SHARE * other.file.rows for other, rows in named)
