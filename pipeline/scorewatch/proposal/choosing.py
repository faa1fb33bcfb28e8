"""Which of the possible outputs is the model's. Where two remain that would give different figures, the user says."""

import numpy as np

from scorewatch.arrays import Array
from scorewatch.errors import InputError
from scorewatch.proposal import evidence, names, outputs
from scorewatch.proposal.columns import Column
from scorewatch.proposal.outputs import UNNAMED, Output
from scorewatch.proposal.sample import Sample
from scorewatch.proposal.truth import Truth, follows_from, may_hold_classes

USUAL = 1  # the rank of the last names that hardly anything but a model's score goes by


def candidates(sample: Sample, given: str | None) -> list[Output]:
    """The single and the packed columns that may be scores, or else the one that the user named."""
    found = list(outputs.packed(sample))
    if not given:
        return [*found, *map(outputs.single, outputs.graded_columns(sample))]
    named = sample.find(given, "--score")
    found = [output for output in found if output.title == named[0].name]
    found += [outputs.single(column) for column in named if column.numbers is not None]
    fields = [column for column in outputs.graded_columns(sample) if column.path[:-1] == named[0].path]
    found += outputs.of_columns(fields, ())
    if not found:
        raise InputError(f"Column {given!r} holds no scores. Name the score column with --score. {sample.listing()}")
    return found[:1]


def likely(found: list[Output]) -> list[Output]:
    """Those that their name speaks for, or their summing to 1; or failing that, all that could be probabilities."""
    named = [output for output in found if output.rank < UNNAMED or (len(output.entries) > 1 and output.is_probability)]
    return named or [output for output in found if output.is_probability and output.columns[0].has_fractions]


def choose_output(sample: Sample, found: list[Output], truth: Truth, decisions: list[Column]) -> Output | None:
    """None if the sample has no scores at all."""
    graded = [column for column in outputs.graded_columns(sample) if column not in (truth.column, *decisions)]
    found = [
        *outputs.of_columns(graded, truth.classes),
        *(one for one in found if one.packed or one.columns[0] in graded),
    ]
    found = [output for output in found if len(output.entries) == 1 or len(output.entries) >= len(truth.classes)]
    sets = [output for output in found if len(output.entries) > 1]
    found = [output for output in found if not any(_is_part(output, whole) for whole in sets)]
    pool = likely(found)
    if not pool or all(output.rank == UNNAMED and len(output.entries) == 1 for output in pool):
        pool = _borne_out(
            pool or [one for one in found if one.columns[0].has_fractions], truth, decisions, alone=len(found) == 1
        )
    if any(output.is_probability for output in pool):
        pool = [output for output in pool if output.is_probability or output.rank == 0]
    if len(truth.classes) > 2 and any(len(output.entries) > 1 for output in pool):
        pool = [output for output in pool if len(output.entries) > 1]
    pool.sort(key=lambda output: (not output.is_probability, output.rank))
    distinct = [one for at, one in enumerate(pool) if not any(_says_the_same(one, other) for other in pool[:at])]
    return _settled(distinct, truth, decisions) if distinct else None


def _is_part(output: Output, whole: Output) -> bool:
    """Whether it is one class's column of the set, or the highest of a set of probabilities."""
    if len(output.entries) > 1:
        return False
    if output.columns[0] in whole.columns:
        return True
    highest = np.max([entry.scores for entry in whole.entries], axis=0)
    return whole.is_probability and bool(
        np.allclose(output.entries[0].scores, highest, atol=evidence.SUM_SLACK / 2, equal_nan=True)
    )


def _says_the_same(one: Output, other: Output) -> bool:
    """As a logit does beside its probability."""
    if len(one.entries) > 2 and len(other.entries) > 2:
        return bool((one.best() == other.best()).all())
    return any(evidence.rank_alike(ours.scores, theirs.scores) for ours in one.entries for theirs in other.entries)


def _strength(output: Output, truth: Truth) -> float:
    scores: list[Array] = [entry.scores for entry in output.entries]
    return max(abs(evidence.lift(one, truth.are(truth.classes[-1]))) for one in scores)


def _borne_out(unnamed: list[Output], truth: Truth, decisions: list[Column], alone: bool) -> list[Output]:
    """A feature goes with the labels too. So a decision must be cut from it, or it be calibrated, or stand `alone`."""
    if decisions:
        return [output for output in unnamed if any(follows_from(column, output) for column in decisions)]
    if not evidence.can_tell(truth.are(truth.classes[-1])):
        return unnamed
    related = [output for output in unnamed if _strength(output, truth) > evidence.CLEAR]
    sides = [truth.are(name) for name in truth.classes]
    if alone or any(evidence.are_calibrated(one.entries[0].scores, hits) for one in related for hits in sides):
        return related
    return []


def _settled(pool: list[Output], truth: Truth, decisions: list[Column]) -> Output:
    """The one that decides, the one with the usual name, or the only one that has to do with the labels."""
    singles = all(len(output.entries) == 1 for output in pool)
    best_rank = min(output.rank for output in pool)
    usual = [
        output
        for output in pool
        if output.rank == best_rank <= USUAL and output.is_probability == pool[0].is_probability
    ]
    sets = [output for output in pool if len(output.entries) > 1 and output.rank < UNNAMED]
    tests = (
        pool,
        [output for output in pool if any(follows_from(column, output) for column in decisions)],
        usual if singles or usual == sets else [],
        [output for output in pool if output.rank <= USUAL or _strength(output, truth) > evidence.CLEAR],
    )
    for passing in tests:
        if len(passing) == 1:
            return passing[0]
    listed = "; ".join(output.title for output in pool)
    raise InputError(f"Any of these could be the model's score: {listed}. Name the one with --score.")


def decision_columns(sample: Sample, truth: Truth, given: str | None) -> list[Column]:
    """Those that may hold the class that the model chose. A `label` that is not the truth is one."""
    if given:
        return sample.find(given, "--prediction")[-1:]
    named = [column for column in sample.named(names.PREDICTED + "|label") if column is not truth.column]
    found = [column for column in named if may_hold_classes(column) and column.distinct <= max(2, len(truth.classes))]
    return sorted(found, key=lambda column: not column.counts.keys() <= set(truth.classes))
