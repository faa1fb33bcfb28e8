"""Recognise tables whose folders keep replaced or uncommitted rows. Their log is followed, or they are refused."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

import msgspec

from scorewatch.errors import InputError
from scorewatch.storage import ancestors
from scorewatch.storage.folder import Entry, Folder

# What gives each format away, in a listing that has one "/path" on each line.
SIGNS = {
    "Delta": r"/_delta_log/",
    "Hudi": r"/\.hoodie/",
    "Iceberg": r"/metadata/([^/\n]*\.metadata\.json(\.gz)?|version-hint\.text|[-0-9a-f]{36}-m\d+\.avro)$",
    "Paimon": r"/snapshot/snapshot-\d+$",
    # Hive pads its write ids to seven digits. Only its metastore knows which of them were committed.
    "Hive transactional": r"/(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,}(_\d+)?)(_v\d+)?/",
}
# The folder in a table's root that holds its log. A plain name may be anyone's, so the files in it must agree.
HIDDEN_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie"}
PLAIN_LOGS = {"Iceberg": "metadata", "Paimon": "snapshot"}
LOG_FILES_SAMPLED = 1000  # one request to an object store
SPARK_LOG = "_spark_metadata"


def table_format(location: str, folder: Folder, entries: list[Entry]) -> str | None:
    """The format of a table that `location` is, holds or lies in. None means plain files."""
    listing = _listing(entries)
    for name, sign in SIGNS.items():
        if re.search(sign, listing, re.MULTILINE):
            return name
    for name, log in HIDDEN_LOGS.items():
        if folder.ancestors_hold(log):
            return name
    for above, _ in ancestors(location):
        for name, log in PLAIN_LOGS.items():
            if re.search(SIGNS[name], _listing(_sample(above, log)), re.MULTILINE):
                return name
    return None


def _listing(entries: list[Entry]) -> str:
    return "\n".join(f"/{entry.path}" for entry in entries)


def _sample(folder: Folder, under: str) -> list[Entry]:
    try:
        return list(itertools.islice(folder.entries(under, enter=lambda _: False), LOG_FILES_SAMPLED))
    except OSError:
        return []  # Credentials may reach no further than the input.


def replaced_by_databricks(folder: Folder, entries: list[Entry]) -> set[str]:
    """Databricks leaves overwritten and uncommitted files in place, and tells them apart by marker files."""
    markers = {entry.path for entry in entries if "_committed_" in entry.path or "_started_" in entry.path}
    replaced: set[str] = set()
    if not markers:
        return replaced
    for entry in entries:
        name = entry.path.rpartition("/")[2]
        home = entry.path.removesuffix(name)
        if write := re.search(r"-tid-(\d+)-", name):
            if f"{home}_started_{write[1]}" in markers and f"{home}_committed_{write[1]}" not in markers:
                replaced.add(entry.path)
        elif name.startswith("_committed_"):
            with contextlib.suppress(ValueError, AttributeError), folder.open(entry.path, entry.size) as file:
                replaced.update(home + removed for removed in json.loads(file.read()).get("removed", ()))
    return replaced


class _SinkFile(msgspec.Struct):
    """A line of a Spark streaming sink's log."""

    path: str  # an absolute URI, from where the table was at the time
    action: str = "add"


def unlogged_by_spark(location: str, folder: Folder, entries: list[Entry]) -> tuple[set[str], set[str]]:
    """The files of Spark streaming sinks that no batch committed, in two sets.

    The first are left over from failed batches. The second lie where committed files are gone, as after a
    compaction that the log was not told of. Those may or may not be the only copy of their rows.
    """
    left_over, doubtful = set(), set()
    for holder, log, paths in _spark_sinks(location, folder, entries):
        committed = _from_the_root(_committed(holder, log), set(paths))
        incomplete = {path.rpartition("/")[0] for path in committed - paths.keys()}
        for path in paths.keys() - committed:
            if path.rpartition("/")[0] in incomplete:
                doubtful.add(paths[path])
            else:
                left_over.add(paths[path])
    return left_over, doubtful


def _from_the_root(logged: set[str], present: set[str]) -> set[str]:
    """The table may have moved, so logged paths are cut to the depth at which most of them are found."""
    depths = sorted({path.count("/") + 1 for path in present}, reverse=True)
    candidates = []
    for depth in depths:
        candidates.append({"/".join(path.split("/")[-depth:]) for path in logged})
    return max(candidates, key=lambda candidate: len(candidate & present), default=set())


def _spark_sinks(location: str, folder: Folder, entries: list[Entry]) -> Iterator[tuple[Folder, str, dict[str, str]]]:
    """Where each sink's log is, and its files: each path from the sink's root, with its path in `entries`."""
    roots = {entry.path.partition(f"{SPARK_LOG}/")[0] for entry in entries if f"/{SPARK_LOG}/" in f"/{entry.path}"}
    paths = [entry.path for entry in entries if f"{SPARK_LOG}/" not in entry.path]
    for root in sorted(roots, key=len, reverse=True):  # A file belongs to the nearest log above it.
        yield folder, root + SPARK_LOG, {path.removeprefix(root): path for path in paths if path.startswith(root)}
        paths = [path for path in paths if not path.startswith(root)]
    if paths and folder.ancestors_hold(SPARK_LOG):
        for above, way_down in ancestors(location):
            if _sample(above, SPARK_LOG):
                yield above, SPARK_LOG, {f"{way_down}/{path}": path for path in paths}
                return


def _committed(folder: Folder, log: str) -> set[str]:
    """Batch 7 lists its files in `7`. Every so often a batch lists all files so far, as in `9.compact`."""
    committed = set()
    try:
        batches, start = {}, 0
        for entry in folder.entries(log):
            if entry.error and entry.path.endswith("/"):
                raise OSError(entry.error)
            if name := re.fullmatch(r"(\d+)(\.compact)?", entry.path.removeprefix(f"{log}/")):
                batches[int(name[1])] = entry
                if name[2]:
                    start = max(start, int(name[1]))
        for number in range(start, max(batches, default=-1) + 1):
            if number not in batches:
                raise ValueError(f"batch {number} is missing")
            with folder.open(batches[number].path, batches[number].size) as file:
                version, _, lines = file.read().partition(b"\n")
            if version.strip() != b"v1":
                raise ValueError(f"batch {number} is not in version 1 of the format")
            for line in msgspec.json.Decoder(_SinkFile).decode_lines(lines):
                if line.action == "add":
                    committed.add(unquote(line.path))
                else:
                    committed.discard(unquote(line.path))
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(
            f"Cannot follow the log of the Spark stream in {folder.name(log)}: {error}. Only the log tells "
            "committed files from repeats. Restore it, or export the current rows as plain Parquet."
        ) from error
    return committed
