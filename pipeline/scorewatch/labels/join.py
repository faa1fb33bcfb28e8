"""Give spooled predictions their labels. No row is added or dropped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from scorewatch.budget import Budget, in_threads
from scorewatch.inputs import values
from scorewatch.inputs.classes import Classes
from scorewatch.labels.lookup import ID, Part, bucket_count, bucket_of, matches, settled
from scorewatch.lazy import pl
from scorewatch.rows import INVALID, UNLABELLED, Array, Rows, Spool, length, take
from scorewatch.sheets import Coded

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


@dataclass
class LabelJoin:
    parts: Sequence[Part]
    location: str
    models: Sequence[str]  # of each unit
    classes: Classes
    keep_ids: bool
    conflicts: int = 0
    examples: list[str] = field(default_factory=list)

    def apply(self, spool: Spool, budget: Budget) -> Spool:
        labelled = Spool(spool.scratch)
        for chunks in filter(None, by_id(spool, bucket_count(spool.size, budget.memory), budget.threads)):
            ids = {name: np.concatenate([rows[name] for rows in chunks]) for name in (*ID, "unit")}
            labels = np.split(self._labels(ids), np.cumsum([length(rows) for rows in chunks]))
            for rows, label in zip(chunks, labels):
                kept = {name: column for name, column in rows.items() if self.keep_ids or name not in ID}
                labelled.add(kept | {"label": np.where(rows["label"] == INVALID, rows["label"], label)})
        return labelled

    def _labels(self, ids: Rows) -> Array:
        label = np.full(length(ids), UNLABELLED, self.classes.dtype)
        own_model = pl.lit(pl.Series(self.models)).gather(pl.col("unit"))
        found = [
            hits
            if hits["model"].null_count() == hits.height
            else hits.filter(pl.col("model").is_null() | (pl.col("model") == own_model))
            for hits in matches(self.parts, pl.DataFrame(ids).with_row_index("row"))
        ]
        if not sum(map(len, found)):
            return label
        hits = pl.concat(found)
        if np.bincount(hits["row"].to_numpy()).max() > 1:
            hits = settled(hits, ["row"])
            conflicts, hits = hits.filter("conflict"), hits.filter(~pl.col("conflict"))
            label[conflicts["row"].to_numpy()] = INVALID
            self.conflicts += conflicts.height
            named = conflicts.select(pl.coalesce("text", pl.col("number").cast(pl.String))).to_series()
            self.examples = sorted({*self.examples, *named.unique().sort().head(CONFLICTS_SHOWN)})[:CONFLICTS_SHOWN]
        if hits.height:
            names = [f"{self.location}/{part.origin.path}".rstrip("/") for part in self.parts]
            spelt = values.coded(pa.chunked_array([hits["label"].to_arrow(compat_level=pl.CompatLevel.oldest())]))
            files = Coded(hits["part"].to_numpy(), names)
            label[hits["row"].to_numpy()] = self.classes.number(spelt, hits["unit"].to_numpy(), files)
        return label
