"""A prefix on S3 or a compatible store."""

import contextlib
import datetime as dt
import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import fsspec.spec
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, GenericError, InvalidPathError, PreconditionError

from scorewatch.errors import UsageError
from scorewatch.storage import UnconfirmedCommit, ancestors
from scorewatch.storage.aws import bucket, os_errors
from scorewatch.storage.folder import MANIFEST, Entry

WHOLE_FILE_BYTES = 16_000_000  # smaller files take one request, larger ones are read by ranges
READ_AHEAD_BYTES = 1_000_000  # DuckDB reads a page at a time
DELETED_AT_ONCE = 1000  # the most that S3 takes
COMMIT_PAUSES = (0, 0.2, 1, 4, 15)  # the seconds before each attempt
# S3 allows keys that obstore takes for malformed paths: with an empty part, `.`, `..` or a control character.
ODD_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")


class S3Folder:
    """Holds only its address, so each Dask worker finds its own credentials and none are sent to it."""

    manifest_path = MANIFEST

    def __init__(self, address: str) -> None:
        self._bucket, _, prefix = address.partition("://")[2].partition("/")
        if "@" in self._bucket or not self._bucket:
            raise UsageError("An S3 address is s3://bucket/prefix. Credentials go in the AWS_* variables or a profile.")
        self._prefix = prefix.strip("/")

    def _key(self, path: str) -> str:
        return "/".join(filter(None, (self._prefix, path)))

    def name(self, path: str = "") -> str:
        return f"s3://{self._bucket}/{self._key(path)}"

    def entries(self, under: str = "", enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
        start, found = self._key(under), False
        with os_errors():
            for entry in _objects_below(self._bucket, start):
                found = True
                yield entry._replace(path=entry.path.removeprefix(f"{self._prefix}/") if self._prefix else entry.path)
        if start and not found:
            with contextlib.suppress(PermissionError), os_errors():  # Credentials may reach only below `start`.
                page = bucket(self._bucket).client.list_objects_v2(Bucket=self._bucket, Prefix=start, MaxKeys=1)
                for item in page.get("Contents", ()):
                    if item["Key"] == start:
                        yield _entry(under, item["Size"], item["ETag"], item["LastModified"])

    def ancestors_hold(self, name: str) -> bool:
        for above, _ in ancestors(self.name()):
            with contextlib.suppress(OSError):  # Credentials may reach no further than the prefix.
                if any(above.entries(name)):
                    return True
        return False

    def open(self, path: str, size: int) -> Any:
        if size <= WHOLE_FILE_BYTES:
            return pa.BufferReader(self.fetch(path))
        return pa.PythonFile(
            _Ranges(_Readable(), f"{self._bucket}/{self._key(path)}", size=size, cache_type="none"), "r"
        )

    def fetch(self, path: str) -> bytes:
        return _get(self._bucket, self._key(path))[0]

    def address(self, path: str, connection: Any) -> str:
        if not connection.filesystem_is_registered(_Readable.protocol):
            connection.register_filesystem(_Readable())
        return f"{_Readable.protocol}://{self._bucket}/{self._key(path)}"

    def public_files(self, table: str, paths: list[str]) -> list[str]:
        return list(map(self.name, paths))

    def write(self, path: str, content: bytes | memoryview) -> None:
        if ODD_KEY.search(self._key(path)):
            raise OSError("its address has an empty part, `.` or `..`. Name a plain prefix")
        with os_errors():
            bucket(self._bucket).store.put(self._key(path), bytes(content))

    def delete(self, paths: Iterable[str]) -> None:
        keys = list(map(self._key, paths))
        with os_errors():
            for start in range(0, len(keys), DELETED_AT_ONCE):
                bucket(self._bucket).store.delete(keys[start : start + DELETED_AT_ONCE])

    def exclusive(self) -> contextlib.AbstractContextManager[bool]:
        return contextlib.nullcontext(False)

    def manifest(self) -> tuple[bytes, str] | None:
        try:
            return _get(self._bucket, self._key(MANIFEST))
        except FileNotFoundError:
            return None

    def publish(self, manifest: bytes, token: str | None, generation: int, visible: dict[str, str]) -> str:
        """A put that fails may have arrived all the same, so the stored manifest has the last word.

        The put holds only if the manifest is still the one that was read, which makes it safe to repeat.
        """
        condition: Any = "create" if token is None else {"e_tag": token}
        unanswered = False
        with os_errors():
            store = bucket(self._bucket).store_without_retries
            for pause in COMMIT_PAUSES:
                time.sleep(pause)
                try:
                    return store.put(self._key(MANIFEST), manifest, mode=condition)["e_tag"] or ""
                except (GenericError, PreconditionError, AlreadyExistsError) as error:
                    failure = error
                unanswered = unanswered or isinstance(failure, GenericError)
                try:
                    stored = self.manifest()
                except OSError as error:
                    raise self._unconfirmed(f"the manifest cannot be read back ({error})") from None
                if stored and stored[0] == manifest:
                    return stored[1]
                if stored and stored[1] != token:
                    raise self._unconfirmed("another job has committed since") if unanswered else failure
            raise failure

    def _unconfirmed(self, reason: str) -> UnconfirmedCommit:
        return UnconfirmedCommit(
            f"S3 did not confirm the commit to {self.name()}, and {reason}. The store is whole, with or without "
            "this run's work. Run again, which does only what is missing."
        )


def _objects_below(name: str, start: str) -> Iterator[Entry]:
    """Each under its whole key. obstore stops at the first odd key, and the far slower botocore goes on from there."""
    prefix, last = f"{start}/" if start else "", ""
    if not (start and ODD_KEY.search(start)):
        with contextlib.suppress(InvalidPathError):
            for item in itertools.chain.from_iterable(bucket(name).store.list(start or None, chunk_size=1000)):
                if item["size"] or not (item["path"] == start or _marks_a_folder(name, item["path"])):
                    last = item["path"]
                    yield _entry(last, item["size"], item["e_tag"], item["last_modified"])
            return
    pages = bucket(name).client.get_paginator("list_objects_v2").paginate(Bucket=name, Prefix=prefix, StartAfter=last)
    for found in pages.search("Contents[]"):
        if found and not found["Key"].endswith("/"):
            yield _entry(found["Key"], found["Size"], found["ETag"], found["LastModified"])


def _marks_a_folder(name: str, key: str) -> bool:
    """Consoles and Hadoop mark a folder with an empty object, whose closing slash obstore's listing drops."""
    last_part = key.rpartition("/")[2]
    if "=" in last_part or last_part.startswith(("_", ".")):
        return "=" in last_part  # Each partition may have one of these, so they must cost no request.
    try:
        bucket(name).store.head(key)
    except FileNotFoundError:
        return True
    return False


def _entry(path: str, size: int, e_tag: str | None, modified: dt.datetime) -> Entry:
    return Entry(path, size, f"{size}:{e_tag}", modified.timestamp())


def _get(name: str, key: str, span: tuple[int, int] | None = None, e_tag: str | None = None) -> tuple[bytes, str]:
    """An object's bytes, or a span of them, and its ETag. Given an ETag, it fails if the object has been replaced."""
    with os_errors():
        if ODD_KEY.search(key):
            asked = {"Bucket": name, "Key": key, "Range": span and f"bytes={span[0]}-{span[1] - 1}", "IfMatch": e_tag}
            answer = bucket(name).client.get_object(**{field: value for field, value in asked.items() if value})
            return answer["Body"].read(), answer["ETag"]
        options: Any = {field: value for field, value in (("range", span), ("if_match", e_tag)) if value}
        reply = bucket(name).store.get(key, options=options)
        found = reply.meta["e_tag"] or ""
        return reply.bytes().to_bytes(), found


class _Ranges(fsspec.spec.AbstractBufferedFile):  # type: ignore[misc]
    """An object read by ranges, all from the version that the first one met. obstore's reader would mix versions."""

    e_tag: str | None = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        name, _, key = self.path.partition("/")
        content, self.e_tag = _get(name, key, (start, min(end, self.size)), self.e_tag)
        return content


class _Readable(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB read stored files with our credentials and no extension.

    obstore's own adapter would also let it write, and asks for a file's size anew at each step of a query.
    """

    protocol = "scorewatch-s3"

    @staticmethod
    @cache  # Stored files never change.
    def _head(path: str) -> Any:
        name, _, key = path.removeprefix(f"{_Readable.protocol}://").partition("/")
        with os_errors():
            return bucket(name).store.head(key)

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self._head(path)["size"], "type": "file"}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path]

    def modified(self, path: str) -> Any:
        return self._head(path)["last_modified"]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        if mode != "rb":
            raise PermissionError(f"{path} cannot be written from SQL")
        return _Ranges(self, path, block_size=READ_AHEAD_BYTES, size=self._head(f"{self.protocol}://{path}")["size"])
