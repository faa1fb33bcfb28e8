"""List the data files under a path: those of a table's current snapshot, or those in its folders."""

import itertools
import logging
import os
import re
from collections.abc import Collection
from functools import lru_cache

from scorewatch.config.settings import Columns, Config
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs import formats, table_formats
from scorewatch.inputs.expressions import without_derived_keys
from scorewatch.inputs.folders import keys_in, place, plain_date
from scorewatch.inputs.formats import FileFormat
from scorewatch.inputs.sources import Expected, Source
from scorewatch.inputs.strays import strays
from scorewatch.storage import open_folder
from scorewatch.storage.folder import MARKER, Entry, Folder

log = logging.getLogger(__name__)

NAMED_IN_A_WARNING = 10
OUTSIDE_THE_LOG = (
    "is not in the Spark stream's log, _spark_metadata, and files that the log lists beside it are gone. "
    "If it replaces them, copy the current files to a folder with no log. If not, move it out"
)
MAYBE_AN_EXPORT = (
    "lies among files of another format, and may be an export that repeats their rows. "
    "If so, move it out. If its rows are new, name it like theirs, as part-1.csv beside part-0.parquet"
)
UNKNOWN_FORMAT = "is not Parquet, CSV or JSON Lines"
LEFTOVER = re.compile(
    r"_SUCCESS|_temporary|_(common_|spark_)?metadata|_(committed|started)_.*|_symlink_format_manifest|_impala_.*"
    r"|\.(spark|hive|trino)-staging.*|\._.*|\.(DS_Store|git.*|keep|venv|ipynb_checkpoints|Trash.*)|__MACOSX|__pycache__"
    r"|.*(\.crc|\.metadata|-manifest\.csv|_\$folder\$)|Thumbs\.db|desktop\.ini|(README|LICENSE|NOTICE)(\..*)?"
    r"|SUCCESS|Makefile|manifest|.*\.(md|toml|ya?ml|log|html|py|ipynb|sql|sh|png|pdf)",
    re.IGNORECASE,
)
UNFINISHED = re.compile(r".*(\.(tmp|temp|inprogress|partial|part|crdownload|_COPYING_|bak|old|orig)|~)", re.IGNORECASE)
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
    return discover(location, config.columns, config.derived, class_names(config), leave_out=inside)


def class_names(config: Config) -> frozenset[str]:
    """Every label that the config names."""
    names: set[object] = set()
    for settings in (config, *config.models.values()):
        names |= {settings.positive_label, *settings.classes}
    return frozenset(map(str, names - {None}))


def discover(
    location: str,
    columns: Columns,
    derived: Collection[str] = (),
    classes: frozenset[str] = frozenset(),
    leave_out: tuple[str, ...] = (),
) -> list[Source]:
    """The files that hold the current rows of a table of predictions or labels. None of them is read yet.

    No folder gives a model or a date that is among the `derived` columns. Paths that start with one of `leave_out`
    belong to another table.
    """
    placing = without_derived_keys(columns, derived)
    expected = Expected((columns.label, columns.score, *columns.ids), columns.label, placing.date, classes)
    sources = formats.table_at(location, expected)
    if sources is None:
        sources = _plain_files(location, expected, leave_out)
    # A path that ends within a partitioned table still says which model and date it is.
    parts = location.rstrip("/").split("/")[: -1 if sources and not sources[0].path else None]
    within = keys_in("/".join(itertools.takewhile(lambda part: "=" in part, reversed(parts))))
    if given := {key: within[key] for key in (columns.model.casefold(), columns.date.casefold()) if key in within}:
        for source in sources:
            source.keys = given | source.keys
    place(sources, placing)
    return sources


def _plain_files(location: str, expected: Expected, leave_out: tuple[str, ...]) -> list[Source]:
    folder = open_folder(location)
    try:
        entries = list(folder.entries(enter=lambda name: not _hidden(name)))
    except OSError as error:
        raise InputError(f"Cannot list {location}: {error}") from error
    if leave_out:
        entries = [entry for entry in entries if not f"{entry.path}/".startswith(leave_out)]
    if name := table_formats.table_format(location, folder, entries):
        is_read = name.lower() in formats.TABLE_FORMATS
        raise InputError(
            f"{folder.name()} {'' if is_read else 'is, '}holds or lies in a table in {name} format. Its folders keep "
            "replaced and deleted rows, so reading the files would give wrong figures. "
            + ("Give the table's own top folder." if is_read else "Export the current rows as plain Parquet.")
        )
    if len(entries) == 1 and not entries[0].path:
        return [_lone_file(location, folder, entries[0], expected)]
    return _files_in(location, folder, entries, expected)


