"""Pair two models' rows on date and id, and test how they differ."""

import datetime as dt
import importlib
import logging
from collections import Counter
from collections.abc import Iterator

import polars as pl
from msgspec import Struct

from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Config
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.classes import listed_classes
from scorewatch.inputs.discover import discover_predictions, input_of
from scorewatch.inputs.ids import KEY, NO_ID
from scorewatch.job.labelled import LabelledRows, labelled_rows
from scorewatch.job.one_shot import stateless
from scorewatch.job.plan import Selection
from scorewatch.job.remarks import Remarks
from scorewatch.job.state import require_models
from scorewatch.job.tasks import Task, Unit
from scorewatch.kernel import group_sums
from scorewatch.labels.ambiguity import ambiguous
from scorewatch.labels.buckets import by_id
from scorewatch.metrics.paired import differences
from scorewatch.results.tables import GROUP
from scorewatch.rows import OTHER, Groups
from scorewatch.spool import Scratch

log = logging.getLogger(__name__)
PAIRED_ON = [*KEY, "unit"]
UNIT_SPREAD = 0x1E3779B97F4A7C15  # large and odd, so that the same ids on different dates seldom mix to one number


def compare(config: Config, a: str, b: str, selection: Selection) -> pl.DataFrame:
    """Slices and weights are those of model `a`. Each model keeps its own threshold or logged decision."""
    if len({(one.kind.several_classes, *listed_classes(one)) for one in map(config.of, (a, b))}) > 1:
        raise UsageError(f"{a} and {b} have different [classes], so they cannot be compared row by row.")
    with stateless(config, discover_predictions(input_of(config), config), False) as (workers, inventory, label_store):
        require_models(Selection(models=(a, b)), {partition.model for partition in inventory.partitions})
        if problems := [*inventory.problems, *label_store.problems]:
            raise InputError("\n".join(problems))
        own = [{p.date for p in inventory.partitions if p.model == model and p in selection} for model in (a, b)]
        if not (dates := sorted(own[0] & own[1], key=lambda date: date or dt.date.min)):
            raise InputError(f"{a} and {b} have no date in common in that range.")
        if own[0] != own[1]:
            log.warning("%d date(s) that only one of the models has are left out.", len(own[0] ^ own[1]))
        workers.executor.submit(importlib.import_module, "scipy.special")  # slow, so it loads while rows are read
        budget = workers.budget(1)
        scratch = Scratch(budget.spool_bytes)

        def rows_of(model: str) -> LabelledRows:
            units = [Unit.of(Partition(model, date)) for date in dates]
            share = Budget(max(budget.threads // 2, 1), budget.memory // 2)
            read = labelled_rows(Task.of(units, inventory, config, label_store, share), scratch, keep_ids=True)
            changing = {Partition(model, dates[unit]): keys for unit, keys in read.joined.changing.items()}
            if faults := [*read.faults.values(), *ambiguous(changing).values()]:
                raise InputError("\n".join(dict.fromkeys(map(str, faults))))
            Remarks.tell([read.remarks])
            return read

        first, second = in_threads(rows_of, (a, b), min(budget.threads, 2))
        groups, numbers = _regardless_of_date(first.groups)
        pairs = _Pairing((a, b), dates, numbers).pairs(first, second, budget)
        sums = group_sums(pairs, groups, config.of(a), budget, scratch, versus=config.of(b))
    tested = differences(sums, weighted=bool(config.of(a).columns.weight))
    keys = groups.names.with_columns(slicing=pl.col("slice").rle_id())[tested["group"]]
    ordered = keys.hstack(tested).sort("slicing", "slice_value", nulls_last=True, maintain_order=True)
    return ordered.drop("unit", "slicing", "group")


def _regardless_of_date(dated: Groups) -> tuple[Groups, dict[str, pl.Series]]:
    """The groups as if all dates were one unit and, for each group column, each dated group's number among them."""
    pooled, numbers = {}, {}
    for column, offset in dated.offsets.items():
        names = dated.names.slice(offset, dated.sizes[column]).select(GROUP)
        pooled[column] = names.unique(maintain_order=True)
        found = names.join(pooled[column].with_row_index(column), on=GROUP, nulls_equal=True, maintain_order="left")
        numbers[column] = found[column].shrink_dtype()
    sizes = {column: names.height for column, names in pooled.items()}
    return Groups(sizes, pl.concat(pooled.values()).with_columns(unit=0)), numbers


class _Pairing(Struct):
    models: tuple[str, str]
    dates: list[dt.date | None]
    numbers: dict[str, pl.Series]  # from `_regardless_of_date`

    def pairs(self, a: LabelledRows, b: LabelledRows, budget: Budget) -> Iterator[pl.DataFrame]:
        """The rows of `a` that can be compared, with the scores of `b`. At the end it tells what was left out."""
        rows, counts = (a.rows.size, b.rows.size), Counter[str]()
        # Small buckets join in the processor's cache, and side by side.
        buckets = max(-(-sum(rows) // budget.rows_at_once), 1)
        sides = (by_id(read.rows, buckets, budget.threads) for read in (a, b))
        for pairs, found in in_threads(self._matched, filter(all, zip(*sides)), budget.threads):
            counts.update(found)
            yield pairs
        self._tell(rows, counts)

    def _matched(self, bucket: tuple[list[pl.DataFrame], ...]) -> tuple[pl.DataFrame, dict[str, int]]:
        """The pairs that can be evaluated, and a count of what was found."""
        a, b = map(self._with_unique_ids, self.models, bucket)
        b = b.select("mixed", pl.col(*PAIRED_ON, "label", "^(score.*|prediction)$").name.prefix(OTHER))
        matched = a.join(b, on="mixed", maintain_order="left")
        same = pl.all_horizontal(pl.col(name) == pl.col(OTHER + name) for name in PAIRED_ON)
        label, other = pl.col("label"), pl.col(OTHER + "label")
        labelled = same & (label >= 0) & (other >= 0)
        masks = matched.select(matched=same, labelled=labelled, agreed=labelled & (label == other))
        pairs = matched.drop("mixed", *KEY, *(OTHER + name for name in (*PAIRED_ON, "label"))).filter(masks["agreed"])
        pairs = pairs.with_columns(numbers.gather(pairs[column]) for column, numbers in self.numbers.items())
        return pairs, masks.sum().row(0, named=True)

    def _with_unique_ids(self, model: str, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """The rows that have an id, with their date and id `mixed` into one integer, which joins much faster."""
        key, check, unit = (pl.col(name).cast(pl.Int64) for name in PAIRED_ON)
        rows = pl.concat(frames, how="vertical_relaxed").filter(check != NO_ID)
        rows = rows.with_columns(mixed=(key ^ check) + unit * UNIT_SPREAD)
        if rows["mixed"].n_unique() < rows.height and (repeated := rows[PAIRED_ON].is_duplicated()).any():
            first = rows.filter(repeated).row(0, named=True)
            which = "an id" if first["check"] else f"the id {first['key']}"
            raise InputError(
                f"{Partition(model, self.dates[first['unit']])} has {which} more than once, "
                "so its rows cannot be paired. Under [columns], name an id that is unique within a model and date."
            )
        return rows

    def _tell(self, rows: tuple[int, int], counts: Counter[str]) -> None:
        (a, b), matched = self.models, counts["matched"]
        told = f"{matched:,} ids matched, of {rows[0]:,} rows of {a} and {rows[1]:,} of {b}."
        if unusable := matched - counts["labelled"]:
            told += f" {unusable:,} pairs are unlabelled or invalid, and left out."
        if disputed := counts["labelled"] - counts["agreed"]:
            told += f" {disputed:,} pairs disagree on the label, and are left out."
        if not counts["agreed"]:
            raise InputError(f"{told} There is nothing to compare.")
        log.log(logging.WARNING if disputed else logging.INFO, "%s", told)
