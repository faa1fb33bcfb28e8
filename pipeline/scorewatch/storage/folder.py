"""What the rest of the program needs from a place that holds files. Failures are `OSError`s."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

MARKER = "_scorewatch"  # a folder that holds this file is a store of ours
MANIFEST = "manifest.json"


class Entry(NamedTuple):
    """A file in a listing."""

    path: str  # relative, with forward slashes. A folder that was not entered ends in one
    size: int = 0
    version: str = ""  # changes whenever the bytes do
    modified: float = 0  # in seconds since 1970, by the storage's clock
    error: str | None = None


class Files(Protocol):
    """A place that input can be read from."""

    def open(self, path: str, size: int) -> Any:
        """A seekable Arrow file."""


class Folder(Files, Protocol):
    """A local folder, or a prefix in an object store."""

    manifest_path: str  # where `publish` puts the manifest

    def name(self, path: str = "") -> str:
        """How to speak of a file in a message."""

    def entries(self, under: str = "", enter: Callable[[str], bool] = ...) -> Iterator[Entry]:
        """Every file below. If the folder is itself a file, one entry with an empty path."""

    def ancestors_hold(self, name: str) -> bool: ...

    def for_other_clients(self) -> tuple[str, dict[str, str]]:
        """The folder's address, and the settings with which a client built on Rust's object_store reaches it."""

    def fetch(self, path: str) -> str | bytes:
        """A whole file as Polars takes it: a path or its content."""

    def address(self, path: str, connection: Any) -> str:
        """The name under which a DuckDB connection can read the file."""

    def public_files(self, table: str, paths: list[str]) -> list[str]:
        """Where another engine finds a table that now consists of these files."""

    def write(self, path: str, content: bytes | memoryview) -> None: ...

    def delete(self, paths: Iterable[str]) -> None: ...

    def exclusive(self) -> AbstractContextManager[bool]:
        """Keep other writers out, and say whether the medium can. Where it cannot, `publish` catches them."""

    def manifest(self) -> tuple[bytes, str] | None:
        """The last commit and the token that `publish` needs to replace it."""

    def publish(self, manifest: bytes, token: str | None, generation: int, visible: dict[str, str]) -> str:
        """Replace the manifest in one atomic step. `visible` maps `table/file` to the file's path."""


def without_secrets(error: Exception, service: str) -> str:
    """The code of a failed request's reply, or else the start of the client's own message."""
    if code := re.search(r"<Code>(\w+)</Code>", str(error)):
        return f"{service} answered {code[1]}"
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", re.split(r"[<\n]", str(error))[0]).strip()