def _lone_file(location: str, folder: Folder, entry: Entry, expected: Expected) -> Source:
    known, problem = formats.file_format(location.rpartition("/")[2]), entry.error
    if not (problem or known) and OTHER_DATA.fullmatch(location) and not _starts_as_parquet(folder, entry):
        problem = f"{location}: {UNKNOWN_FORMAT}. Unpack it, or convert it."
    return (known or formats.PARQUET).source(
        name=location,
        size=entry.size,
        version=entry.version,
        modified=entry.modified,
        error=problem,
        folder=folder,
        expected=expected,
    )


def _files_in(location: str, folder: Folder, entries: list[Entry], expected: Expected) -> list[Source]:
    stores = tuple(entry.path.removesuffix(MARKER) for entry in entries if entry.path.rpartition("/")[2] == MARKER)
    replaced = table_formats.replaced_by_databricks(folder, entries)
    uncommitted, doubtful = table_formats.unlogged_by_spark(location, folder, entries)
    found: dict[Source, FileFormat] = {}
    passed_over = []
    for entry in entries:
        names = entry.path.split("/")
        hidden = next(filter(_hidden, names), None)
        kind = _kind(hidden or names[-1])
        if kind is LEFTOVER or entry.path.startswith(stores) or entry.path in replaced:
            continue
        if hidden or kind is UNFINISHED or (entry.path in uncommitted and not entry.error):
            passed_over.append(folder.name(_printable(entry.path)))
            continue
        known = formats.file_format(names[-1])
        if not known and (entry.error or _starts_as_parquet(folder, entry)):
            known = formats.PARQUET
        source = _source(known or formats.PARQUET, folder, entry, expected)
        if entry.error:
            source.error = f"{source.name}: cannot be read ({entry.error})."
        elif known and entry.path in doubtful:
            source.error = f"{source.name}: {OUTSIDE_THE_LOG}."
        elif not known and source.keys and kind is OTHER_DATA:
            source.error = f"{source.name}: looks like data but {UNKNOWN_FORMAT}. Convert it, or move it out."
        elif not known or (known.rank and not entry.size):  # Spark writes an empty text file for a part with no rows.
            passed_over.append(source.name)
            continue
        found[source] = known or formats.PARQUET
    for source in strays(found):
        if source.keys and OTHER_DATA.fullmatch(source.path):
            source.error = f"{source.name}: {MAYBE_AN_EXPORT}."
        else:
            passed_over.append(source.name)
            del found[source]
    _mention(sorted(passed_over))
    return list(found)


def _source(known: FileFormat, folder: Folder, entry: Entry, expected: Expected) -> Source:
    path = _printable(entry.path)
    folders = path.rpartition("/")[0]
    keys = keys_in(folders)
    return known.source(
        name=folder.name(path),
        path=path,
        real_path=entry.path,
        size=entry.size,
        version=entry.version,
        modified=entry.modified,
        keys=keys,
        # A date column that the config names must not be replaced in silence if it is missing.
        fallback_date=plain_date(folders) if expected.date == "date" and "date" not in keys else None,
        folder=folder,
        expected=expected,
    )


def _printable(path: str) -> str:
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _mention(passed_over: list[str]) -> None:
    if passed_over:
        named = ", ".join(passed_over[:NAMED_IN_A_WARNING])
        if len(passed_over) > NAMED_IN_A_WARNING:
            named += f" and {len(passed_over) - NAMED_IN_A_WARNING} more"
        log.warning("Not read, being hidden, unfinished, empty or in another format than the table: %s", named)


@lru_cache(maxsize=256)
def _kind(name: str) -> re.Pattern[str] | None:
    return next((kind for kind in (LEFTOVER, UNFINISHED, OTHER_DATA) if kind.fullmatch(name)), None)


@lru_cache(maxsize=4096)
def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _starts_as_parquet(folder: Folder, entry: Entry) -> bool:
    try:
        with folder.open(entry.path, entry.size) as file:
            return bool(file.read(4) == b"PAR1")
    except OSError:
        return True  # reading it will say what is wrong
