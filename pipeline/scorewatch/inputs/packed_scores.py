"""One column that holds every class's score, as models emit it, unpacked into a plain column for each class.

list            [0.2, 0.8]                                      by position
Spark vector    {type: 0, size: 2, indices: [1], values: [1]}   by position; a sparse one leaves out its zeros
map             {"no": 0.2, "yes": 0.8}                         by name
struct          {no: 0.2, yes: 0.8}                             by name; it is what a map in JSON is read as
pairs           [{label: "yes", prob: 0.8}, ...]                by name, from BigQuery ML and Hugging Face
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.errors import Fault, Quote
from scorewatch.inputs import values
from scorewatch.inputs.batches import Batch
from scorewatch.inputs.classes import canonical, listed_classes
from scorewatch.inputs.sources import Source
from scorewatch.rows import score_column

SPARK_FIELDS = {"type", "size", "indices", "values"}
SPARK_SPARSE = 0  # the `type` of a sparse vector
CLASS_FIELDS = {"label", "class", "key"}
NAMES_SHOWN = 8


class Misfit(NamedTuple):
    """Rows whose scores do not match the classes, and words that complete "column X ..." for one of them."""

    rows: Array
    describe: Callable[[int, Quote], str]

    def fault(self, column: str, row: int, file: Source) -> Fault:
        return Fault.quoting(lambda quote: f"{file.name}: column {column!r} {self.describe(row, quote)}.")


Unpacked = tuple[list[Any], list[Misfit]]  # an Arrow column for each class that was asked for


def columns_of(settings: Settings) -> dict[str, str]:
    """Each score column of the checked rows, and the column of an unpacked batch that it comes from."""
    name, classes = settings.columns.score, settings.classes
    if not settings.kind.several_classes:
        return {"score": name}
    names = classes.values() if isinstance(classes, dict) else [f"{name}[{one}]" for one in classes]
    return {score_column(number): name for number, name in enumerate(names)}


def columns_read(settings: Settings) -> list[str]:
    """The input's columns that hold scores."""
    classes = settings.classes
    return list(classes.values()) if classes and isinstance(classes, dict) else [settings.columns.score]


def are_packed(settings: Settings, batch: Batch) -> bool:
    """Whether the batch's score column is to be unpacked."""
    name = settings.columns.score
    if settings.kind.several_classes:
        return not isinstance(settings.classes, dict)
    return name in batch.columns and pa.types.is_nested(_stored(batch.table[name]).type)


def unpack(column: Any, settings: Settings) -> Unpacked:
    """The positive class's score, or each of several classes'. A row that is null or empty has null scores."""
    classes = list(settings.classes)
    if settings.kind.several_classes:
        return entries(column, classes, range(len(classes)), [len(classes)])
    if classes:
        positive = listed_classes(settings)[-1]
        return entries(column, [positive], [classes.index(positive)], [2])
    positive = canonical(settings.positive_label) or "1"
    # A sigmoid layer emits a list of one. Models put the class 0 first, even if it is the one of interest.
    return (
        entries(column, [positive], [0], [2]) if positive in ("0", "-1") else entries(column, [positive], [-1], [1, 2])
    )


def entries(column: Any, names: Sequence[str], positions: Sequence[int], sizes: Sequence[int]) -> Unpacked:
    """The scores that go by these names or, where they have none, at these positions in lists of one of the sizes."""
    column = _stored(column).combine_chunks()
    if pa.types.is_null(column.type):
        return [column] * len(names), []
    if is_spark_vector(column.type):
        return _of_spark_vectors(column, positions, sizes)
    if pa.types.is_struct(column.type):
        return _of_fields(column, names)
    if not pa.types.is_nested(column.type) or pa.types.is_union(column.type):
        raise values.UnusableColumn(
            "holds no list or map of scores, which a list of `classes` needs. "
            "If each class has a column of its own, name them under [classes]"
        )
    lengths, items = _items(column)
    if pa.types.is_struct(items.type):
        return _of_pairs(lengths, *_names_and_scores(items), names)
    return _at_positions(lengths, values.series_of(items), positions), _of_wrong_size(lengths, sizes)


def names_in(column: Any) -> list[str]:
    """The classes that a column of packed scores names. A list or a vector names none."""
    column = _stored(column).combine_chunks()
    if pa.types.is_struct(column.type):
        return [] if is_spark_vector(column.type) else [field.name for field in column.type]
    _, items = _items(column)
    if not pa.types.is_struct(items.type):
        return []
    return list(values.spelt(values.series_of(_names_and_scores(items)[0])).drop_nulls().unique().sort())


def sizes_in(column: Any) -> Array:
    """How many scores each row of a column of lists or vectors holds."""
    column = _stored(column).combine_chunks()
    return _spark_parts(column).sizes if is_spark_vector(column.type) else _items(column)[0]


def is_spark_vector(kind: Any) -> bool:
    """Whether an Arrow type is the struct in which Spark ML stores a vector."""
    return bool(pa.types.is_struct(kind)) and {field.name for field in kind} == SPARK_FIELDS


def _stored(column: Any) -> Any:
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    return column


def _items(lists: Any) -> tuple[Array, Any]:
    """Each list's length, which is 0 for a null, and the items of all the lists end to end."""
    if pa.types.is_null(lists.type):
        return np.zeros(len(lists), np.int64), pa.nulls(0, pa.float64())
    if pa.types.is_map(lists.type):
        lists = lists.cast(pa.list_(pa.struct([lists.type.key_field, lists.type.item_field])))
    return pl.Series(lists.value_lengths()).fill_null(0).cast(pl.Int64).to_numpy(), lists.flatten()


