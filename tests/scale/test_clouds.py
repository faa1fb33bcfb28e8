"""Azure against Azurite, Google Cloud Storage against a stand-in, and table formats on each kind of store."""

import base64
import hmac
import http.client
import http.server
import itertools
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from email.utils import formatdate
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import scorewatch
from scorewatch import InputError
from scorewatch.storage import objects, open_folder
from support import ROOT, day, first, predictions, put, same, same_frames, sklearn_metrics

A, B = predictions(seed=1), predictions(300, seed=2)
ACCOUNT, KEY = "tester", base64.b64encode(b"the-secret-key").decode()


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "SERVICE_ACCOUNT"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(Path.cwd()))


@pytest.fixture(scope="module")
def azurite():
    program = shutil.which("azurite-blob", path=f"{ROOT}/.venv/azurite/node_modules/.bin:{os.environ['PATH']}")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs `npm install --prefix .venv/azurite azurite`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with subprocess.Popen(
        command, env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}, stdout=subprocess.DEVNULL
    ) as server:
        for _ in range(600):
            with socket.socket() as attempt:
                if attempt.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
        server.terminate()


@pytest.fixture
def az(azurite, monkeypatch):
    """A new container. obstore cannot make one, so this signs the request itself."""
    name, headers = uuid.uuid4().hex, {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = [f"{header}:{value}" for header, value in headers.items()]
    signed = "\n".join(["PUT", *[""] * 11, *lines, f"/{ACCOUNT}/{ACCOUNT}/{name}", "restype:container"])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256")).decode()
    connection = http.client.HTTPConnection(azurite)
    connection.request(
        "PUT",
        f"/{ACCOUNT}/{name}?restype=container",
        None,
        headers | {"Authorization": f"SharedKey {ACCOUNT}:{signature}"},
    )
    assert connection.getresponse().status == 201
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://{azurite}/{ACCOUNT}")
    return f"az://{name}"


@pytest.fixture
def gs(bucket, monkeypatch):
    """Google's XML API is S3's, but for generations. This adds those in front of the S3 server."""
    behind, generations, numbers = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"), {}, itertools.count(1)

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.replace("%2F", "/")
            body, asked = (
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
                self.headers["x-goog-if-generation-match"],
            )
            if asked and int(asked) != generations.get(path, 0):
                return self.send_error(412)
            if self.command == "DELETE" and not generations.pop(path, None):
                return self.send_error(404)
            if self.command == "PUT":
                generations[path] = next(numbers)
            passed_on = {name: self.headers[name] for name in ("Range", "If-Match") if name in self.headers}
            connection = http.client.HTTPConnection(behind)
            connection.request(self.command, path, body, passed_on | {"Authorization": "AWS testing:"})
            reply = connection.getresponse()
            self.send_response_only(reply.status)
            for name, value in [*reply.getheaders(), ("x-goog-generation", generations.get(path, 0))]:
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.read())

        do_GET = do_HEAD = do_PUT = do_DELETE = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "testing")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"gs://{bucket}"
        server.shutdown()


@pytest.fixture
def s3(bucket):
    return f"s3://{bucket}"


@pytest.fixture
def root(request):
    return request.getfixturevalue(request.param)


def copy_to(root, folder):
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        open_folder(root).write(str(path), path.read_bytes())


@pytest.mark.parametrize("root", ["az", "gs"], indirect=True)
def test_input_and_output_give_the_local_figures(root, monkeypatch):
    monkeypatch.setattr(objects, "WHOLE_FILE_BYTES", 5000)  # so that the predictions are read by ranges
    places = {"input": f"{root}/predictions", "output": f"{root}/results", "slices": ["region"]}
    B.write_csv(put(A, model="a%2Fb c+é").with_name("part-1.csv"))
    copy_to(root, "predictions")
    assert scorewatch.run(places).ok
    assert not scorewatch.run(places).computed
    put(B, 1, "a%2Fb c+é")
    copy_to(root, "predictions")
    assert scorewatch.run(places).ok
    stored = scorewatch.connect(places["output"]).table("metrics").pl()
    expected = scorewatch.evaluate("predictions", by="region")
    same_frames(stored.select(expected.columns), expected)
    lone = f"{root}/predictions/model=a%2Fb c+é/date={day(1)}/part-0.parquet"
    same(first(scorewatch.evaluate(lone)), sklearn_metrics(B))


@pytest.mark.parametrize("root", ["az", "gs"], indirect=True)
def test_a_commit_never_overwrites_another_jobs(root):
    folder = open_folder(f"{root}/results")
    token = folder.publish(b"first", None, 1, {})
    assert folder.manifest() == (b"first", token)
    folder.publish(b"second", token, 2, {})
    for stale in (None, token):
        with pytest.raises(OSError):
            folder.publish(b"rival", stale, 2, {})
    assert folder.manifest()[0] == b"second"
    folder.delete(["gone already", "manifest.json"])
    assert not list(folder.entries())


@pytest.mark.parametrize("root", ["s3", "az", "gs"], indirect=True)
def test_delta_and_iceberg_tables(root, tmp_path):
    rows = A.with_columns(model=pl.lit("a b%"), date=day(0))
    write_deltalake("the delta", rows.to_arrow(), partition_by=["model", "date"])
    DeltaTable("the delta").delete("region = 'eu'")
    with SqlCatalog("local", uri="sqlite:///catalog.db", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("ml")
        table = catalog.create_table("ml.scores", rows.to_arrow().schema)
        table.append(rows.to_arrow())
        table.delete("region = 'eu'")
    for folder in ("the delta", "ml/scores"):
        copy_to(root, folder)
        shutil.rmtree(folder)
        same(
            first(scorewatch.evaluate(f"{root}/{folder}"), model="a b%"),
            sklearn_metrics(A.filter(pl.col("region") != "eu")),
        )


def test_a_connection_string_and_sparks_form_of_address(az, monkeypatch):
    endpoint = os.environ["AZURE_STORAGE_ENDPOINT"]
    put(A)
    copy_to(az, "predictions")
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint};"
    )
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(b"another").decode())
    address = f"{az.replace('az:', 'abfss:')}@{ACCOUNT}.dfs.core.windows.net/predictions"
    same(first(scorewatch.evaluate(address)), sklearn_metrics(A))


def test_a_wrong_key_is_named_and_not_shown(az, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(b"another").decode())
    with pytest.raises(InputError, match=r"Cannot list az://\w+/predictions: Azure answered Authorization\w+$"):
        scorewatch.evaluate(f"{az}/predictions")
