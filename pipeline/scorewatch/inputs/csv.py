"""A CSV file as a source. Every cell is read as text, so that 007 stays 007. `values.typed` gives numbers."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from scorewatch.errors import Fault, InputError
from scorewatch.inputs.sources import Expected, Wanted
from scorewatch.inputs.text_files import TextSource
from scorewatch.inputs.values import MISSING_WORDS, UNTYPED

SEPARATORS = ",;\t|"
HEAD_BYTES, HEAD_LINES = 1_000_000, 30  # the header is looked for within both
LONGEST_CELL = 100_000  # Python's reader, which only looks at the head, takes none much longer
NO_BREAK_SPACE = "\u00a0"  # It comes with text that was pasted from a page, and would split a slice in two.
NOT_A_NAME = r"^(?i:true|false|[-+]?\d+([.,]\d+)?)$"


class _Header(NamedTuple):
    names: list[str]
    separator: str
    line_end: bytes
    end: int  # the byte at which the rows start


class CsvSource(TextSource, kw_only=True, dict=True):
    """A CSV file, whose header and separator are those that show most of the expected columns."""

    @cached_property
    def _header(self) -> _Header:
        with self._opened() as stream:
            head = stream.read(HEAD_BYTES)
        if b"\0" in head:
            raise InputError(f'{self.name}: holds NUL bytes, so it is not plain UTF-8 text. Save it as "CSV UTF-8".')
        if not head.strip() and not self.path:  # Among other files, it is a writer's part that got no rows.
            raise InputError(f"{self.name}: is empty.")
        line_end = b"\n" if b"\n" in head else b"\r"
        lines = head.split(line_end, HEAD_LINES)[:HEAD_LINES]
        expected = {name.casefold() for name in self.expected.columns}

        def fit(candidate: tuple[int, str]) -> tuple[int, int]:
            names = _cells(lines[candidate[0]], candidate[1])
            return len(expected & {name.strip().casefold() for name in names}), len(names)

        number, separator = max(((number, mark) for number in range(len(lines)) for mark in SEPARATORS), key=fit)
        rows = [cells for line in lines[number + 1 : -1] if (cells := _cells(line, separator))]
        names = _with_unnamed(_cells(lines[number], separator), rows)
        return _Header(names, separator, line_end, sum(len(line) + 1 for line in lines[: number + 1]))

    def columns(self) -> list[str]:
        return self._header.names

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        header = self._header
        found = self.located(wanted, header.names)
        tidiers = {want: _Tidier(want, wanted[want], self.expected) for want in found}
        for block in self._blocks(header.end, header.line_end, b'"'):
            cells = self._parsed(block)
            table = cells.select(pl.nth(0)).to_arrow().select([])  # It keeps the number of rows.
            for want, name in found.items():
                text = tidiers[want].tidied(cells.to_series(header.names.index(name)))
                column = text.to_arrow(compat_level=pl.CompatLevel.newest())
                table = table.append_column(pa.field(want, column.type, metadata=UNTYPED), column)
            for start in range(0, len(cells), batch_rows):
                yield table.slice(start, min(batch_rows, len(cells) - start))

    def _parsed(self, block: bytes) -> pl.DataFrame:
        """The block's rows, but for the blank ones."""
        names, separator, line_end, _ = self._header
        numbers = separator.join(map(str, range(len(names)))).encode()
        try:
            cells = pl.read_csv(
                numbers + line_end + block, separator=separator, eol_char=line_end.decode(), infer_schema=False
            )
        except pl.exceptions.PolarsError as error:
            problem, cause = f"{self.name}: cannot be read as CSV", str(error).splitlines()[0]
            fix = 'Save it as "CSV UTF-8", with as many cells in each row as in the header, and every quote closed.'
            raise InputError(Fault(f"{problem} ({cause}). {fix}", f"{problem}. {fix}")) from error
        named = {place: name.strip() for place, name in enumerate(names) if name.strip()}
        if _rows_where(
            cells, [(place, name) for place, name in reversed(named.items())][: max(len(named) - 1, 1)]
        ).any():
            raise InputError(
                f"{self.name}: repeats its header among the rows, as when files are joined end to end. "
                "Remove the repeats, or put the separate files in one folder and give that."
            )
        blank = _rows_where(cells, [(place, "") for place in range(len(names))])
        return cells.filter(~blank) if blank.any() else cells


def _rows_where(cells: pl.DataFrame, held: list[tuple[int, str]]) -> pl.Series:
    """Whether each row has these texts in these places. Mostly the first place rules out every row."""
    matches = pl.repeat(bool(held), len(cells), eager=True)
    for place, text in held:
        if matches.any():
            matches &= cells.to_series(place).str.strip_chars().fill_null("") == text
    return matches


def _cells(line: bytes, separator: str) -> list[str]:
    text = line.decode("utf-8-sig", errors="replace").replace("\r", "")[:LONGEST_CELL]
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _with_unnamed(names: list[str], rows: list[list[str]]) -> list[str]:
    """Rows may have one more cell than the header: an empty one at the end, or R's row name at the start."""
    if {len(row) for row in rows} != {len(names) + 1}:
        return names
    if not any(row[-1].strip() for row in rows):
        return [*names, ""]
    return ["", *names] if len({row[0] for row in rows}) == len(rows) else names


class _Tidier:
    """Undoes the habits of spreadsheets and data frames in one column. What a block shows holds for the later ones."""

    def __init__(self, name: str, is_category: bool, expected: Expected) -> None:
        self._is_label, self._is_category = name == expected.label, is_category
        self._missing = set(MISSING_WORDS) - {label.strip().lower() for label in expected.classes}
        self._classes = pl.Series(list(expected.classes), dtype=pl.String)
        self._is_numeric: bool | None = None
        self._has_decimal_comma = False

    def tidied(self, cells: pl.Series) -> pl.Series:
        text = cells.str.strip_chars().replace("", None)
        if self._is_category and text.str.contains(NO_BREAK_SPACE, literal=True).any():
            text = text.str.replace_all(NO_BREAK_SPACE, " ", literal=True)
        if self._is_label:
            text = self._without_missing(text)
        if self._is_numeric is None and text.count():
            self._is_numeric = (
                text.str.contains(r"^-?\d+([.,]\d+)?$").all() and not text.str.contains(r"[.,]000$").any()
            )
        if self._is_numeric and text.str.contains(r"[.,]0+$").any():
            # pandas writes a column of whole numbers with nulls as 1.0. Three zeros might be a thousand.
            text = text.str.replace(r"^(-?\d+)[.,](0{1,2}|0{4,})$", "$1")
        if self._is_category or not text.str.contains(",", literal=True).any():
            return text
        # A comma is a decimal point once some value shows that it cannot be a thousands separator.
        self._has_decimal_comma |= text.str.contains(r"^[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE].+|\s?%)?$").any()
        return text.str.replace(r"^([-+]?\d+),(\d+([eE].+|\s?%)?)$", "$1.$2") if self._has_decimal_comma else text

    def _without_missing(self, labels: pl.Series) -> pl.Series:
        """Beside numbers, `None` is Python's null. Beside names such as `fraud` or `mild`, it is one of them."""
        distinct = labels.unique().drop_nulls()
        others = distinct.filter(~distinct.str.to_lowercase().is_in(MISSING_WORDS)).append(self._classes)
        if not others.str.contains(NOT_A_NAME).all():
            self._missing.discard("none")
        missing = distinct.filter(distinct.str.to_lowercase().is_in(list(self._missing)))
        return labels.set(labels.is_in(missing.to_list()).fill_null(False), None) if len(missing) else labels
