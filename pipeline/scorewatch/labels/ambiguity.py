"""With no `match`, a label that changes with its date may be a correction, or may be the outcome of another prediction.

For an id that a model scored on one date it can only be a correction. For one scored on several, nothing is guessed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from scorewatch.errors import Fault
from scorewatch.inputs.batches import Partition
from scorewatch.labels.lookup import Lookup
from scorewatch.labels.parts import Part


def ambiguous(
    changing: Mapping[Partition, pl.Series], index: Sequence[Part] = (), outdated: Collection[Partition] = ()
) -> dict[Partition, Fault]:
    """The partitions whose `changing` keys recur: in each other, or in the `index` of dates that are not `outdated`."""
    of_model = defaultdict(list)
    for (model, date), keys in changing.items():
        of_model[model].append(keys.to_frame("key").with_columns(date=pl.lit(date, pl.Date)))
    faults = {}
    for model, frames in of_model.items():
        own = pl.concat(frames)
        ignored = pl.Series([date for other, date in outdated if other == model], dtype=pl.Date).implode()
        recurring = [own["key"].filter(own["key"].is_duplicated()).unique()]
        parts = [part for part in index if part.file.model == model]
        for _, stored in Lookup(own["key"]).rows(parts, ["key", "date"]):
            recurring.append(stored.filter(~pl.col("date").is_in(ignored))["key"].unique())
        fault = Fault.of(
            f"{model} scores some ids on several dates, and their labels change with the date. Say which label a "
            'prediction gets, with `match` under [labels]: "date" for the one of its own date, "next" for the first '
            'within delay_days, or "latest" if later labels are corrections.'
        )
        for date in own.filter(pl.col("key").is_in(pl.concat(recurring).implode()))["date"].unique():
            faults[Partition(model, date)] = fault
    return faults
