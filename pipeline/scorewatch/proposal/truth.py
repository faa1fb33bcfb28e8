"""Which column holds the true labels. The worst mistake is to take the model's own answer, which it always matches."""

import polars as pl
from msgspec import Struct

from scorewatch.errors import InputError
from scorewatch.inputs.classes import SELF_EVIDENT
from scorewatch.job.placeholders import PLACEHOLDERS
from scorewatch.proposal import evidence, names, outputs
from scorewatch.proposal.columns import Column, snake
from scorewatch.proposal.outputs import Output
from scorewatch.proposal.sample import Sample


class Truth(Struct, frozen=True):
    """The labels of the sample's rows."""

    column: Column
    classes: list[str]  # sorted
    placeholders: list[str]  # words among its values that stand for no label

    @classmethod
    def of(cls, column: Column, whole: Column) -> "Truth":
        """`whole` is the same column in all the rows that were read of its table."""
        words = [name for name in whole.counts if name.casefold() in PLACEHOLDERS]
        placeholders = words if len(whole.counts) - len(words) == 2 else []
        classes = [name for name in whole.counts if name not in placeholders]
        if len(classes) == 1 and classes[0] in ("0", "1"):
            classes = ["0", "1"]
        numbered = all(name.removeprefix("-").isdecimal() for name in classes)
        return cls(column, sorted(classes, key=int) if numbered else sorted(classes), placeholders)

    @property
    def needs_positive(self) -> bool:
        return len(self.classes) <= 2 and not SELF_EVIDENT.issuperset(self.classes)

    def are(self, name: str) -> pl.Series:
        """Whether each row is of that class. Null where it has no label."""
        labels = self.column.classes
        return (labels == name).set(labels.is_in(self.placeholders).fill_null(False), None)


def may_hold_classes(column: Column) -> bool:
    """Whether a column has the type and the few values that labels have."""
    return (
        0 < column.distinct <= outputs.MOST_CLASSES
        and not column.has_fractions
        and not column.series.dtype.is_temporal()
    )


def go_together(one: pl.Series, other: pl.Series) -> bool:
    """Whether two columns say the same of each row, in whatever words."""
    pairs = pl.DataFrame({"one": one, "other": other}).drop_nulls().unique()
    return 1 < pairs.height == pairs["one"].n_unique() == pairs["other"].n_unique()


def follows_from(column: Column, output: Output) -> bool:
    """Whether a column is what a threshold on the scores gives, or the class that has the highest."""
    if len(column.counts) == 2 and len(output.entries) <= 2:
        return evidence.is_cut_from(output.entries[-1].scores, column.classes == next(iter(column.counts)))
    is_enough = column.classes.count() >= evidence.FEWEST_ROWS * len(column.counts)
    return len(output.entries) > 1 and is_enough and go_together(column.classes, output.best())


def looks_like_confidence(output: Output, classes: int) -> bool:
    """The winning class's probability is never under an even share."""
    scores = pl.Series(output.entries[0].scores).drop_nans()
    is_one = len(output.entries) == 1 and output.is_probability and len(scores) >= 2 * evidence.FEWEST_ROWS
    return is_one and bool((scores >= 1 / classes - evidence.SUM_SLACK).all())


def find_label(table: Sample, sample: Sample, scored: list[Output], is_apart: bool) -> Column:
    """`table` has the candidates. It is the `sample` unless it `is_apart`, and then none is the model's answer."""
    free = [column for column in table.columns if may_hold_classes(column) and not column.is_named(names.PREDICTED)]
    answers = []
    if not is_apart:
        graded = outputs.graded_columns(sample)
        for column in (column for column in free if column.distinct == 2 or column.is_named("|".join(names.LABEL[:2]))):
            own = [*scored, *outputs.of_columns(graded, sorted(column.counts))]
            if not column.is_named(names.TRUTH) and any(follows_from(column, output) for output in own):
                answers.append(column)
    free = [column for column in free if column not in answers]
    if sure := [column for column in free if column.is_named(names.LABEL[0])]:
        return _among_the_sure(sure, scored)
    # A name such as `is_mobile` or `cabin_class` says little, so the scores must bear it out.
    related = [column for column in free if _is_related(column, sample, scored, is_apart)]
    for pattern in (names.LABEL[1], *_stems(scored), names.LABEL[2], r".*"):
        found = [
            column for column in related if column.is_named(pattern) and (pattern != r".*" or column.distinct == 2)
        ]
        says_little = pattern in (names.LABEL[2], r".*") and not is_apart
        if found and (not says_little or _may_be_foretold(_only(found), scored)):
            return _only(found)
    if answers and answers[0].is_named("|".join(names.LABEL)):
        raise InputError(
            f"Column {answers[0].name!r} follows from the score, so it looks like the model's own answer. Name the "
            "true labels with --label, even if it is this column, or a table of them with --labels."
        )
    elsewhere = ", or see `missing` in docs/labels.md" if is_apart else ", or a table of labels with --labels"
    raise InputError(f"Cannot tell which column is the label. Name it with --label{elsewhere}. {table.listing()}")


def _among_the_sure(sure: list[Column], scored: list[Output]) -> Column:
    """`label` is the usual name of the truth, but PyCaret and Hugging Face give it to the class that won."""
    beside_scores = {column.path[:-1] for output in scored for column in output.columns} - {()}
    sure = [column for column in sure if column.path[:-1] not in beside_scores or column.is_named(names.TRUTH)] or sure
    plain = [column for column in sure if not column.is_named(names.TRUTH)]
    others = [column for column in sure if column not in plain]
    if plain and others and any(looks_like_confidence(output, max(2, plain[0].distinct)) for output in scored):
        return _only(others)
    rivals = [column for column in others if not plain or column.counts.keys() == plain[0].counts.keys()]
    return _only([*plain, *rivals])


def _only(found: list[Column]) -> Column:
    if any(not go_together(found[0].classes, other.classes) for other in found[1:]):
        listed = ", ".join(column.name for column in found)
        raise InputError(f"Any of {listed} could hold the true labels. Name the one with --label.")
    return found[0]


def _stems(scored: list[Output]) -> list[str]:
    """A score called `churn_prob` points to a label such as `churned` or `is_churn`."""
    words = {word for output in scored for word in snake(output.title).split("_") if word.isalpha() and len(word) > 3}
    return [rf"(.*_)?({'|'.join(sorted(words))})[a-z]{{0,3}}(_.*)?"] if words else []


def _may_be_foretold(column: Column, scored: list[Output]) -> bool:
    """A feature goes with the score too, but its rate is seldom what the probabilities say."""
    hits = column.classes == next(iter(column.counts), None)
    chances = [output.entries[-1].scores for output in scored if output.is_probability and len(output.entries) <= 2]
    if not chances or not evidence.can_tell(hits):
        return True
    return any(evidence.are_calibrated(scores, own) for scores in chances for own in (hits, ~hits))


def _is_related(column: Column, sample: Sample, scored: list[Output], is_apart: bool) -> bool:
    """Unless the rows can tell that it is not."""
    if column.is_named(names.TEST_TRAFFIC) or column.distinct > max(2, column.classes.count() // 2):
        return False
    own = [*scored, *outputs.of_columns(outputs.graded_columns(sample), sorted(column.counts))]
    hits = column.classes == next(iter(column.counts), None)
    if is_apart or not own or not evidence.can_tell(hits):
        return True
    own = [output for output in own if column.distinct <= max(2, len(output.entries)) + 1]
    return any(abs(evidence.lift(entry.scores, hits)) > evidence.CLEAR for output in own for entry in output.entries)
