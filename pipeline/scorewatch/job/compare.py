"""Pair two models' rows on date and id, and test how they differ."""

import contextlib
import datetime as dt
import importlib
import logging
from collections import Counter

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrow import frame_of
from scorewatch.budget import Budget, in_threads
from scorewatch.config.settings import Config
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs.batches import Partition
from scorewatch.inputs.checks import Findings
from scorewatch.inputs.discover import discover_predictions, input_of
from scorewatch.inputs.ids import NO_ID
from scorewatch.job.evaluate import read_sample
from scorewatch.job.one_shot import stateless
from scorewatch.job.plan import Selection
from scorewatch.job.remarks import Remarks
from scorewatch.job.state import require_models
from scorewatch.job.tasks import Task, Unit
from scorewatch.labels.join import by_id
from scorewatch.metrics import paired
from scorewatch.metrics.evaluation import Sample
from scorewatch.metrics.groups import Slicing
from scorewatch.rows import Array, Rows, Scratch, Spool, concat, keep, length, take

log = logging.getLogger(__name__)
METRICS = ("roc_auc", "accuracy", "log_loss", "brier")


def compare(config: Config, a: str, b: str, selection: Selection) -> pl.DataFrame:
    """Slices and weights are those of model `a`. Each model keeps its own threshold."""
    if list(config.of(a).classes) != list(config.of(b).classes):
        raise UsageError(f"{a} and {b} have different [classes], so they cannot be compared row by row.")
    with contextlib.ExitStack() as stack:
        workers, inventory, label_store = stack.enter_context(
            stateless(config, discover_predictions(input_of(config), config), False)
        )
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
        scratch = stack.enter_context(contextlib.closing(Scratch(budget.spool_bytes)))

        def sample_of(model: str) -> Sample:
            units = [Unit.of(Partition(model, date)) for date in dates]
            share = Budget(max(budget.threads // 2, 1), budget.memory // 2)
            task = Task.of(units, inventory, config, label_store, share)
            findings = Findings(task.settings, len(units), keep_ids=True)
            sample, remarks = read_sample(task, findings, scratch)
            if findings.faults:
                raise InputError("\n".join(dict.fromkeys(map(str, findings.faults.values()))))
            Remarks.tell([remarks])
            return sample

        first, second = in_threads(sample_of, (a, b), min(budget.threads, 2))
        return _Pairing((a, b), dates, first, second, budget).differences()


class _Pairing(Struct):
    models: tuple[str, str]
    dates: list[dt.date | None]
    a: Sample
    b: Sample
    budget: Budget

    def differences(self) -> pl.DataFrame:
        pooled = {slicing.column: _pooled(slicing) for slicing in self.a.slicings}
        groups = {column: max(keys.height, 1) for column, (keys, _) in pooled.items()}
        rows, counts = (self.a.spool.size, self.b.spool.size), Counter[str]()
        pairs, totals = Spool(self.a.spool.scratch), paired.Totals()
        # Small buckets join in the processor's cache, and side by side.
        buckets = max(-(-sum(rows) // self.budget.rows_at_once), 1)

        def scored(bucket: tuple[list[Rows], list[Rows]]) -> tuple[Rows, paired.Totals, Counter[str]]:
            a, b, found = self._matched(concat(bucket[0]), concat(bucket[1]))
            if not length(a):
                return {}, {}, found
            shared = {column: numbers.take(a[column]) for column, (_, numbers) in pooled.items()}
            shared |= {"weight": a["weight"]} if "weight" in a else {}
            outcomes = paired.outcomes(a, self.a.settings), paired.outcomes(b, self.b.settings)
            ranked = (
                {"score": a["score"], "other_score": b["score"], "positive": a["label"] == 1} if "score" in a else {}
            )
            return ranked and ranked | shared, paired.outcome_sums(*outcomes, shared, groups), found

        sides = (by_id(sample.spool, buckets, self.budget.threads) for sample in (self.a, self.b))
        for ranked, sums, found in in_threads(scored, filter(all, zip(*sides)), self.budget.threads):
            paired.add(totals, sums)
            counts.update(found)
            if ranked:
                pairs.add(ranked)
        self._tell(rows, counts)
        totals |= paired.auc_sums(pairs, groups, self.budget)
        frames = [
            keys.with_columns(order=place, metric=pl.lit(metric)).hstack(
                frame_of(paired.tested(metric, totals[column, metric], bool(self.a.settings.columns.weight)))
            )
            for place, (column, (keys, _)) in enumerate(pooled.items())
            for metric in METRICS
            if (column, metric) in totals
        ]
        return (
            pl.concat(frames)
            .filter(pl.col("n") > 0)
            .sort("order", "slice_value", nulls_last=True, maintain_order=True)
            .drop("order")
        )

    def _matched(self, a: Rows, b: Rows) -> tuple[Rows, Rows, Counter[str]]:
        """The pairs that can be evaluated, and a count of what was found."""
        # One integer joins much faster than three. Rows that it brings together by chance are dropped below.
        sides = [
            pl.DataFrame({"mixed": (rows["key"] ^ rows["check"]) + rows["unit"].astype(np.int64) * 0x1E3779B97F4A7C15})
            .with_row_index(name)
            .filter(rows["check"] != NO_ID)
            for name, rows in (("a", a), ("b", b))
        ]
        for model, side, rows in zip(self.models, sides, (a, b)):
            self._refuse_repeats(model, side, rows)
        joined = sides[0].join(sides[1], on="mixed")
        a, b = (take(rows, joined[name].to_numpy().astype(np.intp)) for name, rows in (("a", a), ("b", b)))
        matched = np.logical_and.reduce([a.pop(name) == b.pop(name) for name in ("key", "check")]) & (
            a["unit"] == b["unit"]
        )
        labelled = matched & (a["label"] >= 0) & (b["label"] >= 0)
        agreed = labelled & (a["label"] == b["label"])
        sizes = [np.count_nonzero(mask) for mask in (matched, labelled, agreed)]
        found = Counter(
            {"matched": int(sizes[0]), "unusable": int(sizes[0] - sizes[1]), "disputed": int(sizes[1] - sizes[2])}
        )
        return keep(a, agreed), keep(b, agreed), found

    def _refuse_repeats(self, model: str, side: pl.DataFrame, rows: Rows) -> None:
        mixed = np.sort(side["mixed"].to_numpy())
        if not (suspects := mixed[1:][mixed[1:] == mixed[:-1]]).size:
            return
        at = side.filter(pl.col("mixed").is_in(pl.Series(suspects).implode())).to_series(0).to_numpy()
        ids = pl.DataFrame({name: rows[name].take(at) for name in ("key", "check", "unit")})
        if (repeated := ids.filter(ids.is_duplicated())).height:
            key, check, unit = repeated.row(0)
            raise InputError(
                f"{Partition(model, self.dates[unit])} has {'an id' if check else f'the id {key}'} more than once, "
                "so its rows cannot be paired. Under [columns], name an id that is unique within a model and date."
            )

    def _tell(self, rows: tuple[int, int], counts: Counter[str]) -> None:
        (a, b), matched = self.models, counts["matched"]
        told = f"{matched:,} ids matched, of {rows[0]:,} rows of {a} and {rows[1]:,} of {b}."
        told += f" {counts['unusable']:,} pairs are unlabelled or invalid, and left out." * bool(counts["unusable"])
        told += f" {counts['disputed']:,} pairs disagree on the label, and are left out." * bool(counts["disputed"])
        if matched == counts["unusable"] + counts["disputed"]:
            raise InputError(f"{told} There is nothing to compare.")
        log.log(logging.WARNING if counts["disputed"] else logging.INFO, "%s", told)


def _pooled(slicing: Slicing) -> tuple[pl.DataFrame, Array]:
    """A slicing's groups regardless of date, and the number of each dated group among them."""
    dated = frame_of(slicing.keys()).drop("unit")
    keys = dated.unique(maintain_order=True)
    numbers = dated.join(keys.with_row_index(), on=dated.columns, nulls_equal=True, maintain_order="left")["index"]
    return keys, numbers.to_numpy().astype(np.min_scalar_type(keys.height))
