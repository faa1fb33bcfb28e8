"""What a file's folders say about it: its keys, its model and its date."""

import datetime as dt
import re
from functools import lru_cache
from unicodedata import normalize
from urllib.parse import unquote

from scorewatch.config.settings import Columns
from scorewatch.inputs.sources import Source
from scorewatch.inputs.times import not_a_date, times_of
from scorewatch.inputs.values import moment_of

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
# As Firehose and SageMaker write them, 2026/01/05, or in one folder such as 2026-01-05 or 20260105.
PLAIN_DATE = re.compile(r"(?:^|/)((?:19|20)\d\d(?:/\d\d?/\d\d?|[-_]\d\d[-_]\d\d|\d{4}))(?=/|$)")


@lru_cache(maxsize=16)
def keys_in(folders: str) -> dict[str, str | None]:
    """The `key=value` folders of a path, by their keys in lower case."""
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


def plain_date(folders: str) -> dt.date | None:
    """The date of the innermost folders that spell one with no key."""
    found = PLAIN_DATE.findall(folders)
    moment = moment_of(found[-1]) if found else None
    return moment.date() if moment else None


def place(sources: list[Source], columns: Columns) -> None:
    """Fill in each file's model and date, as far as its keys give them, or else what is wrong with those."""
    model_key, date_key = columns.model.casefold(), columns.date.casefold()
    written = {source: text for source in sources if (text := _written_date(source.keys, date_key)) is not None}
    moments = {text: moment_of(text) for text in written.values()}
    if unread := [text for text, moment in moments.items() if not moment]:
        moments |= zip(unread, times_of(unread))
    for source in sources:
        keys, problem = source.keys, None
        source.model = keys.get(model_key) or None
        if model_key in keys and not source.model:
            problem = f"its {columns.model}= folder names no model. Give these rows one"
        if "" in keys:
            problem = f"its path has two {keys['']}= folders that disagree. Move it"
        if source in written:
            moment = moments[written[source]]
            if moment and moment.time() == dt.time():
                source.date = moment.date()
            elif written[source]:
                problem = f"the folder's {not_a_date(written[source])}"
            else:
                problem = f"its {columns.date}= folder names no date. Give these rows one"
        if problem:
            source.error = f"{source.name}: {problem}."


def _written_date(keys: dict[str, str | None], date_key: str) -> str | None:
    """None if no key is the date, and empty if that key is null."""
    if "date" not in keys and date_key in ("date", "day") and keys.keys() >= {"year", "month", "day"}:
        return "{year}-{month}-{day}".format_map(keys)
    return keys[date_key] or "" if date_key in keys else None
