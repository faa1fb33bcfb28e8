"""Turn the ids and labels that stores before format 3 hold as text into today's keys.

The text is all there is of expired labels and dates, so nothing is read from the input. The old files are left as they
are: a run leaves them out of its next commit, and a command that only looks converts them into a temporary folder.
"""

import re
from functools import partial

import polars as pl

from scorewatch.executors import Workers
from scorewatch.inputs.ids import NO_ID, UUID_BYTES, keys_of, spelt_ids
from scorewatch.labels.index import NO_PLACE
from scorewatch.labels.order import sorted_by_key
from scorewatch.labels.parts import INDEX, Part, parts_of, write_copy
from scorewatch.results.files import FileSet, StoredFile

OLD_TABLES = ("_ids", "_labels")
ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


def converted(stored: FileSet, target: FileSet, workers: Workers) -> list[Part]:
    """Today's form of each old file, written to `target`."""
    old = parts_of(stored, [file for file in stored.files if file.table in OLD_TABLES])
    return parts_of(target, [file for files in workers.map(partial(_convert, target.empty()), old) for file in files])


def _convert(target: FileSet, part: Part) -> list[StoredFile]:
    rows = part.read(["number", "text", *(["model", "label", "at"] if part.file.origin else ["date"])])
    ids = rows["text"]
    if ids.str.contains("\\x", literal=True).any():
        ids = _with_uuids(ids)
    ids = ids.fill_null(rows["number"].cast(pl.String)) if ids.count() else rows["number"]
    rows = rows.hstack(keys_of(ids.to_arrow(compat_level=pl.CompatLevel.oldest())))
    if part.file.origin:
        return [write_copy(target, rows, part.origin)]
    target = target.empty()
    target.add(
        INDEX, sorted_by_key(rows.filter(pl.col("check") != NO_ID).with_columns(place=NO_PLACE)), part.file.model
    )
    return target.files


def _with_uuids(ids: pl.Series) -> pl.Series:
    """Binary ids were decoded as text, with an escape for each byte that is no UTF-8. Sixteen bytes are now a UUID."""

    def as_bytes(text: str | None) -> bytes | None:
        original = ESCAPED_BYTE.sub(lambda escape: bytes.fromhex(escape[1].decode()), (text or "").encode())
        return original if len(original) == UUID_BYTES else None

    return spelt_ids(pl.Series(list(map(as_bytes, ids)), dtype=pl.Binary).to_arrow()).fill_null(ids)
