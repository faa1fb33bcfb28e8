"""Checked rows: the frames that `inputs` yields, `labels` completes and `kernel` sums.

Every column holds plain numbers with no nulls, and integers are as narrow as their values allow.

    unit            The set of results that the row belongs to: a partition, or a week or month of them.
    partition       Its partition's number within the task, only where duplicates or labels are matched by it.
    by:SLICE        Its group within that slicing. `Groups` has the names.
    label           Its class's number (of two classes, 1 is the positive), UNLABELLED or INVALID.
    score           Float64. With several classes there is score:0, score:1, ... instead.
                    It is NaN in an INVALID row, and in one that has only a `prediction`. If no row has a score,
                    the score columns and `score_bits` are absent.
    prediction      The number of the class that production chose, or INVALID. Only if one is configured.
    score_bits      The width of the float that `score` was stored in, which decides how thresholds are rounded.
    weight          Only if one is configured.
    number:NAME     A numeric feature, as Float32 or Float64, and NaN where it has no value.
    category:NAME   The number of a categorical feature's value (see `scorewatch.categories`).
    key, check      The id (see `inputs.ids`), only where rows are to be matched.
"""

import itertools
from functools import cached_property

import polars as pl
from msgspec import Struct

UNLABELLED, INVALID = -1, -2
NUMBER, CATEGORY = "number:", "category:"
# These count among the features: both where several classes have no single score to watch, the first for any decision.
PREDICTED_CLASS, HIGHEST_SCORE = CATEGORY + "predicted class", NUMBER + "score"
OTHER = "other:"  # in paired rows, this comes before the name of each of the second model's score columns


def score_column(number: int) -> str:
    """The column that holds one class's score, where there are several."""
    return f"score:{number}"


def is_score(column: str) -> bool:
    """Whether a column is the score, or one class's."""
    return column.partition(":")[0] == "score"


class Groups(Struct, frozen=True, dict=True):
    """The groups of every slicing, numbered one slicing after another. Some may have no rows.

    A row whose `by:region` is 2 is in group `offsets["by:region"] + 2`, and that row of `names` describes it.
    """

    sizes: dict[str, int]  # each group column, `unit` first, and how many groups it numbers
    names: pl.DataFrame  # unit, slice and slice_value

    @cached_property
    def offsets(self) -> dict[str, int]:
        return dict(zip(self.sizes, itertools.accumulate(self.sizes.values(), initial=0)))

    def __len__(self) -> int:
        return self.names.height
