"""The kernel's one entry, and the sums that every kind of task has."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from scorewatch.budget import Budget
from scorewatch.config.settings import Settings
from scorewatch.kernel import binary, multiclass, paired
from scorewatch.kernel.columns import Columns, Request, keep
from scorewatch.kernel.confusion import has_score
from scorewatch.kernel.features import FeatureCounts
from scorewatch.kernel.totals import ADD, GroupTotals
from scorewatch.rows import INVALID, PREDICTED_CLASS, UNLABELLED, Groups
from scorewatch.spool import Scratch

LEFT_OUT = {
    "unlabelled": ADD.split("n_unlabelled", "unlabelled_weight", "unlabelled_squares"),
    "n_invalid": ADD,
    "n_unscored": ADD,
}


def group_sums(
    rows: Iterable[pl.DataFrame],
    groups: Groups,
    settings: Settings,
    budget: Budget,
    scratch: Scratch,
    detail: bool = False,
    versus: Settings | None = None,
    features: FeatureCounts | None = None,
) -> dict[str, pl.DataFrame]:
    """Frames of sums, each with a `group` column. `rows` (see `scorewatch.rows`) are read once, and not changed.

    The frame `groups` has a row for every group, in order. `binary.sums` and `multiclass.sums` list the others.
    With `detail` there are also the sums behind the longer tables. `features` is handed every batch.
    With `versus`, the settings of a second model, the rows are pairs and the frames are those of `paired.sums`.
    """
    request = Request(groups, settings, budget, scratch, detail)
    batches: Iterator[Columns] = ({column.name: column.to_numpy() for column in frame} for frame in rows if len(frame))
    if versus:
        return {name: pl.DataFrame(columns) for name, columns in paired.sums(batches, request, versus).items()}
    logged = settings.kind.logged
    left_out = GroupTotals(len(groups), LEFT_OUT)

    def counted(batch: Columns) -> Columns:
        if batch["label"].min() < 0:
            left_out.add(np.arange(len(groups)), _left_out(batch, request))
        if logged and (unscored := ~has_score(batch) & (batch["label"] != INVALID)).any():
            counts = request.sums_by_group(keep(request.select(batch), unscored))[0]
            left_out.add(np.arange(len(groups)), {"n_unscored": counts})
        if features:
            features.add(batch)
        return batch

    if logged:
        batches = (batch | {PREDICTED_CLASS: batch["prediction"]} for batch in batches)
    if settings.kind.several_classes:
        predicted = (multiclass.with_prediction(batch, settings) for batch in batches)
        sums = multiclass.sums(map(counted, predicted), request)
    else:
        sums = binary.sums(map(counted, batches), request)
    sums["groups"] |= left_out.columns()
    return {name: pl.DataFrame(columns) for name, columns in sums.items()}


def _left_out(batch: Columns, request: Request) -> Columns:
    rows = request.select(batch, "label")
    unlabelled, invalid = (keep(rows, rows["label"] == label) for label in (UNLABELLED, INVALID))
    if "weight" in rows:
        waiting = request.sums_by_group(unlabelled, unlabelled["weight"], unlabelled["weight"] ** 2)
    else:
        waiting = request.sums_by_group(unlabelled).repeat(3, axis=0)
    return {"unlabelled": waiting.T, "n_invalid": request.sums_by_group(invalid)[0]}
