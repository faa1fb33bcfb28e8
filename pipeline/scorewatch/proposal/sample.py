"""Rows from all over the input, with every column, for guesses to be checked against."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import Struct

from scorewatch.errors import InputError, suggestion
from scorewatch.inputs.batches import Batch
from scorewatch.inputs.deriving import derived_batches
from scorewatch.inputs.expressions import Expressions
from scorewatch.inputs.sources import Source
from scorewatch.proposal.columns import Column, with_fields

FOLDERS = 12  # that are sampled, from the first to the last
FILE_BYTES = 200_000_000  # of all the sampled files, unless one alone is larger
READ_BYTES = 300_000_000  # of their rows in memory. A larger file is only read in part
BATCH_ROWS = 20_000
ROWS = 50_000  # are drawn from those. They tell an AUC to about 0.005


class Sample(Struct, frozen=True):
    """Columns over the same rows. Folder keys and nested fields are among them."""

    columns: list[Column]

    def named(self, pattern: str) -> list[Column]:
        return [column for column in self.columns if column.is_named(pattern)]

    def find(self, name: str, flag: str) -> list[Column]:
        """The column that the user named with a flag, and what else goes by that name: the JSON that it holds, say."""
        found = [column for column in self.columns if column.name == name]
        found = found or [column for column in self.columns if column.name.strip().casefold() == name.casefold()]
        if not found:
            nearest = suggestion(name, (column.name for column in self.columns))
            raise InputError(f"{flag} names {name!r}, which is no column{nearest}. {self.listing()}")
        return found

    def listing(self) -> str:
        return f"The columns are: {', '.join(dict.fromkeys(column.name for column in self.columns))}."


def sampled_files(sources: list[Source]) -> list[Source]:
    """Whole folders where they fit, since a retry may lie in another file than the request."""
    folders: dict[str, list[Source]] = {}
    for source in sorted(sources, key=lambda source: source.path):
        folders.setdefault(source.path.rpartition("/")[0], []).append(source)
    groups = list(folders.values()) if len(folders) > 1 else [[source] for source in next(iter(folders.values()))]
    places = np.unique(np.linspace(0, len(groups) - 1, FOLDERS).round().astype(int))
    files = [source for place in places[::-1].tolist() for source in groups[place]]
    sizes = itertools.accumulate(source.size for source in files)
    return [source for source, size in zip(files, sizes) if size <= FILE_BYTES] or files[:1]


def take_sample(files: list[Source], filtered: Expressions, rows: int = ROWS) -> Sample:
    """Rows drawn at random, as a file may be sorted by label. The first file's columns count if types differ."""
    problems: list[str] = []
    tables = [table for file in files for table in _tables(file, filtered, READ_BYTES // len(files), problems)]
    if not tables:
        raise InputError(problems[0] if problems else f"{files[0].name} has no rows to look at.")
    share, random = rows / sum(map(len, tables)), np.random.default_rng(0)
    drawn = [_with_keys(batch.only(random.random(len(batch)) < share)) for batch in tables]
    try:
        table = pa.concat_tables(drawn, promote_options="permissive")
    except pa.ArrowException:
        table = pa.concat_tables(part for part in drawn if part.schema == drawn[0].schema)
    whole = (Column((name,), table[name]) for name in table.column_names)
    return Sample([field for column in whole for field in with_fields(column)])


def _tables(file: Source, filtered: Expressions, most_bytes: int, problems: list[str]) -> Iterator[Batch]:
    try:
        wanted = dict.fromkeys(filter(None, file.columns()), False)
    except InputError as error:
        problems.append(str(error))
        return
    for batch in derived_batches(filtered, [file], wanted, BATCH_ROWS, lambda _, fault: problems.append(str(fault))):
        yield batch.select(wanted)
        if (most_bytes := most_bytes - batch.table.nbytes) <= 0:
            return


def _with_keys(batch: Batch) -> Any:
    own = set(map(str.casefold, batch.columns))
    keys = {key: batch.column(key) for key in batch.files.values[0].keys if key and key not in own}
    return pa.table(keys | {name: batch.table[name] for name in batch.table.column_names})


def matched(predictions: Column, labels: Column, table: Sample) -> Sample:
    """The label table's columns in the rows of the predictions, by their ids. A row that has no label is null."""
    rows = pl.DataFrame({"id": labels.text}).with_row_index("row").unique("id", keep="last")
    places = predictions.text.to_frame("id").join(rows, on="id", how="left", maintain_order="left")["row"]
    plain = (column for column in table.columns if not column.is_nested)
    return Sample(
        [Column(one.path, pa.chunked_array([one.series.gather(places).to_arrow()]), one.expression) for one in plain]
    )
