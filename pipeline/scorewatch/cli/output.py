"""Results, on standard output or in a file."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from scorewatch.cli.files import FOOTER, drafted
from scorewatch.cli.options import Format
from scorewatch.cli.terminal import printable
from scorewatch.metrics.catalogue import METRICS

ROWS_ON_A_TERMINAL = 100
NARROWEST_TEXT = 12
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NUMERAL = r"^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$"


def emit(frame: pl.DataFrame, style: Format, out: Path | None = None, pretty: Callable[[], None] | None = None) -> None:
    if out:
        with drafted(out) as draft:
            if out.suffix.lower() == ".parquet":
                frame.write_parquet(draft, compression="snappy", metadata=FOOTER)
            else:
                draft.write_bytes(_json(frame) if out.suffix.lower() == ".json" else _csv(frame))
    elif style == Format.table:
        pretty() if pretty else print_table(frame)
    else:
        sys.stdout.buffer.write(_json(frame) if style == Format.json else _csv(frame))
        sys.stdout.flush()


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
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-4 or abs(value) >= 1e15 else f"{value:,.4f}"
    return printable(str(value))


def print_table(frame: pl.DataFrame, optional: Sequence[str] = (), shorten: bool = True) -> None:
    """To fit the terminal, `optional` columns are dropped from the last, and then long text is cut."""
    from rich.cells import cell_len, set_cell_size

    shown = frame.head(ROWS_ON_A_TERMINAL) if sys.stdout.isatty() and shorten else frame
    cells = {}
    for column in shown.get_columns():
        whole = (
            column.dtype.is_float()
            and (column.abs() < 1e15).all()
            and (column % 1 == 0).all()
            and column.name not in METRICS
        )
        cells[column.name] = [
            printable(column.name),
            *map(figure, (column.cast(pl.Int64) if whole else column).to_list()),
        ]
    widths = {name: max(map(cell_len, texts)) for name, texts in cells.items()}
    fitted = bool(optional) or (shorten and (sys.stdout.isatty() or "COLUMNS" in os.environ))
    room = shutil.get_terminal_size((120, 24)).columns if fitted else sys.maxsize

    def excess() -> int:
        return sum(widths.values()) + 2 * len(widths) - 2 - room

    texts = [name for name in widths if frame.schema[name] == pl.String]
    for name in texts if optional and excess() > 0 else ():
        widths[name] = min(widths[name], max(room // 4, NARROWEST_TEXT))
    for name in reversed(optional):
        if excess() > 0:
            widths.pop(name, None)
    while (
        excess() > 0
        and (widest := max(set(texts) & set(widths), key=widths.__getitem__, default=None))
        and widths[widest] > NARROWEST_TEXT
    ):
        widths[widest] -= 1

    def aligned(text: str, name: str) -> str:
        spare = widths[name] - cell_len(text)
        if spare < 0:
            return set_cell_size(text, widths[name] - 1) + "…"
        return " " * spare + text if frame.schema[name].is_numeric() else text + " " * spare

    print(
        "\n".join(
            "  ".join(aligned(cells[name][row], name) for name in widths).rstrip() for row in range(shown.height + 1)
        )
    )
    if shown.height < frame.height:
        print(f"… and {frame.height - shown.height:,} more rows. Get them all with --format csv or --out FILE.")
