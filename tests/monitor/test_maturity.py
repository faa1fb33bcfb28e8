"""Which dates are still waiting for labels, when no `delay_days` says."""

import polars as pl

import scorewatch
from support import day, predictions, put

CONFIG = {"input": "predictions", "gates": [{"metric": "roc_auc", "min": 0.5}]}


def waiting_and_judged(shares):
    """Each date has that share of its labels. Returns the dates that wait, and the verdict of the gate."""
    days = [
        predictions(1000, date).with_columns(
            date=day(date), label=pl.when(pl.int_range(1000) < 1000 * share).then("label")
        )
        for date, share in enumerate(shares)
    ]
    put(pl.concat(days), folder="model=m")
    scorewatch.run(CONFIG)
    waiting = scorewatch.status(CONFIG).filter(status="waiting for labels")["date"]
    return [(date - day(0)).days for date in waiting], scorewatch.check(CONFIG).row(0, named=True)


def test_a_date_whose_labels_never_come_stops_waiting_when_later_dates_have_theirs():
    waiting, verdict = waiting_and_judged([1] * 16 + [0.6, 0] + [1] * 7 + [0.6, 0.3])
    assert waiting == [25, 26]
    assert verdict["date"] == day(24)


def test_coverage_that_falls_for_good_does_not_hold_the_gates_for_ever():
    waiting, verdict = waiting_and_judged([1] * 16 + [0.55, 0.6] * 25)
    assert waiting == list(range(59, 66))
    assert (verdict["date"], verdict["passed"]) == (day(58), True)


def test_labels_that_still_trickle_in_are_waited_for():
    waiting, _ = waiting_and_judged([1] * 16 + [0.9 - step / 150 for step in range(50)])
    assert set(range(20, 66)) <= set(waiting)
