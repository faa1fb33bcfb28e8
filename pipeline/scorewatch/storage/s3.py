"""A prefix on S3 or a compatible store."""

import contextlib
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import boto3
import botocore.exceptions
import fsspec
import obstore.exceptions
import pyarrow as pa
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.store import S3Store

from scorewatch.errors import UsageError
from scorewatch.storage.folder import MANIFEST, Entry

WHOLE_FILE_BYTES = 16_000_000  # smaller files take one request, larger ones are read by ranges
DELETED_AT_ONCE = 1000


@cache
def _options() -> dict[str, Any]:
    """boto3 resolves the variables, profiles and roles, so that they mean what they do to the AWS CLI."""
    session = boto3.Session()
    try:
        if session.get_credentials() is None:
            raise OSError(
                "there are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            )
        endpoint = session.client("s3").meta.endpoint_url
    except ValueError as error:
        raise OSError("the AWS endpoint is not a valid address") from error
    config = {} if endpoint.endswith(".amazonaws.com") else {"endpoint": endpoint}
    return {
        "config": config | {"region": session.region_name or "us-east-1"},
        "credential_provider": Boto3CredentialProvider(session),
        "client_options": {"allow_http": endpoint.startswith("http://"), "timeout": "300s"},
    }


@cache
def _bucket(name: str) -> S3Store:
    return S3Store(name, **_options())


@contextlib.contextmanager
def _os_errors() -> Iterator[None]:
    try:
        yield
    except (obstore.exceptions.BaseError, botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
        # A reply's body may quote the access key and the signature, so only its code is passed on.
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        raise OSError(f"S3 answered {code[1]}" if code else re.split(r"[<\n]", str(error))[0].strip()) from None


class S3Folder:
    """Holds only its address, so each Dask worker finds its own credentials and none are sent to it."""

    def __init__(self, address: str) -> None:
        self._bucket, _, prefix = address.partition("://")[2].partition("/")
        if "@" in self._bucket or not self._bucket:
            raise UsageError("An S3 address is s3://bucket/prefix. Credentials go in the AWS_* variables or a profile.")
        self._prefix = prefix.strip("/")

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".strip("/")

    def name(self, path: str = "") -> str:
        return f"s3://{self._bucket}/{self._key(path)}"

    def entries(self, under: str = "", enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
        start, found = self._key(under), False
        with _os_errors():
            for page in _bucket(self._bucket).list(start or None, chunk_size=1000):
                for item in page:
                    path = item["path"].removeprefix(self._prefix).lstrip("/")
                    if item["size"] or not (item["path"] == start or self._is_marker(item["path"])):
                        found = True
                        yield _entry(path, item)
            if start and not found:
                with contextlib.suppress(FileNotFoundError):
                    yield _entry(under, _bucket(self._bucket).head(start))

    def _is_marker(self, key: str) -> bool:
        """Consoles and Hadoop mark a folder with an empty object, whose closing slash the listing drops."""
        name = key.rpartition("/")[2]
        if "=" in name or name.startswith(("_", ".")):
            return "=" in name  # each partition may have one of these, so they must cost no request
        try:
            _bucket(self._bucket).head(key)
        except FileNotFoundError:
            return True
        return False

    def ancestors_hold(self, name: str) -> bool:
        parts = self._prefix.split("/")[:-1]
        for depth in range(len(parts), 0, -1):
            # Credentials may reach no further than the prefix.
            with contextlib.suppress(OSError), _os_errors():
                if next(iter(_bucket(self._bucket).list("/".join([*parts[:depth], name]), chunk_size=1)), None):
                    return True
        return False

    def open(self, path: str, size: int) -> Any:
        if size <= WHOLE_FILE_BYTES:
            return pa.BufferReader(self.fetch(path))
        return pa.PythonFile(_Ranges(self._bucket, self._key(path), size), mode="r")

    def fetch(self, path: str) -> bytes:
        with _os_errors():
            return _bucket(self._bucket).get(self._key(path)).bytes().to_bytes()

    def address(self, path: str, connection: Any) -> str:
        if not connection.filesystem_is_registered(_Readable.protocol):
            connection.register_filesystem(_Readable())
        return f"{_Readable.protocol}://{self._bucket}/{self._key(path)}"

    def public_files(self, table: str, paths: list[str]) -> list[str]:
        return list(map(self.name, paths))

    def write(self, path: str, content: bytes | memoryview) -> None:
        with _os_errors():
            _bucket(self._bucket).put(self._key(path), bytes(content))

    def delete(self, paths: Iterable[str]) -> None:
        keys = list(map(self._key, paths))
        with _os_errors():
            for start in range(0, len(keys), DELETED_AT_ONCE):
                _bucket(self._bucket).delete(keys[start : start + DELETED_AT_ONCE])

    def exclusive(self) -> contextlib.AbstractContextManager[bool]:
        return contextlib.nullcontext(False)

    def manifest(self) -> tuple[bytes, str] | None:
        try:
            with _os_errors():
                reply = _bucket(self._bucket).get(self._key(MANIFEST))
                token = reply.meta["e_tag"] or ""
                return reply.bytes().to_bytes(), token
        except FileNotFoundError:
            return None

    def publish(self, manifest: bytes, token: str | None, generation: int, visible: dict[str, str]) -> str:
        with _os_errors():
            try:
                mode: Any = "create" if token is None else {"e_tag": token}
                return _bucket(self._bucket).put(self._key(MANIFEST), manifest, mode=mode)["e_tag"] or ""
            except (obstore.exceptions.PreconditionError, obstore.exceptions.AlreadyExistsError):
                # A put that succeeded but lost its reply is retried, and then meets its own work.
                if (now := self.manifest()) and now[0] == manifest:
                    return now[1]
                raise


def _entry(path: str, item: Any) -> Entry:
    return Entry(path, item["size"], f"{item['size']}:{item['e_tag']}", item["last_modified"].timestamp())


class _Ranges(io.RawIOBase):
    """An object read by ranges, all from the version that the first one met."""

    def __init__(self, bucket: str, key: str, size: int) -> None:
        self._store, self._key, self._size, self._position = _bucket(bucket), key, size, 0
        self._same_version: Any = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        if self._position <= start:
            return b""
        with _os_errors():
            reply = self._store.get(self._key, options=self._same_version | {"range": (start, self._position)})
            self._same_version = {"if_match": reply.meta["e_tag"]}
            return reply.bytes().to_bytes()


class _Readable(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB read stored files with our credentials and no extension, and write none."""

    protocol = "scorewatch-s3"

    @staticmethod
    @cache
    def _head(path: str) -> Any:
        bucket, _, key = path.partition("/")
        with _os_errors():
            return _bucket(bucket).head(key)  # stored files never change

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return {"name": path, "size": self._head(path)["size"], "type": "file"}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path]

    def modified(self, path: str) -> Any:
        return self._head(self._strip_protocol(path))["last_modified"]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        bucket, _slash, key = path.partition("/")
        return io.BufferedReader(_Ranges(bucket, key, self._head(path)["size"]), 1_000_000)
