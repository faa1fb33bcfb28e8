"""Read a task's files once, and send each row to the unit that wants it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Config
from scorewatch.errors import Fault
from scorewatch.inputs.batches import DEFAULT_MODEL, Batch, Partition, Place, batches, partitions_of
from scorewatch.inputs.checks import BatchCheck, BatchFailed, Scan
from scorewatch.inputs.sources import Source


def read_rows(
    files: Mapping[Source, Sequence[Partition]],
    unit_of: Mapping[Partition, int],
    config: Config,
    scan: Scan,
    budget: Budget,
) -> Iterator[pl.DataFrame]:
    """Frames of checked rows. What is wrong with the others is noted in `scan`."""
    faults, unwanted = scan.faults, scan.units

    def file_failed(source: Source, fault: Fault) -> None:
        for partition in files[source]:
            faults.setdefault(unit_of[partition], fault)

    def unit_at(place: Place | Fault) -> int:
        if isinstance(place, Fault):
            return unwanted
        unit = unit_of.get(Partition(place[0] or DEFAULT_MODEL, place[1]), unwanted)
        return unwanted if unit in faults else unit

    def checked(batch: Batch) -> pl.DataFrame | None:
        places = partitions_of(batch, config)
        units = list(map(unit_at, places.values))
        unit = places.mapped(units, np.min_scalar_type(unwanted))
        if unwanted in units:
            for code in np.flatnonzero(np.bincount(places.codes[unit == unwanted])).tolist():
                if isinstance(problem := places.values[code], Fault):
                    file_failed(batch.files[int(np.argmax(places.codes == code))], problem)
            batch, unit = batch.only(unit < unwanted), unit[unit < unwanted]
        try:
            return BatchCheck(scan, batch, unit).rows() if len(batch) else None
        except BatchFailed:
            return None

    wanted = scan.wanted()
    batch_rows = max(1000, budget.rows_at_once * 8 // max(8, len(wanted)))
    healthy = (file for file, held in files.items() if any(unit_of[partition] not in faults for partition in held))
    for rows in in_threads(checked, batches(healthy, wanted, batch_rows, file_failed), budget.threads):
        if rows is not None:
            yield rows
        if len(faults) == scan.units:
            return
