"""What a run did."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from scorewatch.inputs.batches import Partition
from scorewatch.results.tables import TABLES


@dataclass
class RunResult:
    """The outcome of `run`. Partitions that failed are listed here, and raise nothing."""

    run_id: str
    computed: dict[Partition, str] = field(default_factory=dict)  # each with the reason
    failed: dict[Partition, str] = field(default_factory=dict)  # each with its error
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)  # every error, also those that belong to no one partition
    rows: Counter[str] = field(default_factory=Counter)  # n_rows, n, n_unlabelled and n_invalid, as computed
    new_alerts: pl.DataFrame = field(default_factory=TABLES["alerts"].frame)  # of each new incident, its worst row
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return not self.problems
