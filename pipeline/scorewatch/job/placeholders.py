"""Labels that only stand in for a label to come, such as "pending" or -1, must not count as negatives.

Of two classes, whatever is not the positive one is negative. So a day's other label is held against that of the
model's oldest date.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from scorewatch.budget import Budget
from scorewatch.errors import Fault
from scorewatch.inputs.checks import Scan
from scorewatch.inputs.classes import SELF_EVIDENT, Classes
from scorewatch.inputs.reading import read_rows
from scorewatch.job.tasks import Task

# A class may go by one of these too, so they only count where no other date settles the matter.
PLACEHOLDERS = {
    "pending",
    "unknown",
    "tbd",
    "unlabeled",
    "unlabelled",
    "missing",
    "nan",
    "na",
    "n/a",
    "null",
    "<na>",
    "?",
    "-",
}
GLANCE = Budget(threads=1, memory=3_000_000)  # gives batches of a few thousand rows
GLANCE_ROWS = 200_000  # enough to meet a rare class, and little beside a task's own rows

Seen = Mapping[str, str]  # each label, and a file that holds it


def placeholder_fault(
    classes: Classes, unit: int, column: str, on_oldest_date: Callable[[], Seen], is_costly: bool
) -> Fault | None:
    """The fault of a day whose labels otherwise pass. If the oldest date `is_costly` to read, only doubt reads it."""
    seen, positive = classes.seen(unit), classes.positive
    other = next((name for name in seen if name != positive), None)
    if classes.listed or other is None:
        return None
    if other in SELF_EVIDENT:
        # A day of nothing but -1 is all negative for a -1/1 model. For a 0/1 model it is waiting for its labels.
        if seen.keys() == {"-1"} and classes.positive_is_implied and "0" in on_oldest_date():
            return Fault.of(
                f"{seen['-1']}: column {column!r} holds only '-1', but the model's oldest date has 0. "
                "Set unknown labels to null or, if -1 is the negative class here, set positive_label = 1."
            )
        if classes.positive_is_implied or positive in SELF_EVIDENT:
            return None
    alone, is_placeholder = positive not in seen, other.casefold() in PLACEHOLDERS
    if is_costly and not (alone or is_placeholder):
        return None
    oldest = on_oldest_date()
    usual = next((name for name in oldest if name != positive), None)
    if usual and usual.casefold() in PLACEHOLDERS and (positive not in oldest or usual != other):
        usual = None  # it is the oldest date that is in doubt
    if usual is None and alone and is_placeholder:
        return _fault(seen[other], column, other, None)
    if usual not in (None, other) and (alone or is_placeholder or positive in oldest):
        return _fault(seen[other], column, other, usual)
    return None


def _fault(file: str, column: str, other: str, usual: str | None) -> Fault:
    def write(quote: Callable[[object], str]) -> str:
        beside = (
            f"but the negative label of the model's oldest date is {quote(usual)}" if usual else "and no other label"
        )
        return (
            f"{file}: column {column!r} holds {quote(other)}, {beside}. If it means that the label is not known, "
            f"""make it null, as with {column} = "nullif({column}, 'WORD')" under [derived]. """
            'If it is the negative class, spell it one way and list both, as in classes = ["no", "yes"].'
        )

    return Fault.quoting(write)


def glance_at_labels(task: Task) -> Seen:
    """The labels in the first rows of a task's one unit, whose labels are among its own columns."""
    settings = replace(task.settings, slices=(), edges={}, drop_duplicates=False)
    scan, rows = Scan(settings, 1, features=(), keep_ids=False), 0
    for frame in read_rows(task.files, dict.fromkeys(task.units[0].partitions, 0), task.config, scan, GLANCE):
        rows += frame.height
        if len(scan.classes.seen(0)) > 1 or rows >= GLANCE_ROWS:
            break
    return scan.classes.seen(0)
