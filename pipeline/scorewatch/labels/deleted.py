"""What is left of a label file once it is deleted.

Its labels keep counting, except for the ids that another file names: those are dropped for good, so that they cannot
come back when the other file expires in turn. If a newer write names most of its ids, that was an overwrite, and the
rest of its labels go too.
"""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from scorewatch.inputs.ids import KEY
from scorewatch.labels.lookup import Lookup
from scorewatch.labels.parts import DAY, LABEL_COLUMNS, Part, parts_of, write_copy
from scorewatch.results.files import FileSet, Origin

OVERWRITE_SHARE = 0.5  # a write that names more than this share of a deleted file's ids has replaced it


def without_superseded(
    before: list[Part], after: list[Part], by_date: bool, target: FileSet, threads: int
) -> list[Part]:
    """The parts `after` a refresh, less what is superseded. Trimmed copies are written to `target`.

    Where labels are matched `by_date`, an id's label for one date does not supersede its label for another.
    """
    was_present = {part.file.path for part in before if not part.gone}
    present = [part for part in after if not part.gone]
    just_gone = [part for part in after if part.gone and part.file.path in was_present]
    long_gone = [part for part in after if part.gone and part.file.path not in was_present]
    # Files that were there all along have had their effect on those that went earlier.
    rivals = [part for part in present if part.file.path not in was_present] + just_gone
    hit = set[Origin]()
    for rival in rivals:
        if candidates := _may_restate(rival, long_gone, by_date):
            found = Lookup(rival.read(["key"])["key"]).search(candidates, threads)
            hit.update(candidates[number].origin for number, _ in found)
    kept = present + [part for part in long_gone if part.origin not in hit]
    for deleted, others in ((just_gone, present), ([part for part in long_gone if part.origin in hit], rivals)):
        files = defaultdict(list)
        for part in deleted:
            files[part.origin].append(part)
        kept += (left for parts in files.values() for left in _left_of(parts, others, by_date, target))
    return kept


def _may_restate(part: Part, others: list[Part], by_date: bool) -> list[Part]:
    """The others that can have a label for the same thing as this part."""
    if not part.file.rows:
        return []
    if by_date and part.file.first and part.file.last:
        return [other for other in others if other.overlaps(part.file.first, part.file.last)]
    return others


def _left_of(parts: list[Part], others: list[Part], by_date: bool, target: FileSet) -> Iterator[Part]:
    """`parts` are the copy of one deleted file."""
    origin = parts[0].origin
    rows = origin.rows or sum(part.file.rows for part in parts)
    restated, remains = defaultdict[str, int](int), []
    for part in parts:
        named = pl.DataFrame(schema={"row": pl.UInt32, "write": pl.String})
        for other, superseded in _named_by(part, _may_restate(part, others, by_date), by_date):
            named.vstack(
                superseded.with_columns(write=pl.lit(_write_of(other.origin, origin), pl.String)), in_place=True
            )
        for write, count in named.group_by("write").agg(pl.n_unique("row")).drop_nulls().iter_rows():
            restated[write] += count
        remains.append(~pl.int_range(part.file.rows, dtype=pl.UInt32, eager=True).is_in(named["row"].implode()))
    if max(restated.values(), default=0) > OVERWRITE_SHARE * rows:
        return
    for part, left in zip(parts, remains):
        # An empty file still tells that its date's labels have come.
        if left.all() and (part.file.rows or part.file.last):
            yield part.marked(rows=rows)
        elif left.any():
            trimmed = write_copy(target, part.read(LABEL_COLUMNS).filter(left), part.marked(rows=rows).origin)
            yield from parts_of(target, [trimmed])


def _named_by(part: Part, others: list[Part], by_date: bool) -> Iterator[tuple[Part, pl.DataFrame]]:
    """Each of the others that has any of the part's keys, and the `row` of each label that it supersedes."""
    if not others:
        return
    same = [*KEY, "model", "day"] if by_date else [*KEY, "model"]
    labels = part.read([*KEY, "model", "at"]).with_columns(DAY).with_row_index("row")
    for other, theirs in Lookup(labels["key"]).rows(others, [*KEY, "model", "at"]):
        yield other, labels.join(theirs.with_columns(DAY), on=same, how="semi", nulls_equal=True).select("row")


def _write_of(other: Origin, deleted: Origin) -> str | None:
    """A name that the files of one write share, or None if the other file is not the newer.

    An overwrite may come in many files. Those that a later run found together, in one folder, count as one write.
    """
    if (other.modified, other.arrival) <= (deleted.modified, deleted.arrival):
        return None
    if other.arrival > deleted.arrival:
        return f"{other.path.rpartition('/')[0]} at {other.arrival}"
    return other.path
