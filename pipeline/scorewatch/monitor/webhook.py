"""Tell a webhook of new alerts: one message a run. What it has not accepted waits in the store."""

import json
import logging
import os
from collections import defaultdict

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.results.shelf import Shelf
from scorewatch.results.tables import TABLES

log = logging.getLogger(__name__)
LISTED = 10
OUTBOX_LIMIT = 1000


def enqueue(shelf: Shelf, config: Config, alerts: pl.DataFrame) -> None:
    rows = [
        (alert["model"], alert["date"], json.dumps(alert, default=str))
        for alert in TABLES["alerts"].conform(alerts).iter_rows(named=True)
        if config.of(alert["model"]).alerts.webhook
    ]
    if rows:
        waiting = shelf.read("_outbox").vstack(pl.DataFrame(rows, schema=TABLES["_outbox"].schema, orient="row"))
        shelf.replace("_outbox", waiting.tail(OUTBOX_LIMIT))


def deliver(shelf: Shelf, config: Config) -> bool:
    """Returns whether the outbox changed."""
    if not shelf.find("_outbox"):
        return False
    waiting, by_hook = shelf.read("_outbox").sort("date", descending=True, maintain_order=True), defaultdict(list)
    for number, model in enumerate(waiting["model"]):
        by_hook[config.of(model).alerts.webhook, config.of(model).alerts.webhook_timeout].append(number)
    left = []
    for (hook, timeout), numbers in by_hook.items():
        if hook and (
            problem := _post(os.path.expandvars(hook), list(map(json.loads, waiting["alert"][numbers])), timeout)
        ):
            log.warning("The webhook did not take %d alert(s): %s. The next run will try again.", len(numbers), problem)
            left += numbers
    if len(left) < waiting.height:
        shelf.replace("_outbox", waiting[left])
    return len(left) < waiting.height


def _post(address: str, alerts: list[dict[str, str]], timeout: float) -> str | None:
    """What went wrong, in words that leave out the address: it is a secret."""
    import http.client
    import urllib.error
    import urllib.request

    if not address.startswith(("http://", "https://")):
        return "its address is not http(s), or the variable that should hold it is not set"
    lines = [
        f"scorewatch: {len(alerts)} new alert(s)",
        *(f"• {_escaped(alert['message'])}" for alert in alerts[:LISTED]),
    ]
    lines += [f"…and {len(alerts) - LISTED} more: run `scorewatch alerts`."] * (len(alerts) > LISTED)
    # Each alert's fields ride along for receivers other than Slack, escaped alike.
    fields = [
        {key: _escaped(value) if isinstance(value, str) else value for key, value in alert.items()}
        for alert in alerts[:100]
    ]
    body = json.dumps({"text": "\n".join(lines), "mrkdwn": False, "alerts": fields}).encode()
    # No redirect handler: a redirected POST would become a GET that drops the alerts and still succeeds.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
        opener.add_handler(handler)
    try:
        with opener.open(
            urllib.request.Request(address, body, {"Content-Type": "application/json"}), timeout=timeout
        ) as reply:
            return None if 200 <= reply.status < 300 else f"it answered {reply.status}"
    except urllib.error.URLError as error:
        return getattr(error.reason, "strerror", None) or type(error.reason).__name__
    except (OSError, ValueError, http.client.HTTPException) as error:
        return type(error).__name__


def _escaped(text: str) -> str:
    """Slack reads <!channel> and <url|text> as commands."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
