"""Everything in a sample that may be a model's scores: one column, a column for each class, or a packed one."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.inputs import packed_scores, values
from scorewatch.inputs.computing import CannotCompute, compute
from scorewatch.proposal import evidence, names
from scorewatch.proposal.columns import Column, sql_name, sql_text
from scorewatch.proposal.sample import Sample

MOST_CLASSES = 1000  # a longer list is an embedding
UNNAMED = len(names.SCORE)


class Entry(Struct, frozen=True, eq=False):
    """One score of each row: the only one, or one class's."""

    name: str | None  # None at a place in a list
    scores: Array
    sql: str
    column: Column | None = None  # if it is one by itself


class Output(Struct, frozen=True, eq=False):
    """The scores that a model may have given each row."""

    title: str
    entries: list[Entry]
    rank: int  # of its name among `names.SCORE`
    packed: Column | None = None  # the one column that holds them all

    @property
    def is_probability(self) -> bool:
        scores = [entry.scores for entry in self.entries]
        return evidence.sum_to_one(scores) if len(scores) > 1 else evidence.are_probabilities(scores[0])

    @property
    def columns(self) -> list[Column]:
        return list(filter(None, [self.packed, *(entry.column for entry in self.entries)]))

    def best(self) -> pl.Series:
        """The number of each row's highest entry."""
        scores = np.column_stack([entry.scores for entry in self.entries])
        return pl.Series(np.nan_to_num(scores, nan=-np.inf).argmax(axis=1)).set(
            pl.Series(np.isnan(scores).any(axis=1)), None
        )


def _rank(column: Column) -> int:
    return next((rank for rank, pattern in enumerate(names.SCORE) if column.is_named(pattern)), UNNAMED)


def _entry(column: Column) -> Entry:
    assert column.numbers is not None
    return Entry(column.name, column.numbers, column.sql_number, column)


def single(column: Column) -> Output:
    """A model's output that is one plain column."""
    return Output(column.name, [_entry(column)], _rank(column))


def graded_columns(sample: Sample) -> list[Column]:
    """Those with numbers that are more than classes. A model that has broken may give every row the same fraction."""
    numeric = (column for column in sample.columns if column.numbers is not None)
    return [column for column in numeric if column.distinct > 2 or column.has_fractions]


def of_columns(columns: list[Column], classes: Sequence[str]) -> list[Output]:
    """Sets of columns with one for each class: those named after the classes, or else those that sum to 1."""
    by_name = {column.name: column for column in columns}
    sets = (
        [[by_name[name] for name in found.values()] for found in names.by_template(list(by_name), classes)]
        if len(classes) > 1
        else []
    )
    sets = [_with_absent_classes(one, columns) for one in sets]
    shares = [column for column in columns if column.has_fractions and _as_set([column]).is_probability]
    shares = [column for column in shares if _rank(column)]  # one that is called `score` stands alone
    if not any(_as_set(one).is_probability for one in sets):
        others = [[column for column in shares if _rank(column) < UNNAMED], shares]
        sets += [one for one in others if len(one) > 1 and _as_set(one).is_probability][:1]
    outputs = [_as_set(sorted(one, key=columns.index)) for one in sets]
    return [output for output in outputs if output.is_probability or output.rank < UNNAMED]


def _as_set(columns: list[Column]) -> Output:
    return Output(", ".join(column.name for column in columns), list(map(_entry, columns)), max(map(_rank, columns)))


def affixes(spelt: Sequence[str]) -> tuple[str, str]:
    """The words that all of some names begin with, and those that they end in."""
    words = [re.findall(r"[^\W\d_]+|\d+|.", name, re.DOTALL) for name in spelt]

    def shared(lists: list[list[str]]) -> list[str]:
        return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists))]

    return "".join(shared(words)), "".join(reversed(shared([own[::-1] for own in words])))


def _with_absent_classes(found: list[Column], columns: list[Column]) -> list[Column]:
    """A rare class may have a column, and no label in the sample."""
    start, end = affixes([column.name for column in found])
    alike = [column for column in columns if column.name.startswith(start) and column.name.endswith(end)]
    return alike if (start or end) and not _as_set(found).is_probability and _as_set(alike).is_probability else found


def packed(sample: Sample) -> Iterator[Output]:
    """Lists, vectors, maps and pairs of numbers. The fields of a struct are columns of the sample already."""
    for column in sample.columns:
        kind = column.arrow.type
        if not column.is_nested or (pa.types.is_struct(kind) and not packed_scores.is_spark_vector(kind)):
            continue
        whole = _with_names_beside(column, sample)
        try:
            entries = _entries(whole)
        except values.UnusableColumn:
            continue
        if len(entries) > 1:
            yield Output(column.name, entries, _rank(column), whole)


def _with_names_beside(column: Column, sample: Sample) -> Column:
    """Vertex AI and zero-shot pipelines give a list of classes beside the list of scores, in any order."""
    for other in sample.named(r"(.*_)?(labels|classes|display_names)"):
        if other is not column and other.is_nested and other.path[:-1] == column.path[:-1]:
            try:
                pairs = compute("map(k, v)", {"k": other.arrow, "v": column.arrow}, (), len(column.arrow), "UTC")
            except CannotCompute:
                continue
            return Column(column.path, pairs, f"map({other.sql}, {column.sql})")
    return column


def _entries(column: Column) -> list[Entry]:
    held = packed_scores.names_in(column.arrow)
    size = len(held) or int(packed_scores.sizes_in(column.arrow).max(initial=0))
    if not 1 < size <= MOST_CLASSES:
        return []
    found, misfits = packed_scores.entries(column.arrow, held or [""] * size, range(size), [size])
    if any(misfit.rows.any() for misfit in misfits) or not all(map(values.is_number, found)):
        return []
    scores = [values.numbers(one)[0] for one in found]
    if any(np.isnan(one).all() for one in scores):
        return []
    if not held:
        return [Entry(None, one, f"{column.sql}[{place}]") for place, one in enumerate(scores, 1)]
    return [Entry(name, one, _by_name(column, name)) for name, one in zip(held, scores)]


def _by_name(column: Column, name: str) -> str:
    kind = column.arrow.type
    if pa.types.is_map(kind):
        return f"{column.sql}[{sql_text(name)}]"
    key, score = (sql_name(kind.value_type.field(place).name) for place in packed_scores.pair_fields(kind.value_type))
    return f"list_filter({column.sql}, lambda pair: pair.{key} = {sql_text(name)})[1].{score}"
