"""Look at a sample of the input and propose what its columns are. The user has the last word."""

import math
import re
from collections import Counter

import numpy as np
import polars as pl
from msgspec import Struct, field

from scorewatch.config.settings import Columns
from scorewatch.errors import InputError
from scorewatch.inputs import values
from scorewatch.inputs.batches import batches
from scorewatch.inputs.classes import SELF_EVIDENT, canonical
from scorewatch.inputs.sources import Source

SAMPLED_FILES, SAMPLED_ROWS = 12, 50_000
MOST_GROUPS, MOST_SLICES = 50, 4  # a report that can be read
FEWEST_GROUP_ROWS = 10  # on average, in the sample
MOST_LABELS = 1000  # a column with more values is no label
# From the surest name to the least.
NAMES = {
    "model": [r"model", r"model_?(name|id|version)"],
    "date": [r"date", r"dt|ds|day|\w+_(date|dt)", r"timestamp|ts|time|at|\w+_(at|time|ts|timestamp)"],
    "label": [
        r"label",
        r"y|y_true|target|truth|ground_truth|actual|outcome|obs",
        r"(?!pred).*(label|target|actual|class)",
        r"(is|has|did)_.*",
    ],
    "score": [
        r"score",
        r".*(prob|proba|probability|score|logit|margin|confidence).*",
        r"p|p_.*|y_?hat|y_pred|pred|prediction",
    ],
    "id": [r"id", r"(prediction|request|event|row|transaction)_?id|uuid", r".*_id"],
}
Sample = dict[str, pl.Series]
Numbers = dict[str, np.ndarray]  # the columns of a sample that hold numbers


class Proposal(Struct):
    """What `init` found in the sample."""

    columns: dict[str, str] = field(default_factory=dict)  # role -> name
    label_counts: Counter[str] = field(default_factory=Counter)
    score_range: tuple[float, float] | None = None
    classes: dict[str, str] = field(default_factory=dict)
    slices: list[str] = field(default_factory=list)

    @property
    def needs_positive(self) -> bool:
        return not self.classes and not SELF_EVIDENT.issuperset(self.label_counts)


def propose(
    sources: list[Source], given: dict[str, str], label_sources: list[Source], positive: str | None
) -> Proposal:
    """Find each role's column, but for those that are `given`, and then the classes, the scores' range and slices."""
    sample = _sample(sources)
    labelled = _sample(label_sources) if label_sources else sample
    numbers = {name: parsed for name, column in sample.items() if (parsed := _as_numbers(column)) is not None}
    fits = _columns_that_fit(sample, labelled, numbers, dated=all(source.date for source in sources))
    proposal, rival_scores = Proposal(dict(given)), []
    for role in (role for role in NAMES if role not in given):
        free = [name for name in sample | labelled if name in fits[role] and name not in proposal.columns.values()]
        named = _named_for(role, free) or _only_candidate(role, free, labelled | sample, numbers)
        if role == "score" and len(named) > 1:
            named = rival_scores = _of_positive_class(named, positive)
        if named:
            proposal.columns[role] = named[0]
    label = _find(labelled, proposal.columns.get("label", Columns().label), "label")
    for value, count in label.value_counts().iter_rows():
        if (name := canonical(value)) is not None:
            proposal.label_counts[name] += count
    if len(proposal.label_counts) > 2:
        proposal.classes = _class_columns(sorted(proposal.label_counts), list(numbers), label.name)
        proposal.columns.pop("score", None)
    elif len(rival_scores) > 1:
        raise InputError(f"Any of {', '.join(rival_scores)} could be the positive class's score. Name it with --score.")
    proposal.score_range = _score_range(proposal, sample, numbers)
    proposal.slices = _slices(proposal, sample, numbers)
    return proposal


def _distinct(column: pl.Series) -> int:
    return column.drop_nulls().n_unique()


def _columns_that_fit(sample: Sample, labelled: Sample, numbers: Numbers, dated: bool) -> dict[str, set[str]]:
    """For each role, the columns whose values suit it. If the folders are `dated`, no other column is the date."""
    dates = {name for name, column in sample.items() if column.count() and values.moment_of(column.drop_nulls()[0])}
    return {
        "model": set(sample),
        "date": dates & {"date"} if dated else dates,
        "label": {name for name, column in labelled.items() if 0 < _distinct(column) <= MOST_LABELS},
        "score": set(numbers),
        "id": {name for name, column in sample.items() if _distinct(column) > 2},
    }


def _named_for(role: str, free: list[str]) -> list[str]:
    for pattern in NAMES[role]:
        if named := [name for name in free if re.fullmatch(pattern, name.strip(), re.IGNORECASE)]:
            return named
    return []


