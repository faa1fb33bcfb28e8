"""Look at a sample of the input and propose what its columns are. The user has the last word."""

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
MOST_GROUPS, MOST_SLICES = 50, 4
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


class Proposal(Struct):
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
    sample = _sample(sources)
    proposal = Proposal(dict(given))
    few = {name: column.drop_nulls().n_unique() for name, column in sample.items()}
    numbers = {name: parsed for name, column in sample.items() if (parsed := _as_numbers(column)) is not None}
    fits = {
        "model": set(sample),
        "date": {
            name
            for name, column in sample.items()
            if (filled := column.drop_nulls()).len() and values.moment_of(filled[0])
        },
        "score": set(numbers),
        "id": {name for name in sample if few[name] > 2},
    }
    labelled = _sample(label_sources) if label_sources else sample
    fits["label"] = {name for name, column in labelled.items() if 0 < column.drop_nulls().n_unique() <= 1000}
    few |= {name: labelled[name].drop_nulls().n_unique() for name in fits["label"] - few.keys()}
    if all(source.date for source in sources):
        fits["date"] &= {"date"}  # the folders have said
    rival_scores: list[str] = []
    for role, patterns in NAMES.items():
        free = [name for name in sample | labelled if name in fits[role] and name not in proposal.columns.values()]
        alike = ([name for name in free if re.fullmatch(pattern, name.strip(), re.IGNORECASE)] for pattern in patterns)
        named = next(filter(None, alike), [])
        if role == "score" and role not in given and len(named) > 1:
            # One probability for each class: the wrong one would turn every ranking upside down.
            ending = rf".*(?<![a-z])({re.escape(positive)})" if positive else r".*[\W_a-z](1|true|pos|positive)"
            chosen = [name for name in named if re.fullmatch(ending, name, re.IGNORECASE)]
            named, rival_scores = (chosen, []) if len(chosen) == 1 else (named, named)
        if role not in proposal.columns and (
            name := next(iter(named), None) or _only_candidate(role, free, few, numbers)
        ):
            proposal.columns[role] = name
    label = _find(labelled, proposal.columns.get("label", Columns().label), "label")
    for value, count in label.value_counts().iter_rows():
        if (name := canonical(value)) is not None:
            proposal.label_counts[name] += count
    if len(proposal.label_counts) > 2:
        proposal.classes = _class_columns(sorted(proposal.label_counts), list(numbers), label.name)
        proposal.columns.pop("score", None)
    elif rival_scores:
        raise InputError(f"Any of {', '.join(rival_scores)} could be the positive class's score. Name it with --score.")
    scores = [
        _as_numbers(_find(sample, name, "score"))
        for name in proposal.classes.values() or [proposal.columns.get("score", "score")]
    ]
    if any(column is None for column in scores):
        raise InputError(f"Column {proposal.columns['score']!r} holds no numbers. Name the score column with --score.")
    proposal.score_range = float(np.nanmin(np.concatenate(scores))), float(np.nanmax(np.concatenate(scores)))  # type: ignore[arg-type]
    taken = {
        name.casefold() for name in (*proposal.columns.values(), *proposal.classes.values(), "year", "month", "day")
    }
    fractional = {name for name, parsed in numbers.items() if _has_fractions(parsed)}
    free = [name for name in sample if name.casefold() not in taken and "pred" not in name.lower()]
    coarse = [name for name in free if 2 <= few[name] <= min(MOST_GROUPS, len(sample[name]) // 10)]
    proposal.slices = sorted(set(coarse) - fractional, key=lambda name: (name in numbers, free.index(name)))[
        :MOST_SLICES
    ]
    return proposal


def _sample(sources: list[Source]) -> dict[str, pl.Series]:
    """The first rows of files from all over the input, as text, with their folder keys as columns."""
    frames, problems = [], []
    for source in sources[:: -(-len(sources) // SAMPLED_FILES)]:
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


def _only_candidate(role: str, free: list[str], few: dict[str, int], numbers: dict[str, np.ndarray]) -> str | None:
    if role == "label":
        free = [name for name in free if few[name] == 2]
    elif role == "score":
        free = [name for name in free if _has_fractions(numbers[name])]
        free = [name for name in free if np.nanmin(numbers[name]) >= 0 and np.nanmax(numbers[name]) <= 1] or free
    return free[0] if role in ("label", "score") and len(free) == 1 else None


def _find(sample: dict[str, pl.Series], wanted: str, role: str) -> pl.Series:
    for name in sorted(sample, key=lambda name: name != wanted):
        if name.strip().casefold() == wanted.casefold():
            return sample[name]
    elsewhere = ", or a table of labels with --labels" * (role == "label")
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
