"""List the data files under a path, and what each one's folders say about it."""

import datetime as dt
import itertools
import logging
import os
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

from scorewatch.config.settings import Columns, Config
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs import csv, table_formats
from scorewatch.inputs.expressions import without_derived_keys
from scorewatch.inputs.parquet import ParquetSource
from scorewatch.inputs.sources import Source
from scorewatch.inputs.values import moment_of, not_a_date
from scorewatch.storage import open_folder
from scorewatch.storage.folder import MARKER, Entry, Folder

log = logging.getLogger(__name__)

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
NAMED_IN_A_WARNING = 10
OUTSIDE_THE_LOG = (
    "is not in the Spark stream's log, _spark_metadata, and files that the log lists beside it are gone. "
    "If it replaces them, copy the current files to a folder with no log. If not, move it out"
)
LEFTOVER = re.compile(
    r"_SUCCESS|_temporary|_(common_|spark_)?metadata|_(committed|started)_.*|_symlink_format_manifest|_impala_.*"
    r"|\.(spark|hive|trino)-staging.*|\._.*|\.(DS_Store|git.*|keep|venv|ipynb_checkpoints|Trash.*)|__MACOSX|__pycache__"
    r"|.*(\.crc|\.metadata|-manifest\.csv|_\$folder\$)|Thumbs\.db|desktop\.ini|(README|LICENSE|NOTICE)(\..*)?"
    r"|SUCCESS|Makefile|manifest|.*\.(md|toml|ya?ml|log|html|py|ipynb|sql|sh|png|pdf)",
    re.IGNORECASE,
)
UNFINISHED = re.compile(r".*(\.(tmp|temp|inprogress|partial|part|crdownload|_COPYING_|bak|old|orig)|~)", re.IGNORECASE)
PARQUET = re.compile(r".*\.(parquet|parq|pq)|[^.]*", re.IGNORECASE)
OTHER_DATA = re.compile(
    r".*\.(csv|tsv|orc|avro|jsonl|ndjson|feather|arrow|xlsx?)(\.\w+)?|.*\.parquet\.(gz|zip)", re.IGNORECASE
)


def input_of(config: Config) -> str:
    """Where the predictions are, for a command that cannot do without them."""
    if config.input is None:
        raise UsageError("There is no input. Give --input, or write a config with `scorewatch init INPUT`.")
    return config.input


def discover_predictions(location: str, config: Config) -> list[Source]:
    """Label tables that lie inside the input are not predictions."""
    places = (settings.labels.input for settings in (config, *config.models.values()) if settings.labels.input)
    inside = tuple(os.path.relpath(place, location) + "/" for place in places)
    sources = discover(location, config.columns, derived=config.derived)
    return [source for source in sources if not f"{source.path}/".startswith(inside)]


def discover(location: str, columns: Columns, derived: Collection[str] = ()) -> list[Source]:
    """The files that hold the current rows of a table of predictions or labels. None of them is read yet.

    No folder gives a model or a date that is among the `derived` columns.
    """
    placing = without_derived_keys(columns, derived)
    sources = _sources(location, placing)
    # A path that ends within a partitioned table still says which model and date it is.
    parts = location.rstrip("/").split("/")[: -1 if sources and not sources[0].path else None]
    within = _keys("/".join(itertools.takewhile(lambda part: "=" in part, reversed(parts))))
    if given := {key: within[key] for key in (columns.model.casefold(), columns.date.casefold()) if key in within}:
        for source in (source for source in sources if not source.error):
            source.keys = given | source.keys
            _placed(source, placing)
    return sources


def _sources(location: str, columns: Columns) -> list[Source]:
    folder = open_folder(location)
    try:
        entries = list(folder.entries(enter=lambda name: not _hidden(name)))
    except OSError as error:
        raise InputError(f"Cannot list {location}: {error}") from error
    if name := table_formats.table_format(location, folder, entries):
        raise InputError(
            f"{folder.name()} is, holds or lies in a table in {name} format. Its folders keep replaced and deleted "
            "rows, so reading the files would give wrong figures. Export the current rows as plain Parquet."
        )
    if len(entries) == 1 and not entries[0].path:
        return [_lone_file(location, folder, entries[0], columns)]
    return _files_in(location, folder, entries, columns)


