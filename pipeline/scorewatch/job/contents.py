"""How many rows some input has, and a checksum that tells whether other files hold the same rows."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

import polars as pl
from msgspec import Struct

from scorewatch.config.settings import Config
from scorewatch.errors import Fault, InputError
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.checks import Scan
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.reading import read_rows
from scorewatch.inputs.sources import Source
from scorewatch.job.tasks import Task, Unit
from scorewatch.labels.join import TaskLabels
from scorewatch.rows import score_column
from scorewatch.spool import Spool

LARGEST_32_BIT_PRIME = 4_294_967_291  # two billion remainders of it still add up within 64 bits
CLASS_SPREAD = 1_000_003  # more than there can be classes


class Contents(Struct, frozen=True):
    """Both figures add up over files, whatever the order of the rows and however they are split.

    The rows are all that the files hold, so that no setting changes them. Only those that `where` keeps are sure to
    have a score, and only they are in the checksum.
    """

    rows: int = 0
    checksum: int = 0

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.rows + other.rows, self.checksum + other.checksum)

    def __sub__(self, other: "Contents") -> "Contents":
        return Contents(self.rows - other.rows, self.checksum - other.checksum)


def checksums(task: Task, *spools: Spool) -> dict[int, int]:
    """Of each unit. A date that is one file in a folder of its own has none, as its rows have nowhere else to be."""
    if sum(map(len, task.files.values())) == len(task.units) and all(source.date for source in task.files):
        return {}
    frames = itertools.chain.from_iterable(spool.frames() for spool in spools)
    return {unit: contents.checksum for unit, contents in _by_unit(frames, task).items()}


def rows_by_unit(spool: Spool) -> Counter[int]:
    """How many rows of each unit a spool holds."""
    counts = Counter[int]()
    for frame in spool.frames(["unit"]):
        counts.update(dict(frame["unit"].value_counts().iter_rows()))
    return counts


def _by_unit(frames: Iterable[pl.DataFrame], task: Task) -> dict[int, Contents]:
    found = defaultdict[int, Contents](Contents)
    for frame in frames:
        bits = _row_bits(frame.columns, own_labels=not task.settings.labels.input)
        sums = frame.group_by("unit").agg(pl.len(), (bits % LARGEST_32_BIT_PRIME).sum())
        for unit, rows, checksum in sums.iter_rows():
            found[unit] += Contents(rows, checksum)
    return found


def _row_bits(columns: list[str], own_labels: bool) -> pl.Expr:
    """The bits of a row's score, or of its first class's. With no score: of its decision and any label in its file."""
    scores = [name for name in ("score", score_column(0)) if name in columns]
    values = [pl.col(name).fill_nan(None) for name in scores]
    if "prediction" in columns:
        cell = pl.col("prediction").cast(pl.Float64) * CLASS_SPREAD
        if own_labels:
            cell += pl.col("label")
        # Roots have unrelated bits, so that other counts of the cells seldom have the same sum.
        values.append((cell + 3 * CLASS_SPREAD).sqrt())
    return pl.coalesce(values).reinterpret(dtype=pl.UInt64)


class ContentsReader:
    """Reads a file's contents when first asked. Planning asks only about the dates that have lost input."""

    def __init__(self, inventory: Inventory, config: Config, workers: Workers) -> None:
        self._inventory, self.config, self._workers = inventory, config, workers
        self._known: dict[tuple[Source, Partition], Contents | Fault] = {}

    def rows(self, partition: Partition, sources: list[Source]) -> int:
        """The partition's rows in these files. A file that was surveyed need not be read for that."""
        surveyed = {source: self._inventory.surveyed_rows(source, partition) for source in sources}
        unknown = [source for source, rows in surveyed.items() if rows is None]
        return sum(filter(None, surveyed.values())) + self.total(partition, unknown).rows

    def total(self, partition: Partition, sources: list[Source]) -> Contents:
        return sum(self.each(partition, sources), Contents())

    def each(self, partition: Partition, sources: list[Source]) -> list[Contents]:
        """The partition's contents in each file. Raises `InputError` if one cannot be read."""
        tasks = [self._task(source, partition.model) for source in sources if (source, partition) not in self._known]
        for task, results in zip(tasks, self._workers.map(_read, tasks)):
            [source] = task.files
            self._known |= {(source, unit.partitions[0]): result for unit, result in zip(task.units, results)}
        found = []
        for source in sources:
            if isinstance(result := self._known[source, partition], Fault):
                raise InputError(result)
            found.append(result)
        return found

    def _task(self, source: Source, model: str) -> Task:
        """For all the model's dates in the file, so that it is read once."""
        partitions = [partition for partition in self._inventory.partitions_in[source] if partition.model == model]
        return Task(
            list(map(Unit.of, partitions)), {source: partitions}, self.config, TaskLabels(), self._workers.budget(), {}
        )


def _read(task: Task) -> list[Contents | Fault]:
    scan = Scan(task.settings, len(task.units), features=(), keep_ids=False)
    unit_of = {unit.partitions[0]: number for number, unit in enumerate(task.units)}
    found = _by_unit(read_rows(task.files, unit_of, task.config, scan, task.budget), task)
    return [
        scan.faults.get(number) or found[number] + Contents(rows) for number, rows in enumerate(scan.filtered.tolist())
    ]
