"""Apply a table's expressions to its batches: filter the rows, and add the derived columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from scorewatch.arrays import Array
from scorewatch.errors import Fault
from scorewatch.inputs import values
from scorewatch.inputs.batches import Batch, batches, missing_column
from scorewatch.inputs.expressions import Expression, Expressions
from scorewatch.inputs.sources import Source, Wanted


class ExpressionFailed(Exception):
    """An expression failed on a batch. `fault` says so of one of its files."""

    def __init__(self, fault: Callable[[Source], Fault], on_every_row: bool) -> None:
        self.fault, self.on_every_row = fault, on_every_row


class Deriver:
    """One table's expressions at work. It notes the columns that some files lack, and that `coalesce` allows for."""

    def __init__(self, expressions: Expressions, missing: dict[str, set[str]] | None = None) -> None:
        self.expressions, self.missing = expressions, {} if missing is None else missing

    def kept(self, batch: Batch) -> Array:
        """A mask of the rows for which `where` is true."""
        where = self.expressions.where
        if where is None:
            return np.ones(len(batch), bool)
        # DuckDB and NumPy both hold a flag in a byte, and Arrow's packing into bits would cost more than the test.
        as_bytes = Expression("", f"(({where.text}\n)::boolean is true)::utinyint")
        return values.series_of(self._value(as_bytes, batch, {}, lenient=False)).to_numpy().view(bool)

    def with_derived(self, batch: Batch, names: Iterable[str], lenient: bool = False) -> Batch:
        """The batch with those of these columns that are derived. If `lenient`, a row that fails has a null."""
        done: dict[Expression, Any] = {}
        named = {name: expression for name in names if (expression := self.expressions.named(name))}
        columns = {name: self._value(expression, batch, done, lenient) for name, expression in named.items()}
        return batch.with_columns(columns) if columns else batch

    def _value(self, expression: Expression, batch: Batch, done: dict[Expression, Any], lenient: bool) -> Any:
        from scorewatch.inputs import computing  # it imports DuckDB

        if expression in done:
            return done[expression]
        done[expression] = None  # so that it cannot come to use itself
        columns, untyped = {}, []
        for name in expression.columns:
            used = None if batch.has(name) else self.expressions.named(name)
            if used and (used not in done or done[used] is not None):
                columns[name] = self._value(used, batch, done, lenient)
                continue
            columns[name] = self._input(name, expression, batch)
            if batch.has(name) and (name not in batch.columns or batch.table.field(name).metadata == values.UNTYPED):
                untyped.append(name)
        text = f"try({expression.text}\n)" if lenient else expression.text
        try:
            done[expression] = computing.compute(text, columns, untyped, len(batch), self.expressions.timezone)
        except computing.CannotCompute as error:
            # Where text is typed by its values, other rows may yet fit.
            on_every_row = isinstance(error, computing.TypesDoNotFit) and not untyped
            raise ExpressionFailed(_failure(expression, str(error), on_every_row), on_every_row) from None
        return done[expression]

    def _input(self, name: str, expression: Expression, batch: Batch) -> Any:
        from scorewatch.inputs.syntax import syntax_of

        if batch.has(name):
            return batch.column(name)
        if name not in syntax_of(expression.text).optional:
            fix = (
                f"Correct {expression.key}: text goes in single quotes, "
                "and a column that some files lack in coalesce(COLUMN, DEFAULT)."
            )
            raise ExpressionFailed(lambda file: missing_column(file, name, fix), on_every_row=True)
        self.missing.setdefault(name, set()).update(file.name for file in batch.files.values)
        return pa.nulls(len(batch))


def _failure(expression: Expression, reason: str, on_every_row: bool) -> Callable[[Source], Fault]:
    """DuckDB's reason is never stored: it quotes cells, and the keys of JSON."""
    if on_every_row:
        problem, fix = "does not fit the types of its columns", "Correct it, or cast them as in x::double."
    else:
        problem, fix = (
            "fails on a row",
            "Correct it, leave such rows out with `where`, or make them null with try(...).",
        )

    def fault(file: Source) -> Fault:
        opening = f"{file.name}: {expression.key} {problem}"
        return Fault(f"{opening} ({reason}). {fix}", f"{opening}. {fix}")

    return fault


def derived_batches(
    expressions: Expressions,
    sources: Iterable[Source],
    wanted: Wanted,
    batch_rows: int,
    on_error: Callable[[Source, Fault], None],
) -> Iterator[Batch]:
    """As `batches`, with only the rows that `where` keeps, and with the wanted columns that are derived."""
    deriver = Deriver(expressions)

    def applied(batch: Batch) -> Batch:
        batch = batch.only(deriver.kept(batch))
        return deriver.with_derived(batch, wanted) if len(batch) else batch

    for batch in batches(sources, expressions.to_read(wanted), batch_rows, on_error):
        try:
            yield from filter(len, [applied(batch) if expressions else batch])
        except ExpressionFailed:
            for code in np.unique(batch.files.codes).tolist():
                try:
                    yield from filter(len, [applied(batch.only(batch.files.codes == code))])
                except ExpressionFailed as failure:
                    on_error(batch.files.values[code], failure.fault(batch.files.values[code]))
