"""Results, on standard output or in a file."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from rich.cells import cell_len, set_cell_size

from scorewatch.cli.files import FOOTER, drafted
from scorewatch.cli.options import Format
from scorewatch.cli.terminal import printable
from scorewatch.metrics.catalogue import METRICS

ROWS_ON_A_TERMINAL = 100
NARROWEST_TEXT = 12
GAP = "  "
LARGEST_PLAIN_NUMBER = 1e15  # a float holds every digit up to here
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NUMERAL = r"^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$"


def emit(frame: pl.DataFrame, style: Format, out: Path | None = None, pretty: Callable[[], None] | None = None) -> None:
    """Write the rows to `out`, or else print them. `pretty` prints a command's own form of the table."""
    if out:
        with drafted(out) as draft:
            if out.suffix.lower() == ".parquet":
                frame.write_parquet(draft, compression="snappy", metadata=FOOTER)
            else:
                draft.write_bytes(_json(frame) if out.suffix.lower() == ".json" else _csv(frame))
    elif style != Format.table:
        sys.stdout.buffer.write(_json(frame) if style == Format.json else _csv(frame))
        sys.stdout.flush()
    elif pretty:
        pretty()
    else:
        print_table(frame)


def _json(frame: pl.DataFrame) -> bytes:
    return msgspec.json.Encoder(decimal_format="number").encode(frame.to_dicts()) + b"\n"


def _csv(frame: pl.DataFrame) -> bytes:
    def defused(text: pl.Series) -> pl.Series:
        """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
        risky = text.str.contains(FORMULA) & ~text.str.contains(NUMERAL)
        return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name)

    columns = []
    for column in frame.get_columns():
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
            cells = [None if value is None else msgspec.json.encode(value).decode() for value in column.to_list()]
            column = pl.Series(column.name, cells, dtype=pl.String)
        columns.append(
            defused(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column
        )
    header = pl.DataFrame([defused(pl.Series(frame.columns)).to_list()], orient="row").write_csv(include_header=False)
    return (header + pl.DataFrame(columns).write_csv(include_header=False)).encode()


def figure(value: Any) -> str:
    """A value as a table shows it."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-4 or abs(value) >= LARGEST_PLAIN_NUMBER else f"{value:,.4f}"
    return printable(str(value))


def print_table(frame: pl.DataFrame, optional: Sequence[str] = (), shorten: bool = True) -> None:
    """Print aligned columns. Rich's tables take about a second for each thousand rows, too slow for a pipe."""
    shown = frame.head(ROWS_ON_A_TERMINAL) if sys.stdout.isatty() and shorten else frame
    cells = {column.name: _cells(column) for column in shown}
    widths = {name: max(map(cell_len, texts)) for name, texts in cells.items()}
    if optional or (shorten and (sys.stdout.isatty() or "COLUMNS" in os.environ)):
        _fit(widths, [column.name for column in shown if column.dtype == pl.String], optional)
    columns = [_aligned(cells[name], width, shown[name].dtype.is_numeric()) for name, width in widths.items()]
    print("\n".join(GAP.join(row).rstrip() for row in zip(*columns)))
    if shown.height < frame.height:
        print(f"… and {frame.height - shown.height:,} more rows. Get them all with --format csv or --out FILE.")


def _cells(column: pl.Series) -> list[str]:
    """The heading and the values. Counts are floats, for the sake of weights, but whole ones show no decimals."""
    may_count = column.dtype.is_float() and column.name not in METRICS
    if may_count and ((column.abs() < LARGEST_PLAIN_NUMBER) & (column % 1 == 0)).all():
        column = column.cast(pl.Int64)
    return [printable(column.name), *map(figure, column.to_list())]


def _fit(widths: dict[str, int], texts: list[str], optional: Sequence[str]) -> None:
    """Narrow `widths` to the terminal: drop `optional` columns from the last, and then cut the widest of `texts`."""
    room = shutil.get_terminal_size((120, 24)).columns

    def too_wide() -> bool:
        return sum(widths.values()) + len(GAP) * (len(widths) - 1) > room

    if optional and too_wide():  # One long name must not push out every figure.
        for name in texts:
            widths[name] = min(widths[name], max(room // 4, NARROWEST_TEXT))
    for name in reversed(optional):
        if too_wide():
            widths.pop(name, None)
    while too_wide() and (long := [name for name in texts if widths.get(name, 0) > NARROWEST_TEXT]):
        widths[max(long, key=lambda name: widths[name])] -= 1


def _aligned(cells: list[str], width: int, right: bool) -> Iterator[str]:
    for text in cells:
        spare = width - cell_len(text)
        if spare < 0:
            yield set_cell_size(text, width - 1) + "…"
        else:
            yield " " * spare + text if right else text + " " * spare
