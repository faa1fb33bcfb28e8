"""Give spooled predictions their labels. No row is added or dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct, field

from scorewatch.arrow import to_sheet
from scorewatch.budget import Budget, in_threads
from scorewatch.inputs import values
from scorewatch.inputs.classes import Classes
from scorewatch.inputs.ids import KEY
from scorewatch.labels.lookup import Hits, Part, bucket_count, bucket_of, hits_in, likely, matches, settled
from scorewatch.rows import INVALID, UNLABELLED, Array, Rows, Spool, concat, keep, length, take
from scorewatch.sheets import Coded, Sheet, constant, numbers, text

CONFLICTS_SHOWN = 5


def by_id(spool: Spool, buckets: int, threads: int) -> Iterator[list[Rows]]:
    """The spool's rows in buckets that can be joined one by one. An id is always in the same one."""

    def split(rows: Rows) -> list[Rows]:
        bucket = bucket_of(rows["key"], buckets)
        order = np.argsort(bucket, kind="stable")
        return [take(rows, index) for index in np.split(order, np.bincount(bucket, minlength=buckets).cumsum()[:-1])]

    if buckets == 1:
        yield list(spool.drain())
        return
    spools = [Spool(spool.scratch) for _ in range(buckets)]
    for parts in in_threads(split, spool.drain(), threads):
        for target, rows in zip(spools, parts):
            target.add(rows)
    for target in spools:
        yield list(target.drain())


class LabelJoin(Struct):
    parts: Sequence[Part]
    location: str
    models: Sequence[str]  # of each unit
    classes: Classes
    keep_ids: bool
    conflicts: int = 0
    examples: list[str] = field(default_factory=list)

    def apply(self, spool: Spool, budget: Budget) -> Spool:
        labelled = Spool(spool.scratch)
        for chunks in filter(None, self._portions(spool, budget)):
            ids = concat([{name: rows[name] for name in (*KEY, "unit")} for rows in chunks])
            labels = np.split(self._labels(ids), np.cumsum([length(rows) for rows in chunks]))
            for rows, label in zip(chunks, labels):
                kept = {name: column for name, column in rows.items() if self.keep_ids or name not in KEY}
                labelled.add(kept | {"label": np.where(rows["label"] == INVALID, rows["label"], label)})
        return labelled

    def _portions(self, spool: Spool, budget: Budget) -> Iterator[list[Rows]]:
        """Ids that rise with time lie in few label files, and each chunk is then joined alone, in the cache."""
        searched = 0
        for chunk in spool.chunks:
            searched += sum(self.parts[number].file.rows for number in likely(self.parts, chunk.load(KEY)))
            if searched > 3 * spool.size:
                return by_id(spool, bucket_count(spool.size, budget.memory), budget.threads)
        return ([rows] for rows in spool.drain())

    def _labels(self, ids: Rows) -> Array:
        label = np.full(length(ids), UNLABELLED, self.classes.dtype)
        offers = [self._offer(hits, ids["unit"]) for hits in hits_in(self.parts, ids, ["label", "model"])]
        offered = np.bincount(np.concatenate([np.empty(0, np.intp), *(numbers(offer, "row") for offer in offers)]))
        if len(contested := np.flatnonzero(offered > 1)):
            offers = [keep(offer, offered.take(numbers(offer, "row")) == 1) for offer in offers]
            winners, conflicts = self._settle(ids, contested)
            label[conflicts] = INVALID
            offers.append(winners)
        for offer in filter(length, offers):
            rows = numbers(offer, "row")
            label[rows] = self.classes.number(text(offer, "label"), ids["unit"].take(rows), text(offer, "file"))
        return label

    def _offer(self, hits: Hits, unit: Array) -> Sheet:
        """A part's `label` for each `row` that it names, and its `file`."""
        found = take(to_sheet(hits.table), hits.theirs)
        offer = {"row": hits.ours, "label": found["label"], "file": constant(self._file(hits.part), len(hits.ours))}
        if hits.table["model"].null_count == len(hits.table):
            return offer
        model = text(found, "model")
        meant = np.array([[name in (None, own) for own in self.models] for name in model.values])
        return keep(offer, meant[model.codes, unit.take(hits.ours)])

    def _settle(self, ids: Rows, rows: Array) -> tuple[Sheet, Array]:
        """For rows that several labels name: the offer that stands, and the rows where none does."""
        wanted = pl.DataFrame(take(ids, rows) | {"row": rows})
        own_model = pl.lit(pl.Series(self.models)).gather(pl.col("unit"))
        hits = pl.concat(matches(self.parts, wanted)).filter(pl.col("model").is_null() | (pl.col("model") == own_model))
        hits = settled(hits, ["row"])
        conflicts, hits = hits.filter("conflict"), hits.filter(~pl.col("conflict"))
        self.conflicts += conflicts.height
        for ids_found in matches(self.parts, conflicts.select(KEY), ["number", "text"]):
            named = ids_found.select(pl.coalesce("text", pl.col("number").cast(pl.String))).to_series()
            self.examples = sorted({*self.examples, *named.unique().sort().head(CONFLICTS_SHOWN)})[:CONFLICTS_SHOWN]
        winners: Sheet = {
            "row": hits["row"].to_numpy(),
            "label": values.coded(pa.chunked_array([hits["label"].to_arrow(compat_level=pl.CompatLevel.oldest())])),
            "file": Coded(hits["part"].to_numpy(), list(map(self._file, range(len(self.parts))))),
        }
        return winners, conflicts["row"].to_numpy()

    def _file(self, part: int) -> str:
        return f"{self.location}/{self.parts[part].origin.path}".rstrip("/")
