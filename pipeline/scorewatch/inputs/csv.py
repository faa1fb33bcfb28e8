"""A CSV file as a source. Every cell is read as text, so that 007 stays 007."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

from scorewatch.errors import Fault, InputError
from scorewatch.inputs.sources import Source, TableSource, Wanted
from scorewatch.inputs.values import MISSING_WORDS, UNTYPED
from scorewatch.storage.folder import Folder

SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 30
SIZE_LIMIT = 4_000_000_000


class CsvSource(Source, kw_only=True, dict=True):
    folder: Folder
    anchors: tuple[str, ...]  # columns that mark the header row
    label: str

    @cached_property
    def _header(self) -> tuple[int, str, list[str], str]:
        """The lines above the header, the separator, the names, and what ends a line."""
        if self.size > SIZE_LIMIT:
            raise InputError(
                f"{self.name}: a CSV file is read whole, so it may be at most 4 GB. Convert it to Parquet."
            )
        try:
            with self.folder.open(self.path, self.size) as file:
                head = file.read(1_000_000).decode("utf-8-sig", errors="replace")
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error}).") from error
        if "\0" in head:
            raise InputError(f'{self.name}: is not UTF-8 text. Save it as "CSV UTF-8".')
        line_end = "\n" if "\n" in head else "\r"
        lines = itertools.islice(io.StringIO(head, newline=line_end), HEADER_SEARCH_LINES)
        splits = [
            (
                number,
                separator,
                next(csv.reader([line.replace("\r", "")[:100_000]], delimiter=separator, skipinitialspace=True), []),
                line_end,
            )
            for number, line in enumerate(lines)
            for separator in SEPARATORS
        ]
        if not splits:
            raise InputError(f"{self.name}: is empty.")
        anchors = {name.casefold() for name in self.anchors}
        return max(
            splits, key=lambda split: (len(anchors & {name.strip().casefold() for name in split[2]}), len(split[2]))
        )

    def columns(self) -> list[str]:
        return self._header[2]

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        skipped, separator, names, line_end = self._header
        found = self.located(wanted, names)
        try:
            cells = pl.read_csv(
                self.folder.fetch(self.path),
                separator=separator,
                eol_char=line_end,
                skip_lines=skipped,
                infer_schema=False,
                glob=False,
            )
        except pl.exceptions.PolarsError as error:
            problem, cause = f"{self.name}: cannot be read as CSV", str(error).splitlines()[0]
            fix = 'Save it as "CSV UTF-8", with as many cells in each row as in the header.'
            raise InputError(Fault(f"{problem} ({cause}). {fix}", f"{problem}. {fix}")) from error
        cells = cells.select(pl.all().str.strip_chars().replace("", None)).filter(
            pl.any_horizontal(pl.all().is_not_null())
        )
        columns = {
            want: self._tidied(cells.to_series(names.index(name)), want, wanted[want]) for want, name in found.items()
        }
        table = pl.DataFrame(columns) if columns else cells
        for batch in TableSource(name=self.name, table=table).read(wanted, batch_rows):
            yield (
                pa.table(batch.columns, schema=pa.schema(field.with_metadata(UNTYPED) for field in batch.schema))
                if columns
                else batch
            )

    def _tidied(self, text: pl.Series, name: str, category: bool) -> pl.Series:
        if name == self.label:
            text = text.set(text.str.to_lowercase().is_in(MISSING_WORDS).fill_null(False), None)
        if text.str.contains(r"^-?\d+([.,]\d+)?$").all() and not text.str.contains(r"[.,]000$").any():
            text = text.str.replace(r"[.,]0+$", "")  # pandas writes a whole-number column with nulls as 1.0
        # A comma is a decimal point once some value shows that it cannot be a thousands separator.
        if not category and text.str.contains(r"^[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE].+)?$").any():
            return text.str.replace(r"^([-+]?\d+),(\d+([eE].+)?)$", "$1.$2")
        return text
