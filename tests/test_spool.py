import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scorewatch import spool
from scorewatch.spool import Scratch, Spool


@pytest.fixture
def files(monkeypatch):
    """Every temporary file that has been opened."""
    opened, original = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: opened.append(original()) or opened[-1])
    return opened


def rows(rng, size):
    return pl.DataFrame({"score": rng.random(size), "label": rng.integers(0, 2, size, np.int8)})


@pytest.mark.parametrize("allowance", [0, 2000])
def test_rows_come_back_in_order_and_their_disk_space_is_freed(monkeypatch, files, allowance):
    monkeypatch.setattr(spool, "SPILL_FILE_BYTES", 3000)
    rng, scratch = np.random.default_rng(0), Scratch(allowance)
    spools, expected = [Spool(scratch), Spool(scratch)], [[], []]
    for _ in range(500):
        which = rng.integers(2)
        if len(expected[which]) > rng.integers(8):
            assert_frame_equal(next(spools[which].frames()), expected[which][0])
            assert_frame_equal(next(spools[which].drain()), expected[which].pop(0))
        else:
            expected[which].append(rows(rng, rng.integers(1, 100)))
            spools[which].add(expected[which][-1])
    assert len(files) > 10
    assert sum(not file.closed for file in files) <= 4
    del spools, scratch
    assert all(file.closed for file in files)


def test_drained_rows_make_room_for_what_is_made_from_them(files):
    rng, scratch = np.random.default_rng(0), Scratch(3 * 9 * 100)
    first = Spool(scratch, (rows(rng, 100) for _ in range(3)))
    second = Spool(scratch, first.drain())
    assert (first.size, second.size, files) == (0, 300, [])
    second.add(rows(rng, 1))
    assert len(files) == 1
