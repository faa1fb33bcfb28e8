"""A folder on a POSIX file system."""

import contextlib
import fcntl
import logging
import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorewatch.errors import StoreError
from scorewatch.storage.folder import MANIFEST, MARKER, Entry

log = logging.getLogger(__name__)

LOCK_PATIENCE_SECONDS = 60
WHOLE_FILE_BYTES = 500_000  # one read of a small file beats one for its footer and each column
KEPT_GENERATIONS = 3
_flusher = ThreadPoolExecutor(1)
GENERATION_NAME = re.compile(r"\d{8}-[0-9a-f]{12}")


class LocalFolder:
    """A `Folder` on a disk, whose last commit any engine finds under `current`."""

    manifest_path = f"current/{MANIFEST}"

    def __init__(self, root: Path) -> None:
        self._shown = str(root)
        self._root = root.absolute()  # a Dask worker has a working folder of its own
        self._prefix = str(self._root)

    def name(self, path: str = "") -> str:
        return f"{self._shown}/{path}" if path else self._shown

    def _full(self, path: str) -> str:
        return f"{self._prefix}/{path}" if path else self._prefix

    def entries(self, under: str = "", enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
        start = self._root / under
        if start.is_file():
            yield _entry(under, start.stat())
        elif start.exists():
            yield from self._walk(f"{under}/" if under else "", enter, (start.resolve(),))

    def _walk(self, prefix: str, enter: Callable[[str], bool], followed: tuple[Path, ...]) -> Iterator[Entry]:
        try:
            with os.scandir(self._full(prefix)) as listing:
                children = {child.name: child for child in listing}
        except OSError as error:
            yield Entry(prefix, error=error.strerror)
            return
        if prefix and MARKER in children:
            return
        for name, child in sorted(children.items()):
            path = prefix + name
            try:
                if not child.is_dir():
                    # A link such as `latest.parquet` to a file beside it would count its rows twice.
                    if not child.is_symlink() or str(Path(child.path).readlink()) not in children:
                        yield _entry(path, child.stat())
                elif not enter(name):
                    yield Entry(path + "/")
                elif not child.is_symlink():
                    yield from self._walk(path + "/", enter, followed)
                elif (target := Path(child.path).resolve()) not in followed and not _encloses(target, child.path):
                    yield from self._walk(path + "/", enter, (*followed, target))
            except OSError as error:
                yield Entry(path, error=error.strerror)

    def ancestors_hold(self, name: str) -> bool:
        return any(os.access(parent / name, os.F_OK) for parent in self._root.resolve().parents)

    def open(self, path: str, size: int) -> Any:
        if size <= WHOLE_FILE_BYTES:
            descriptor = os.open(self._full(path), os.O_RDONLY)
            try:
                if len(content := os.read(descriptor, size + 1)) == size:
                    return pa.BufferReader(content)
            finally:
                os.close(descriptor)
        return pa.OSFile(os.fsencode(self._full(path)))

    def for_other_clients(self) -> tuple[str, dict[str, str]]:
        return self._root.resolve().as_uri(), {}

    def fetch(self, path: str) -> str:
        return self._full(path)

    def address(self, path: str, connection: Any) -> str:
        return re.sub(r"[*?\[]", r"[\g<0>]", self._full(path))  # DuckDB reads every name as a glob

    def public_files(self, table: str, paths: list[str]) -> list[str]:
        return [self.address(f"current/{table}", None) + "/*.parquet"]

    def write(self, path: str, content: bytes | memoryview) -> None:
        target = self._root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        # `publish` waits until it is on the disk. Starting now lets the disk work while we do.
        _flusher.submit(_sync, [target])

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[bool]:
        # The kernel drops the lock with its process, so a killed job leaves none behind.
        with (self._root / MARKER).open("ab") as marker:
            for attempt in range(LOCK_PATIENCE_SECONDS * 10):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if not attempt:
                    log.warning("Another job is writing to %s. Waiting for it.", self._shown)
                time.sleep(0.1)
            else:
                raise StoreError(f"Another job is still writing to {self._shown}. Run again when it has ended.")
            yield True

    def manifest(self) -> tuple[bytes, str] | None:
        try:
            return (self._root / self.manifest_path).read_bytes(), ""
        except FileNotFoundError:
            return None

    def publish(self, manifest: bytes, token: str | None, generation: int, visible: dict[str, str]) -> str:
        """`current` is a symlink to a folder of hard links, so that every table changes in one rename."""
        generations, current = self._root / "generations", self._root / "current"
        home = generations / f"{generation:08}-{uuid.uuid4().hex[:12]}"
        data, tables = self._root / "data", {name.partition("/")[0] for name in visible}
        for folder in (data, home, *(home / table for table in tables)):
            folder.mkdir(parents=True, exist_ok=True)
        for name, path in visible.items():
            os.link(self._full(path), f"{home}/{name}")
        (home / "next").symlink_to(home.relative_to(self._root))  # while this is here, the folder is uncommitted
        (home / MANIFEST).write_bytes(manifest)
        fresh = list(data.glob(f"*/{generation - 1:08}-*"))
        _sync(
            [
                *fresh,
                *{path.parent for path in fresh},
                data,
                *(home / name for name in (*tables, MANIFEST)),
                home,
                generations,
            ]
        )
        if current.is_dir() and not current.is_symlink():  # a copy of the store that followed the link
            current.rename(generations / f"{max(generation - 1, 0):08}-{uuid.uuid4().hex[:12]}")
        (home / "next").replace(current)
        _sync([self._root])
        ours = sorted(path for path in generations.iterdir() if GENERATION_NAME.fullmatch(path.name) and path != home)
        committed = [path for path in ours if (path / MANIFEST).exists() and not (path / "next").is_symlink()]
        for old in set(ours) - set(committed[1 - KEPT_GENERATIONS :]):
            _remove_generation(old)
        return ""


def _entry(path: str, status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        return Entry(path, error="not a regular file")
    # No program can restore the change time, as it can the modification time.
    return Entry(path, status.st_size, f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}", status.st_mtime)


def _encloses(target: Path, link: str) -> bool:
    return Path(link).parent.resolve().is_relative_to(target)


def _sync(paths: Iterable[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_generation(home: Path) -> None:
    """Remove only what we made: a file that a user saved under `current` stays."""
    for path in [home / MANIFEST, home / "next", *home.glob("*/*.parquet")]:
        if path.suffix != ".parquet" or GENERATION_NAME.fullmatch(path.stem):
            path.unlink(missing_ok=True)
    for folder in [*home.iterdir(), home]:
        with contextlib.suppress(OSError):
            folder.rmdir()
