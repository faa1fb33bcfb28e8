import os
import socket
import subprocess
import sys
import time
import uuid

import boto3
import pytest


@pytest.fixture(scope="session")
def s3_client():
    """A real S3 server in a process of its own, and an environment that can reach nothing else."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch, subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "the-secret-key",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        for _ in range(300):
            with socket.socket() as attempt:
                if attempt.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield boto3.client("s3", region_name="us-east-1")
        server.terminate()


@pytest.fixture
def bucket(s3_client):
    name = uuid.uuid4().hex
    s3_client.create_bucket(Bucket=name)
    return name


@pytest.fixture
def upload(s3_client, bucket, tmp_path):
    def copy(*folders):
        for path in (path for folder in folders for path in (tmp_path / folder).rglob("*") if path.is_file()):
            s3_client.put_object(Bucket=bucket, Key=str(path.relative_to(tmp_path)), Body=path.read_bytes())

    return copy
