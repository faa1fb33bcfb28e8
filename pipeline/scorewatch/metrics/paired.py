"""Two models on the same rows: each metric's difference, with its paired interval and test."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from scorewatch.budget import Budget, Result, in_threads
from scorewatch.config.settings import Settings
from scorewatch.metrics import catalogue, notes
from scorewatch.metrics.adding import sums_at
from scorewatch.metrics.edges import as_stored
from scorewatch.metrics.intervals import variance_of_mean
from scorewatch.metrics.losses import multiclass_losses, two_class_losses
from scorewatch.metrics.multiclass import most_probable, score_column
from scorewatch.metrics.order import Ranked
from scorewatch.metrics.pieces import GroupCounts, Piece, pieces
from scorewatch.metrics.ranking import Sweep
from scorewatch.metrics.sorting import by_score
from scorewatch.rows import Array, Rows, Spool
from scorewatch.sheets import Sheet

# For each group column and metric: [sum, group, stratum]. The strata are the classes for AUC, and one otherwise.
Totals = dict[tuple[str, str], Array]
SUMS = ("rows", "weight", "squares", "a", "b", "difference", "square_difference", "a_better", "b_better")


def outcomes(rows: Rows, settings: Settings) -> Rows:
    """How one model did on each labelled row."""
    if settings.classes:
        scores = [rows[score_column(number)] for number in range(len(settings.classes))]
        right = most_probable(rows, len(scores))[0] == rows["label"]
        return {"accuracy": right} | ({} if settings.raw else multiclass_losses(scores, rows["label"]))
    score, positive = rows["score"], rows["label"] == 1
    cuts = np.zeros(65)
    for bits in (16, 32, 64):
        cuts[bits] = as_stored(np.array([settings.cutoff]), bits)[0]
    right = (score > cuts.take(rows["score_bits"])) == positive
    return {"accuracy": right} | ({} if settings.raw else two_class_losses(score, positive))


def add(totals: Totals, more: Totals) -> None:
    for key, sums in more.items():
        totals[key] = totals[key] + sums if key in totals else sums


def outcome_sums(a: Rows, b: Rows, shared: Rows, groups: GroupCounts) -> Totals:
    """`a` and `b` are outcomes; `shared` has the group columns and any weight."""
    return {
        (column, name): _sums(a[name], b[name], shared[column], count, shared.get("weight"))[..., None]
        for name in a
        if name in b
        for column, count in groups.items()
    }


def _sums(a: Array, b: Array, group: Array, count: int, weight: Array | None) -> Array:
    difference = np.subtract(a, b, dtype=float)
    terms = {"a": a, "b": b, "difference": difference, "square_difference": difference**2}
    if weight is not None:
        square = weight**2
        terms = {name: term * by for (name, term), by in zip(terms.items(), (weight, weight, square, square))}
        terms |= {"weight": weight, "squares": square}
    elif a.dtype == bool:
        terms |= {"a_better": difference > 0, "b_better": difference < 0}
    if count == 1:
        rows, *sums = np.array([[len(group)], *([term.sum()] for term in terms.values())], float)
    else:
        rows, *sums = sums_at(group, count, *terms.values())
    defaults = {"rows": rows, "weight": rows, "squares": rows, "a_better": rows * 0, "b_better": rows * 0}
    found = defaults | dict(zip(terms, sums))
    return np.stack([found[name] for name in SUMS])


def auc_sums(pairs: Spool, groups: GroupCounts, budget: Budget) -> Totals:
    """`pairs` has `score`, `other_score`, `positive`, the group columns and any weight.

    DeLong's test needs each row's placement under both models. So one sweep writes the first model's
    beside each row, and a second sweep, in the other model's order, compares.
    """

    def placed(piece: Piece) -> Iterator[tuple[Rows, str, Array]]:
        rows = by_score(piece.rows)
        for column in groups:
            ranked = Ranked.of(rows, column)
            won = Sweep(ranked, piece.around(column, ranked)).pairs_won()
            if ranked.order is not None:
                won[ranked.order] = won.copy()
            yield rows, column, won

    def first(piece: Piece) -> Rows:
        found = list(placed(piece))
        rows = found[0][0]
        return rows | {"score": rows.pop("other_score")} | {f"won {column}": won for _, column, won in found}

    def second(piece: Piece) -> Totals:
        return {
            (column, "roc_auc"): _sums(
                rows[f"won {column}"],
                won,
                rows[column].astype(np.int64) * 2 + rows["positive"],
                2 * groups[column],
                rows.get("weight"),
            ).reshape(len(SUMS), -1, 2)
            for rows, column, won in placed(piece)
        }

    def swept(work: Callable[[Piece], Result], parts: Iterable[Rows]) -> Iterator[Result]:
        return in_threads(work, pieces(parts, size, groups, pairs.scratch, budget), budget.threads)

    size, totals = pairs.size, Totals()
    once = Spool(pairs.scratch, swept(first, pairs.drain()))
    for sums in swept(second, once.drain()):
        add(totals, sums)
    return totals


def tested(metric: str, totals: Array, weighted: bool) -> Sheet:
    from scipy.special import bdtr, ndtr  # slow to import

    sums = dict(zip(SUMS, totals))
    with np.errstate(divide="ignore", invalid="ignore"):
        means = [sums[side] / sums["weight"] for side in ("a", "b")]
        defined = np.where((sums["weight"] > 0).all(axis=1), 1, np.nan)
        a, b = (mean[:, -1] * defined for mean in means)
        centre = means[0] - means[1]
        scatter = np.maximum(
            sums["square_difference"] - 2 * centre * sums["difference"] + centre**2 * sums["squares"], 0
        )
        error = np.sqrt(variance_of_mean(scatter, sums["weight"], sums["squares"]).sum(axis=1))
        # Models that rank alike differ by rounding alone, and so does each row: that is no evidence.
        alike = (np.abs(a - b) <= 1e-12 * np.maximum(a, b)) & ~np.isnan(error)
        p_value = np.where(alike, 1, 2 * ndtr(-np.abs(a - b) / error))
    if metric == "accuracy" and not weighted:
        wins, losses = sums["a_better"][:, 0], sums["b_better"][:, 0]
        p_value = (
            np.minimum(2 * bdtr(np.minimum(wins, losses), (wins + losses).astype(np.int64), 0.5), 1) * defined
        )  # McNemar, exact
    reach = catalogue.Z95 * error
    columns = {"n": sums["rows"].sum(axis=1).astype(np.int64), "value_a": a, "value_b": b, "difference": a - b}
    why = {
        "only one class" if metric == "roc_auc" else "every weight is zero": np.isnan(a),
        "too few rows for an interval": ~np.isnan(a) & np.isnan(error),
    }
    bounds = {"difference_low": a - b - reach, "difference_high": a - b + reach}
    return {**columns, **bounds, "p_value": p_value, "note": notes.notes(why)}
