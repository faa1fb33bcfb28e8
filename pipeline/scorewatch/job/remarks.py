"""Warnings that are gathered over tasks, so that each is given once."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

log = logging.getLogger(__name__)


class Remarks(Struct):
    """What one task met that deserves a warning, though nothing failed."""

    missing: dict[str, set[str]] = field(default_factory=dict)  # a slice or feature -> the files that lack it
    conflicts: int = 0
    conflicting_ids: list[str] = field(default_factory=list)
    noted: dict[str, set[str]] = field(default_factory=dict)  # a note -> the models that have it

    @staticmethod
    def tell(remarks: Iterable[Remarks]) -> None:
        """Log the remarks of several tasks, merged."""
        missing, noted = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        conflicts, examples = 0, list[str]()
        for one in remarks:
            for merged, own in ((missing, one.missing), (noted, one.noted)):
                for key, names in own.items():
                    merged[key] |= names
            conflicts, examples = conflicts + one.conflicts, examples + one.conflicting_ids
        for name, files in missing.items():
            log.warning(
                "Column %r is missing from %d file(s), such as %s. Their rows count as null.",
                name,
                len(files),
                min(files),
            )
        for note, models in noted.items():
            log.warning("For %s, %s.", ", ".join(sorted(models)), note)
        if conflicts:
            shown = ", ".join(sorted(set(examples))[:10])
            log.warning(
                "%d row(s) have conflicting labels and are left out as invalid. Among their ids: %s", conflicts, shown
            )
