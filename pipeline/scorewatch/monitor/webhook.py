"""Tell a webhook of new alerts: one message a run. What it has not accepted waits in the store."""

import http.client
import json
import logging
import os
import threading
import time
import urllib.error
import urllib.request
from collections import defaultdict
from concurrent.futures import Future
from typing import Any

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.monitor.retry_after import Pauses, seconds_asked
from scorewatch.monitor.sending import Failure
from scorewatch.results.files import FileSet

log = logging.getLogger(__name__)
ALERTS_IN_TEXT = 10  # a chat message that people will read
ALERTS_IN_FIELDS = 100  # a body that receivers will take
OUTBOX_LIMIT = 1000  # so that a dead webhook cannot grow the store


def enqueue(file_set: FileSet, config: Config, alerts: pl.DataFrame) -> None:
    """Put in the outbox those rows of `alerts` whose model has a webhook."""
    waiting = []
    for alert in alerts.to_dicts():
        if config.of(alert["model"]).alerts.webhook:
            waiting.append({"model": alert["model"], "date": alert["date"], "alert": json.dumps(alert, default=str)})
    if waiting:
        outbox = file_set.read("_outbox")
        file_set.replace("_outbox", pl.concat([outbox, pl.DataFrame(waiting, outbox.schema)]).tail(OUTBOX_LIMIT))


def deliver(file_set: FileSet, config: Config) -> bool:
    """Send the outbox, to all webhooks at once. Returns whether it changed."""
    outbox, by_hook = file_set.read("_outbox"), defaultdict(list)
    for model in outbox["model"].unique(maintain_order=True):
        settings = config.of(model).alerts
        if settings.webhook:
            by_hook[settings.webhook, settings.webhook_timeout].append(model)
    if not outbox.height:
        return False
    started, posts, undelivered, pauses = time.monotonic(), [], [], Pauses(file_set)
    for (hook, timeout), models in by_hook.items():
        rows = outbox.filter(pl.col("model").is_in(models)).sort("date", descending=True, maintain_order=True)
        body = _body([json.loads(alert) for alert in rows["alert"]])
        post = None if pauses.problem(hook) else _start_post(os.path.expandvars(hook), body, timeout)
        posts.append((timeout, hook, models, rows.height, post))
    for timeout, hook, models, count, post in sorted(posts, key=lambda post: post[0]):
        try:
            failure = post.result(started + timeout - time.monotonic()) if post else None
            pauses.note(hook, failure.retry_after if failure else None)
            problem = failure.problem if failure else pauses.problem(hook)
        except TimeoutError:
            problem = f"it did not answer within webhook_timeout, {timeout:g} s"
        if problem:
            log.warning("The webhook did not take %d alert(s): %s. The next run will try again.", count, problem)
            undelivered += models
    left = outbox.filter(pl.col("model").is_in(undelivered))
    if left.height < outbox.height:
        file_set.replace("_outbox", left)
    return pauses.save() or left.height < outbox.height


def _start_post(address: str, body: bytes, timeout: float) -> Future[Failure | None]:
    """A socket's timeout starts anew with each byte, and leaves out the name's look-up.

    So the post has a thread of its own, which the run can stop waiting for. An executor's would hold up the exit.
    """
    outcome = Future[Failure | None]()
    threading.Thread(target=lambda: outcome.set_result(_post(address, body, timeout)), daemon=True).start()
    return outcome


def _post(address: str, body: bytes, timeout: float) -> Failure | None:
    """What went wrong, in words that leave out the address: it is a secret."""
    if not address.startswith(("http://", "https://")):
        return Failure("its address is not http(s), or the variable that should hold it is not set")
    # No redirect handler: a redirected POST would become a GET that drops the alerts and still succeeds.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
        opener.add_handler(handler)
    try:
        request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
        with opener.open(request, timeout=timeout) as reply:
            if 200 <= reply.status < 300:
                return None
            return Failure(f"it answered {reply.status}", seconds_asked(reply.headers["Retry-After"]))
    except urllib.error.URLError as error:
        return Failure(getattr(error.reason, "strerror", None) or type(error.reason).__name__)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return Failure(type(error).__name__)


def _body(alerts: list[dict[str, Any]]) -> bytes:
    lines = [f"scorewatch: {len(alerts)} new alert(s)"]
    lines += [f"• {_escaped(alert['message'])}" for alert in alerts[:ALERTS_IN_TEXT]]
    if len(alerts) > ALERTS_IN_TEXT:
        lines.append(f"…and {len(alerts) - ALERTS_IN_TEXT} more: run `scorewatch alerts`.")
    # Each alert's fields ride along for receivers other than Slack, escaped alike.
    fields = []
    for alert in alerts[:ALERTS_IN_FIELDS]:
        fields.append({key: _escaped(value) if isinstance(value, str) else value for key, value in alert.items()})
    return json.dumps({"text": "\n".join(lines), "mrkdwn": False, "alerts": fields}).encode()


def _escaped(text: str) -> str:
    """Slack reads <!channel> and <url|text> as commands."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
