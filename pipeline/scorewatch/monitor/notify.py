"""Tell the `notify` addresses of incidents that begin, worsen or end: one message a run for each address.

What is to be told waits in `_messages` until every address that should hear it has. The row of a beginning then
stays, marked `done`, until its incident ends, so that nobody hears of the end of something that they never heard of.
"""

import importlib.util
import logging
from collections import defaultdict
from collections.abc import Iterable

from scorewatch.config.alerting import Address, Severity
from scorewatch.config.settings import Config, digest
from scorewatch.errors import UsageError
from scorewatch.monitor.retry_after import Pauses
from scorewatch.monitor.sending import Message, send
from scorewatch.monitor.tracking import Row
from scorewatch.results.files import FileSet
from scorewatch.results.tables import TABLES

log = logging.getLogger(__name__)
MOST_KEPT = 10_000  # rows, so that a dead address cannot grow the store


def require_apprise(config: Config) -> None:
    """Say so before any work is done, and not on the night of the first incident."""
    if any(one.alerts.notify for one in (config, *config.models.values())) and not importlib.util.find_spec("apprise"):
        raise UsageError("`notify` under [alerts] needs Apprise. Install it with: pip install 'scorewatch[notify]'")


def enqueue(file_set: FileSet, config: Config, raised: Iterable[Row], ended: Iterable[Row]) -> None:
    """Both are rows of `incidents`."""
    raised, ended = [row for row in raised if config.of(row["model"]).alerts.notify], list(ended)
    if not raised and not (ended and file_set.find("_messages")):
        return
    waiting = {(row["incident"], row["is_end"]): row for row in file_set.read("_messages").iter_rows(named=True)}
    for incident in raised:
        text = f"{incident['severity'].upper()} {incident['message']}"
        if incident["ended"]:
            text += f" It ended on {incident['ended']}."
        waiting.pop((incident["incident"], True), None)
        waiting[incident["incident"], False] = _row(incident, incident["severity"], text, is_end=False)
        if incident["ended"]:
            waiting[incident["incident"], False]["is_last"] = True
    for incident in ended:
        beginning = waiting.get((incident["incident"], False))
        if not beginning or beginning["is_last"]:
            continue
        beginning["is_last"] = True
        if incident["severity"] != Severity.NOTICE:
            text = f"ENDED on {incident['ended']}, as {incident['ending']}. It was: {incident['message']}"
            waiting[incident["incident"], True] = _row(incident, beginning["severity"], text, is_end=True)
    _save(file_set, waiting.values())


def _row(incident: Row, severity: str, text: str, is_end: bool) -> Row:
    keys = {"model": incident["model"], "incident": incident["incident"], "severity": severity}
    state = {"is_end": is_end, "is_last": is_end, "told": "", "done": False}
    return keys | state | {"text": f"{text} [{incident['incident']}]"}


def _save(file_set: FileSet, rows: Iterable[Row]) -> None:
    kept = [row for row in rows if not (row["done"] and row["is_last"])]
    file_set.replace("_messages", TABLES["_messages"].frame(kept[-MOST_KEPT:]))


def deliver(file_set: FileSet, config: Config) -> bool:
    """Send what is waiting. Returns whether the store changed."""
    if not file_set.find("_messages"):
        return False
    rows = file_set.read("_messages").to_dicts()
    if all(row["done"] for row in rows):
        return False
    due, still_open = defaultdict[str, list[Row]](list), set[str]()
    for row in rows:
        for url in _urls_for(row, config):
            if not row["done"] and digest(url) not in row["told"].split():
                due[url].append(row)
            if not row["is_last"]:
                still_open.add(url)
    pauses = Pauses(file_set)
    for url, own in due.items():
        alerts = config.of(own[0]["model"]).alerts
        if not (problem := pauses.problem(url)):
            problem, seconds = send(url, _message(own, url in still_open), alerts.webhook_timeout) or (None, None)
            pauses.note(url, seconds)
        if problem:
            number = 1 + [address.url for address in alerts.notify].index(url)
            log.warning("Address %d of `notify` was not told: %s. The next run will try again.", number, problem)
            continue
        for row in own:
            row["told"] += f" {digest(url)}"
    for row in rows:
        row["done"] |= all(digest(url) in row["told"].split() for url in _urls_for(row, config))
    _save(file_set, rows)
    pauses.save()
    return True


def _urls_for(row: Row, config: Config) -> list[str]:
    addresses: tuple[Address, ...] = config.of(row["model"]).alerts.notify
    rank = Severity(row["severity"]).rank
    return list(dict.fromkeys(address.url for address in addresses if Severity(address.severity).rank <= rank))


def _message(rows: list[Row], others_are_open: bool) -> Message:
    """The worst first, and the ends last. Only the last end is a success, which may resolve a page."""
    begun = sorted((row for row in rows if not row["is_end"]), key=lambda row: -Severity(row["severity"]).rank)
    ended = [row for row in rows if row["is_end"]]
    counts = [f"{len(some)} {words}" for some, words in ((begun, "new"), (ended, "ended")) if some]
    if begun:
        tone = "failure" if begun[0]["severity"] == Severity.CRITICAL else "warning"
    else:
        tone = "info" if others_are_open else "success"
    title = f"scorewatch: {' and '.join(counts)} incident{'s' if len(rows) > 1 else ''}"
    return Message(title, [row["text"] for row in begun + ended], tone)
