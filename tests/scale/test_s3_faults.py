"""S3 as it is met outside a tidy setup: other regions, private authorities, short-lived credentials, lost replies."""

import datetime as dt
import http.client
import http.server
import io
import ipaddress
import json
import os
import re
import ssl
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import botocore.awsrequest
import botocore.httpsession
import obstore
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import scorewatch
from scorewatch import InputError, StoreError
from scorewatch.storage import aws, objects, open_folder
from support import day, first, predictions, put, same, sklearn_metrics

A = predictions(seed=1)


@pytest.fixture
def proxy(bucket, upload, monkeypatch):
    """Stands before the S3 server. Its `handle(request, forward)` gives a reply, or None to hang up."""
    put(A)
    upload("predictions")
    behind = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                connection = http.client.HTTPConnection(behind)
                del self.headers["Host"]
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                return reply.status, dict(reply.getheaders()), reply.read()

            self.key, self.region = re.search(r"Credential=(.*?)/\d+/(.*?)/", self.headers["Authorization"]).groups()
            if reply := server.handle(self, forward):
                self.send_response_only(reply[0])
                for name, value in reply[1].items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply[2])

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle = lambda request, forward: forward()
        server.places = {"input": f"s3://{bucket}/predictions", "output": f"s3://{bucket}/results"}
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def refusal(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code></Error>".encode()


def runs_well(places):
    assert scorewatch.run(places).ok
    same(first(scorewatch.connect(places["output"]).table("metrics").pl()), sklearn_metrics(A))


@pytest.mark.parametrize("tells_its_region", [False, True])
def test_requests_are_signed_for_the_buckets_region(proxy, monkeypatch, tells_its_region):
    def handle(request, forward):
        where = {"x-amz-bucket-region": "eu-west-1"} if tells_its_region else {}
        if request.region != "eu-west-1":
            return refusal(301 if tells_its_region else 403, "PermanentRedirect", **where)
        status, headers, body = forward()
        headers.pop("x-amz-bucket-region", None)
        return status, headers | where, body

    proxy.handle = handle
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    monkeypatch.setenv("AWS_REGION", "ap-south-1" if tells_its_region else "eu-west-1")
    runs_well(proxy.places)


def test_credentials_that_reach_only_their_prefixes_are_enough(proxy):
    def handle(request, forward):
        allowed = re.search(r"(/|prefix=)(predictions|results)(/|%2F)", request.path)
        return forward() if allowed or request.command == "POST" else refusal(403, "AccessDenied")

    proxy.handle = handle
    runs_well(proxy.places)


def test_the_endpoint_may_be_set_for_s3_alone(proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"] + "/another-service")
    runs_well(proxy.places)


def test_a_private_authority_is_trusted_once_it_is_named(proxy, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), dt.datetime.now(dt.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    Path("ca.pem").write_bytes(certificate.public_bytes(pem))
    Path("key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    proxy.get_request = lambda: (context.wrap_socket(proxy.socket.accept()[0], server_side=True), ("127.0.0.1", 0))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
        scorewatch.evaluate(proxy.places["input"])
    monkeypatch.setenv("AWS_CA_BUNDLE", "ca.pem")
    runs_well(proxy.places)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "https://b-1.s3.us-west-2.amazonaws.com"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, "https://b-1.s3-fips.us-west-2.amazonaws.com"),
        ({"AWS_USE_DUALSTACK_ENDPOINT": "true"}, "https://b-1.s3.dualstack.us-west-2.amazonaws.com"),
        (
            {"AWS_ENDPOINT_URL": "https://bucket.vpce-1a.s3.us-west-2.vpce.amazonaws.com"},
            "https://bucket.vpce-1a.s3.us-west-2.vpce.amazonaws.com/b-1",
        ),
    ],
)
def test_both_clients_use_the_resolved_endpoint(s3_client, monkeypatch, settings, expected):
    """Nothing is sent: botocore's transport is replaced, and obstore only signs an address."""

    def send(_, request):
        body = types.SimpleNamespace(stream=lambda: io.BytesIO())
        return botocore.awsrequest.AWSResponse(request.url, 200, {"x-amz-bucket-region": "us-west-2"}, body)

    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", send)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    aws.bucket.cache_clear()
    store = aws.bucket("b-1").store
    aws.bucket.cache_clear()
    assert obstore.sign(store, "GET", "key", dt.timedelta(hours=1)).startswith(f"{expected}/key?")


def test_temporary_credentials_are_renewed(proxy, bucket, monkeypatch):
    def issue(key):
        end = dt.datetime.now(dt.UTC) + dt.timedelta(minutes=5)
        issued = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": "t"}
        Path("issued.json").write_text(json.dumps(issued | {"Expiration": end.isoformat()}))
        proxy.handle = lambda request, forward: forward() if request.key == key else refusal(400, "ExpiredToken")

    Path("config").write_text("[default]\ncredential_process = cat issued.json\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    folder = open_folder(f"s3://{bucket}")
    issue("first")
    folder.write("note", b"text")
    issue("second")
    time.sleep(0.2)  # obstore asks for credentials at most ten times a second
    assert folder.fetch("note") == b"text"


@pytest.mark.parametrize("whole_file_bytes", [0, 10**9])
def test_keys_with_empty_parts_are_read(bucket, s3_client, monkeypatch, whole_file_bytes):
    monkeypatch.setattr(objects, "WHOLE_FILE_BYTES", whole_file_bytes)
    for number, home in enumerate(("p//model=m", "p/model=m/", "p/model=m")):
        body = put(A.slice(150 * number, 150)).read_bytes()
        s3_client.put_object(Bucket=bucket, Key=f"{home}/date={day(0)}/part.parquet", Body=body)
    runs_well({"input": f"s3://{bucket}/p", "output": f"s3://{bucket}/results"})
    with pytest.raises(StoreError, match="plain prefix"):
        scorewatch.run(input=f"s3://{bucket}/p", output=f"s3://{bucket}/a//b")


def test_an_odd_key_on_a_later_page_neither_repeats_nor_hides_another(bucket, s3_client):
    folder = open_folder(f"s3://{bucket}/p")
    paths = [f"a/{number:04}" for number in range(1002)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda path: folder.write(path, b"x"), paths))
    before = list(folder.entries())
    for key in ("p/b//odd", "p/c/", "p/d"):
        s3_client.put_object(Bucket=bucket, Key=key, Body=b"")
    after = list(folder.entries())
    assert [entry.path for entry in after] == [*paths, "b//odd", "d"]
    assert after[:-2] == before


def test_an_object_that_is_replaced_while_it_is_read_fails(bucket, monkeypatch):
    monkeypatch.setattr(objects, "WHOLE_FILE_BYTES", 0)
    folder = open_folder(f"s3://{bucket}")
    folder.write("file", b"old old")
    with folder.open("file", 7) as file:
        assert file.read(3) == b"old"
        folder.write("file", b"new new")
        with pytest.raises(OSError):
            file.read(3)


def is_commit(request):
    return request.command == "PUT" and request.path.endswith("manifest.json")


@pytest.mark.parametrize("first_commit", [True, False])
@pytest.mark.parametrize(("arrives", "reply"), [(True, None), (True, refusal(500, "InternalError")), (False, None)])
def test_a_commit_whose_reply_is_lost_succeeds(proxy, first_commit, arrives, reply):
    def handle(request, forward):
        if not is_commit(request):
            return forward()
        proxy.handle = lambda request, forward: forward()
        if arrives:
            forward()
        return reply

    if not first_commit:
        scorewatch.run(proxy.places, threshold=0.9)
    proxy.handle = handle
    runs_well(proxy.places)
    assert proxy.handle is not handle


@pytest.mark.parametrize("then", ["the store is out of reach", "another job commits"])
def test_a_commit_that_cannot_be_confirmed_is_not_called_dropped(proxy, bucket, s3_client, then):
    def handle(request, forward):
        forward()
        if then == "another job commits":
            s3_client.put_object(Bucket=bucket, Key="results/manifest.json", Body=b"theirs")
            proxy.handle = lambda request, forward: forward()
        else:
            proxy.handle = lambda request, forward: refusal(403, "AccessDenied")

    folder = open_folder(proxy.places["output"])
    assert folder.manifest() is None
    proxy.handle = handle
    with pytest.raises(StoreError, match="did not confirm"):
        folder.publish(b"ours", None, 1, {})


def test_a_run_passes_on_that_its_commit_is_unconfirmed(proxy):
    def handle(request, forward):
        if not is_commit(request):
            return forward()
        forward()
        proxy.handle = lambda request, forward: refusal(403, "AccessDenied")
        return None

    scorewatch.run(proxy.places, threshold=0.9)
    proxy.handle = handle
    with pytest.raises(StoreError, match="did not confirm"):
        scorewatch.run(proxy.places)
    proxy.handle = lambda request, forward: forward()
    assert not scorewatch.run(proxy.places).computed


@pytest.mark.parametrize(
    ("name", "log"),
    [("Delta", "_delta_log/00000000000000000000.json"), ("Iceberg", "metadata/00001-a.metadata.json")],
)
@pytest.mark.parametrize("root", ["", "lake/table/"])
def test_a_folder_in_a_table_is_refused_even_at_the_buckets_root(bucket, s3_client, name, log, root):
    s3_client.put_object(Bucket=bucket, Key=f"{root}data/model=m/part.parquet", Body=put(A).read_bytes())
    s3_client.put_object(Bucket=bucket, Key=root + log, Body=b"{}")
    for inside in ("", "data", "data/model=m/"):
        with pytest.raises(InputError, match=name):
            scorewatch.evaluate(f"s3://{bucket}/{root}{inside}")


def test_a_spark_stream_at_the_buckets_root_is_read_by_its_log(bucket, s3_client):
    for name in ("kept", "failed"):
        s3_client.put_object(Bucket=bucket, Key=f"model=m/{name}.parquet", Body=put(A).read_bytes())
    s3_client.put_object(Bucket=bucket, Key="_spark_metadata/0", Body=b'v1\n{"path":"s3a://b/model=m/kept.parquet"}')
    for inside in ("", "model=m"):
        same(first(scorewatch.evaluate(f"s3://{bucket}/{inside}")), sklearn_metrics(A))
