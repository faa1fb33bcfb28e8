"""Send one message to one Apprise address, without ever showing the address."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from scorewatch.monitor.retry_after import seconds_asked

ATTEMPTS = 3  # in one run, while the service says that it is busy or broken
PAUSE_SECONDS = 1.0  # between them, unless it names its own
MOST_LINES = 10  # a chat message that people will read
# Apprise hands <!channel>, @everyone and [text](link) on to Slack and Discord as commands, whatever their escaping.
# A model's or a slice's name may hold them, so they are written with characters that only look the same.
DEFUSED = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "\n": " ", "\r": " "})


class Message(NamedTuple):
    """What one address is told in one run."""

    title: str
    lines: list[str]
    tone: str  # one of Apprise's notification types: "failure", "warning", "info" or "success"


class Failure(NamedTuple):
    """Why a message was not taken, in words that leave out the address."""

    problem: str
    retry_after: float | None = None  # seconds


def send(url: str, message: Message, timeout: float) -> Failure | None:
    """`timeout` bounds each attempt, and the wait that a `Retry-After` may ask of this run."""
    import apprise

    # A redirected POST would become a GET that drops the message and still succeeds.
    service = apprise.Apprise(asset=apprise.AppriseAsset(http_redirects=False))
    with _watched() as replies:
        if not service.add(os.path.expandvars(url)):
            return Failure("Apprise cannot read its address, or the variable that should hold it is not set")
        body = _body(message, min(server.body_maxlen for server in service) - len(message.title) - 2)
        for attempt in range(1, ATTEMPTS + 1):
            replies.clear()
            if service.notify(body, message.title, message.tone, apprise.NotifyFormat.TEXT, timeout=timeout):
                return None
            if not replies:
                return Failure(f"it could not be reached, refused the message, or took over {timeout:g} s")
            status, asked = replies[-1].status_code, seconds_asked(replies[-1].headers.get("Retry-After"))
            may_pass = status == 429 or status >= 500
            if not may_pass or attempt == ATTEMPTS or (asked or 0) > timeout:
                break
            time.sleep(PAUSE_SECONDS if asked is None else asked)
    return Failure(f"it answered {status}", asked)


def _body(message: Message, room: int) -> str:
    """As many lines as the service has room for, and a count of the rest."""
    lines = [line.translate(DEFUSED).replace("](", "] (") for line in message.lines]
    for shown in range(min(len(lines), MOST_LINES), 0, -1):
        rest = [f"…and {len(lines) - shown} more: run scorewatch incidents."] if shown < len(lines) else []
        if len(body := "\n".join(lines[:shown] + rest)) <= room:
            break
    return body[: max(room, 1)]


@contextlib.contextmanager
def _watched() -> Iterator[list[Any]]:
    """Collect the HTTP replies that Apprise gets, and keep its log, which names addresses, to itself.

    Apprise reports only success or failure. All its HTTP services use Requests, so that is where headers can be seen.
    """
    import requests

    replies: list[Any] = []
    plain_send, logger = requests.Session.send, logging.getLogger("apprise")
    propagated = logger.propagate

    def send_and_keep(*arguments: Any, **options: Any) -> Any:
        replies.append(reply := plain_send(*arguments, **options))
        return reply

    requests.Session.send, logger.propagate = send_and_keep, False  # type: ignore[method-assign]
    try:
        yield replies
    finally:
        requests.Session.send, logger.propagate = plain_send, propagated  # type: ignore[method-assign]
