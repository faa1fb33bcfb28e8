"""What CSV and JSON Lines share: they are unpacked as they are read, a block of whole rows at a time."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from scorewatch.errors import InputError
from scorewatch.inputs.sources import FileSource

COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd"}  # by the end of the file's name
# It is fixed, so that what is judged from a file's first block does not depend on `memory_limit`.
BLOCK_BYTES = 8_000_000
LONGEST_ROW_BYTES = 64_000_000


class TextSource(FileSource, kw_only=True):
    """A file with a row on each line."""

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        if self.error:
            raise InputError(self.error)
        compression = COMPRESSIONS.get(self.name.rpartition(".")[2].lower())
        try:
            with self.folder.open(self.real_path, self.size) as file:
                # Unpacking reads in small steps, each of which would be a request to an object store.
                yield pa.input_stream(file, compression, BLOCK_BYTES) if compression else file
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"{self.name}: cannot be read ({error}). Write it again, or remove it.") from error

    def _blocks(self, start: int = 0, line_end: bytes = b"\n", quote: bytes | None = None) -> Iterator[bytes]:
        """The content from byte `start` on. No block ends within a line, or between a pair of quotes."""
        with self._opened() as stream:
            stream.read(start)
            rest = b""
            while more := stream.read(BLOCK_BYTES):
                content = rest + more
                end = _end_of_last_row(content, line_end, quote)
                if end:
                    yield content[:end]
                rest = content[end:]
                if len(rest) > LONGEST_ROW_BYTES:
                    raise InputError(
                        f"{self.name}: has a row of over {LONGEST_ROW_BYTES // 10**6} MB. "
                        "Write one row on each line, and close every quote."
                    )
            if rest:
                yield rest


def _end_of_last_row(content: bytes, line_end: bytes, quote: bytes | None) -> int:
    end = content.rfind(line_end) + 1
    quotes = content.count(quote, 0, end) if quote else 0
    while quote and quotes % 2:  # That line ends within a quoted cell, so try the one before the last quote.
        earlier = content.rfind(line_end, 0, content.rfind(quote, 0, end)) + 1
        quotes -= content.count(quote, earlier, end)
        end = earlier
    return end
