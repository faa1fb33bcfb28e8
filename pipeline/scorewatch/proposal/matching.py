"""Which of a model's scores belongs to which class: by their names if those tell, and else by the rows."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from scorewatch.errors import InputError
from scorewatch.inputs.classes import canonical
from scorewatch.proposal import evidence, names
from scorewatch.proposal.outputs import Entry, Output, affixes
from scorewatch.proposal.truth import Truth


def match_classes(output: Output, truth: Truth) -> dict[str, Entry]:
    """Each class and its entry, in the order of the entries. There may be more classes than the labels show."""
    entries, classes = output.entries, truth.classes
    found = _by_name(entries, classes) if entries[0].name is not None else _by_number(output, classes)
    if found is None:
        found = _by_rows(output, truth)
    return dict(sorted(found.items(), key=lambda pair: entries.index(pair[1])))


def _by_name(entries: list[Entry], classes: list[str]) -> dict[str, Entry] | None:
    named = {entry.name or "": entry for entry in entries}
    exact = {canonical(name) or "": entry for name, entry in named.items()}
    if exact.keys() >= set(classes):
        return exact
    for template in names.by_template(list(named), classes):
        found = {one: named[name] for one, name in template.items()}
        start, end = affixes(list(named))
        absent = (name for name in named if name not in template.values())
        return found | {name.removeprefix(start).removesuffix(end): named[name] for name in absent}
    return None


def _by_number(output: Output, classes: list[str]) -> dict[str, Entry] | None:
    """The labels 0, 1, 2 are places in a list."""
    scores = np.column_stack([entry.scores for entry in output.entries])
    scores = scores[~np.isnan(scores).any(axis=1)]
    if len(scores) >= 2 * evidence.FEWEST_ROWS and (np.diff(scores, axis=1) <= 0).all() and len(classes) > 2:
        raise InputError(
            f"In every row, {output.title} is sorted from the highest score down, so it does not say which class "
            "each belongs to. Log the classes with them, or name another column with --score."
        )
    numbered = {str(number): entry for number, entry in enumerate(output.entries)}
    if classes == ["-1", "1"] and len(numbered) == 2:
        return dict(zip(classes, output.entries))
    return numbered if numbered.keys() >= set(classes) else None


def _by_rows(output: Output, truth: Truth) -> dict[str, Entry]:
    """The assignment under which the scores rank best, if each class's score then clearly picks it out."""
    if len(output.entries) == len(truth.classes):
        hits = list(map(truth.are, truth.classes))
        lifts = np.array([[evidence.lift(entry.scores, own) for entry in output.entries] for own in hits])
        rows, places = linear_sum_assignment(lifts, maximize=True)
        # Any two classes that are both in doubt might change places. The last one left has no choice.
        is_clear = (lifts[rows, places] > evidence.CLEAR) & (lifts.argmax(axis=1) == places)
        if (~is_clear).sum() <= (1 if len(rows) > 2 else 0):
            return {name: output.entries[place] for name, place in zip(truth.classes, places.tolist())}
    fix = (
        "Name the positive class's score with --score"
        if len(truth.classes) == 2 and not output.packed
        else "Write `classes` by hand, in the order of the scores"
    )
    raise InputError(
        f"Cannot tell which of the {len(output.entries)} scores in {output.title} belongs to which label "
        f"({', '.join(truth.classes[:8])}). {fix}: see docs/recipes.md."
    )
