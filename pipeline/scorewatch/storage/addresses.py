"""Files that a table's log names, by a path within the table or by a whole address."""

import re
from typing import Any, NamedTuple

from scorewatch.errors import UsageError
from scorewatch.storage import open_folder
from scorewatch.storage.folder import Folder


def is_absolute(path: str) -> bool:
    """Whether a path in a table's log is whole, and not relative to the table."""
    return bool(re.match(r"/|[a-z][a-z0-9]*:/", path))


def plain(address: str) -> str:
    """One spelling for the addresses that Hadoop and Python give the same file."""
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:/+", "/", address))


class Addresses(NamedTuple):
    """The `Files` of a table."""

    root: Folder
    written_at: str = ""  # Whole addresses below this are now below the root, as the table may have been moved.

    def open(self, path: str, size: int) -> Any:
        if self.written_at:
            path = plain(path).removeprefix(plain(self.written_at).rstrip("/") + "/")
        if not is_absolute(path):
            return self.root.open(path, size)
        try:
            return open_folder(plain(path)).open("", size)
        except UsageError as error:
            raise OSError(str(error)) from error
