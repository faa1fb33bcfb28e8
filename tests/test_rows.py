import contextlib
import os

import numpy as np

from scorewatch.rows import Scratch, Spool


def test_spilled_rows_survive_the_reuse_of_their_neighbours_room():
    rng = np.random.default_rng(0)
    with contextlib.closing(Scratch(0)) as scratch:
        spools, expected, written = [Spool(scratch), Spool(scratch)], [[], []], 0
        for _ in range(2000):
            which = rng.integers(2)
            if len(expected[which]) > rng.integers(8):
                np.testing.assert_equal(next(spools[which].drain()), expected[which].pop(0))
                continue
            size = rng.integers(1, 100)
            rows = {"score": rng.random(size), "label": rng.integers(0, 2, size, np.int8)}
            spools[which].add(rows)
            expected[which].append(rows)
            written += 9 * size
        assert os.fstat(scratch._file.fileno()).st_size < written / 10
