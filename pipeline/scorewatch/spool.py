"""Rows that wait for a later pass: in memory up to an allowance, and beyond it in temporary files.

Spilled columns are written as their bare bytes, so that any span of rows is one read for each column. The sort
takes thousands of such spans, and opening one as Arrow IPC costs 100 microseconds more each time.
"""

import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array

# Disk space comes back a whole file at a time. At this size, the usual limit of 1,024 open files allows 256 GB.
SPILL_FILE_BYTES = 256_000_000


class _SpillFile:
    """It has no name, so nothing is left behind however the process ends. It closes when no chunk refers to it."""

    def __init__(self) -> None:
        self.handle = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.handle.close)


class _SpilledColumn(Struct, frozen=True):
    file: _SpillFile
    offset: int
    dtype: np.dtype[Any]
    size: int

    def __getitem__(self, span: slice) -> Array:
        start, stop, _ = span.indices(self.size)
        width = self.dtype.itemsize
        read = os.pread(self.file.handle.fileno(), (stop - start) * width, self.offset + start * width)
        return np.frombuffer(read, self.dtype)


class Chunk(Struct, frozen=True, weakref=True):
    """Some rows, in memory or on disk. Dropping the chunk frees their room."""

    columns: dict[str, Array | _SpilledColumn]
    size: int

    def load(self, names: Iterable[str] | None = None, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        return {name: self.columns[name][start:stop] for name in names or self.columns}


class Scratch:
    """One task's allowance of memory for waiting rows, shared by its threads."""

    def __init__(self, allowance: int) -> None:
        self._free = allowance
        self._file: _SpillFile | None = None
        self._lock = threading.RLock()  # the garbage collector may free a chunk while the lock is held

    def hold(self, columns: Mapping[str, Array]) -> Chunk:
        """Keep columns of equal length: in memory if they fit, and otherwise on disk."""
        rows, size = len(next(iter(columns.values()))), sum(column.nbytes for column in columns.values())
        with self._lock:
            if size > self._free:
                return Chunk({name: self._spill(column) for name, column in columns.items()}, rows)
            self._free -= size
        chunk = Chunk(dict(columns), rows)
        weakref.finalize(chunk, self._give_back, size)
        return chunk

    def _give_back(self, size: int) -> None:
        with self._lock:
            self._free += size

    def _spill(self, column: Array) -> _SpilledColumn:
        if self._file is None or self._file.handle.tell() >= SPILL_FILE_BYTES:
            self._file = _SpillFile()
        spilled = _SpilledColumn(self._file, self._file.handle.tell(), column.dtype, len(column))
        self._file.handle.write(np.ascontiguousarray(column).data)
        self._file.handle.flush()
        return spilled


class Spool:
    """A sequence of frames of checked rows, of any total size."""

    def __init__(self, scratch: Scratch, frames: Iterable[pl.DataFrame] = ()) -> None:
        self.scratch = scratch
        self._chunks: deque[Chunk] = deque()
        for frame in frames:
            self.add(frame)

    def add(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._chunks.append(self.scratch.hold({column.name: column.to_numpy() for column in frame}))

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self._chunks)

    def pad(self, fillers: Mapping[str, np.generic]) -> None:
        """Give each of these columns to the frames that lack it, if any frame has it. That takes no memory."""
        held = {name for chunk in self._chunks for name in chunk.columns}
        order = list(max((chunk.columns for chunk in self._chunks), key=len, default=()))
        for chunk in self._chunks:
            lacking = (held - chunk.columns.keys()) & fillers.keys()
            chunk.columns.update({name: np.broadcast_to(fillers[name], chunk.size) for name in lacking})
            for name in order if lacking else ():  # frames are joined end to end, so their columns keep one order
                if name in chunk.columns:
                    chunk.columns[name] = chunk.columns.pop(name)

    def frames(self, columns: Iterable[str] | None = None) -> Iterator[pl.DataFrame]:
        """Each frame, or some of its columns. The spool keeps them."""
        return (pl.DataFrame(chunk.load(columns)) for chunk in self._chunks)

    def drain(self) -> Iterator[pl.DataFrame]:
        """Each frame for the last time, so that its room can hold what is made from it."""
        while self._chunks:
            yield pl.DataFrame(self._chunks.popleft().load())
