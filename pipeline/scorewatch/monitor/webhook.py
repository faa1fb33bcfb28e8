"""Tell a webhook of new alerts: one message a run. What it has not accepted waits in the store."""

import json
import logging
import os
from collections import defaultdict

from scorewatch.config.settings import Config
from scorewatch.results.files import FileSet
from scorewatch.results.tables import Record

log = logging.getLogger(__name__)
LISTED = 10
OUTBOX_LIMIT = 1000


def enqueue(file_set: FileSet, config: Config, alerts: list[Record]) -> None:
    letters = [
        {"model": alert["model"], "date": alert["date"], "alert": json.dumps(alert, default=str)}
        for alert in alerts
        if config.of(alert["model"]).alerts.webhook
    ]
    if letters:
        file_set.replace("_outbox", (file_set.records("_outbox") + letters)[-OUTBOX_LIMIT:])


def deliver(file_set: FileSet, config: Config) -> bool:
    """Returns whether the outbox changed."""
    waiting, by_hook = file_set.records("_outbox"), defaultdict(list)
    for letter in sorted(waiting, key=lambda letter: letter["date"], reverse=True):
        settings = config.of(letter["model"]).alerts
        by_hook[settings.webhook, settings.webhook_timeout].append(letter)
    left = []
    for (hook, timeout), letters in by_hook.items():
        alerts = [json.loads(letter["alert"]) for letter in letters]
        if hook and (problem := _post(os.path.expandvars(hook), alerts, timeout)):
            log.warning("The webhook did not take %d alert(s): %s. The next run will try again.", len(alerts), problem)
            left += letters
    if len(left) < len(waiting):
        file_set.replace("_outbox", left)
    return len(left) < len(waiting)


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