def _of_positive_class(scores: list[str], positive: str | None) -> list[str]:
    """With a probability for each class, the wrong one would turn every ranking upside down. In doubt, all stay."""
    ending = rf".*(?<![a-z])({re.escape(positive)})" if positive else r".*[\W_a-z](1|true|pos|positive)"
    chosen = [name for name in scores if re.fullmatch(ending, name, re.IGNORECASE)]
    return chosen if len(chosen) == 1 else scores


def _score_range(proposal: Proposal, sample: Sample, numbers: Numbers) -> tuple[float, float]:
    wanted = proposal.classes.values() or [proposal.columns.get("score", "score")]
    names = [_find(sample, name, "score").name for name in wanted]
    if names[0] not in numbers:
        raise InputError(f"Column {names[0]!r} holds no numbers. Name the score column with --score.")
    scores = np.concatenate([numbers[name] for name in names])
    return float(np.nanmin(scores)), float(np.nanmax(scores))


def _slices(proposal: Proposal, sample: Sample, numbers: Numbers) -> list[str]:
    """Columns with no other role and few values, text before whole numbers."""
    taken = {*proposal.columns.values(), *proposal.classes.values(), "year", "month", "day"}
    slices = []
    for name, column in sample.items():
        free = name.casefold() not in map(str.casefold, taken) and "pred" not in name.lower()
        coarse = 2 <= _distinct(column) <= min(MOST_GROUPS, len(column) // FEWEST_GROUP_ROWS)
        if free and coarse and not (name in numbers and _has_fractions(numbers[name])):
            slices.append(name)
    return sorted(slices, key=lambda name: name in numbers)[:MOST_SLICES]


def _sample(sources: list[Source]) -> Sample:
    """The first rows of files from all over the input, as text, with their folder keys as columns."""
    frames, problems = [], []
    for source in sources[:: math.ceil(len(sources) / SAMPLED_FILES)]:
        try:
            names = source.columns()
        except InputError as error:
            problems.append(str(error))
            continue
        for batch in batches(
            [source], dict.fromkeys(names, False), SAMPLED_ROWS, lambda _, message: problems.append(str(message))
        ):
            columns = {}
            for name in (*filter(None, source.keys), *names):
                try:
                    columns[name] = values.spelt(batch.series(name))
                except values.UnusableColumn:
                    continue
            frames.append(pl.DataFrame(columns))
            break
    if not frames:
        raise InputError(problems[0] if problems else f"{sources[0].name} has no rows to look at.")
    return pl.concat(frames, how="diagonal").to_dict()


def _as_numbers(column: pl.Series) -> np.ndarray | None:
    numbers, unparsed = values.numbers(column.to_arrow())
    return None if np.isnan(numbers).all() or (unparsed is not None and unparsed.any()) else numbers


def _has_fractions(numbers: np.ndarray) -> bool:
    return bool((numbers[np.isfinite(numbers)] % 1).any())


def _only_candidate(role: str, free: list[str], sample: Sample, numbers: Numbers) -> list[str]:
    """Where no name tells, the one column whose values look like labels or like scores."""
    found = []
    if role == "label":
        found = [name for name in free if _distinct(sample[name]) == 2]
    elif role == "score":
        found = [name for name in free if _has_fractions(numbers[name])]
        found = [name for name in found if np.nanmin(numbers[name]) >= 0 and np.nanmax(numbers[name]) <= 1] or found
    return found if len(found) == 1 else []


def _find(sample: Sample, wanted: str, role: str) -> pl.Series:
    for name in sorted(sample, key=lambda name: name != wanted):
        if name.strip().casefold() == wanted.casefold():
            return sample[name]
    elsewhere = ", or a table of labels with --labels" if role == "label" else ""
    raise InputError(
        f"Cannot tell which column is the {role}. Name it with --{role}{elsewhere}. "
        f"The columns are: {', '.join(sample)}."
    )


def _class_columns(classes: list[str], numeric: list[str], label: str) -> dict[str, str]:
    found = {
        name: [c for c in numeric if re.fullmatch(rf"(.*[\W_])?{re.escape(name)}", c, re.IGNORECASE)]
        for name in classes
    }
    if any(len(columns) != 1 for columns in found.values()):
        raise InputError(
            f"Column {label!r} has {len(classes)} values ({', '.join(classes[:8])}), but not one probability "
            "column named after each. Name another with --label, or list each class's column under [classes]."
        )
    return dict(
        sorted(((name, columns[0]) for name, columns in found.items()), key=lambda pair: numeric.index(pair[1]))
    )
