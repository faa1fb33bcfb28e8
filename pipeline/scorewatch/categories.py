"""Which values of a categorical feature are kept by name. The others are counted together.

A column of addresses or account numbers would otherwise be copied into the store.
"""

import numpy as np

from scorewatch.arrays import Array

RARE = "(rare values)"
FEWEST_ROWS = 10  # of one date. A value with fewer may point to a person, and its share is mostly noise
MOST_CATEGORIES = 2000  # a date. On a large one, even an identifier recurs more than FEWEST_ROWS times
CHANCE_DEVIATIONS = 6  # standard errors of a count, which chance never makes up

# In checked rows a category is a number. The first ones met count up from these two. Once there are too many to hold,
# each further one is a 64-bit hash of its name with the top bit set.
NULL_CODE, RARE_CODE = 0, 1
HASHED = np.uint64(1 << 63)


def rows_needed(rows: Array) -> Array:
    """How often a category must occur, on dates with so many rows, to be kept by name."""
    needed: Array = np.maximum(FEWEST_ROWS, np.ceil(rows / MOST_CATEGORIES))
    return needed


def rows_sure_to_be_named(needed: Array) -> Array:
    """A category that is expected to have this many rows does not fall short of those `needed` by chance."""
    sure: Array = needed + CHANCE_DEVIATIONS * np.sqrt(needed)
    return sure