def _taken(items: pl.Series, places: Array, present: Array) -> pl.Series:
    if present.all():
        return items.gather(places)
    return items.gather(pl.Series(np.where(present, places, 0)).set(pl.Series(~present), None))


def _arrow(series: pl.Series) -> Any:
    return series.to_arrow(compat_level=pl.CompatLevel.oldest())


def _at_positions(lengths: Array, items: pl.Series, positions: Sequence[int]) -> list[Any]:
    ends, columns = lengths.cumsum(), []
    for position in positions:
        places = ends + position if position < 0 else ends - lengths + position
        columns.append(_arrow(_taken(items, places, lengths > max(position, 0))))
    return columns


def _of_wrong_size(lengths: Array, sizes: Sequence[int]) -> list[Misfit]:
    wrong = ~np.isin(lengths, [0, *sizes])
    fix = "List every class under `classes`, in the order of the scores"
    return [Misfit(wrong, lambda row, _: f"holds {lengths[row]} score(s) in a row, for {sizes[-1]} classes. {fix}")]


class _SparkParts(NamedTuple):
    sparse: Array
    sizes: Array
    lengths: Array  # of `values`
    scores: Any
    indices: Any


def _spark_parts(vectors: Any) -> _SparkParts:
    fields = dict(zip((field.name for field in vectors.type), vectors.flatten()))
    sparse = pl.Series(fields["type"]).eq_missing(SPARK_SPARSE).to_numpy()
    lengths, scores = _items(fields["values"])
    indexed, indices = _items(fields["indices"])
    if (indexed != lengths * sparse).any():
        raise values.UnusableColumn("holds Spark vectors whose indices do not match their values. Write it again")
    sizes = np.where(sparse, pl.Series(fields["size"]).cast(pl.Int64).fill_null(0).to_numpy(), lengths)
    return _SparkParts(sparse, sizes, lengths, scores, indices)


def _of_spark_vectors(vectors: Any, positions: Sequence[int], sizes: Sequence[int]) -> Unpacked:
    parts = _spark_parts(vectors)
    scores, misfits = values.series_of(parts.scores), _of_wrong_size(parts.sizes, sizes)
    if not parts.sparse.any():
        return _at_positions(parts.lengths, scores, positions), misfits
    row_of = np.arange(len(vectors)).repeat(parts.lengths)
    indices = np.arange(len(scores)) - (parts.lengths.cumsum() - parts.lengths)[row_of]
    indices[parts.sparse[row_of]] = pl.Series(parts.indices).to_numpy()
    columns = []
    for position in positions:
        wanted = parts.sizes[row_of] + position if position < 0 else position
        places, counts = _places(row_of, indices == wanted, len(vectors))
        column = _taken(scores, places, counts > 0).set(pl.Series(parts.sparse & (counts == 0)), 0)
        columns.append(_arrow(column))
    return columns, misfits


def _places(row_of: Array, matches: Array, rows: int) -> tuple[Array, Array]:
    """For each row, the place of an item of its own that matches, and how many do."""
    found = np.flatnonzero(matches)
    places = np.zeros(rows, np.int64)
    places[row_of[found]] = found
    return places, np.bincount(row_of[found], minlength=rows)


def _of_fields(structs: Any, names: Sequence[str]) -> Unpacked:
    fields = {canonical(field.name): column for field, column in zip(structs.type, structs.flatten())}
    if lacking := [name for name in names if canonical(name) not in fields]:
        held = [field.name for field in structs.type]
        everywhere = Misfit(np.ones(len(structs), bool), lambda _, quote: _not_one_entry(lacking[0], held, quote))
        return [pa.nulls(len(structs))] * len(names), [everywhere]
    return [fields[canonical(name)] for name in names], []


def pair_fields(pair: Any) -> tuple[int, int]:
    """Which field of a pair's type is the class, and which the score: told by name, or else by which has fractions."""
    if pair.num_fields != 2:
        raise values.UnusableColumn("holds lists that are not of (label, score) pairs. Pick the score under [derived]")
    first, second = ((field.name.casefold() in CLASS_FIELDS, not pa.types.is_floating(field.type)) for field in pair)
    return (1, 0) if second > first else (0, 1)


def _names_and_scores(pairs: Any) -> tuple[Any, Any]:
    names, scores = (pairs.flatten()[place] for place in pair_fields(pairs.type))
    return names, scores


def _of_pairs(lengths: Array, keys: Any, scores: Any, names: Sequence[str]) -> Unpacked:
    key, numbers = values.coded(pa.chunked_array([keys])), values.series_of(scores)
    meanings, ends = list(map(canonical, key.values)), lengths.cumsum()
    row_of = np.arange(len(lengths)).repeat(lengths)

    def misfit(name: str, rows: Array) -> Misfit:
        def describe(row: int, quote: Quote) -> str:
            return _not_one_entry(name, [key[item] for item in range(ends[row] - lengths[row], ends[row])], quote)

        return Misfit(rows, describe)

    columns, misfits = [], []
    for name in names:
        matches = key.mapped([meaning == canonical(name) for meaning in meanings], np.bool_)
        places, counts = _places(row_of, matches, len(lengths))
        columns.append(_arrow(_taken(numbers, places, counts > 0)))
        misfits.append(misfit(name, (counts != 1) & (lengths > 0)))
    return columns, misfits


def _not_one_entry(name: str, held: Sequence[str | None], quote: Quote) -> str:
    return (
        f"does not hold one score for the class {name!r}: a row has scores for {quote(list(held[:NAMES_SHOWN]))}. "
        "Spell positive_label or `classes` as the scores do, or pick the score under [derived]"
    )
