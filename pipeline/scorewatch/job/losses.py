"""The rule for input that is gone: was it retention, or a correction?

A date's results stand when the rows that it lost were its model's oldest, and their loss does more than undo an
earlier growth. Any other loss is a correction. The rule compares the input now with the input that was counted,
so it makes no difference which states came between. It never reads the clock.
"""

import itertools
from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct

from scorewatch.errors import Fault, InputError
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.inventory import Inventory
from scorewatch.inputs.sources import Source
from scorewatch.job.contents import Contents, ContentsReader
from scorewatch.job.records import Cause, InputFile, InputRecord, PartitionRecord, fingerprint
from scorewatch.job.table_losses import was_cut_by_time

# Older rows that are fewer than this share of a date's own are strays, and do not keep it from being the oldest.
STRAY_SHARE = 0.05
# New files with at least this share of the rows that expired are an overwrite. With fewer, they are stragglers.
OVERWRITE_SHARE = 0.5


class Loss(Struct, frozen=True):
    """Why a date's input lacks rows that its results count."""

    cause: Cause
    seen_in: str  # the fingerprint of the files that showed it
    rows_left: int | None = None  # of the rows that were counted
    moved_to: tuple[Partition, ...] = ()


class FileChanges(Struct):
    """A date's files now, set against those that were counted."""

    kept: dict[Source, InputFile]  # each with what it was when counted
    gone: list[InputFile]
    added: list[Source]

    @classmethod
    def between(cls, counted: list[InputFile], sources: list[Source], by_name: bool = True) -> "FileChanges":
        """A file is known by its name or, since whole tables are moved and copied, by its size."""
        left, kept, added = {file.name: file for file in counted}, {}, []
        for source in sources:
            file = left.get(InputFile.of(source).name)
            if file and (by_name or file.size in (None, source.size)):
                kept[source] = left.pop(file.name)
        by_size: dict[int | None, list[str]] = {}
        for file in left.values():
            by_size.setdefault(file.size, []).append(file.name)
        for source in (source for source in sources if source not in kept):
            if names := by_size.get(source.size):
                kept[source] = left.pop(names.pop())
            else:
                added.append(source)
        return cls(kept, list(left.values()), added)

    @property
    def by_age(self) -> list[Source]:
        """The files that are kept, in the order that they were written."""
        return sorted(self.kept, key=lambda source: (self.kept[source].arrival, source.modified, source.path))

    @property
    def written(self) -> list[Source]:
        """The files that are new, or were written again."""
        return [*self.added, *(new for new, old in self.kept.items() if InputFile.of(new).version != old.version)]


def _is_a_run_of(rows: Contents, files: list[Contents]) -> bool:
    """Whether some files that were written one after another hold these very rows, as on one side of a compaction."""
    running = set(itertools.accumulate(files, initial=Contents()))
    return rows.rows > 0 and any(start + rows in running for start in running)


