"""A JSON Lines file as a source. Objects and arrays become structs and lists, for expressions to reach into."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import polars as pl

from scorewatch.errors import Fault, InputError
from scorewatch.inputs.sources import TableSource, Wanted
from scorewatch.inputs.text_files import TextSource

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# Python's json module writes these words, which JSON does not have. Strings are matched only to pass over them.
NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


class JsonLinesSource(TextSource, kw_only=True, dict=True):
    """A file with one JSON object on each line. A field that a line lacks is null there."""

    @cached_property
    def _schema(self) -> pl.Schema:
        """From every line, since a field may first turn up, or first hold a fraction, anywhere."""
        seen = pl.DataFrame()
        for block in self._blocks():
            seen = self._polars(block, partial(_widened, seen))
        if not seen.width and not self.path:  # Among other files, it is a writer's part that got no rows.
            raise InputError(f"{self.name}: is empty.")
        return seen.schema

    def columns(self) -> list[str]:
        return self._schema.names()

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        names = list(self.located(wanted, self.columns()).values()) or self.columns()[:1]
        schema = {name: self._schema[name] for name in names}
        for block in self._blocks() if names else ():
            rows = self._polars(block, lambda lines: pl.read_ndjson(lines, schema=schema))
            yield from TableSource(name=self.name, table=rows).read(wanted, batch_rows)

    def _polars(self, block: bytes, parse: Callable[[bytes], pl.DataFrame]) -> pl.DataFrame:
        lines = block.removeprefix(BYTE_ORDER_MARK)
        if b"NaN" in lines or b"Infinity" in lines:
            lines = NOT_FINITE.sub(lambda found: found[1] or b"null", lines)
        try:
            return parse(lines)
        except pl.exceptions.PolarsError as error:
            problem, cause = f"{self.name}: cannot be read as JSON Lines", str(error).splitlines()[0][:200]
            fix = "Write one whole object on each line, in UTF-8, with one kind of value in each field."
            raise InputError(Fault(f"{problem} ({cause}). {fix}", f"{problem}. {fix}")) from error


def _widened(seen: pl.DataFrame, lines: bytes) -> pl.DataFrame:
    """An empty frame whose columns can also hold these lines."""
    if not lines.strip():
        return seen
    own = pl.DataFrame(schema=pl.scan_ndjson(lines, infer_schema_length=None).collect_schema())
    return pl.concat([seen, own], how="diagonal_relaxed")
