"""Folders of files, local or on S3, behind one interface."""

from collections.abc import Iterator
from pathlib import Path

from scorewatch.errors import StoreError, UsageError, missing_extra
from scorewatch.storage.folder import Folder
from scorewatch.storage.local import LocalFolder


class UnconfirmedCommit(StoreError):
    """A commit was sent, and nothing tells whether it arrived."""


def open_folder(location: str) -> Folder:
    """The folder at a local path or an s3:// address. It need not exist."""
    scheme, remote, _ = location.partition("://")
    if not remote:
        return LocalFolder(Path(location))
    if scheme not in ("s3", "s3a"):
        raise UsageError(f"Cannot open a {scheme}:// address. Give a local path or s3://bucket/prefix.")
    try:
        from scorewatch.storage.s3 import S3Folder
    except ImportError as error:
        raise missing_extra("s3") from error
    return S3Folder(location)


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
