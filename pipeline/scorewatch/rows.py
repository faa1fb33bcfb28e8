"""Prediction rows as plain arrays, and a spool that moves them to disk when memory runs short."""

import bisect
import os
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import IO, Any, Protocol, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = dict[str, Array]

# Values of the `label` column beside the class numbers 0, 1, ...
UNLABELLED, INVALID = -1, -2
GAPS_TRIED = 50


class _Column(Protocol):
    def take(self, index: Array, /) -> Any: ...


AnyColumn = TypeVar("AnyColumn", bound=_Column)  # an array, or a sheet's coded text


def length(rows: Mapping[str, Sized]) -> int:
    return len(next(iter(rows.values()), ()))


def take(rows: dict[str, AnyColumn], index: Array) -> dict[str, AnyColumn]:
    return {name: column.take(index) for name, column in rows.items()}


def keep(rows: dict[str, AnyColumn], mask: Array) -> dict[str, AnyColumn]:
    return rows if mask.all() else take(rows, np.flatnonzero(mask))


def run_bounds(*columns: Array) -> Array:
    """Where each run of equal rows starts, and last the number of rows."""
    opens = np.ones(len(columns[0]) + 1, bool)
    opens[1:-1] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        opens[1:-1] |= column[1:] != column[:-1]
    return np.flatnonzero(opens)


def concat(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class _OnDisk(Struct, frozen=True):
    file: IO[bytes]
    offset: int
    dtype: np.dtype[Any]
    size: int

    def __getitem__(self, span: slice) -> Array:
        start, stop, _ = span.indices(self.size)
        width = self.dtype.itemsize
        return np.frombuffer(
            os.pread(self.file.fileno(), (stop - start) * width, self.offset + start * width), self.dtype
        )


class Chunk(Struct, frozen=True):
    """Spooled rows, in memory or on disk."""

    columns: dict[str, Array | _OnDisk]
    size: int

    def load(self, names: Iterable[str] | None = None, start: int = 0, stop: int | None = None) -> Rows:
        return {name: self.columns[name][start:stop] for name in names or self.columns}

    @property
    def resident_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values() if isinstance(column, np.ndarray))


class Scratch:
    """One task's allowance of memory for spooled rows, and a nameless file for the rest."""

    def __init__(self, allowance: int) -> None:
        self._free = allowance
        self._file: IO[bytes] | None = None
        self._gaps: list[tuple[int, int]] = []  # where released rows lay, in order: sorted rows take their place
        self._lock = threading.Lock()

    def hold(self, rows: Rows) -> Chunk:
        chunk = Chunk(dict(rows), length(rows))
        with self._lock:
            if chunk.resident_bytes <= self._free:
                self._free -= chunk.resident_bytes
                return chunk
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for name, column in rows.items():
                chunk.columns[name] = _OnDisk(file, self._seek_room(file, column.nbytes), column.dtype, len(column))
                file.write(np.ascontiguousarray(column).data)
            file.flush()
        return chunk

    def _seek_room(self, file: IO[bytes], size: int) -> int:
        for place, (start, stop) in enumerate(self._gaps[:GAPS_TRIED]):
            if start + size <= stop:
                self._gaps[place : place + 1] = [(start + size, stop)] * (start + size < stop)
                return file.seek(start)
        return file.seek(0, os.SEEK_END)

    def release(self, chunk: Chunk) -> None:
        with self._lock:
            self._free += chunk.resident_bytes
            for column in chunk.columns.values():
                if isinstance(column, _OnDisk):
                    self._add_gap(column.offset, column.offset + column.size * column.dtype.itemsize)

    def _add_gap(self, start: int, stop: int) -> None:
        first = last = bisect.bisect(self._gaps, (start, stop))
        if first and self._gaps[first - 1][1] == start:
            first, start = first - 1, self._gaps[first - 1][0]
        if last < len(self._gaps) and self._gaps[last][0] == stop:
            last, stop = last + 1, self._gaps[last][1]
        self._gaps[first:last] = [(start, stop)]

    def close(self) -> None:
        if self._file:
            self._file.close()


class Spool:
    """A sequence of chunks."""

    def __init__(self, scratch: Scratch, parts: Iterable[Rows] = ()) -> None:
        self.scratch = scratch
        self.chunks: deque[Chunk] = deque()
        for rows in parts:
            self.add(rows)

    def add(self, rows: Rows) -> None:
        if length(rows):
            self.chunks.append(self.scratch.hold(rows))

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)

    def drain(self) -> Iterator[Rows]:
        """Yield each chunk for the last time, so that its memory or disk can hold what is made from it."""
        while self.chunks:
            chunk = self.chunks.popleft()
            rows = chunk.load()
            self.scratch.release(chunk)
            yield rows

    def clear(self) -> None:
        while self.chunks:
            self.scratch.release(self.chunks.pop())
