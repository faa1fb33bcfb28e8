"""Name some of the ids that have conflicting labels. The store has only their keys, so the predictions are asked."""

import polars as pl

from scorewatch.inputs.deriving import derived_batches
from scorewatch.inputs.expressions import expressions_of
from scorewatch.inputs.ids import KEY, combined, keys_of, spelt_ids
from scorewatch.job.tasks import Task
from scorewatch.labels.join import Joined


def conflicting_ids(task: Task, joined: Joined) -> list[str]:
    """Of the first day that has any. An id of several columns is in brackets."""
    if not joined.examples or task.units[0].period != "day":
        return []
    number = min(joined.examples)
    keys, [partition] = joined.examples[number], task.units[number].partitions
    if (keys["check"] == 0).all():
        return keys["key"].cast(pl.String).to_list()  # a whole number is its own key
    names, found = task.settings.columns.ids, set[str]()
    sources = [source for source, partitions in task.files.items() if partition in partitions]
    expressions, wanted = expressions_of(task.settings), dict.fromkeys(names, False)
    for batch in derived_batches(expressions, sources, wanted, task.budget.piece_rows, lambda *_: None):
        rows = combined([keys_of(batch.column(name)) for name in names]).with_row_index().join(keys, on=KEY)["index"]
        for row in zip(*(spelt_ids(batch.column(name)).gather(rows) for name in names)) if len(rows) else ():
            found.add(row[0] if len(row) == 1 else f"({', '.join(row)})")
        if len(found) >= keys.height:
            break
    return sorted(found)
