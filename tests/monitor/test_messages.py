"""What the webhook and the `notify` addresses hear, from a real server on loopback."""

import datetime as dt
import email.utils
import http.server
import json
import threading
import time
from pathlib import Path

import polars as pl
import pytest

import scorewatch
from scorewatch.monitor import retry_after, sending
from support import stored
from traffic import DAYS, healthy, history, incidents, season, serious, shuffled


@pytest.fixture
def run(run, monkeypatch):
    monkeypatch.setattr(sending, "PAUSE_SECONDS", 0)
    return lambda **more: run(**{"drift": {"features": ["amount"]}} | more)


def arrive(dates, change=lambda frame: frame, model="m"):
    season(lambda date: change(healthy(date, 1500)), dates, model)


def dearer(frame):
    return frame.with_columns(pl.col("amount") * 10)


@pytest.fixture
def hook():
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.paths.append(self.path)
            time.sleep(server.delay)
            self.send_response(server.statuses.pop(0) if server.statuses else server.status)
            if server.retry_after:
                self.send_header("Retry-After", server.retry_after)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status, server.delay = [], 200, 0
        server.paths, server.statuses, server.retry_after = [], [], None
        server.apprise = f"json://127.0.0.1:{server.server_port}/s3cret"
        server.url = f"http://127.0.0.1:{server.server_port}/s3cret"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_webhook_hears_of_each_incident_once_and_not_of_old_ones(run, hook, monkeypatch):
    monkeypatch.setenv("ALERT_URL", hook.url)
    history(shuffled, [*range(15), *range(16, DAYS)], "<!channel>")
    for _ in range(2):
        run(alerts={"webhook": "${ALERT_URL}"})
    [post] = hook.posts
    assert [alert["metric"] for alert in post["alerts"]] == ["roc_auc"]
    assert "&lt;!channel&gt;: ROC AUC fell" in post["text"]


@pytest.mark.parametrize(("status", "delay"), [(500, 0), (302, 0), (200, 1)])
def test_a_failed_delivery_loses_nothing_and_leaks_nothing(run, hook, caplog, status, delay):
    history(shuffled)
    hook.status, hook.delay, alerts = status, delay, {"webhook": hook.url, "webhook_timeout": 0.3}
    assert run(alerts=alerts).ok
    assert incidents()
    hook.status, hook.delay = 200, 0
    for _ in range(2):
        run(alerts=alerts | {"webhook_timeout": 10})
    assert hook.posts == [hook.posts[0]] * 2
    assert "try again" in caplog.text
    assert "s3cret" not in caplog.text + "".join(stored("runs")["config"])


def test_each_address_hears_once_of_what_concerns_it(run, hook):
    alerts = {"notify": [{"url": hook.apprise + "/pager", "severity": "critical"}, {"url": hook.apprise + "/chat"}]}

    def night(dates, *change):
        hook.posts.clear()
        hook.paths.clear()
        arrive(dates, *change)
        run(alerts=alerts)
        heard = zip(hook.paths, hook.posts)
        return sorted((path.rpartition("/")[2], post["type"], post["title"]) for path, post in heard)

    assert night(range(20)) == []
    assert night([20], dearer) == [("chat", "warning", "scorewatch: 1 new incident")]
    assert serious()["incident"][0] in hook.posts[0]["message"]
    assert night([21], dearer) == []
    assert night(range(22, 26), shuffled) == [
        ("chat", "failure", "scorewatch: 1 new and 1 ended incidents"),
        ("pager", "failure", "scorewatch: 1 new incident"),
    ]
    assert night(range(26, 30)) == [(name, "success", "scorewatch: 1 ended incident") for name in ("chat", "pager")]
    assert "back to normal" in hook.posts[0]["message"]
    assert night([30]) == []


def test_an_acknowledged_incident_is_sent_no_more(run, hook):
    arrive(range(20))
    arrive([20], dearer)
    run(alerts={"notify": [{"url": hook.apprise}]})
    scorewatch.ack(serious()["incident"][0], {})
    arrive(range(21, 25))
    run(alerts={"notify": [{"url": hook.apprise}]})
    assert len(hook.posts) == 1


def test_only_the_address_that_failed_is_tried_again_and_it_stays_secret(run, hook, caplog):
    caplog.set_level("DEBUG", "apprise")
    alerts = {"notify": [{"url": hook.apprise + "/a"}, {"url": hook.apprise + "/b"}]}
    arrive(range(20))
    arrive([20], dearer)
    hook.statuses = [200, 500, 500, 500, 302]
    for _ in range(4):
        assert run(alerts=alerts).ok
    assert [path[-1] for path in hook.paths] == list("abbbbb")
    assert "Address 2 of `notify` was not told: it answered 500" in caplog.text
    assert "s3cret" not in caplog.text
    tables = [pl.read_parquet(path) for path in Path("results/data").rglob("*.parquet")]
    assert not any("s3cret" in table.write_csv() for table in tables)


def test_an_address_that_is_put_right_gets_what_waited(run, hook, caplog):
    arrive(range(20))
    arrive([20], dearer)
    run(alerts={"notify": [{"url": "${NOT_SET}"}]})
    assert "is not set" in caplog.text
    run(alerts={"notify": [{"url": hook.apprise}]})
    assert len(hook.posts) == 1


@pytest.mark.parametrize("kind", ["notify", "webhook"])
def test_a_long_retry_after_holds_from_run_to_run(run, hook, monkeypatch, kind):
    alerts = {"notify": [{"url": hook.apprise}]} if kind == "notify" else {"webhook": hook.url}
    arrive(range(20))
    arrive([20], dearer)
    hook.statuses, hook.retry_after = [429], "3600"
    for _ in range(2):
        run(alerts=alerts)
    assert len(hook.posts) == 1
    later = retry_after._now() + dt.timedelta(hours=2)
    monkeypatch.setattr(retry_after, "_now", lambda: later)
    for _ in range(2):
        run(alerts=alerts)
    assert hook.posts == [hook.posts[0]] * 2


def test_a_short_retry_after_is_waited_for(hook, monkeypatch):
    waits = []
    monkeypatch.setattr(sending, "time", type("Clock", (), {"sleep": waits.append}))
    hook.statuses, hook.retry_after = [429], "3"
    assert sending.send(hook.apprise, sending.Message("title", ["line"], "info"), 10) is None
    assert (waits, len(hook.posts)) == ([3], 2)
    in_a_minute = email.utils.format_datetime(dt.datetime.now(dt.UTC) + dt.timedelta(minutes=1))
    assert retry_after.seconds_asked(in_a_minute) == pytest.approx(60, abs=20)
    assert retry_after.seconds_asked("soon") is None


def test_names_stay_text_and_a_long_message_is_cut_to_whole_lines(hook):
    lines = ["<!channel> @everyone [here](http://127.0.0.1/)"] * 30
    sending.send(hook.apprise, sending.Message("title", lines, "info"), 10)
    body = hook.posts[0]["message"]
    assert not any(mark in body for mark in ("<", ">", "@", "]("))
    assert body.endswith("and 20 more: run scorewatch incidents.")
    assert len(sending._body(sending.Message("", ["x" * 300] * 9, "info"), 1000).splitlines()) == 4
