"""What an object store is asked for, through obstore. Each provider says how to connect, and where it differs."""

import contextlib
import datetime as dt
import itertools
import re
from collections.abc import Iterator
from typing import Any

import obstore.exceptions

from scorewatch.storage.folder import Entry, without_secrets

REQUEST_TIMEOUT = dt.timedelta(minutes=5)  # it covers a whole download
NO_RETRIES: Any = {"max_retries": 0}
# Stores allow keys that obstore takes for malformed paths: with an empty part, `.`, `..` or a control character.
ODD_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")
Span = tuple[int, int]


@contextlib.contextmanager
def os_errors(service: str) -> Iterator[None]:
    """Turn obstore's failures into `OSError`s.

    A reply's body may quote the access key and the signature, and an address may hold a token, so neither is passed on.
    """
    try:
        yield
    except (obstore.exceptions.BaseError, FileNotFoundError) as error:
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(without_secrets(error, service)) from None


class Bucket:
    """The connection to one bucket or container. Keys are whole, and failures are `OSError`s."""

    service = "The store"  # as messages name it
    revision = "e_tag"  # the field of a reply that a conditional put must quote

    def __init__(self, store: Any, store_without_retries: Any) -> None:
        self.store = store
        self.store_without_retries = store_without_retries  # a commit must know of each attempt that went unanswered

    def client_settings(self) -> dict[str, str]:
        """How another client that is built on Rust's object_store reaches the bucket in the same way."""
        settings = self.store.config | {"allow_http": self.store.client_options["allow_http"]}
        return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in settings.items()}

    def objects_below(self, start: str) -> Iterator[Entry]:
        with os_errors(self.service):
            yield from self._listed(start)

    def _listed(self, start: str) -> Iterator[Entry]:
        for item in itertools.chain.from_iterable(self.store.list(start or None, chunk_size=1000)):
            if item["size"] or not (item["path"] == start or self._marks_a_folder(item["path"])):
                yield entry(item["path"], item["size"], item["e_tag"], item["last_modified"])

    def _marks_a_folder(self, key: str) -> bool:
        """Consoles and Hadoop mark a folder with an empty object, whose closing slash obstore's listing drops."""
        last_part = key.rpartition("/")[2]
        if "=" in last_part or last_part.startswith(("_", ".")):
            return "=" in last_part  # Each partition may have one of these, so they must cost no request.
        try:
            self.store.head(key)
        except FileNotFoundError:
            return True
        # Hadoop's marker on Azure has no slash. Only the objects below it tell it from an empty file.
        return any(self.store.list(key, chunk_size=1))

    def object_at(self, key: str) -> Entry | None:
        """An empty object is taken for the marker of an empty folder."""
        with contextlib.suppress(FileNotFoundError), os_errors(self.service):
            if (item := self.store.head(key))["size"]:
                return entry(key, item["size"], item["e_tag"], item["last_modified"])
        return None

    def get(self, key: str, span: Span | None = None, e_tag: str | None = None) -> tuple[bytes, Any]:
        """An object's bytes, or a span of them, and its metadata. Given an ETag, it fails if that has changed."""
        options = {field: value for field, value in (("range", span), ("if_match", e_tag)) if value}
        with os_errors(self.service):
            reply = self.store.get(key, options=options)
            meta = reply.meta
            return reply.bytes().to_bytes(), meta

    def delete(self, keys: list[str]) -> None:
        """Only S3 lets a key that is already gone pass, and elsewhere it stops the rest of its batch."""
        with os_errors(self.service):
            try:
                self.store.delete(keys)
            except FileNotFoundError:
                for key in keys:
                    with contextlib.suppress(FileNotFoundError):
                        self.store.delete(key)


def entry(path: str, size: int, e_tag: str | None, modified: dt.datetime) -> Entry:
    """An object in a listing. Its ETag tells one version from another."""
    return Entry(path, size, f"{size}:{e_tag}", modified.timestamp())
