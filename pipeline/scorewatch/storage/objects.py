"""A prefix in an object store: S3 or one like it, Google Cloud Storage, or Azure."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote

import fsspec.spec
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, GenericError, PreconditionError

from scorewatch.errors import UsageError
from scorewatch.storage import UnconfirmedCommit, ancestors, provider
from scorewatch.storage.bucket import ODD_KEY, Bucket, os_errors
from scorewatch.storage.folder import MANIFEST, Entry

WHOLE_FILE_BYTES = 16_000_000  # smaller files take one request, larger ones are read by ranges
READ_AHEAD_BYTES = 1_000_000  # DuckDB reads a page at a time
DELETED_AT_ONCE = 1000  # the most that S3 takes
COMMIT_PAUSES = (0, 0.2, 1, 4, 15)  # the seconds before each attempt
AZURE_ROOT = re.compile(r"abfss?://[\w-]+@[\w.-]+")  # the one address whose @ follows no credentials


class ObjectFolder:
    """Holds only its address, so each Dask worker finds its own credentials and none are sent to it."""

    manifest_path = MANIFEST

    def __init__(self, address: str) -> None:
        scheme, _, rest = address.partition("://")
        self._scheme = "s3" if scheme == "s3a" else scheme
        self._bucket_name, _, prefix = rest.partition("/")
        self._prefix = prefix.strip("/")
        self._root = f"{self._scheme}://{self._bucket_name}"
        if not self._bucket_name or ("@" in self._bucket_name and not AZURE_ROOT.fullmatch(self._root)):
            raise UsageError(f"An address is {scheme}://bucket/prefix. Credentials go in the environment, not in it.")

    @property
    def _bucket(self) -> Bucket:
        return _connected(self._scheme, self._bucket_name)

    def _key(self, path: str) -> str:
        return "/".join(filter(None, (self._prefix, path)))

    def _in_file_system(self, path: str) -> str:
        """The path under which `_Readable` knows a file."""
        return f"{self._scheme}/{self._bucket_name}/{self._key(path)}"

    def name(self, path: str = "") -> str:
        return f"{self._root}/{self._key(path)}"

    def entries(self, under: str = "", enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
        start, found = self._key(under), False
        for entry in self._bucket.objects_below(start):
            found = True
            yield entry._replace(path=entry.path.removeprefix(f"{self._prefix}/") if self._prefix else entry.path)
        if start and not found and (lone := self._bucket.object_at(start)):
            yield lone._replace(path=under)

    def ancestors_hold(self, name: str) -> bool:
        for above, _ in ancestors(self.name()):
            with contextlib.suppress(OSError):  # Credentials may reach no further than the prefix.
                if any(above.entries(name)):
                    return True
        return False

    def open(self, path: str, size: int) -> Any:
        if size <= WHOLE_FILE_BYTES:
            return pa.BufferReader(self.fetch(path))
        return pa.PythonFile(_Ranges(_Readable(), self._in_file_system(path), size=size, cache_type="none"), "r")

    def for_other_clients(self) -> tuple[str, dict[str, str]]:
        return f"{self._root}/{quote(self._prefix)}", self._bucket.client_settings()

    def fetch(self, path: str) -> bytes:
        return self._bucket.get(self._key(path))[0]

    def address(self, path: str, connection: Any) -> str:
        if not connection.filesystem_is_registered(_Readable.protocol):
            connection.register_filesystem(_Readable())
        return f"{_Readable.protocol}://{self._in_file_system(path)}"

    def public_files(self, table: str, paths: list[str]) -> list[str]:
        return list(map(self.name, paths))

    def write(self, path: str, content: bytes | memoryview) -> None:
        if ODD_KEY.search(self._key(path)):
            raise OSError("its address has an empty part, `.` or `..`. Name a plain prefix")
        with os_errors(self._bucket.service):
            self._bucket.store.put(self._key(path), bytes(content))

    def delete(self, paths: Iterable[str]) -> None:
        keys = list(map(self._key, paths))
        for start in range(0, len(keys), DELETED_AT_ONCE):
            self._bucket.delete(keys[start : start + DELETED_AT_ONCE])

    def exclusive(self) -> contextlib.AbstractContextManager[bool]:
        return contextlib.nullcontext(False)

    def manifest(self) -> tuple[bytes, str] | None:
        try:
            content, meta = self._bucket.get(self._key(MANIFEST))
        except FileNotFoundError:
            return None
        return content, meta.get(self._bucket.revision) or ""

    def publish(self, manifest: bytes, token: str | None, generation: int, visible: dict[str, str]) -> str:
        """A put that fails may have arrived all the same, so the stored manifest has the last word.

        The put holds only if the manifest is still the one that was read, which makes it safe to repeat.
        """
        bucket, unanswered = self._bucket, False
        condition = "create" if token is None else {bucket.revision: token}
        with os_errors(bucket.service):
            for pause in COMMIT_PAUSES:
                time.sleep(pause)
                try:
                    reply = bucket.store_without_retries.put(self._key(MANIFEST), manifest, mode=condition)
                    return reply[bucket.revision] or ""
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
            f"{self._bucket.service} did not confirm the commit to {self.name()}, and {reason}. "
            "The store is whole, with or without this run's work. Run again, which does only what is missing."
        )


def _connected(scheme: str, name: str) -> Bucket:
    bucket: Bucket = provider(scheme).bucket(name)
    return bucket


def _bucket_and_key(path: str) -> tuple[Bucket, str]:
    scheme, name, key = path.removeprefix(f"{_Readable.protocol}://").split("/", 2)
    return _connected(scheme, name), key


class _Ranges(fsspec.spec.AbstractBufferedFile):  # type: ignore[misc]
    """An object read by ranges, all from the version that the first one met. obstore's reader would mix versions."""

    e_tag: str | None = None

    def _fetch_range(self, start: int, end: int) -> bytes:
        if start >= min(end, self.size):
            return b""
        bucket, key = _bucket_and_key(self.path)
        content, meta = bucket.get(key, (start, min(end, self.size)), self.e_tag)
        self.e_tag = meta["e_tag"]
        return content


class _Readable(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB read stored files with our credentials and no extension.

    obstore's own adapter would also let it write, and asks for a file's size anew at each step of a query.
    """

    protocol = "scorewatch-objects"

    @staticmethod
    @cache  # Stored files never change.
    def _head(path: str) -> Any:
        bucket, key = _bucket_and_key(path)
        with os_errors(bucket.service):
            return bucket.store.head(key)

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
