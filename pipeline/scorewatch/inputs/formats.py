"""The formats that can be read, and how each is known. A new one is a module of its own and a line here."""

import importlib
import itertools
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from scorewatch.errors import missing_extra
from scorewatch.inputs.csv import CsvSource
from scorewatch.inputs.json_lines import JsonLinesSource
from scorewatch.inputs.parquet import ParquetSource
from scorewatch.inputs.sources import Expected, FileSource, Source
from scorewatch.inputs.text_files import COMPRESSIONS
from scorewatch.storage import open_folder

CATALOG_SCHEME = "iceberg://"
ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
ICEBERG_SIGN = re.compile(r"(\.metadata\.json(\.gz)?|/version-hint\.text|/[-0-9a-f]{36}-m\d+\.avro)$")
PACKED = rf"(\.({'|'.join(COMPRESSIONS)}))?"
LOG_FILES_SAMPLED = 1000  # one request to an object store


class FileFormat(NamedTuple):
    """A kind of file that holds rows."""

    names: re.Pattern[str]
    source: type[FileSource]
    # Where formats meet in a folder, the file with the higher rank may be an export of the others, or no data at all.
    rank: int


PARQUET = FileFormat(re.compile(r".*\.(parquet|parq|pq)|[^.]*", re.IGNORECASE), ParquetSource, 0)
FILE_FORMATS = (
    PARQUET,
    FileFormat(re.compile(rf".*\.(csv|tsv){PACKED}", re.IGNORECASE), CsvSource, 1),
    FileFormat(re.compile(rf".*\.(jsonl|ndjson){PACKED}", re.IGNORECASE), JsonLinesSource, 1),
    FileFormat(re.compile(rf".*\.json{PACKED}", re.IGNORECASE), JsonLinesSource, 2),
)


@lru_cache(maxsize=256)
def file_format(name: str) -> FileFormat | None:
    """The format that a file's name stands for, if any."""
    return next((known for known in FILE_FORMATS if known.names.fullmatch(name)), None)


def _holds(location: str, log: str, sign: re.Pattern[str]) -> bool:
    try:
        listed = itertools.islice(open_folder(location).entries(log, enter=lambda _: False), LOG_FILES_SAMPLED)
        return any(sign.search(entry.path) for entry in listed)
    except OSError:
        return False  # Listing the input itself will say what is wrong.


def _is_delta(location: str) -> bool:
    return not location.startswith(CATALOG_SCHEME) and _holds(location, "_delta_log", re.compile("^_delta_log/"))


def _is_iceberg(location: str) -> bool:
    if location.startswith(CATALOG_SCHEME) or ICEBERG_METADATA.search(location):
        return True
    return _holds(location, "metadata", ICEBERG_SIGN)


# By the name of the module that has its `snapshot`, which is also the name of its extra. A table that keeps both
# kinds of log, as with UniForm, is written as Delta.
TABLE_FORMATS: dict[str, Callable[[str], bool]] = {"delta": _is_delta, "iceberg": _is_iceberg}


def table_at(location: str, expected: Expected) -> list[Source] | None:
    """The files of the current snapshot, if `location` is a table with a log."""
    for name, is_one in TABLE_FORMATS.items():
        if is_one(location):
            try:
                module = importlib.import_module(f"scorewatch.inputs.{name}")
            except ImportError as error:
                raise missing_extra(name) from error
            return sorted(module.snapshot(location, expected), key=lambda source: source.path)
    return None
