"""A 96-bit hash of text, for ids. Stores keep its values for good, so it must never change.

Polars' own hash may differ between releases and processors, and hashlib takes ten times as long a row. This one
takes a text eight bytes at a time, and mixes each word in with the finaliser of SplitMix64 (Steele, Lea and Flood
2014). It spreads ids that people and programs make. It is no defence against ids that are chosen to collide.
"""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from scorewatch.arrays import Array

BLOCK_ROWS = 16_384  # so that the arrays of one step stay in the processor's cache
LONGEST_IN_WORDS = 256  # bytes. Each word costs a pass over its block, so the rare longer text goes to BLAKE2
WORD_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)  # by the bytes that a word holds
FIRST_FACTOR, SECOND_FACTOR = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Hashes:
    """The running hash of each of some rows."""

    def __init__(self, seeds: Array) -> None:
        self._state = seeds.astype(np.uint64) * GOLDEN_RATIO
        self._trail = np.zeros(len(seeds), np.uint64)  # of every state so far, so it tells apart states that met

    def add(self, words: Array, rows: Array | slice = slice(None)) -> None:
        """Mix a 64-bit word into each row, or into some."""
        state = self._state[rows] ^ words
        state ^= state >> 30
        state *= FIRST_FACTOR
        state ^= state >> 27
        state *= SECOND_FACTOR
        state ^= state >> 31
        self._state[rows] = state
        state += self._trail[rows]
        state *= GOLDEN_RATIO
        self._trail[rows] = state

    def result(self) -> tuple[Array, Array]:
        """64 bits for each row, and 32 more that are always odd."""
        return self._state.view(np.int64), (self._trail >> 32).astype(np.uint32).view(np.int32) | 1


def bytes_of(text: Any) -> tuple[Array, Array]:
    """The bytes of an Arrow array of text or binary values, and where each value starts and the last one ends."""
    _, bounds, content = text.buffers()
    width = np.int64 if text.type in (pa.large_string(), pa.large_binary()) else np.int32
    bounds = np.frombuffer(bounds, width, text.offset + len(text) + 1)[text.offset :]
    return np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def hashed(content: Array, bounds: Array) -> tuple[Array, Array]:
    """`Hashes.result` for each of the values that `bytes_of` describes. There must be at least one."""
    blocks = [bounds[start : start + BLOCK_ROWS + 1] for start in range(0, len(bounds) - 1, BLOCK_ROWS)]
    keys, checks = zip(*(_of_block(content[block[0] : block[-1]], block - block[0]) for block in blocks))
    return np.concatenate(keys), np.concatenate(checks)


def _of_block(content: Array, bounds: Array) -> tuple[Array, Array]:
    starts, lengths = bounds[:-1], np.diff(bounds)
    padded = np.concatenate([content, np.zeros(8, np.uint8)])
    word_at: Array = np.ndarray(len(content) + 1, "<u8", padded, strides=(1,))  # the eight bytes from each place on
    hashes, shortest, longest = Hashes(lengths), int(lengths.min()), int(lengths.max())
    if shortest == longest <= LONGEST_IN_WORDS:
        for place in range(0, longest, 8):
            hashes.add(word_at[place::longest][: len(starts)] & WORD_MASKS[min(longest - place, 8)])
        return hashes.result()
    for place in range(0, min(longest, LONGEST_IN_WORDS), 8):
        rows = slice(None) if place < shortest else np.flatnonzero(lengths > place)
        hashes.add(word_at[starts[rows] + place] & WORD_MASKS.take(lengths[rows] - place, mode="clip"), rows)
    if len(long := np.flatnonzero(lengths > LONGEST_IN_WORDS)):
        texts = map(content.__getitem__, map(slice, starts[long], bounds[long + 1]))
        digests = b"".join(hashlib.blake2b(text.data, digest_size=16).digest() for text in texts)
        for words in np.frombuffer(digests, "<u8").reshape(-1, 2).T:
            hashes.add(words, long)
    return hashes.result()
