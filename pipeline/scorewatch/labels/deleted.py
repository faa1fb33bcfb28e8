"""What is left of a label file once it is deleted.

Its labels keep counting, except for the ids that another file names: those are dropped for good, so that they cannot
come back when the other file expires in turn. If a newer write names most of its ids, that was an overwrite, and the
rest of its labels go too.
"""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from scorewatch.inputs.ids import KEY, hasher
from scorewatch.labels.lookup import LABEL, Part, matches, parts_of
from scorewatch.results.files import FileSet, Origin

OVERWRITE_SHARE = 0.5  # a write that names more than this share of a deleted file's ids has replaced it


def without_superseded(before: list[Part], after: list[Part], target: FileSet) -> list[Part]:
    """The parts `after` a refresh, less what is superseded. Trimmed copies are written to `target`."""
    was_present = {part.file.path for part in before if not part.gone}
    present = [part for part in after if not part.gone]
    just_gone = [part for part in after if part.gone and part.file.path in was_present]
    long_gone = [part for part in after if part.gone and part.file.path not in was_present]
    # Files that were there all along have had their effect on those that went earlier.
    rivals = [part for part in present if part.file.path not in was_present] + just_gone
    hit = {
        long_gone[number].origin
        for rival in (rivals if long_gone else ())
        for found in matches(long_gone, rival.frame(["model"]).select(KEY).unique(), ["model"])
        for number in found["part"].unique()
    }
    kept = present + [part for part in long_gone if part.origin not in hit]
    for deleted, others in ((just_gone, present), ([part for part in long_gone if part.origin in hit], rivals)):
        files = defaultdict(list)
        for part in deleted:
            files[part.origin].append(part)
        kept += (left for parts in files.values() for left in _left_of(parts, others, target))
    return kept


def _left_of(parts: list[Part], others: list[Part], target: FileSet) -> Iterator[Part]:
    """`parts` are the copy of one deleted file."""
    origin = parts[0].origin
    rows = origin.rows or sum(part.file.rows for part in parts)
    writes = pl.Series([_write_of(other.origin, origin) for other in others], dtype=pl.String)
    restated, remains = defaultdict[str, int](int), []
    for part in parts:
        labels = part.frame(["model"]).with_row_index("row")
        named = [
            found.filter(pl.col("model").eq_missing(pl.col("own_model"))).select("row", "part")
            for found in matches(others, labels.rename({"model": "own_model"}), ["model"])
        ]
        pairs = pl.concat(named) if named else pl.DataFrame(schema={"row": pl.UInt32, "part": pl.UInt32})
        by_write = pairs.group_by(write=pl.lit(writes).gather(pl.col("part"))).agg(pl.n_unique("row")).drop_nulls()
        for write, count in by_write.iter_rows():
            restated[write] += count
        remains.append(labels["row"].filter(~labels["row"].is_in(pairs["row"].implode())))
    if max(restated.values(), default=0) > OVERWRITE_SHARE * rows:
        return
    for part, left in zip(parts, remains):
        if len(left) == part.file.rows > 0:
            yield part.marked(rows=rows)
        elif len(left):
            trimmed = target.empty()
            labels = part.frame(["number", "text", *LABEL])[left].with_columns(hasher=pl.lit(hasher()))
            trimmed.add("_labels", labels, origin=part.marked(rows=rows).origin)
            yield from parts_of(target, trimmed.files)


def _write_of(other: Origin, deleted: Origin) -> str | None:
    """A name that the files of one write share, or None if the other file is not the newer.

    An overwrite may come in many files. Those that a later run found together, in one folder, count as one write.
    """
    if (other.modified, other.arrival) <= (deleted.modified, deleted.arrival):
        return None
    if other.arrival > deleted.arrival:
        return f"{other.path.rpartition('/')[0]} at {other.arrival}"
    return other.path
