"""Reach a bucket as the AWS CLI would. botocore resolves the settings, and obstore moves the bytes."""

import contextlib
import datetime as dt
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import boto3
import botocore.exceptions
import botocore.session
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.exceptions import InvalidPathError
from obstore.store import S3Store

from scorewatch.storage.bucket import NO_RETRIES, ODD_KEY, REQUEST_TIMEOUT, Bucket, Span, entry, os_errors
from scorewatch.storage.folder import Entry, without_secrets

# obstore cannot see when credentials end, and keeps them this long. botocore renews them ten minutes before they do.
CREDENTIALS_KEPT = dt.timedelta(minutes=1)


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    """Turn both clients' failures into `OSError`s. Of a reply, only the code is passed on."""
    try:
        with os_errors(S3Bucket.service):
            yield
    except botocore.exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        kind = {"NoSuchKey": FileNotFoundError, "AccessDenied": PermissionError}.get(code, OSError)
        raise kind(f"S3 answered {code}") from None
    except botocore.exceptions.BotoCoreError as error:
        raise OSError(without_secrets(error, S3Bucket.service)) from None


class S3Bucket(Bucket):
    """obstore's client is the faster, but cannot name every key that S3 allows. botocore's takes the rest."""

    service = "S3"

    def __init__(self, store: Callable[..., S3Store], name: str, session: Any, client: Any, authorities: str) -> None:
        super().__init__(store(), store(retry_config=NO_RETRIES))
        self._name, self._session, self._client, self._authorities = name, session, client, authorities

    def client_settings(self) -> dict[str, str]:
        with _failures():
            keys = self._session.get_credentials().get_frozen_credentials()
        found = {
            "aws_access_key_id": keys.access_key,
            "aws_secret_access_key": keys.secret_key,
            "aws_session_token": keys.token,
            "certificate_path": self._authorities,
        }
        return super().client_settings() | {name: value for name, value in found.items() if value}

    def objects_below(self, start: str) -> Iterator[Entry]:
        """obstore stops at the first odd key, and the far slower botocore goes on from there."""
        prefix, last = f"{start}/" if start else "", ""
        with _failures():
            if not (start and ODD_KEY.search(start)):
                with contextlib.suppress(InvalidPathError):
                    for listed in self._listed(start):
                        last = listed.path
                        yield listed
                    return
            paginator = self._client.get_paginator("list_objects_v2")
            for item in paginator.paginate(Bucket=self._name, Prefix=prefix, StartAfter=last).search("Contents[]"):
                if item and not item["Key"].endswith("/"):
                    yield entry(item["Key"], item["Size"], item["ETag"], item["LastModified"])

    def object_at(self, key: str) -> Entry | None:
        with contextlib.suppress(PermissionError), _failures():  # Credentials may reach only below the key.
            for item in self._client.list_objects_v2(Bucket=self._name, Prefix=key, MaxKeys=1).get("Contents", ()):
                if item["Key"] == key:
                    return entry(key, item["Size"], item["ETag"], item["LastModified"])
        return None

    def get(self, key: str, span: Span | None = None, e_tag: str | None = None) -> tuple[bytes, Any]:
        if not ODD_KEY.search(key):
            return super().get(key, span, e_tag)
        asked = {"Bucket": self._name, "Key": key, "Range": span and f"bytes={span[0]}-{span[1] - 1}", "IfMatch": e_tag}
        with _failures():
            answer = self._client.get_object(**{field: value for field, value in asked.items() if value})
            return answer["Body"].read(), {"e_tag": answer["ETag"]}


@cache
@_failures()
def bucket(name: str) -> Bucket:
    """Each process connects once, with credentials that it finds itself."""
    settings = botocore.session.get_session()
    session = boto3.Session(botocore_session=settings, region_name=os.environ.get("AWS_REGION") or None)
    if session.get_credentials() is None:
        raise OSError("there are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
    client, address, region = _locate(session, name, session.region_name or "us-east-1")
    if region != client.meta.region_name:
        client, address, _ = _locate(session, name, region)
    options: Any = {"allow_http": address.startswith("http://"), "timeout": REQUEST_TIMEOUT}
    if authorities := settings.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", ""):
        authorities = str(Path(authorities).expanduser())
        options["root_certificate"] = Path(authorities).read_bytes()
    store = partial(
        S3Store,
        name,
        region=region,
        endpoint=address.removesuffix(f"/{name}"),
        virtual_hosted_style_request=not address.endswith(f"/{name}"),
        credential_provider=Boto3CredentialProvider(session, ttl=CREDENTIALS_KEPT),
        client_options=options,
    )
    return S3Bucket(store, name, session, client, authorities)


def _locate(session: Any, name: str, region: str) -> tuple[Any, str, str]:
    """A client for `region`, the address at which it looks for the bucket, and the region that the bucket is in.

    The address is taken from a real request, so that it follows every setting: FIPS, dual stack, a VPC endpoint.
    """
    try:
        client = session.client("s3", region_name=region)
    except ValueError as error:
        raise OSError("the AWS endpoint or region is not valid") from error
    asked: list[str] = []
    client.meta.events.register("before-send.s3.HeadBucket", lambda request, **_: asked.append(request.url))
    try:
        reply = client.head_bucket(Bucket=name)
    except botocore.exceptions.ClientError as refusal:
        if not asked:
            raise  # The refusal came from the source of the credentials.
        reply = refusal.response  # S3 names the region even to those who may read only a prefix.
    return client, asked[0].rstrip("/"), reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or region
