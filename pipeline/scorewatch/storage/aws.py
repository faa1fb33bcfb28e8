"""Reach a bucket as the AWS CLI would. botocore resolves the settings, and obstore moves the bytes."""

import contextlib
import datetime as dt
import os
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import boto3
import botocore.exceptions
import botocore.session
import obstore.exceptions
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.store import S3Store

# obstore cannot see when credentials end, and keeps them this long. botocore renews them ten minutes before they do.
CREDENTIALS_KEPT = dt.timedelta(minutes=1)
REQUEST_TIMEOUT = dt.timedelta(minutes=5)  # it covers a whole download


class Bucket(NamedTuple):
    """The clients of one bucket. obstore's is the faster, but cannot name every key that S3 allows."""

    store: S3Store
    store_without_retries: S3Store  # for a commit, which must know of each attempt that went unanswered
    client: Any  # botocore's


@cache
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
    if authorities := settings.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"):
        options["root_certificate"] = Path(authorities).expanduser().read_bytes()
    store = partial(
        S3Store,
        name,
        region=region,
        endpoint=address.removesuffix(f"/{name}"),
        virtual_hosted_style_request=not address.endswith(f"/{name}"),
        credential_provider=Boto3CredentialProvider(session, ttl=CREDENTIALS_KEPT),
        client_options=options,
    )
    return Bucket(store(), store(retry_config={"max_retries": 0}), client)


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


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Turn both clients' failures into `OSError`s.

    A reply's body may quote the access key and the signature, so only its code is passed on.
    """
    try:
        yield
    except botocore.exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        kind = {"NoSuchKey": FileNotFoundError, "AccessDenied": PermissionError}.get(code, OSError)
        raise kind(f"S3 answered {code}") from None
    except (obstore.exceptions.BaseError, botocore.exceptions.BotoCoreError, FileNotFoundError) as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        raise kind(f"S3 answered {code[1]}" if code else re.split(r"[<\n]", str(error))[0].strip()) from None
