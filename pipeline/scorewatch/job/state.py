"""The one owner of what runs remember. It is loaded from a store, changed through its methods, and saved."""

import datetime as dt
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
import polars as pl
from msgspec.structs import replace

from scorewatch.config.settings import Settings
from scorewatch.errors import Fault, UsageError, suggestion
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory, Survey
from scorewatch.inputs.sources import Source
from scorewatch.job.losses import FileChanges
from scorewatch.job.plan import Plan, Selection, by_model
from scorewatch.job.records import Cause, InputFile, InputRecord, ModelRecord, PartitionRecord, PeriodRecord
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES

Record = TypeVar("Record")
PeriodKey = tuple[str, str, dt.date]  # a model, "week" or "month", and the first day


def require_models(selection: Selection, known: set[str]) -> None:
    """A model that a command names and nobody knows is a slip, and must not pass for one with nothing to say."""
    for model in set(selection.models) - known:
        raise UsageError(f"There is no model {model!r}{suggestion(model, known)}.")


class RunState:
    """Nothing reaches the store before `save`, so a command that only looks can use it too."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.partitions = {Partition(one.model, one.date): one for one in self._load("partitions", PartitionRecord)}
        self.inputs = {Partition(one.model, one.date): one for one in self._load("_inputs", InputRecord)}
        self.periods = {(one.model, one.period, one.date): one for one in self._load("_periods", PeriodRecord)}
        self.models = {one.model: one for one in self._load("_models", ModelRecord)}
        self.surveys: dict[str, Survey] = {}
        for path, version, model, date, rows in store.read("_files").iter_rows():
            self.surveys.setdefault(path, Survey(version, {})).rows[model, date] = rows
        self._saved_surveys = self.surveys
        for partition, record in self.partitions.items():
            if record.run_id and partition not in self.inputs:
                self.inputs[partition] = InputRecord(record.model, record.date)

    def _load(self, table: str, kind: type[Record]) -> list[Record]:
        return [kind(**row) for row in self._store.read(table).iter_rows(named=True)]

    def save(self) -> None:
        """Write every table of state, ready for the next commit."""
        tables: dict[str, Mapping[Any, object]] = {
            "partitions": self.partitions,
            "_inputs": self.inputs,
            "_periods": self.periods,
            "_models": self.models,
        }
        for table, records in tables.items():
            self._store.replace(table, _frame(table, [records[key] for key in sorted(records)]))
        if self.surveys != self._saved_surveys:
            rows = [
                (path, one.version, *place, n) for path, one in self.surveys.items() for place, n in one.rows.items()
            ]
            self._store.replace("_files", pl.DataFrame(rows, TABLES["_files"].schema, orient="row"))
            self._saved_surveys = self.surveys

    def of_each_model(self) -> dict[str, dict[Partition, PartitionRecord]]:
        return by_model(self.partitions)

    def model(self, name: str) -> ModelRecord:
        return self.models.get(name, ModelRecord(name))

    def note_input(self, inventory: Inventory, plan: Plan) -> None:
        """Remember what planning found, so that a partial or killed run leaves the same verdicts to the next."""
        self.surveys = inventory.surveys
        for partition, stored in self.inputs.items():
            if loss := plan.losses.get(partition):
                stored.loss, stored.loss_seen_in, stored.rows_left = loss.cause, loss.seen_in, loss.rows_left
            elif partition in plan.current or partition in plan.stale:
                stored.loss = stored.loss_seen_in = stored.rows_left = None
            if partition in plan.current and not stored.files:
                stored.files = _files_now([], inventory.partitions[partition])
        for partition in plan.lost(Cause.EXPIRED) & inventory.partitions.keys():
            self.partitions[partition].status, self.partitions[partition].error = "ok", None  # the rest could be read

    def note_settings(self, used: Iterable[Settings]) -> None:
        """Describe settings before any row refers to them."""
        described = {one.id: msgspec.json.encode(one.result_changing()).decode() for one in used}
        stored = dict(self._store.read("settings").iter_rows())
        if described.keys() - stored.keys():
            rows = list((stored | described).items())
            self._store.replace("settings", pl.DataFrame(rows, TABLES["settings"].schema, orient="row"))

    def note_new_labels(self, partitions: Iterable[Partition]) -> None:
        for partition in self.partitions.keys() & partitions:
            self.partitions[partition].new_labels = True

    def note_failed(self, partition: Partition, fault: Fault, files: int) -> None:
        assert partition.date
        record = self.partitions.setdefault(partition, PartitionRecord(partition.model, partition.date, files=files))
        record.status, record.error = "failed", fault.without_values

    def note_computed(
        self,
        record: PartitionRecord,
        fresh: InputRecord,
        sources: list[Source],
        latest: dt.date | None,
        only_labels: bool,
    ) -> None:
        """`latest` is the model's latest date in the input, which tells how late any new labels came."""
        partition = Partition(record.model, record.date)
        earlier, stored = self.partitions.get(partition), self.inputs.get(partition)
        if earlier:
            gained_labels = earlier.n is not None and (record.n or 0) > earlier.n
            record.label_delay = (latest - record.date).days if latest and gained_labels else earlier.label_delay
        fresh.files = _files_now(stored.known_files(earlier) if earlier and stored else [], sources)
        if earlier and stored and record.input_rows > earlier.input_rows:
            fresh.rows_before, fresh.checksum_before = earlier.input_rows, stored.checksum
        elif stored:
            fresh.rows_before, fresh.checksum_before = stored.rows_before, stored.checksum_before
        self.partitions[partition], self.inputs[partition] = record, fresh
        model = self.model(record.model)
        since = "relabelled_since" if only_labels else "changed_since"
        self.models[record.model] = replace(model, **{since: min(getattr(model, since) or record.date, record.date)})

    def note_damaged(self, partitions: Iterable[Partition]) -> None:
        for partition in self.inputs.keys() & partitions:
            self.inputs[partition].damaged = True

    def note_reviewed(self, record: ModelRecord) -> None:
        self.models[record.model] = record

    def note_period(self, key: PeriodKey, made_from: str | None, from_rows: bool = True) -> None:
        record = self.periods.setdefault(key, PeriodRecord(*key))
        record.made_from, record.from_rows = made_from, from_rows

    def note_pruned(self, key: PeriodKey, dates: Iterable[dt.date]) -> None:
        record = self.periods.setdefault(key, PeriodRecord(*key))
        record.pruned = " ".join(sorted({*record.pruned.split(), *map(str, dates)}))

    def review_again(self, model: str) -> None:
        """Have all of the model's drift, estimates and alerts made anew."""
        self.models[model] = replace(self.model(model), baseline_digest=None)

    def forget(self, partitions: Collection[Partition], periods: Iterable[PeriodKey] = ()) -> None:
        """Forget some dates and periods, and any model that has no date left."""
        for partition in partitions:
            del self.partitions[partition]
            self.inputs.pop(partition, None)
        for key in periods:
            self.periods.pop(key, None)
        for model in self.models.keys() - {partition.model for partition in self.partitions}:
            del self.models[model]


def _files_now(known: list[InputFile], sources: list[Source]) -> str:
    """The `files` of an input record. A file keeps its place in the order of arrival until it is written again."""
    changes = FileChanges.between(known, sources)
    arrival = 1 + max((file.arrival for file in known), default=-1)
    files = [
        InputFile.of(source, file.arrival if file.modified in (None, source.modified) else arrival)
        for source, file in changes.kept.items()
    ]
    files += [InputFile.of(source, arrival) for source in changes.added]
    if changes.kept:
        files += [replace(file, counted=False) for file in changes.gone]
    return msgspec.json.encode(files).decode()


def _frame(table: str, records: list[object]) -> pl.DataFrame:
    schema = TABLES[table].schema
    return pl.DataFrame({name: [getattr(record, name) for record in records] for name in schema}, schema)
