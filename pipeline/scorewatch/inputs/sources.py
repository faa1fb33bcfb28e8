"""What every holder of rows offers, and a table in memory as one."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
from msgspec import Struct, field

from scorewatch.errors import InputError
from scorewatch.storage.folder import Files

Wanted = Mapping[str, bool]  # each column, and whether it is best read as a dictionary


class Source(Struct, eq=False, kw_only=True):
    """A file, or a table in memory."""

    name: str
    path: str = ""
    size: int = 0
    version: str = ""
    modified: float = 0
    keys: dict[str, str | None] = field(default_factory=dict)  # from its key=value folders, in lower case
    model: str | None = None  # where the path tells
    date: dt.date | None = None
    fallback_date: dt.date | None = None  # from folders such as 2026/01/05, for a file with no date column
    error: str | None = None
    in_table: bool = False  # a table's log lists it, so it never comes or goes but by a whole commit
    day_first: dict[str, bool | None] = field(default_factory=dict)  # `times` notes here what each column has shown

    def columns(self) -> list[str]:
        raise NotImplementedError

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        """Arrow tables with those of the wanted columns that exist, under the wanted names. Nested ones are whole."""
        raise NotImplementedError

    def is_ours(self) -> bool:
        return False

    def located(self, wanted: Wanted, names: Sequence[str]) -> dict[str, str]:
        """Each wanted column's own name, which may differ in case and outer spaces."""
        found = {}
        for want in wanted:
            alike = [name for name in names if name == want] or [n for n in names if _folded(n) == _folded(want)]
            if len(alike) > 1:
                raise InputError(
                    f"{self.name}: {want!r} could be any of the columns {alike}. "
                    "Name one exactly, or rename the others."
                )
            if alike:
                found[want] = alike[0]
        return found


class Expected(NamedTuple):
    """What the config says of a file. A format that has no schema needs it to find its way."""

    columns: tuple[str, ...] = ()  # they mark the header row
    label: str = ""
    date: str = ""
    classes: frozenset[str] = frozenset()  # labels that are no word for a missing one, whatever they look like


class FileSource(Source, kw_only=True):
    """Each format of file is a subclass, with a line in `formats.FILE_FORMATS`."""

    folder: Files
    real_path: str = ""  # `path` is stored, so bytes that are not UTF-8 are escaped there
    expected: Expected = Expected()


def _folded(name: str) -> str:
    return name.strip().casefold()


def has_column(source: Source, name: str) -> bool:
    """Whether a file or its folders give the column."""
    return name.casefold() in source.keys or _folded(name) in map(_folded, source.columns())


def renamed(table: Any, found: dict[str, str]) -> Any:
    """The columns that `Source.located` found, under their wanted names."""
    if all(want == name for want, name in found.items()):
        return table
    return table.select(list(found.values())).rename_columns(list(found))


class TableSource(Source, kw_only=True):
    """A Polars, pandas or Arrow table. Only the wanted columns are converted."""

    table: Any

    def columns(self) -> list[str]:
        return list(map(str, self.table.column_names if isinstance(self.table, pa.Table) else self.table.columns))

    def read(self, wanted: Wanted, batch_rows: int) -> Iterator[Any]:
        names = self.columns()
        found = self.located(wanted, names)
        places = sorted({names.index(name) for name in found.values()}) or [0][: len(names)]
        try:
            if isinstance(self.table, pa.Table):
                table = self.table.select(places)
            elif isinstance(self.table, pl.DataFrame):
                if pl.Object in self.table[:, places].dtypes:
                    raise TypeError("it holds Python objects")
                table = self.table[:, places].to_arrow(compat_level=pl.CompatLevel.newest())
            else:
                table = pa.Table.from_pandas(self.table.iloc[:, places], preserve_index=False)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise InputError(f"{self.name}: a column has no one plain type ({error}). Cast it to one.") from error
        table = renamed(table.select(list(dict.fromkeys(found.values()))), found)
        for start in range(0, table.num_rows, batch_rows):
            yield table.slice(start, batch_rows)


def source_of_table(data: Any) -> TableSource:
    """A table that was passed to the Python API, as a source."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif hasattr(data, "reset_index") and hasattr(data, "columns"):
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        data = data.reset_index(levels) if levels else data
    elif not isinstance(data, pl.DataFrame | pa.Table):
        try:
            data = pl.DataFrame(data)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(f"Give a path, or a Polars, pandas or Arrow table, not {type(data).__name__}.") from error
    return TableSource(name="the table", table=data, size=len(data) * 8)
