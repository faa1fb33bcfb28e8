"""Give spooled predictions their labels. No row is added or dropped."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from msgspec import Struct, field

from scorewatch.budget import Budget, in_threads
from scorewatch.inputs.classes import Classes
from scorewatch.inputs.ids import KEY
from scorewatch.labels.lookup import LABEL, STORED_PER_WANTED, Part, bucket_count, bucket_of, likely, matches, settled
from scorewatch.rows import INVALID, UNLABELLED
from scorewatch.spool import Spool

CONFLICTS_SHOWN = 5
# Categories of our own keep the codes small, whatever else the process has made Categorical.
LABEL_TEXT = pl.Categorical(pl.Categories("labels", "scorewatch"))


def by_id(spool: Spool, buckets: int, threads: int) -> Iterator[list[pl.DataFrame]]:
    """Drain a spool into buckets that can be joined one by one. An id is always in the same one."""

    def split(rows: pl.DataFrame) -> dict[tuple[int, ...], pl.DataFrame]:
        return rows.hstack([bucket_of(rows["key"], buckets)]).partition_by("bucket", include_key=False, as_dict=True)

    if buckets == 1:
        yield list(spool.drain())
        return
    spools = [Spool(spool.scratch) for _ in range(buckets)]
    for parts in in_threads(split, spool.drain(), threads):
        for (bucket,), rows in parts.items():
            spools[bucket].add(rows)
    for target in spools:
        yield list(target.drain())


class LabelJoin(Struct):
    """One task's join with the stored copy of a label table, and the conflicting labels that it has met."""

    parts: Sequence[Part]
    location: str
    models: Sequence[str]  # of each unit
    classes: Classes
    keep_ids: bool
    conflicts: int = 0
    examples: list[str] = field(default_factory=list)

    def apply(self, spool: Spool, budget: Budget) -> Spool:
        """Drain a spool into one whose rows have their `label`."""
        labelled = Spool(spool.scratch)
        for frames in filter(None, self._portions(spool, budget)):
            labels = self._labels(pl.concat((rows[*KEY, "unit"] for rows in frames), how="vertical_relaxed"))
            for rows in frames:
                own, labels = labels[: rows.height], labels[rows.height :]
                rows = rows.with_columns(label=pl.when(pl.col("label") == INVALID).then("label").otherwise(own))
                labelled.add(rows if self.keep_ids else rows.drop(KEY))
        return labelled

    def _portions(self, spool: Spool, budget: Budget) -> Iterator[list[pl.DataFrame]]:
        """Ids that rise with time lie in few label files, and each frame is then joined alone, in the cache."""
        searched = 0
        for ids in spool.frames(KEY):
            searched += sum(self.parts[number].file.rows for number in likely(self.parts, ids))
            if searched > STORED_PER_WANTED * spool.size:
                return by_id(spool, bucket_count(spool.size, budget.memory), budget.threads)
        return ([rows] for rows in spool.drain())

    def _labels(self, ids: pl.DataFrame) -> pl.Series:
        """Most rows are named by one label, which stands. Only the others need their labels' dates."""
        ids = ids.with_row_index("row")
        labels = np.full(ids.height, UNLABELLED, self.classes.dtype)
        offers = list(self._offers(ids, [pl.col("label", "model").cast(LABEL_TEXT)]))
        # Counting by position is several times quicker than hashing the row numbers.
        offered = np.bincount(pl.concat([ids["row"].clear(), *(offer["row"] for offer in offers)]).to_numpy())
        if len(contested := np.flatnonzero(offered > 1)):
            offers = [offer.filter(offered.take(offer["row"].to_numpy()) == 1) for offer in offers]
            winners, conflicts = self._settle(ids[contested])
            labels[conflicts.to_numpy()] = INVALID
            offers += winners.partition_by("part")
        for offer in filter(len, offers):
            file = f"{self.location}/{self.parts[offer['part'][0]].origin.path}".rstrip("/")
            labels[offer["row"].to_numpy()] = self.classes.number_late(offer["label"], offer["unit"], file).to_numpy()
        return pl.Series(labels)

    def _offers(self, ids: pl.DataFrame, columns: Sequence[str | pl.Expr]) -> Iterator[pl.DataFrame]:
        """From each part, the labels that name these rows. One that names a model is for that model alone."""
        own_model = pl.lit(pl.Series(self.models)).gather(pl.col("unit"))
        for hits in matches(self.parts, ids, columns):
            if hits["model"].count():
                hits = hits.filter(pl.col("model").is_null() | (pl.col("model") == own_model))
            yield hits

    def _settle(self, ids: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """For rows that several labels name: the labels that stand, and the rows where none does."""
        hits = settled(pl.concat(self._offers(ids, LABEL)), ["row"])
        conflicts = hits.filter("conflict")
        self.conflicts += conflicts.height
        for found in matches(self.parts, conflicts.select(KEY), ["number", "text"]):
            named = found.select(pl.coalesce("text", pl.col("number").cast(pl.String))).to_series()
            self.examples = sorted({*self.examples, *named.unique().sort().head(CONFLICTS_SHOWN)})[:CONFLICTS_SHOWN]
        return hits.filter(~pl.col("conflict")).cast({"label": LABEL_TEXT}), conflicts["row"]
