"""The columns around the score: the model, the date and its zone, the id, slices and features."""

import re
import zoneinfo

import polars as pl
import pyarrow as pa

from scorewatch.errors import InputError
from scorewatch.inputs import times
from scorewatch.proposal import evidence, names
from scorewatch.proposal.columns import Column, snake
from scorewatch.proposal.draft import TOP, Draft
from scorewatch.proposal.sample import Sample
from scorewatch.proposal.truth import Truth, go_together

MOST_GROUPS, MOST_SLICES, MOST_FEATURES = 50, 4, 10  # a report that can be read
FEWEST_GROUP_ROWS = 10  # on average, in the sample
MOST_CATEGORIES = 1000  # text with more values is a name or an id
MOST_WHOLE_VALUES = 200  # an age or a count has fewer. Whole numbers with more, and few gaps, number something
MOST_DATES_UNREAD = 0.01  # of a column that is still taken for the date
OFFSET = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?([-+]\d\d:?\d\d)$"


def find_model(sample: Sample, draft: Draft) -> None:
    """Propose the column that names the model, if there is one."""
    for pattern in names.MODEL:
        if found := [column for column in sample.named(pattern) if column.distinct]:
            draft.give("model", found[0])
            return


def _days(column: Column) -> pl.Series | None:
    if not column.distinct:
        return None
    day_first, month_first = times.readings(column.series, "UTC")
    days = day_first.fill_null(month_first).dt.date()
    return days if days.count() >= (1 - MOST_DATES_UNREAD) * column.series.count() else None


def find_date(sample: Sample, draft: Draft, given: str | None, in_folders: bool) -> None:
    """Where the folders give the date, no column is looked for."""
    found = sample.find(given, "--date")[-1:] if given else []
    if in_folders and not given:
        draft.findings["date"] = "from the folders"
        return
    free = [column for column in sample.columns if column not in draft.taken and not column.is_named(names.OTHER_DATE)]
    for pattern in names.DATE:
        found = found or [column for column in free if column.is_named(pattern) and _days(column) is not None]
    found = found or [column for column in free if column.series.dtype.is_temporal() and _days(column) is not None]
    if len(found) > 1 and any((_days(found[0]) != _days(other)).any() for other in found[1:]):  # type: ignore[union-attr]
        listed = ", ".join(column.name for column in found)
        raise InputError(f"Any of {listed} could be when a prediction was made. Name the one with --date.")
    if found:
        draft.give("date", found[0])
        _propose_timezone(found[0], draft)


def _propose_timezone(column: Column, draft: Draft) -> None:
    """Only an instant needs one: a time with a zone or an offset, or a count since the epoch."""
    kind, purpose = column.arrow.type, "days start at its midnight"
    zone = kind.tz if pa.types.is_timestamp(kind) else None
    in_utc, elsewhere = (times.readings(column.series, one)[0] for one in ("UTC", "Asia/Tokyo"))
    if zone in zoneinfo.available_timezones() - {"UTC", "Etc/UTC"}:
        draft.set(TOP, "timezone", zone, f"that of {column.name}; {purpose}")
    elif not in_utc.equals(elsewhere):
        written = column.text.str.extract(OFFSET).drop_nulls().unique().sort().to_list() if column.is_text else [zone]
        offsets = [offset for offset in written if offset and re.match(r"[-+].*[1-9]", offset)]
        hint = f"{column.name} is written at {' and '.join(offsets[:2])}: name that zone if days are to start there"
        draft.set(TOP, "timezone", "UTC", hint if offsets else f'{purpose}: name yours, as in "Europe/Paris"')
    if draft.has(TOP, "timezone"):
        draft.findings["timezone"] = draft.tree()["timezone"]


def id_columns(sample: Sample) -> list[Column]:
    """From the surest name to the least, and then from the most values to the fewest."""
    found = [column for pattern in names.ID for column in sorted(sample.named(pattern), key=lambda one: -one.distinct)]
    return [
        column for column in dict.fromkeys(found) if column.distinct > 2 and not column.is_named("|".join(names.MODEL))
    ]


def suggest_options(sample: Sample, draft: Draft) -> None:
    """Either would change the figures, and no row can show that it should: `is_test` may mark a holdout."""
    for column in sample.named(names.TEST_TRAFFIC):
        if column.counts.keys() == {"0", "1"} and not draft.has(TOP, "where"):
            condition = f"not {column.sql}::boolean" if column.is_text else f"not {column.sql}"
            draft.suggest(TOP, "where", condition, "to leave out test traffic")
            draft.findings["note"] = (
                f"{column.name} is true in {column.counts['1']:,} sampled rows, which count unless you set `where`"
            )
            draft.taken.append(column)
    for column in sample.named(names.WEIGHT):
        if column.numbers is not None and not column.expression and not draft.has("columns", "weight"):
            draft.suggest("columns", "weight", column.name, "if rows are to count by it")


def propose_groups(sample: Sample, draft: Draft, truth: Truth, by: list[str] | None) -> None:
    """Slices are free columns with few values, text before whole numbers. Features are the other free ones."""
    free = [column for column in sample.columns if _is_free(column, draft, truth)]
    rows = len(truth.column.arrow)
    coarse = [
        one for one in free if one.distinct <= min(MOST_GROUPS, rows // FEWEST_GROUP_ROWS) and not one.has_fractions
    ]
    sliced = [] if by else sorted(coarse, key=lambda column: column.numbers is not None)[:MOST_SLICES]
    slices = [item.split(",") if "," in item else item for item in by or ()] or [_usable(one, draft) for one in sliced]
    draft.set(TOP, "slices", slices, '["a", "b"] as an item crosses two columns')
    draft.findings["slices"] = ", ".join(by or [column.name for column in sliced]) or "none found"
    watched = [one for one in free if one not in sliced and one.name not in (by or ()) and _is_feature(one, rows)]
    if features := [_usable(column, draft) for column in watched[:MOST_FEATURES]]:
        draft.set("drift", "features", features, "watched beside the score")
        draft.findings["features"] = ", ".join(features)


def _is_free(column: Column, draft: Draft, truth: Truth) -> bool:
    other_roles = "|".join(
        [names.PREDICTED, names.CALENDAR, names.LABEL[0], names.DATE[0], *names.SCORE[:2], r"raw_prediction"]
    )
    if column.distinct < 2 or column.series.dtype.is_temporal() or column.is_named(other_roles):
        return False
    if column.is_named(names.SCORE[2]) and column.numbers is not None and evidence.are_probabilities(column.numbers):
        return False  # another class's score, or another model's
    if any(column.path[: len(taken.path)] == taken.path for taken in draft.taken):
        return False
    if column.is_named("|".join(names.DATE)) and _days(column) is not None:
        return False
    return column.distinct > MOST_CATEGORIES or not go_together(column.classes, truth.column.classes)


def _is_feature(column: Column, rows: int) -> bool:
    if column.is_named("|".join(names.ID)) or column.is_named(names.WEIGHT):
        return False
    if column.numbers is None:
        return column.distinct <= min(MOST_CATEGORIES, rows // FEWEST_GROUP_ROWS)
    span = pl.Series(column.numbers).drop_nans()
    numbers_things = column.distinct > MOST_WHOLE_VALUES and 4 * column.distinct > span.max() - span.min()  # type: ignore[operator]
    return column.has_fractions or not (numbers_things or column.distinct == column.series.count())


def _usable(column: Column, draft: Draft) -> str:
    """The name that the config can call a column by."""
    if not column.expression:
        return column.name
    draft.set("derived", snake(column.name), column.expression)
    return snake(column.name)
