"""Folders of files, local or in an object store, behind one interface."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scorewatch.errors import StoreError, UsageError, missing_extra
from scorewatch.storage.folder import Folder
from scorewatch.storage.local import LocalFolder

# For each scheme, the module here that connects to it, and the extra that installs what that imports.
PROVIDERS = {
    **dict.fromkeys(("s3", "s3a"), ("aws", "s3")),
    "gs": ("gcs", "gcs"),
    **dict.fromkeys(("az", "abfs", "abfss"), ("azure", "azure")),
}


class UnconfirmedCommit(StoreError):
    """A commit was sent, and nothing tells whether it arrived."""


def open_folder(location: str) -> Folder:
    """The folder at a local path or an object store's address. It need not exist."""
    scheme, remote, _ = location.partition("://")
    if not remote:
        return LocalFolder(Path(location))
    if scheme not in PROVIDERS:
        raise UsageError(f"Cannot open a {scheme}:// address. Give a local path, or an s3://, gs:// or az:// address.")
    try:
        provider(scheme)
        from scorewatch.storage.objects import ObjectFolder
    except ImportError as error:
        raise missing_extra(PROVIDERS[scheme][1]) from error
    return ObjectFolder(location)


def provider(scheme: str) -> Any:
    """The module whose `bucket(name)` connects to this kind of store."""
    return importlib.import_module(f"{__name__}.{PROVIDERS[scheme][0]}")


def ancestors(location: str) -> Iterator[tuple[Folder, str]]:
    """Each folder above `location`, from the nearest to the root of its disk or bucket, with the path back down."""
    scheme, remote, address = location.partition("://")
    if remote:
        bucket, *parts = address.rstrip("/").split("/")
        root = f"{scheme}://{bucket}/"
    else:
        root, *parts = Path(location).resolve().parts
    for depth in reversed(range(len(parts))):
        yield open_folder(root + "/".join(parts[:depth])), "/".join(parts[depth:])
