import hashlib
import uuid

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from scorewatch.inputs.ids import NO_ID, combined, keys_of

ONE = uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")
WORD = 2**64 - 1


def keys(values, kind=None):
    return keys_of(pa.chunked_array([pa.array(values, kind)])).rows()


def plain_hash(text):
    """The stored form, one id at a time in Python's integers. If this must change, old stores lose their labels."""
    content = text.encode()
    words = [content[place : place + 8] for place in range(0, min(len(content), 256), 8)]
    if len(content) > 256:
        digest = hashlib.blake2b(content, digest_size=16).digest()
        words += [digest[:8], digest[8:]]
    state, trail = len(content) * 0x9E3779B97F4A7C15 & WORD, 0
    for word in words:
        state ^= int.from_bytes(word, "little")
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & WORD
        state = (state ^ state >> 27) * 0x94D049BB133111EB & WORD
        state ^= state >> 31
        trail = (trail + state) * 0x9E3779B97F4A7C15 & WORD
    return int(np.uint64(state).view(np.int64)), int(np.uint32(trail >> 32 | 1).view(np.int32))


def test_a_key_depends_on_its_text_alone_and_never_changes():
    texts = [("é-order-" * 80)[:size] for size in (*range(1, 42), 226, 227, 228, 600)]
    expected = list(map(plain_hash, texts))
    assert keys(texts) == keys(texts, pa.large_string()) == keys(texts, pa.string_view()) == expected
    assert [keys([text, text])[1] for text in texts] == expected
    assert keys_of(pa.chunked_array([pa.array(texts)[:3], pa.array(texts)[3:]])).rows() == expected
    assert keys_of(pa.chunked_array([pa.array(texts).dictionary_encode()])).rows() == expected


def test_the_key_of_several_columns_never_changes():
    assert combined([keys_of(pa.array([7])), keys_of(pa.array(["a"]))]).rows() == [(7204070590911070139, -320755871)]


def test_a_uuid_has_one_key_however_it_is_written():
    spellings = [
        keys([str(ONE).upper(), None, "Other"]),
        keys([str(ONE).title(), None, "Other"]),
        keys([ONE.bytes, None, b"Other"]),
        *(keys([ONE.bytes, None], kind) for kind in (pa.binary(16), pa.uuid())),
    ]
    expected = [plain_hash(str(ONE)), (0, NO_ID), plain_hash("Other")]
    assert spellings == [expected[: len(found)] for found in spellings]


def test_other_text_keeps_its_case_and_its_zeros():
    texts = ["a", "A", "7", "07", "+7", "7 ", "a\0", "x" + str(ONE)[1:], "x" + str(ONE)[1:].upper(), str(2**63)]
    assert len(set(keys(texts))) == len(texts)
    assert keys(["7", "-3", "", None]) == keys([7, -3, None, None]) == [(7, 0), (-3, 0), (0, NO_ID), (0, NO_ID)]
    assert keys([2**63, 7], pa.uint64()) == keys([str(2**63), "7"])
    assert keys([b"sixteen-letters!"]) == keys(["sixteen-letters!"])


@pytest.mark.parametrize("pattern", ["u{}", "{}-a-long-and-constant-ending", "https://example.com/orders/{}"])
def test_similar_ids_spread_as_random_ones_do(pattern):
    found = keys_of(pl.select(pl.format(pattern, pl.int_range(200_000))).to_series().to_arrow())
    assert found["key"].n_unique() == found.height
    assert found["check"].n_unique() > found.height - 30  # 9 are expected to repeat among 31 bits


def test_ids_of_several_columns_keep_their_parts_apart():
    first, second = ["1", "11", "1", "a", None, "1"], ["11", "1", "1", "", "1", "11"]
    found = combined([keys_of(pa.array(first)), keys_of(pa.array(second))]).rows()
    assert len(set(found[:3])) == 3
    assert found[3:] == [(0, NO_ID), (0, NO_ID), found[0]]
    assert combined([keys_of(pa.array([1])), keys_of(pa.array([11.0]))]).rows() == found[:1]
