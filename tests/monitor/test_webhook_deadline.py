import socket
import threading
from pathlib import Path

import polars as pl

from scorewatch.config.load import load
from scorewatch.monitor import webhook
from scorewatch.results.files import FileSet
from scorewatch.storage.local import LocalFolder
from support import day


def test_a_reply_that_drips_is_given_up_and_its_alerts_wait(caplog):
    given_up, ran_dry = threading.Event(), threading.Event()

    def drip(server):
        with server.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            for _ in range(1000):
                if given_up.wait(0.02):
                    return
                peer.sendall(b".")
            ran_dry.set()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drip, args=[server], daemon=True).start()
        config = load({"alerts": {"webhook": f"http://127.0.0.1:{server.getsockname()[1]}", "webhook_timeout": 0.5}})
        file_set = FileSet(LocalFolder(Path("results")), 0)
        webhook.enqueue(file_set, config, pl.DataFrame({"model": "m", "date": day(0), "message": "It fell."}))
        assert not webhook.deliver(file_set, config)
        given_up.set()
    assert not ran_dry.is_set()
    assert "within webhook_timeout" in caplog.text
    assert file_set.read("_outbox").height == 1
