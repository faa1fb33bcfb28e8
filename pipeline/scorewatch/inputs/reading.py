"""Read a task's files once, and send each row to the unit that wants it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Config
from scorewatch.errors import Fault
from scorewatch.inputs.batches import DEFAULT_MODEL, Batch, Partition, batches
from scorewatch.inputs.checks import BatchCheck, BatchFailed, Scan
from scorewatch.inputs.csv import CsvSource
from scorewatch.inputs.deriving import Deriver, ExpressionFailed
from scorewatch.inputs.expressions import expressions_of
from scorewatch.inputs.placing import Placer
from scorewatch.inputs.sources import Source


def read_rows(
    files: Mapping[Source, Sequence[Partition]],
    unit_of: Mapping[Partition, int],
    config: Config,
    scan: Scan,
    budget: Budget,
) -> Iterator[pl.DataFrame]:
    """Frames of checked rows. What is wrong with the others, and how many `where` left out, is noted in `scan`."""
    reader = _Reader(files, unit_of, config, scan)
    wanted = reader.wanted()
    batch_rows = max(1000, budget.rows_at_once * 8 // max(8, len(wanted)))
    healthy = (file for file, held in files.items() if any(unit_of[partition] not in scan.faults for partition in held))
    for frames, left_out in in_threads(
        reader.checked, batches(healthy, wanted, batch_rows, reader.file_failed), budget.threads
    ):
        scan.filtered += left_out
        yield from frames
        if len(scan.faults) == scan.units:
            return


class _Reader:
    """Takes batches, from any thread, through their steps: place, filter, derive and check."""

    def __init__(
        self, files: Mapping[Source, Sequence[Partition]], unit_of: Mapping[Partition, int], config: Config, scan: Scan
    ) -> None:
        self.files, self.unit_of, self.scan = files, unit_of, scan
        self.number_of = {partition: number for number, partition in enumerate(unit_of)}
        self.placer, self.deriver = Placer(config), Deriver(expressions_of(scan.settings), scan.missing)
        self.after_filter = self.deriver.expressions.to_read(scan.wanted(), filtered=False)

    def wanted(self) -> dict[str, bool]:
        # A file that its path does not place may hold other models' rows, which their own `where` may excuse.
        excusing = not all(file.model for file in self.files)
        own = self.scan.wanted(untyped=any(isinstance(file, CsvSource) for file in self.files))
        return {**self.placer.wanted(excusing), **self.deriver.expressions.to_read(own)}

    def file_failed(self, source: Source, fault: Fault) -> None:
        for partition in self.files[source]:
            self.scan.faults.setdefault(self.unit_of[partition], fault)

    def checked(self, batch: Batch) -> tuple[list[pl.DataFrame], Array]:
        """The batch's checked rows, and how many of each unit were filtered out."""
        batch, numbers = self._placed(batch)
        frames, left_out = [], np.zeros(self.scan.units, np.int64)
        pending = [(batch, numbers)] if len(batch) else []
        while pending:
            batch, numbers = pending.pop()
            try:
                frames += self._rows(batch, numbers, left_out)
            except ExpressionFailed as failure:
                pending += self._narrowed(batch, numbers, failure)
        return frames, left_out

    def _placed(self, batch: Batch) -> tuple[Batch, dict[str, Array]]:
        """The rows that some unit wants, with their `unit` and, if the scan asks, their `partition`."""
        places, unwanted = self.placer.places(batch), self.scan.units
        partitions = [
            None if place is None or isinstance(place, Fault) else Partition(place[0] or DEFAULT_MODEL, place[1])
            for place in places.values
        ]
        units = [self.unit_of.get(partition, unwanted) if partition else unwanted for partition in partitions]
        units = [unwanted if unit in self.scan.faults else unit for unit in units]
        numbers = {"unit": places.mapped(units, np.min_scalar_type(unwanted))}
        if self.scan.with_partitions:
            own = [self.number_of.get(partition, 0) if partition else 0 for partition in partitions]
            numbers["partition"] = places.mapped(own, np.min_scalar_type(len(self.number_of)))
        if unwanted not in units:
            return batch, numbers
        for code in np.flatnonzero(np.bincount(places.codes[numbers["unit"] == unwanted])).tolist():
            if isinstance(problem := places.values[code], Fault):
                self.file_failed(batch.files[int(np.argmax(places.codes == code))], problem)
        return _only(batch, numbers, numbers["unit"] < unwanted)

    def _rows(self, batch: Batch, numbers: dict[str, Array], left_out: Array) -> list[pl.DataFrame]:
        dropped = np.zeros_like(left_out)
        if self.deriver.expressions.where:
            kept, unit = self.deriver.kept(batch), numbers["unit"]
            batch, numbers = _only(batch.select(self.after_filter), numbers, kept)
            dropped = _tally(unit, len(left_out)) - _tally(numbers["unit"], len(left_out))
        if len(batch) and self.deriver.expressions.derived:
            batch = self.deriver.with_derived(batch, self.scan.wanted())
        left_out += dropped  # only now that no expression can fail, and have the rows go through again
        try:
            return [BatchCheck(self.scan, batch, numbers).rows()] if len(batch) else []
        except BatchFailed:
            return []

    def _narrowed(
        self, batch: Batch, numbers: dict[str, Array], failure: ExpressionFailed
    ) -> list[tuple[Batch, dict[str, Array]]]:
        """DuckDB does not say which row failed, so the rows are halved until they are of one unit and one file."""
        for codes in () if failure.on_every_row else (numbers["unit"], batch.files.codes):
            if (low := int(codes.min())) < (high := int(codes.max())):
                first_half = codes <= (low + high) // 2
                return [_only(batch, numbers, ~first_half), _only(batch, numbers, first_half)]
        units, firsts = np.unique(numbers["unit"], return_index=True)
        for unit, row in zip(units.tolist(), firsts.tolist()):
            self.scan.faults.setdefault(unit, failure.fault(batch.files[row]))
        return []


def _only(batch: Batch, numbers: dict[str, Array], mask: Array) -> tuple[Batch, dict[str, Array]]:
    if mask.all():
        return batch, numbers
    rows = np.flatnonzero(mask)
    return batch.take(rows), {name: column.take(rows) for name, column in numbers.items()}


def _tally(unit: Array, units: int) -> Array:
    return np.bincount(unit, minlength=units) if units > 1 else np.array([len(unit)])
