"""Give spooled predictions their labels. No row is added or dropped."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct, field

from scorewatch.arrays import Array
from scorewatch.budget import Budget
from scorewatch.config.settings import Settings
from scorewatch.inputs import values
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.classes import Classes, canonical
from scorewatch.inputs.coded import Coded
from scorewatch.inputs.ids import KEY, NO_ID
from scorewatch.labels.index import OnIds, Places
from scorewatch.labels.lookup import Lookup
from scorewatch.labels.order import sorted_by_key
from scorewatch.labels.parts import DAY, Part
from scorewatch.labels.settling import condensed, days_before, matched, settled
from scorewatch.labels.stages import Stage, positive_of
from scorewatch.rows import INVALID, UNLABELLED
from scorewatch.spool import Spool

CONFLICTS_SHOWN = 5
# So many of a unit's changing ids are kept, to be sought on other dates. If none of those recurs, hardly any does.
CHANGING_KEPT = 100_000
ANY_MODEL, OTHER_MODEL = -1, -2
CHECKSUM_MODULUS = 2**31 - 1
BYTES_PER_JOINED_ROW = 500  # at worst, where ids recur and several labels are held for each row
FEWEST_JOINED_ROWS = 2000  # at a time, however little memory there is
# Each portion of rows searches the labels once. Beyond both of these, that search is cheap beside the rest of its work.
AMPLE_JOINED_ROWS, LABELS_PER_JOINED_ROW = 2_000_000, 8


class TaskLabels(Struct, frozen=True):
    """What a task needs to know of a label table."""

    parts: Sequence[Part] = ()  # in the order of their serial numbers
    stages: dict[Partition, Stage] = field(default_factory=dict)
    first_serial: int = 0  # no copy with a lower one names any of the task's ids
    index: Sequence[Part] | None = None  # the files that hold the keys of all its rows, if those need not be read

    def whole(self, partition: Partition) -> "TaskLabels":
        """For a look at every label that some other date has, whatever its stage."""
        return TaskLabels(self.parts, {partition: Stage.OPEN})


class Joined(Struct):
    """What a join found out, by unit."""

    conflicts: int = 0  # rows in all
    examples: dict[int, pl.DataFrame] = field(default_factory=dict)  # the keys of a few of them
    conflict_sums: dict[int, int] = field(default_factory=dict)  # a checksum of all their keys
    first_labels: dict[int, int] = field(default_factory=dict)  # no copy with a lower serial number names its ids
    changing: dict[int, pl.Series] = field(default_factory=dict)  # keys whose label changes with its date


class LabelJoin:
    """One task's join with the stored copy of a label table. `units` lists the partitions of each unit."""

    def __init__(
        self, table: TaskLabels, units: Sequence[Sequence[Partition]], settings: Settings, classes: Classes
    ) -> None:
        self._table, self._rule, self._classes = table, settings.labels, classes
        self._positive = positive_of(settings)
        self._models = list(dict.fromkeys(unit[0].model for unit in units))
        self._model_of = pl.Series([self._models.index(unit[0].model) for unit in units], dtype=pl.Int32)
        partitions = [partition for unit in units for partition in unit]
        self._places = Places(partitions)
        self._day_of = pl.Series([partition.date for partition in partitions], dtype=pl.Date)
        self._joins = pl.Series([table.stages[partition].joins for partition in partitions])
        self._names: dict[str | None, int] = {}  # a label's text -> its number
        self.found = Joined()
        if not self._rule.by_date:
            joining = (number for number, unit in enumerate(units) if all(table.stages[day].joins for day in unit))
            self.found.first_labels = dict.fromkeys(joining, table.parts[-1].origin.serial + 1 if table.parts else 0)

    def apply(self, spool: Spool, budget: Budget, keep_ids: bool, on_ids: OnIds | None) -> Spool:
        """Drain a spool into one whose rows have their `label`. Rows of weeks and months may need `partition`."""
        ample = max(AMPLE_JOINED_ROWS, sum(part.file.rows for part in self._table.parts) // LABELS_PER_JOINED_ROW)
        most_rows = max(min(budget.memory // BYTES_PER_JOINED_ROW, ample), FEWEST_JOINED_ROWS)
        labelled = Spool(spool.scratch)
        for frames in _portions(spool, most_rows):
            columns = [name for name in (*KEY, "unit", "partition") if name in frames[0].columns]
            portion = pl.concat((rows.select(columns) for rows in frames), how="vertical_relaxed", rechunk=True)
            unit = portion["unit"].to_numpy()
            labels = self._labels(self._ids(portion, on_ids), unit, most_rows, budget.threads)
            for rows in frames:
                own, labels = labels[: rows.height], labels[rows.height :]
                rows = rows.with_columns(label=np.where(rows["label"].to_numpy() == INVALID, INVALID, own))
                labelled.add(rows.drop("partition", *(() if keep_ids else KEY), strict=False))
        return labelled

    def _ids(self, portion: pl.DataFrame, on_ids: OnIds | None) -> pl.DataFrame:
        """The rows that have an id, each with its number as `row`, sorted by key."""
        if on_ids or self._table.index is not None:
            self._places.advance(portion["unit"].to_numpy())
        if self._table.index is not None:
            return self._places.stored_ids(self._table.index)
        ids = sorted_by_key(portion.with_row_index("row")).filter(pl.col("check") != NO_ID)
        if on_ids:
            on_ids(ids.select("unit", *KEY, self._places.of(ids["row"])))
        return ids

    def _labels(self, ids: pl.DataFrame, unit: Array, most_rows: int, threads: int) -> Array:
        labels = np.full(len(unit), UNLABELLED, self._classes.dtype)
        partition = ids["partition" if "partition" in ids.columns else "unit"]  # a unit is otherwise one partition
        if self._rule.by_date:
            ids = ids.with_columns(day=self._day_of.gather(partition))
        if not self._joins.all():
            ids = ids.filter(self._joins.gather(partition))
        for hits in self._hits(ids, most_rows, threads) if ids.height else ():
            self._note(hits)
            labels[hits["row"].filter(hits["conflict"]).to_numpy()] = INVALID
            hits = hits.select("row", "unit", "label", "part").filter(~hits["conflict"])
            if hits.height:
                files = Coded(hits["part"].to_numpy(), list(map(self._file_of, self._table.parts)))
                names = Coded(hits["label"].to_numpy(), list(self._names))
                labels[hits["row"].to_numpy()] = self._classes.number(names, hits["unit"].to_numpy(), files)
        if self._rule.missing is not None:
            # A row with no id could not have been listed, so it stays unlabelled.
            rows = ids["row"].to_numpy()
            if len(rows := rows[labels[rows] == UNLABELLED]):
                first = np.zeros(len(rows), np.uint8)
                missing, place = Coded(first, [canonical(self._rule.missing)]), Coded(first, ["`missing` in [labels]"])
                labels[rows] = self._classes.number(missing, unit[rows], place)
        return labels

    def _file_of(self, part: Part) -> str:
        return f"{self._rule.input}/{part.origin.path}".rstrip("/")

    def _hits(self, ids: pl.DataFrame, most_rows: int, threads: int) -> Iterator[pl.DataFrame]:
        """The rows that have a label, with it. A label that names a model is for that model alone."""
        if (labels := self._gathered(ids, most_rows, threads)) is None:
            return
        if (labels["model"] == ANY_MODEL).all():
            yield matched(ids, settled(labels, self._rule), self._rule)
            return
        for (model,), own in ids.group_by(self._model_of.gather(ids["unit"]).alias("model")):
            offered = labels.filter(pl.col("model").is_in([ANY_MODEL, model]))
            yield matched(sorted_by_key(own), settled(offered, self._rule), self._rule)

    def _gathered(self, ids: pl.DataFrame, most_rows: int, threads: int) -> pl.DataFrame | None:
        """The labels that have the key of any of the rows, and a few more. Where dates matter, only within theirs."""
        numbers = [at for at, part in enumerate(self._table.parts) if part.origin.serial >= self._table.first_serial]
        dates = None
        if (window := self._rule.window_days) is not None:
            first, last = ids.select(pl.min("day"), last=pl.max("day")).row(0)
            dates = first, days_before(last, -window)
        usable = [number for number in numbers if not dates or self._table.parts[number].overlaps(*dates)]
        if not usable:
            return None
        held: list[pl.DataFrame] = []
        lookup = Lookup(ids["key"], exact=False)
        for place, found in lookup.search([self._table.parts[number] for number in usable], threads):
            held.append(self._read(usable[place], found, dates))
            if sum(map(len, held[1:])) > max(most_rows, held[0].height):
                held = [condensed(pl.concat(held), self._rule)]
        return pl.concat(held, rechunk=True) if held else None

    def _read(self, number: int, found: pl.DataFrame, dates: tuple[dt.date, dt.date] | None) -> pl.DataFrame:
        part, rows = self._table.parts[number], found["row"]
        stored = part.arrow(["check", "model", "label", "at"])

        def model_number(name: str | None) -> int:
            if name in self._models:
                return self._models.index(name)
            return ANY_MODEL if name is None else OTHER_MODEL

        def label_number(name: str | None) -> int:
            return self._names.setdefault(name or self._positive, len(self._names))

        labels = found.select("key").with_columns(
            check=pl.Series(stored["check"]).gather(rows),
            at=pl.Series(stored["at"]).gather(rows),
            model=_numbered(stored["model"], rows, model_number),
            label=_numbered(stored["label"], rows, label_number),
            part=pl.lit(number, pl.Int32),
            gone=part.gone,
        )
        return labels.filter(DAY.is_between(*dates)) if dates else labels

    def _note(self, hits: pl.DataFrame) -> None:
        found = self.found
        if not self._rule.by_date:
            for unit, first in hits.group_by("unit").agg(pl.min("first_part")).iter_rows():
                if unit in found.first_labels:
                    found.first_labels[unit] = min(found.first_labels[unit], self._table.parts[first].origin.serial)
        for (unit,), own in hits.filter("conflict").group_by("unit"):
            found.conflicts += own.height
            found.examples.setdefault(unit, own.select(KEY).unique().sort(KEY).head(CONFLICTS_SHOWN))
            checksum = int((own["key"] % CHECKSUM_MODULUS + 1).sum())
            found.conflict_sums[unit] = found.conflict_sums.get(unit, 0) + checksum
        for (unit,), own in hits.filter("changing").group_by("unit") if self._rule.match is None else ():
            keys = pl.concat([own["key"], found.changing.get(unit, own["key"].clear())])
            found.changing[unit] = keys.unique().sort().head(CHANGING_KEPT)


def _numbered(column: Any, rows: pl.Series, number_of: Callable[[str | None], int]) -> Array:
    """Some rows of an Arrow column of text, with each distinct value turned into a number once."""
    text = values.coded(column)
    chosen = Coded(text.codes.take(rows.to_numpy()), text.values)
    return chosen.mapped(list(map(number_of, text.values)), np.int32)


def _portions(spool: Spool, most_rows: int) -> Iterator[list[pl.DataFrame]]:
    """The labels are searched once for each, so they are large."""
    frames: list[pl.DataFrame] = []
    held = 0
    for rows in spool.drain():
        if frames and held + rows.height > most_rows:
            yield frames
            frames, held = [], 0
        frames.append(rows)
        held += rows.height
    if frames:
        yield frames
