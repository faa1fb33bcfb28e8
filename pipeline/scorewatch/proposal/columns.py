"""A column of the sample, and the fields that a nested or JSON column holds."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.errors import UsageError
from scorewatch.inputs import packed_scores, values
from scorewatch.inputs.classes import canonical
from scorewatch.inputs.computing import CannotCompute, compute
from scorewatch.inputs.syntax import quoted, require_one_row, syntax_of

JSON_ROWS = 50  # whose keys are looked at
MOST_FIELDS = 100  # of one JSON column; more are data, and not a schema
NUMBERS_IN_A_ROW = r"^(-?\d\.[\deE-]+,)+-?\d\.[\deE-]+\s*$"  # a model's answer as a line of CSV
JSON_TYPES = {bool: "boolean", int: "double", float: "double", str: "varchar"}


def snake(name: str) -> str:
    """`predictedLabel`, `Predicted Label` and `.predicted.label` are all `predicted_label`. A -1 keeps its sign."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).casefold()
    return re.sub(r"(?:[^\w-]|-(?!\d)|_)+", "_", words).strip("_")


def sql_name(name: str) -> str:
    """A column's name in an expression, in quotes only if it needs them."""
    try:
        is_plain = name.isidentifier() and syntax_of(name).columns == (name,)
        if is_plain:
            require_one_row(name)
    except UsageError:
        is_plain = False
    return name if is_plain else quoted(name)


def sql_text(text: str) -> str:
    """Text as an SQL literal."""
    return "'" + text.replace("'", "''") + "'"


class Column(Struct, eq=False, dict=True):
    """Its values in the sample's rows. One that lies within another has the `expression` that takes it out."""

    path: tuple[str, ...]
    arrow: Any
    expression: str | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def sql(self) -> str:
        return self.expression or sql_name(self.name)

    @property
    def sql_number(self) -> str:
        """The same, as a number though it is stored as text."""
        return f"{self.sql}::double" if self.is_text else self.sql

    @property
    def is_text(self) -> bool:
        return not self.is_nested and self.series.dtype == pl.String

    @property
    def is_nested(self) -> bool:
        return bool(pa.types.is_nested(self.arrow.type))

    def is_named(self, pattern: str) -> bool:
        """Whether its own name fits, alone or after its parent's, as `score` and `output_score` do `output.score`."""
        return any(re.fullmatch(pattern, snake("_".join(self.path[-count:]))) for count in (1, 2))

    @cached_property
    def series(self) -> pl.Series:
        """All null if it holds no single values."""
        try:
            return values.series_of(self.arrow)
        except values.UnusableColumn:
            return pl.Series(dtype=pl.Null).clear(len(self.arrow))

    @cached_property
    def text(self) -> pl.Series:
        return values.spelt(self.series)

    @cached_property
    def distinct(self) -> int:
        return self.series.drop_nulls().n_unique()

    @cached_property
    def classes(self) -> pl.Series:
        """Each value as the class that it would name."""
        written = self.text.drop_nulls().unique()
        return self.text.replace_strict(written, list(map(canonical, written)), default=None, return_dtype=pl.String)

    @cached_property
    def counts(self) -> Counter[str]:
        """The rows of each class, the commonest first."""
        return Counter(dict(sorted(self.classes.drop_nulls().value_counts().rows(), key=lambda row: (-row[1], row[0]))))

    def literal(self, name: str) -> str:
        """One of its classes as an expression compares it."""
        written = self.text.filter(self.classes == name)[0]
        return sql_text(written) if self.is_text else str(written)

    @cached_property
    def numbers(self) -> Array | None:
        """None unless it holds nothing but numbers."""
        if self.series.dtype in (pl.Null, pl.Boolean) or self.series.dtype.is_temporal():
            return None
        numbers, unparsed = values.numbers(self.arrow)
        return None if np.isnan(numbers).all() or (unparsed is not None and unparsed.any()) else numbers

    @cached_property
    def has_fractions(self) -> bool:
        return self.numbers is not None and bool((self.numbers[np.isfinite(self.numbers)] % 1).any())


def with_fields(column: Column) -> Iterator[Column]:
    """A column, and every field within it that an expression can take out."""
    yield column
    kind = column.arrow.type
    if pa.types.is_struct(kind) and not packed_scores.is_spark_vector(kind):
        for field, child in zip(kind, column.arrow.flatten()):
            yield from with_fields(Column((*column.path, field.name), child, f"{column.sql}.{sql_name(field.name)}"))
    elif _is_list_of_one(column):
        yield from with_fields(_computed(column, column.path, "{}[1]"))
    elif _all_match(column, r"^\s*[\[{]"):
        yield from _json_fields(column)
    elif _all_match(column, NUMBERS_IN_A_ROW):
        yield _computed(column, column.path, "string_split({}, ',')::double[]")


def _all_match(column: Column, pattern: str) -> bool:
    return bool(column.is_text and column.distinct and column.series.str.contains(pattern).all())


def _is_list_of_one(column: Column) -> bool:
    kind = column.arrow.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and pl.Series(column.arrow).list.len().max() == 1)


def _computed(column: Column, path: tuple[str, ...], template: str) -> Column:
    """`template` is an expression with {} for the column. If it fails, the field is all null."""
    before, _, after = template.partition("{}")
    try:
        arrow = compute(f"try({before}x{after})", {"x": column.arrow}, (), len(column.arrow), "UTC")
    except CannotCompute:
        arrow = pa.chunked_array([pa.nulls(len(column.arrow))])
    return Column(path, arrow, before + column.sql + after)


def _json_fields(column: Column) -> Iterator[Column]:
    found: dict[tuple[tuple[str, ...], str], str] = {}
    try:
        for text in column.series.drop_nulls().head(JSON_ROWS):
            for names, path, kind in _json_leaves(json.loads(text), (), "$"):
                found.setdefault((names, path), kind)
    except (ValueError, RecursionError):
        return
    for (names, path), kind in list(found.items())[:MOST_FIELDS]:
        template = f"({{}}->>{sql_text(path)})" if kind == "varchar" else f"({{}}::json->{sql_text(path)})::{kind}"
        yield _computed(column, (*column.path, *names), template)


def _json_leaves(value: object, names: tuple[str, ...], path: str) -> Iterator[tuple[tuple[str, ...], str, str]]:
    """The names, the JSON path and the DuckDB type of each single value, and of each list that may hold scores."""
    if type(value) in JSON_TYPES:
        yield names, path, JSON_TYPES[type(value)]
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _json_leaves(child, (*names, key), f"{path}.{key if key.isidentifier() else json.dumps(key)}")
    elif isinstance(value, list) and len(value) == 1:
        yield from _json_leaves(value[0], names, f"{path}[0]")
    elif isinstance(value, list) and value and type(value[0]) in JSON_TYPES:
        yield names, path, JSON_TYPES[type(value[0])] + "[]"
    elif isinstance(value, list) and value and isinstance(value[0], dict) and len(value[0]) == 2:
        kinds = {key: JSON_TYPES.get(type(child), "json") for key, child in value[0].items()}
        yield names, path, f"struct({', '.join(f'{sql_name(key)} {kind}' for key, kind in kinds.items())})[]"
