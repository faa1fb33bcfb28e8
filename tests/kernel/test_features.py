"""Feature counts against a plain version of their definition, however the rows have to be cut."""

import struct

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scorewatch.budget import Budget
from scorewatch.categories import HASHED, NULL_CODE, RARE_CODE
from scorewatch.kernel import FeatureCounts, crossings
from scorewatch.rows import INVALID, Groups
from scorewatch.spool import Scratch

ROWS, UNITS, SHOPS = 6000, 2, 6
GROUPS = Groups(
    {"unit": UNITS, "by:shop": UNITS * SHOPS},
    pl.DataFrame({"unit": [*range(UNITS), *np.arange(UNITS).repeat(SHOPS)]}),
)
BUDGETS = {"whole": Budget(1, 10**9), "crossed": Budget(2, 10**9), "spilled": Budget(1, 0)}
NUMBERS = {
    "both signs": lambda rng: rng.normal(0, 1, ROWS),
    "single": lambda rng: rng.lognormal(0, 2, ROWS).astype(np.float32),
    "narrow": lambda rng: -1e9 + rng.normal(0, 1e-3, ROWS),
    "mostly zero": lambda rng: rng.exponential(1, ROWS) * rng.choice([0.0, -0.0, 1, np.nan], ROWS),
    "codes": lambda rng: rng.zipf(1.5, ROWS) % 90 * 7.0,
    "extreme": lambda rng: rng.choice([-1, 1], ROWS) * 10.0 ** rng.integers(-320, 300, ROWS),
    "null": lambda rng: np.full(ROWS, np.nan),
}


@pytest.fixture(params=BUDGETS)
def budget(request, monkeypatch):
    monkeypatch.setattr(crossings, "ROWS_PER_CELL", 1 if request.param == "crossed" else ROWS)
    return BUDGETS[request.param]


def sample(weighted, **features):
    rng = np.random.default_rng(0)
    unit = rng.integers(0, UNITS, ROWS, np.uint8)
    rows = {
        "unit": unit,
        "by:shop": (unit * SHOPS + rng.geometric(0.7, ROWS).clip(max=SHOPS) - 1).astype(np.uint8),
        "label": rng.choice([0, -1, INVALID], ROWS, p=[0.8, 0.1, 0.1]),
        **{name: make(rng) for name, make in features.items()},
    }
    return pl.DataFrame(rows | ({"weight": rng.integers(0, 4, ROWS) / 10} if weighted else {}))


def counted(rows, budget):
    counts = FeatureCounts(GROUPS, budget, Scratch(budget.spool_bytes))
    for part in rows.iter_slices(1100):
        counts.add({column.name: column.to_numpy() for column in part})
    return dict(counts.frames())


def in_groups(rows):
    valid = rows.filter(pl.col("label") != INVALID)
    valid = valid if "weight" in rows.columns else valid.with_columns(weight=1.0)
    return pl.concat(
        valid.with_columns(group=pl.col(name).cast(pl.Int64) + offset) for name, offset in GROUPS.offsets.items()
    )


def plain_bins(values, weights, is_whole, slice_share):
    """The rows of each bin, found by looking at one bit after another."""
    distinct = set(values)
    apart = len(distinct) <= (300 if is_whole else 64) and all(value % 1 == 0 for value in distinct)
    patterns = np.array([struct.unpack("Q", struct.pack("d", value + 0.0))[0] for value in values], np.uint64)
    total = weights.sum()

    def halved(rows):
        own = values[rows]
        bit = int(np.bitwise_or.reduce(patterns[rows] ^ patterns[rows[0]])).bit_length()
        beyond = min(weights[values < own.min()].sum(), weights[values > own.max()].sum())
        allowed = total / 128 if is_whole else max(total / 128, min(total * slice_share, beyond))
        if not bit or not (apart or bit > 56 or weights[rows].sum() > allowed * (1 + 1e-9)):
            return [rows]
        is_set = (patterns[rows] >> np.uint64(bit - 1)) % 2 == 1
        return halved(rows[is_set]) + halved(rows[~is_set])

    return sorted(halved(np.arange(len(values))), key=lambda rows: values[rows[0]]) if len(values) else []


@pytest.mark.parametrize("weighted", [False, True])
def test_numbers(weighted, budget):
    rows = sample(weighted, **{f"number:{name}": make for name, make in NUMBERS.items()})
    found, grouped = counted(rows, budget), in_groups(rows)
    for (group,), own in grouped.group_by("group"):
        for name in found:
            got, filled = found[name].filter(group=group), own.filter(pl.col(name).is_not_nan())
            assert got.filter(pl.col("mean").is_nan())["n"].sum() == own.height - filled.height
            values, weights = filled[name].cast(pl.Float64).to_numpy(), filled["weight"].to_numpy()
            unit = grouped.filter(pl.col(name).is_not_nan(), group=own["unit"][0])
            uneven = (unit.group_by(name).agg(pl.sum("weight"))["weight"] > unit["weight"].sum() / 128).any()
            expected = plain_bins(values, weights, group < UNITS, 1 / 40 if uneven else 1 / 10)
            bins = got.filter(pl.col("mean").is_not_nan())
            assert bins["n"].to_list() == list(map(len, expected)), name
            np.testing.assert_allclose(bins["weight"], [weights[rows].sum() for rows in expected], rtol=1e-12)
            np.testing.assert_allclose(bins["mean"], [values[rows].mean() for rows in expected], rtol=1e-7)
            for low, high, rows in zip(bins["value_low"], bins["value_high"], expected):
                least, greatest = values[rows].min(), values[rows].max()
                if least == greatest:
                    assert low == least == high
                else:
                    assert low <= least < greatest < high if least >= 0 else low < least < greatest <= high


def test_the_bins_of_any_two_groups_nest():
    bins = counted(sample(False, **{"number:x": NUMBERS["both signs"]}), BUDGETS["whole"])["number:x"]
    low, high = (bins[name].to_numpy() for name in ("value_low", "value_high"))
    assert not ((low[:, None] < low) & (low < high[:, None]) & (high[:, None] < high)).any()


def test_infinite_values_are_counted_apart_as_large_ones():
    rows = sample(False, **{"number:x": lambda rng: rng.choice([-np.inf, 1.5, np.inf], ROWS)})
    means = counted(rows, BUDGETS["whole"])["number:x"].filter(group=0)["mean"]
    assert means.to_list() == pytest.approx([-1.7e38, 1.5, 1.7e38], rel=0.01)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("hashed", [False, True])
def test_categories(weighted, hashed, budget):
    def codes(rng):
        code = np.where(rng.random(ROWS) < 0.001, NULL_CODE, rng.zipf(1.3, ROWS) % 3000 + 2).astype(np.uint64)
        return np.where(code > 4, code * np.uint64(7919) | HASHED, code) if hashed else code.astype(np.uint16)

    rows = sample(weighted, **{"category:kind": codes})
    code = pl.col("category:kind").cast(pl.UInt64)
    on_its_date = (pl.col("group") < UNITS).sum().over("unit", code)
    code = pl.when((on_its_date >= 10) | (code == NULL_CODE)).then(code).otherwise(RARE_CODE)
    expected = in_groups(rows).with_columns(code=code).group_by("group", "code").agg(pl.sum("weight"), n=pl.len())
    got = counted(rows, budget)["category:kind"]
    assert_frame_equal(got, expected, check_dtypes=False, check_row_order=False, check_column_order=False)
