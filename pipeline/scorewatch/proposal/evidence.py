"""What the sample's rows say of a score and a class. Rows where either is unknown are left out."""

import math

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.inputs.checks import PROBABILITY_SLACK

CLEAR = 3  # standard errors. Chance gets this far in one sample of 700
FEWEST_ROWS = 10  # of each kind, below which a perfect split may well be luck
SUM_SLACK = 0.02  # probabilities are often logged to two decimals
CALIBRATION_SLACK = 0.1  # how far a usable probability may be from the rate of positives, besides chance


def _known(scores: Array, hits: pl.Series) -> tuple[Array, Array]:
    known = ~np.isnan(scores) & hits.is_not_null().to_numpy()
    return scores[known], hits.fill_null(False).to_numpy()[known]


def lift(scores: Array, hits: pl.Series) -> float:
    """By how many standard errors the hits' scores rank above the others': Mann and Whitney's z. 0 if one is absent."""
    scores, flags = _known(scores, hits)
    positives, negatives = int(flags.sum()), int((~flags).sum())
    if not positives or not negatives:
        return 0
    wins = pl.Series(scores).rank().to_numpy()[flags].sum() - positives * (positives + 1) / 2
    return float(wins - positives * negatives / 2) / math.sqrt(positives * negatives * (len(flags) + 1) / 12)


def can_tell(hits: pl.Series) -> bool:
    """Whether there are enough rows of each kind for the lack of a relation to mean something."""
    return min(hits.sum(), (~hits).sum()) >= FEWEST_ROWS


def is_cut_from(scores: Array, hits: pl.Series) -> bool:
    """Whether some threshold on the scores gives the hits, or the others. Rounded scores may tie at it."""
    scores, flags = _known(scores, hits)
    if not can_tell(pl.Series(flags)) or scores.min() == scores.max():
        return False
    return bool(scores[flags].min() >= scores[~flags].max() or scores[flags].max() <= scores[~flags].min())


def are_probabilities(scores: Array) -> bool:
    """Whether all the scores lie from 0 to 1."""
    return bool(np.nanmin(scores) >= -PROBABILITY_SLACK and np.nanmax(scores) <= 1 + PROBABILITY_SLACK)


def sum_to_one(entries: list[Array]) -> bool:
    """Whether some columns add up to 1 in each row, as the classes' probabilities do."""
    total = np.sum(entries, axis=0)
    total = total[~np.isnan(total)]
    return bool(len(total)) and all(map(are_probabilities, entries)) and bool(np.abs(total - 1).max() <= SUM_SLACK)


def are_calibrated(chances: Array, hits: pl.Series) -> bool:
    """Whether, in the lower and in the upper half of the scores, they are near the rate of hits."""
    chances, flags = _known(chances, hits)
    if not can_tell(pl.Series(flags)):
        return False
    for half in np.array_split(chances.argsort(kind="stable"), 2):
        by_chance = CLEAR * math.sqrt(flags[half].var() / len(half))
        if abs(chances[half].mean() - flags[half].mean()) > max(CALIBRATION_SLACK, by_chance):
            return False
    return True


def rank_alike(one: Array, other: Array) -> bool:
    """Whether two scores order the rows in the same way, but for rounding."""
    both = pl.DataFrame({"one": one, "other": other}).drop_nans()
    return bool((both.select(pl.corr("one", "other", method="spearman").fill_nan(0)).item() or 0) > 0.999)
