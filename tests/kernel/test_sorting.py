import numpy as np
import pytest

from scorewatch.kernel.order import Ranked
from scorewatch.kernel.sorting import by_score

ROWS = 3000
SCORES = {
    "float64": lambda rng: rng.random(ROWS),
    "float32": lambda rng: rng.random(ROWS).astype(np.float32).astype(float),
    "float16": lambda rng: rng.random(ROWS).astype(np.float16).astype(float),
    "rounded": lambda rng: rng.random(ROWS).round(2),
    "neighbours": lambda rng: 0.5 + rng.integers(0, 40, ROWS) * 2.0**-53,
    "ends": lambda rng: rng.choice([-0.0, 0.0, 5e-324, 1e-300, 1 - 2.0**-53, 1], ROWS),
    "zeros": lambda rng: rng.choice([-0.0, 0.0], ROWS),
    "constant": lambda rng: np.full(ROWS, 0.3),
    "points": lambda rng: rng.integers(0, 1000, ROWS).astype(float),
    "huge": lambda rng: rng.choice([0, 1, 1e308, 1.7e308], ROWS),
    "margins": lambda rng: rng.choice([-np.inf, -2, -5e-324, -0.0, 0.0, 3, np.inf], ROWS),
}


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("groups", [[], [1], [128], [12, 3], [5000], [2**16, 2**16], [2**32, 2**31]])
@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_rows_stay_whole_and_fall_with_positives_first(scores, groups, rate):
    rng = np.random.default_rng(0)
    rows = {"score": SCORES[scores](rng), "positive": rng.random(ROWS) < rate}
    rows |= {f"by:{n}": rng.integers(0, count, ROWS, np.min_scalar_type(count - 1)) for n, count in enumerate(groups)}
    before = sorted(zip(*(column.tolist() for column in rows.values())))
    ranked = by_score(rows)
    assert {name: column.dtype for name, column in ranked.items()} == {name: rows[name].dtype for name in rows}
    after = list(zip(*(ranked[name].tolist() for name in rows)))
    assert [row[:2] for row in after] == [row[:2] for row in reversed(before)]
    assert sorted(after) == before


@pytest.mark.parametrize(
    ("rows", "highest"), [(9, 4), (9, 255), (9, 256), (65_536, 65_535), (65_537, 65_535), (99, 2**17)]
)
def test_regrouping_is_stable_on_each_side_of_a_key_width(rows, highest):
    ids = np.append(np.random.default_rng(rows).integers(0, highest, rows - 1), highest)
    ranked = Ranked.of({"by": ids.astype(np.min_scalar_type(highest))}, "by")
    groups, sizes = np.unique(ids, return_counts=True)
    assert ranked.order.tolist() == sorted(range(rows), key=ids.__getitem__)
    assert (ranked.groups.tolist(), np.diff(ranked.starts).tolist()) == (groups.tolist(), sizes.tolist())
