"""The index of predictions' ids: each row's key, and its place among its date's rows in the order of reading.

It tells which dates a new label touches. Those dates then take their keys from it, sorted already, since reading and
hashing their ids again would be half of the night's work.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.ids import KEY
from scorewatch.labels.order import sorted_by_key
from scorewatch.labels.parts import Part

OnIds = Callable[[pl.DataFrame], None]  # takes the `unit`, `key`, `check` and `place` of some rows, sorted by key
NO_PLACE = -1  # stores before format 3 did not note it


class Places:
    """Relates the rows of one portion of a task after another to their places. Each unit is one partition.

    If a portion's units are 1 0 1, and earlier portions had five rows of unit 1, its places are 5 0 6.
    """

    def __init__(self, partitions: Sequence[Partition]) -> None:
        self._partitions = partitions
        self._starts = self._stops = self._shifts = np.zeros(len(partitions), np.int64)
        self._by_unit: Array = np.zeros(0, np.uint32)

    def advance(self, unit: Array) -> None:
        """Go on to the next portion, given each of its rows' units."""
        counts = np.bincount(unit, minlength=len(self._partitions))
        self._starts, self._stops = self._stops, self._stops + counts
        self._by_unit = unit.argsort(kind="stable").astype(np.uint32)
        self._shifts = counts.cumsum() - self._stops  # from a place to its position in `_by_unit`

    def of(self, rows: pl.Series) -> pl.Series:
        """The `place` of some of the portion's rows."""
        places = np.empty(len(self._by_unit), np.uint32)
        places[self._by_unit] = np.arange(len(places)) - self._shifts.repeat(self._stops - self._starts)
        return pl.Series("place", places).gather(rows)

    def stored_ids(self, index: Sequence[Part]) -> pl.DataFrame:
        """The `key`, `check`, `unit` and `row` of the portion's rows that have an id, sorted by key."""
        found = [pl.DataFrame(schema={"key": pl.Int64, "check": pl.Int32, "unit": pl.UInt32, "row": pl.UInt32})]
        for part in index:
            stored = part.arrow([*KEY, "date", "place"])
            rows = pl.DataFrame({name: pl.Series(stored[name]) for name in stored.column_names})
            unit, place = self._units(part, rows["date"]), rows["place"].to_numpy()
            wanted = (unit >= 0) & (self._starts.take(unit) <= place) & (place < self._stops.take(unit))
            if not wanted.all():
                rows, unit, place = rows.select(KEY).filter(wanted), unit[wanted], place[wanted]
            row = self._by_unit.take(place + self._shifts.take(unit))
            found.append(rows.select(KEY).with_columns(unit=unit.astype(np.uint32), row=row))
        return sorted_by_key(pl.concat(found, rechunk=True))

    def _units(self, part: Part, dates: pl.Series) -> Array:
        """The unit of each of a part's rows, or -1."""
        first, last = part.file.first, part.file.last
        assert first and last
        units = np.full((last - first).days + 1, -1, np.int32)
        for number, (model, date) in enumerate(self._partitions):
            if model == part.file.model and date and first <= date <= last:
                units[(date - first).days] = number
        days = dates.to_physical().to_numpy()
        return np.asarray(units.take(days - days.min()))