class LossRule:
    """Judges the stored dates of one model."""

    def __init__(
        self,
        records: Mapping[Partition, PartitionRecord],
        inputs: Mapping[Partition, InputRecord],
        inventory: Inventory,
        files: Mapping[str, Source],
        reader: ContentsReader,
    ) -> None:
        """`records` are the model's dates that have results. `files` are the whole input's, by `InputFile.name`."""
        self._records, self._inputs, self._inventory = records, inputs, inventory
        self._files, self._reader = files, reader
        self._model = next(iter(records)).model
        self._duplicated: set[str] = set()  # files that went while their rows stayed

    def judge(self, fingerprints: Mapping[Partition, str]) -> dict[Partition, Loss | Fault]:
        """Each date that lost input, or the fault that keeps one from being judged."""
        found: dict[Partition, Loss | Fault] = {}
        older_rows = 0
        for partition in sorted(self._records):
            is_oldest = older_rows < STRAY_SHARE * self._counted_rows(partition)
            try:
                loss = self._loss(partition, fingerprints.get(partition, ""), is_oldest)
            except InputError as error:
                found[partition], loss = error.fault, None
            if loss:
                found[partition] = loss
            if partition in fingerprints:
                expired = loss and loss.cause == Cause.EXPIRED
                older_rows += (loss.rows_left or 0) if loss and expired else self._counted_rows(partition)
        return found

    def _counted_rows(self, partition: Partition) -> int:
        return self._records[partition].input_rows if partition in self._records else 0

    def _loss(self, partition: Partition, seen: str, is_oldest: bool) -> Loss | None:
        stored = self._inputs[partition]
        if partition not in self._inventory.partitions:
            return self._of_a_whole_date(partition, is_oldest)
        if stored.loss and stored.loss_seen_in == seen:
            return Loss(Cause(stored.loss), seen, stored.rows_left)
        if not stored.loss and self._records[partition].fingerprint == seen:
            return None
        sources, expired_before = self._inventory.partitions[partition], stored.loss == Cause.EXPIRED
        # Once a date has expired, a straggler may well take the name of one of its files.
        changes = FileChanges.between(
            stored.counted_files(self._records[partition]), sources, by_name=not expired_before
        )
        # A file that is unchanged, but whose rows now belong to other dates, has lost nothing.
        changes.gone = [file for file in changes.gone if not self._is_unchanged(file)]
        if sources[0].in_table and not expired_before:
            return self._of_a_table(partition, seen, changes, is_oldest)
        rolling = [source for source in changes.written if self._later_dates(source, partition)]
        if not (expired_before or changes.gone or rolling):
            return None
        is_oldest = is_oldest or expired_before
        if is_oldest or self._were_written_first(changes.gone, partition):
            rows_left = self._left_after_expiry(partition, changes, rolling if is_oldest else [])
            if rows_left is not None:
                return Loss(Cause.EXPIRED, seen, rows_left)
        return None if self._records[partition].fingerprint == seen else Loss(Cause.CORRECTED, seen)

    def _of_a_table(self, partition: Partition, seen: str, changes: FileChanges, is_oldest: bool) -> Loss | None:
        """A deletion vector takes rows from a file that stays, so a file that changed counts as one that went."""
        if not changes.gone and len(changes.written) == len(changes.added):
            return None
        if is_oldest:
            counted, rows = (
                self._counted_rows(partition),
                self._reader.rows(partition, self._inventory.partitions[partition]),
            )
            if rows < counted and was_cut_by_time(partition, 1 - rows / counted, self._inventory, self._reader.config):
                return Loss(Cause.EXPIRED, seen, rows)
        return None if self._records[partition].fingerprint == seen else Loss(Cause.CORRECTED, seen)

    def _left_after_expiry(self, partition: Partition, changes: FileChanges, rolling: list[Source]) -> int | None:
        """How many of an old date's rows are left, or None if what happened to it is no expiry."""
        stored, sources = self._inputs[partition], self._inventory.partitions[partition]
        counted, rows = self._counted_rows(partition), self._reader.rows(partition, sources)
        expired_before = stored.loss == Cause.EXPIRED
        if expired_before and self._is_being_compacted(partition, changes):
            return stored.rows_left or 0
        if rows >= counted:
            return None
        if self._undoes_growth(partition, changes, rows):
            self._duplicated.update(file.name for file in changes.gone)
            return None
        if rolling and not self._all_shrank(
            {later for file in rolling for later in self._later_dates(file, partition)}
        ):
            return rows
        if not (changes.gone or expired_before):
            return None
        left = max(self._reader.rows(partition, list(changes.kept)), min(stored.rows_left or 0, rows))
        # The table's latest date has no stragglers: new files in place of old ones are an overwrite, however small.
        if rows - left >= OVERWRITE_SHARE * (counted - left) or (rows > left and partition.date == self._last_date):
            return None
        return left

    def _is_being_compacted(self, partition: Partition, changes: FileChanges) -> bool:
        """Whether the new files only repeat the others, which must not pass for the expired rows coming back."""
        stored = self._inputs[partition]
        has_come_back = any(InputFile.of(source).name not in (stored.loss_seen_in or "") for source in changes.kept)
        if has_come_back or not (changes.added and changes.kept):
            return False
        added, parts = self._reader.total(partition, changes.added), self._reader.each(partition, changes.by_age)
        left = stored.rows_left or 0
        if sum(part.rows for part in parts) < left:  # it has begun to delete the originals
            return 0 <= added.rows - left <= STRAY_SHARE * self._counted_rows(partition)
        return _is_a_run_of(added, parts)

    def _undoes_growth(self, partition: Partition, changes: FileChanges, rows: int) -> bool:
        stored, sources = self._inputs[partition], self._inventory.partitions[partition]
        if rows == stored.rows_before and self._reader.total(partition, sources).checksum == stored.checksum_before:
            return True
        if not (changes.gone and changes.kept):
            return False
        gone, kept = ({file.arrival for file in files} for files in (changes.gone, changes.kept.values()))
        if min(gone) > min(kept) and gone.isdisjoint(kept):
            return True  # what a later run added was taken back
        parts = self._reader.each(partition, changes.by_age)
        lost = Contents(self._counted_rows(partition), stored.checksum or 0) - sum(parts, Contents())
        if len(kept) == 1 and max(gone) < min(kept) and lost.rows == sum(part.rows for part in parts):
            return True  # an overwrite wrote as many rows again before it deleted the old ones
        return stored.checksum is not None and _is_a_run_of(lost, parts)

    def _later_dates(self, source: Source, partition: Partition) -> list[Partition]:
        return [
            other for other in self._inventory.partitions_in[source] if other > partition and other in self._records
        ]

    def _all_shrank(self, partitions: set[Partition]) -> bool:
        """A rewrite that takes rows from every date is a filter, and not a window that has moved on."""
        return all(
            self._reader.rows(partition, self._inventory.partitions[partition]) < self._counted_rows(partition)
            for partition in sorted(partitions, reverse=True)
        )

    def _is_unchanged(self, file: InputFile) -> bool:
        return file.name in self._files and InputFile.of(self._files[file.name]).version == file.version

    def _were_written_first(self, gone: list[InputFile], partition: Partition) -> bool:
        """Whether files were deleted that are older than all that the model has left, as retention by age does."""
        times = [file.modified for file in gone if file.name not in self._files and file.name not in self._duplicated]
        if not times or None in times:
            return False
        newest, own = max(filter(None, times), default=0), set(self._inventory.partitions.get(partition, ()))
        # Storage tells the time coarsely, so a date's own files may tie.
        rivals = itertools.takewhile(lambda source: source.modified <= newest, self._files_by_age)
        return all(source in own and source.modified == newest for source in rivals)

    @cached_property
    def _files_by_age(self) -> list[Source]:
        own = (self._inventory.partitions[partition] for partition in self._inventory.of_model.get(self._model, ()))
        return sorted({source for sources in own for source in sources}, key=lambda source: source.modified)

    @cached_property
    def _last_date(self) -> object:
        return max(partition.date or 0 for partition in self._inventory.partitions)

    def _of_a_whole_date(self, partition: Partition, is_oldest: bool) -> Loss:
        """Its results stand unless its rows have moved. What remains to tell is whether anything is amiss."""
        stored = self._inputs[partition]
        if stored.loss == Cause.EXPIRED:
            return Loss(Cause.EXPIRED, "", stored.rows_left)
        counted = stored.counted_files(self._records[partition])
        homes = [self._files[file.name] for file in counted if file.name in self._files]
        if counted and len(homes) == len(counted) and not self._inventory.problems:
            seen = fingerprint(homes)
            judged = stored.loss == Cause.MOVED and stored.loss_seen_in == seen
            if judged or all(map(self._is_unchanged, counted)) or self._has_moved(partition, homes, is_oldest):
                takers = {other for home in homes for other in self._inventory.partitions_in[home]}
                return Loss(Cause.MOVED, seen, moved_to=tuple(takers))
        if self._model in self._inventory.of_model:
            expired = is_oldest or self._were_written_first(counted, partition)
        else:
            # With nothing of the model left to go by, it is old only if the rest of the table is newer.
            firsts = [first.date for first in self._inventory.oldest.values() if first.date]
            expired = bool(firsts and partition.date and partition.date < min(firsts))
        return Loss(Cause.EXPIRED if expired else Cause.MISSING, "")

    def _has_moved(self, partition: Partition, homes: list[Source], is_oldest: bool) -> bool:
        """Whether its rewritten files have given another date, or the others together, the very rows that it had."""
        checksum, rows = self._inputs[partition].checksum, self._counted_rows(partition)
        others = {
            other for home in homes for other in self._inventory.partitions_in[home] if other.model == self._model
        }
        if is_oldest:
            # Some models give the same scores every day. When a window moves on, its new date then looks like the old.
            others = {other for other in others if other <= max(self._records)}
        sources = self._inventory.partitions
        gained = {other: self._reader.rows(other, sources[other]) - self._counted_rows(other) for other in others}
        takers = [[other] for other in others if gained[other] == rows]
        if sum(gained.values()) == rows:
            takers.append(list(others))

        def gained_checksum(other: Partition) -> int:
            before = self._inputs[other].checksum if other in self._records else 0
            return self._reader.total(other, sources[other]).checksum - (before or 0)

        return any(sum(map(gained_checksum, dates)) == checksum for dates in takers)