def _lone_file(location: str, folder: Folder, entry: Entry, columns: Columns) -> Source:
    facts: dict[str, Any] = {"name": location, "size": entry.size, "version": entry.version, "modified": entry.modified}
    if location.lower().endswith(csv.SUFFIXES):
        anchors = (columns.label, columns.score, *columns.ids)
        return csv.CsvSource(**facts, folder=folder, anchors=anchors, label=columns.label)
    problem = entry.error
    if not problem and OTHER_DATA.fullmatch(location) and not _starts_as_parquet(folder, entry):
        problem = f"{location}: is neither Parquet nor plain CSV. Unpack it if it is compressed, or convert it."
    return ParquetSource(**facts, folder=folder, error=problem)


def _files_in(location: str, folder: Folder, entries: list[Entry], columns: Columns) -> list[Source]:
    stores = tuple(entry.path.removesuffix(MARKER) for entry in entries if entry.path.rpartition("/")[2] == MARKER)
    replaced = table_formats.replaced_by_databricks(folder, entries)
    uncommitted, doubtful = table_formats.unlogged_by_spark(location, folder, entries)
    sources: list[Source] = []
    passed_over = []
    for entry in entries:
        names = entry.path.split("/")
        hidden = next(filter(_hidden, names), None)
        kind = _kind(hidden or names[-1])
        if kind is LEFTOVER or entry.path.startswith(stores) or entry.path in replaced:
            continue
        path = entry.path.encode(errors="surrogateescape").decode(errors="backslashreplace")
        source = ParquetSource(
            name=folder.name(path),
            path=path,
            real_path=entry.path,
            size=entry.size,
            version=entry.version,
            modified=entry.modified,
            keys=_keys(path.rpartition("/")[0]),
            folder=folder,
        )
        if hidden or kind is UNFINISHED:
            passed_over.append(source.name)
        elif entry.error:
            sources.append(_placed(source, columns, f"cannot be read ({entry.error})"))
        elif entry.path in uncommitted:
            passed_over.append(source.name)
        elif kind is PARQUET or _starts_as_parquet(folder, entry):
            sources.append(_placed(source, columns, OUTSIDE_THE_LOG if entry.path in doubtful else None))
        elif source.keys and kind is OTHER_DATA:
            sources.append(_placed(source, columns, "looks like data but is not Parquet. Convert it, or move it out"))
        else:
            passed_over.append(source.name)
    if passed_over:
        named = ", ".join(passed_over[:NAMED_IN_A_WARNING])
        if len(passed_over) > NAMED_IN_A_WARNING:
            named += f" and {len(passed_over) - NAMED_IN_A_WARNING} more"
        log.warning("Not read, being hidden, unfinished or not Parquet: %s", named)
    return sources


@lru_cache(maxsize=256)
def _kind(name: str) -> re.Pattern[str] | None:
    return next((kind for kind in (LEFTOVER, UNFINISHED, PARQUET, OTHER_DATA) if kind.fullmatch(name)), None)


@lru_cache(maxsize=4096)
def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _starts_as_parquet(folder: Folder, entry: Entry) -> bool:
    try:
        with folder.open(entry.path, entry.size) as file:
            return bool(file.read(4) == b"PAR1")
    except OSError:
        return True  # reading it will say what is wrong


@lru_cache(maxsize=16)
def _keys(folders: str) -> dict[str, str | None]:
    keys: dict[str, str | None] = {}
    for key, value in filter(None, map(_key, folders.split("/"))):
        if keys.setdefault(key, value) != value:
            keys[""] = key  # two folders disagree
    return keys


@lru_cache(maxsize=4096)
def _key(folder: str) -> tuple[str, str | None] | None:
    key, is_key, written = folder.partition("=")
    value = None if written == NULL_FOLDER else normalize("NFC", unquote(written, errors="backslashreplace"))
    return (unquote(key).casefold(), value) if is_key else None


def _placed(source: Source, columns: Columns, problem: str | None = None) -> Source:
    """Fill in the model and date, as far as the folders give them."""
    keys, model_key, date_key = source.keys, columns.model.casefold(), columns.date.casefold()
    source.model = keys.get(model_key) or None
    if model_key in keys and not source.model:
        problem = f"its {columns.model}= folder names no model. Give these rows one"
    if "" in keys:
        problem = f"its path has two {keys['']}= folders that disagree. Move it"
    by_parts = "date" not in keys and date_key in ("date", "day") and keys.keys() >= {"year", "month", "day"}
    if by_parts or date_key in keys:
        written = "{year}-{month}-{day}".format_map(keys) if by_parts else keys[date_key]
        moment = moment_of(written or "")
        if moment and moment.time() == dt.time():
            source.date = moment.date()
        else:
            problem = f"the folder's {not_a_date(written)}"
    source.error = problem and f"{source.name}: {problem}."
    return source
