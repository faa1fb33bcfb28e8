"""Warnings that are gathered over tasks, so that each is given once."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable

import polars as pl
from msgspec import Struct, field

from scorewatch.inputs.batches import Partition

log = logging.getLogger(__name__)
# In standard errors. A model that ranks at chance falls this far below 0.5 on one date in 30,000.
CLEARLY_BELOW = 4
LEAST_INVERSION = 0.02  # of ROC AUC. With millions of rows, less than this is certain and still means nothing


def inverted_units(wholes: pl.DataFrame) -> list[int]:
    """The numbers of the rows of `metrics` whose ROC AUC is clearly under 0.5."""
    # DeLong's error vanishes at an AUC of 0, however few the rows. This is the least error of scores at chance.
    at_chance = (12 * pl.col("n_effective_rarest")).pow(-0.5)
    margin = (CLEARLY_BELOW * pl.max_horizontal("roc_auc_se", at_chance)).clip(LEAST_INVERSION)
    return wholes.select(pl.arg_where(pl.col("roc_auc") < 0.5 - margin)).to_series().to_list()


class Remarks(Struct):
    """What one task met that deserves a warning, though nothing failed."""

    missing: dict[str, set[str]] = field(default_factory=dict)  # a slice or feature -> the files that lack it
    conflicts: int = 0
    conflicting_ids: list[str] = field(default_factory=list)
    noted: dict[str, set[str]] = field(default_factory=dict)  # a note -> the models that have it
    inverted: list[Partition] = field(default_factory=list)  # its ROC AUC is clearly under 0.5
    emptied: list[Partition] = field(default_factory=list)  # `where` left out all its rows

    @staticmethod
    def tell(remarks: Iterable[Remarks]) -> None:
        """Log the remarks of several tasks, merged."""
        missing, noted = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        conflicts, examples = 0, list[str]()
        inverted, emptied = list[Partition](), list[Partition]()
        for one in remarks:
            inverted += one.inverted
            emptied += one.emptied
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
        if emptied:
            log.warning("`where` leaves out every row of %d partition(s), such as %s.", len(emptied), max(emptied))
        if inverted:
            log.warning(
                "ROC AUC is clearly under 0.5 in %d partition(s) of %s, such as %s. The score may be that of another "
                "class: check the score column, positive_label and the order of `classes`.",
                len(inverted),
                ", ".join(sorted({partition.model for partition in inverted})),
                max(inverted),
            )
        if conflicts:
            shown = ", ".join(sorted(set(examples))[:10])
            log.warning(
                "%d row(s) have conflicting labels and are left out as invalid. Among their ids: %s", conflicts, shown
            )
