"""The kernel against its plain reference, however the rows have to be cut."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kernel import reference
from scorewatch.budget import Budget
from scorewatch.config.settings import Settings
from scorewatch.kernel import group_sums
from scorewatch.kernel.order import Ranked
from scorewatch.kernel.steps import Steps
from scorewatch.kernel.sweep import Sweep
from scorewatch.rows import INVALID, UNLABELLED, Groups, score_column
from scorewatch.spool import Scratch

ROWS, UNITS, SHOPS = 6000, 2, 40
GROUPS = Groups(
    {"unit": UNITS, "by:shop": UNITS * SHOPS},
    pl.DataFrame({"unit": [*range(UNITS), *np.arange(UNITS).repeat(SHOPS)]}),
)
# Whole, in ranges picked out of rows in memory, and in ranges of sorted runs on disk.
BUDGETS = {"whole": Budget(1, 10**9), "filtered": Budget(8, 5 * 10**6), "spilled": Budget(1, 0)}
SCORES = {
    "distinct": lambda rng: rng.random(ROWS),
    "rounded": lambda rng: rng.random(ROWS).round(1),
    "stuck": lambda rng: np.where(rng.random(ROWS) < 0.9, 0.7, rng.random(ROWS)),
}
cases = pytest.mark.parametrize(
    ("scores", "weighted", "budget"), [(s, w, b) for s in SCORES for w in (False, True) for b in BUDGETS]
)


def sample(scores, weighted, columns=("score",), classes=2):
    rng = np.random.default_rng(0)
    unit = rng.integers(0, UNITS, ROWS, np.uint8)
    labels = [*range(classes), UNLABELLED, INVALID]
    rows = {
        "unit": unit,
        "by:shop": (unit * SHOPS + rng.geometric(0.2, ROWS).clip(max=SHOPS) - 1).astype(np.uint8),
        "label": rng.choice(labels, ROWS, p=[*[0.9 / classes] * classes, 0.07, 0.03]).astype(np.int8),
        "score_bits": np.full(ROWS, 64, np.uint8),
        **{name: SCORES[scores](rng) for name in columns},
    }
    return pl.DataFrame(rows | ({"weight": rng.lognormal(0, 1, ROWS)} if weighted else {}))


def sums_of(rows, budget="whole", versus=None, **settings):
    limits, before = BUDGETS[budget], pl.DataFrame(rows.to_dict(as_series=False), rows.schema)
    sums = group_sums(
        rows.iter_slices(700), GROUPS, Settings(**settings), limits, Scratch(limits.spool_bytes), True, versus
    )
    assert_frame_equal(rows, before, check_exact=True)
    return sums


def agree(got, expected, *keys):
    """Where the reference has a row. The kernel also lists groups that have none."""
    keys = ["group", *keys]
    got, expected = (frame.select(expected.columns).cast(pl.Float64).sort(keys) for frame in (got, expected))
    got = got.join(expected, on=keys, how="semi", maintain_order="left")
    assert expected.height
    assert_frame_equal(got, expected, rel_tol=1e-10, abs_tol=1e-9)


@cases
def test_two_classes(scores, weighted, budget):
    rows = sample(scores, weighted)
    sums, every = sums_of(rows, budget, threshold=0.3, thresholds=(0.7, 0.25)), reference.long(rows, GROUPS)
    labelled = every.filter(pl.col("label") >= 0)
    for expected in (reference.left_out(every), reference.means(labelled, 0.3), reference.ranking(labelled)):
        agree(sums["groups"], expected)
    for threshold in (0.25, 0.7):
        agree(
            sums["thresholds"].filter(threshold=threshold), labelled.group_by("group").agg(**reference.cells(threshold))
        )
    turned = labelled.with_columns(score=-pl.col("score"), label=1 - pl.col("label"))
    agree(sums["classes"].filter(position=0), reference.ranking(turned).select("group", "precision_sum"))
    added = pl.sum("positives", "negatives", "unlabelled", "score_sum")
    fixed = sums["bins"].group_by("group", "bin").agg(added, pl.min("lowest"), pl.max("highest"))
    agree(fixed, reference.bins(every), "bin")
    assert fixed.height == reference.bins(every).height


@cases
def test_several_classes(scores, weighted, budget):
    rows = sample(scores, weighted, map(score_column, range(3)), classes=3)
    sums = sums_of(rows, budget, classes={"a": "pa", "b": "pb", "c": "pc"})
    labelled = reference.long(rows, GROUPS).filter(pl.col("label") >= 0)
    agree(sums["confusion"], reference.confusion(labelled, 3), "actual", "predicted")
    agree(sums["classes"], pl.concat(reference.against_the_rest(labelled, n) for n in range(3)), "position")


@cases
def test_paired_placements(scores, weighted, budget):
    rows = sample(scores, weighted, ["score", "other:score"]).filter(pl.col("label") >= 0)
    sums = sums_of(rows.with_columns(pl.col("score_bits").alias("other:score_bits")), budget, versus=Settings())
    both_classes = reference.long(rows, GROUPS).filter(pl.col("label").n_unique().over("group") == 2)
    got = sums["roc_auc"].with_columns(label=pl.int_range(pl.len()) % 2)
    agree(got, reference.paired_placements(both_classes), "label")


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("budget", ["filtered", "spilled"])
def test_every_sum_is_the_same_in_pieces(scores, budget):
    """This covers a new sum with no edit here. It fails if the sum is declared with the wrong merge."""
    rows = sample(scores, weighted=True)
    whole, in_pieces = sums_of(rows), sums_of(rows, budget)
    for name in whole:
        assert_frame_equal(in_pieces[name], whole[name], rel_tol=1e-10, abs_tol=1e-9)


@pytest.mark.parametrize(("budget", "least", "most"), [("whole", 1, 1), ("filtered", 2, 8), ("spilled", 5, 100)])
def test_the_budgets_cut_the_rows_as_their_names_say(monkeypatch, budget, least, most):
    swept, all_sums = [], Sweep.all_sums
    monkeypatch.setattr(Sweep, "all_sums", lambda sweep: swept.append(1) or all_sums(sweep))
    sums_of(sample("distinct", weighted=False), budget)
    assert least <= len(swept) / len(GROUPS.sizes) <= most


def test_a_sum_that_does_not_say_how_it_merges_is_refused_even_in_one_piece(monkeypatch):
    all_sums = Sweep.all_sums
    monkeypatch.setattr(Sweep, "all_sums", lambda sweep: all_sums(sweep) | {"at_k": sweep.totals[:, 1]})
    with pytest.raises(ValueError, match=r"Declare how the pieces of \['at_k'\] merge"):
        sums_of(sample("distinct", weighted=False))


def test_the_worked_example_of_steps():
    rows = {
        "score": np.array([0.9, 0.8, 0.7, 0.6, 0.6, 0.6, 0.4]),
        "positive": np.array([0, 1, 0, 1, 1, 0, 0], bool),
        "unit": np.zeros(7, np.uint8),
    }
    steps = Steps.of(Ranked.of(rows, "unit"))
    assert (steps.bounds.tolist(), steps.shared.tolist()) == ([0, 1, 3, 7], [0, 2])
    assert steps.shared_bounds.T.tolist() == [[0, 0, 1, 1], [3, 5, 6, 7]]
