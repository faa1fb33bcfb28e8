"""Folders of files, local or on S3, behind one interface."""

from pathlib import Path

from scorewatch.errors import UsageError, missing_extra
from scorewatch.storage.folder import Folder
from scorewatch.storage.local import LocalFolder


def open_folder(location: str) -> Folder:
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
