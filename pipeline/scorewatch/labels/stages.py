"""Whether a date may have its labels yet. That depends on the label table as a whole, and not on the date's ids."""

import datetime as dt
from collections.abc import Sequence
from enum import StrEnum

import polars as pl

from scorewatch.config.settings import LABEL_TABLE_PATIENCE_DAYS, Settings, TaskKind, digest
from scorewatch.errors import Fault
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.classes import canonical, listed_classes
from scorewatch.labels.parts import DAY, Part
from scorewatch.labels.settling import days_before


class Stage(StrEnum):
    """Where a date stands. When that changes, it is computed again."""

    OPEN = ""
    IMMATURE = "immature"  # with `missing`: its delay has not passed
    EARLY_POSITIVES = "early positives"  # without `missing`: there are only positives, but negatives may yet come
    # The rest fail the date.
    ONLY_POSITIVES = "only positives"
    NO_NEGATIVE = "no negative"
    UNDATED = "undated"
    UNREADABLE = "unreadable"

    @property
    def joins(self) -> bool:
        return self is Stage.OPEN

    def fault(self, partition: Partition, settings: Settings) -> Fault | None:
        """Why the date cannot be evaluated, if it cannot."""
        table = settings.labels.input
        problems = {
            Stage.ONLY_POSITIVES: f"{table}: holds only positive labels, which would make every precision 1. If a "
            "prediction with no label is a negative, set missing = 0 (or your negative label) and delay_days under "
            "[labels]. If the negatives are only slow, raise delay_days.",
            Stage.NO_NEGATIVE: f"{table}: has no label column, so it lists the positives of two classes, and `missing` "
            'must be the negative label. Correct `missing`, or name the column with label = "NAME" under [labels].',
            Stage.UNDATED: f'match = "{settings.labels.match}" needs dates, but {partition.model} or a file in {table} '
            'has none. Use date=YYYY-MM-DD folders, or name the column with date = "NAME" under [columns] or [labels].',
            Stage.UNREADABLE: f"A file in {table} cannot be read, so `missing` cannot tell which rows have no label.",
        }
        return Fault.of(problems[self]) if self in problems else None


def positive_of(settings: Settings) -> str:
    """The label that a table with no label column gives to each id that it lists."""
    listed = listed_classes(settings)
    return canonical(listed[-1] if listed else settings.positive_label) or "1"


class Stages:
    """Tells the stage of each of one model's dates."""

    def __init__(
        self, parts: Sequence[Part], settings: Settings, latest_prediction: dt.date | None, unreadable: bool
    ) -> None:
        self._rule, self._latest_prediction, self._unreadable = settings.labels, latest_prediction, unreadable
        self._has_files = bool(parts)
        filled, positive = [part for part in parts if part.file.rows], positive_of(settings)
        values = {part.file.only_label for part in filled}
        several = settings.kind != TaskKind.BINARY
        listed = digest(None)  # the label of a row whose file has no label column
        self._only_positives = bool(values) and values <= {listed, digest(positive)} and not several
        self._no_negative = listed in values and (several or canonical(self._rule.missing) == positive)
        dated_files = {part.origin for part in parts if part.file.first}
        self._undated = any(part.origin not in dated_files for part in filled)
        self._latest_label = None
        if self._rule.missing is not None or self._only_positives:
            self._latest_label = self._latest_date_in(parts)

    def of(self, date: dt.date | None) -> Stage:
        """Predictions with no date are as old as they will get."""
        if self._rule.by_date and (self._undated or date is None):
            return Stage.UNDATED
        if self._no_negative:
            return Stage.NO_NEGATIVE
        if self._rule.missing is not None:
            if not (self._has_files and self._is_due(date, self._latest_label or self._latest_prediction)):
                return Stage.IMMATURE
            return Stage.UNREADABLE if self._unreadable else Stage.OPEN
        if self._only_positives:
            due = self._is_due(date, self._latest_label) or self._is_due(date, self._latest_prediction)
            return Stage.ONLY_POSITIVES if due else Stage.EARLY_POSITIVES
        return Stage.OPEN

    def _is_due(self, date: dt.date | None, now: dt.date | None) -> bool:
        delay = LABEL_TABLE_PATIENCE_DAYS if self._rule.delay_days is None else self._rule.delay_days
        return date is None or (now is not None and (now - date).days >= delay)

    def _latest_date_in(self, parts: Sequence[Part]) -> dt.date | None:
        """A date that has not come yet, such as 9999-12-31, is a placeholder, and says nothing of the feed."""
        horizon = days_before(dt.datetime.now(dt.UTC).date(), -1)
        if self._latest_prediction and self._latest_prediction > horizon:
            horizon = dt.date.max  # the whole input is ahead of the clock
        dates = []
        for part in parts:
            if part.file.last and part.file.last > horizon:
                days = part.read(["at"]).select(DAY).filter(pl.col("day") <= horizon)
                dates.append(days.select(pl.max("day")).item() or dt.date.min)
            elif part.file.last:
                dates.append(part.file.last)
        return max(dates, default=None)
