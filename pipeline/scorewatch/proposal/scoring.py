"""The lines that turn a model's output into its score and its predicted class."""

import numpy as np
import polars as pl
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.errors import InputError
from scorewatch.inputs.classes import canonical
from scorewatch.proposal import evidence, names
from scorewatch.proposal.columns import Column, sql_text
from scorewatch.proposal.draft import TOP, Draft
from scorewatch.proposal.matching import match_classes
from scorewatch.proposal.outputs import Entry, Output
from scorewatch.proposal.truth import Truth, looks_like_confidence

SCALES = (100, 1000)  # that probabilities are logged on


class Given(Struct, frozen=True, kw_only=True):
    """What the user has said with flags. It is never doubted."""

    label: str | None = None
    score: str | None = None
    prediction: str | None = None
    weight: str | None = None
    date: str | None = None
    positive_label: str | None = None
    threshold: float | None = None
    score_type: str | None = None
    where: str | None = None
    by: list[str] | None = None


class Scoring(Struct, frozen=True):
    """What is known once the label and the output are."""

    draft: Draft
    truth: Truth
    decisions: list[Column]
    given: Given

    @property
    def _is_named_as_decision(self) -> bool:
        """A `label` that is not the truth may be the model's answer, or some other opinion."""
        return bool(self.decisions) and self.decisions[0].is_named(names.PREDICTED)

    def write(self, output: Output | None, positive: str) -> None:
        matched = match_classes(output, self.truth) if output and len(output.entries) > 1 else {}
        self.draft.taken += [*self.decisions, *(output.columns if output else ())]
        if output and len(matched) > 2:
            self._several_classes(output, matched)
        elif output and len(self.truth.classes) <= 2:
            self._two_classes(output, matched, positive)
        else:
            self._decisions_alone(output)

    def _decisions_alone(self, output: Output | None) -> None:
        classes, several = self.truth.classes, len(self.truth.classes) > 2
        if not self._log_decision(classes, "no score for each class was found" if several else "no score was found"):
            if not several:
                raise InputError(
                    "Cannot tell which column is the score. Name it with --score or, "
                    "if only the predicted class was logged, that column with --prediction."
                )
            raise InputError(
                f"Column {self.truth.column.name!r} has {len(classes)} values ({', '.join(classes[:8])}), but there is "
                "no score for each, and no predicted class. Name another with --label, or leave some out with --where."
            )
        if several:
            self.draft.set(TOP, "classes", sorted({*classes, *self.decisions[0].counts}))
        if output and output.title.casefold() == "score":
            self.draft.set("derived", "score", "null", "the input's is not one for each class")

    def _several_classes(self, output: Output, matched: dict[str, Entry]) -> None:
        draft, entries = self.draft, list(matched.values())
        draft.findings |= {"score": output.title, "classes": ", ".join(matched)}
        if output.packed and all(entry.name is None or canonical(entry.name) == one for one, entry in matched.items()):
            draft.give("score", output.packed)
            draft.set(TOP, "classes", list(matched), "in the order of the scores")
        elif all(entry.column and not entry.column.expression for entry in entries):
            for name, entry in matched.items():
                draft.set("classes", name, entry.name)
        else:
            draft.derive("score", f"[{', '.join(entry.sql for entry in entries)}]")
            draft.set(TOP, "classes", list(matched), "in the order of the scores")
        if self.given.score_type == "raw" or not all(evidence.are_probabilities(entry.scores) for entry in entries):
            draft.set(TOP, "score_type", "raw", "the scores are not probabilities")
        for name, entry in matched.items():
            self._require_upright(entry.scores, name, output)
        chosen = pl.Series(list(matched)).gather(output.best())
        if self.given.prediction or (self._is_named_as_decision and (self.decisions[0].classes != chosen).any()):
            self._log_decision(list(matched), "it is not always the class with the highest score")

    def _two_classes(self, output: Output, matched: dict[str, Entry], positive: str) -> None:
        draft, hits = self.draft, self.truth.are(positive)
        entry = matched[positive] if matched else output.entries[0]
        draft.findings["score"] = entry.column.name if entry.column else f"{output.title}, for the class {positive}"
        scores, expression, comment = self._as_positives_score(output, entry, positive)
        self._require_upright(scores, positive, output)
        if not evidence.are_probabilities(scores) and self.given.threshold is None and not self.given.score_type:
            scores, expression, comment = _as_probability(scores, entry, hits) or (scores, expression, comment)
        if expression:
            draft.derive("score", expression, comment)
            draft.findings["score"] = expression
        elif entry.column:
            draft.give("score", entry.column)
        elif output.packed and (entry.name is None or canonical(entry.name) == positive):
            draft.give("score", output.packed)
            if entry.name is None and list(matched) != ["0", "1"]:
                draft.set(TOP, "classes", list(matched), "in the order of the scores")
        else:
            draft.derive("score", entry.sql)
        self._threshold(scores, positive)

    def _as_positives_score(self, output: Output, entry: Entry, positive: str) -> tuple[Array, str | None, str]:
        """The scores, and the expression that gives them if the column is the confidence, or the negative's score."""
        scores, negative = entry.scores, next((name for name in self.truth.classes if name != positive), None)
        if len(output.entries) > 1 or not output.is_probability or negative is None:
            return scores, None, ""
        if looks_like_confidence(output, 2) and (found := self._from_confidence(entry, positive, negative)):
            return found
        if names.ends_in(output.title, negative) and evidence.lift(scores, self.truth.are(positive)) < -evidence.CLEAR:
            return 1 - scores, f"1 - {entry.sql}", f"it is the probability of the class {negative}"
        return scores, None, ""

    def _from_confidence(self, entry: Entry, positive: str, negative: str) -> tuple[Array, str, str] | None:
        if not self.decisions:
            if self.given.score:
                return None
            raise InputError(
                f"{entry.name} is never under 0.5, so it looks like the confidence in whichever class won. Name that "
                f"class's column with --prediction. If it is the positive's probability, say --score {entry.name}."
            )
        column = self.decisions[0]
        spelt = self._spelling(column, [negative, positive])
        if spelt is None:
            raise InputError(
                f"Cannot tell which of the values of {column.name} ({', '.join(column.counts)}) is the class "
                f"{positive}. Write the score under [derived] by hand: see docs/recipes.md."
            )
        won = column.classes == spelt[positive]
        if evidence.is_cut_from(entry.scores, won) or spelt[negative] not in column.counts:
            return None  # high scores, and a threshold among them
        cases = [f"when {column.literal(spelt[negative])} then 1 - {entry.sql}"]
        cases.append(f"when {column.literal(spelt[positive])} then" if spelt[positive] in column.counts else "else")
        scores = np.where(won.fill_null(False), entry.scores, 1 - entry.scores)
        scores[won.is_null().to_numpy()] = np.nan
        return (
            scores,
            f"case {column.sql} {' '.join(cases)} {entry.sql} end",
            f"{entry.name} is the confidence in the class that won",
        )

    def _spelling(self, column: Column, classes: list[str]) -> dict[str, str] | None:
        """Each class as a column of decisions spells it."""
        if column.counts.keys() <= set(classes):
            return dict(zip(classes, classes))
        found = next(names.by_template(list(column.counts), classes), None)
        if found is None and len(classes) == len(column.counts) == 2:
            one, other = column.counts
            lift = evidence.lift((column.classes == one).cast(pl.Float64).to_numpy(), self.truth.are(classes[0]))
            if abs(lift) > evidence.CLEAR:
                found = dict(zip(classes, (one, other) if lift > 0 else (other, one)))
        return found

    def _require_upright(self, scores: Array, name: str, output: Output) -> None:
        if not self.given.score and evidence.lift(scores, self.truth.are(name)) < -evidence.CLEAR:
            raise InputError(
                f"{output.title} is lower in the rows of the class {name} than in others, so it may be another class's "
                "score. Check --positive-label, and name the score with --score, even if it is this column."
            )

    def _threshold(self, scores: Array, positive: str) -> None:
        draft, low, high = self.draft, np.nanmin(scores), np.nanmax(scores)
        raw = self.given.score_type == "raw" or not evidence.are_probabilities(scores)
        if raw:
            draft.set(TOP, "score_type", "raw", f"scores ran from {low:.4g} to {high:.4g}")
        usual = (0 if low < 0 < high else None) if raw else 0.5
        threshold = self.given.threshold if self.given.threshold is not None else usual
        if self.given.prediction or (self.given.threshold is None and not self._agrees(scores, threshold, positive)):
            reason = "no threshold is evident" if threshold is None else f"it is not always score > {threshold}"
            if self._log_decision(self.truth.classes, "" if self.given.prediction else reason):
                return
        if threshold is None:
            raise InputError(
                f"Scores run from {low:.4g} to {high:.4g}, and are neither probabilities nor margins. "
                "Say above which score a row is predicted positive with --threshold."
            )
        draft.set(TOP, "threshold", threshold, "a score above this is predicted positive: set the one that you use")

    def _agrees(self, scores: Array, threshold: float | None, positive: str) -> bool:
        """Whether the threshold gives each decision that was logged. Rounding may have put a score right on it."""
        spelt = self._spelling(self.decisions[0], self.truth.classes) if self.decisions else None
        if not spelt or positive not in spelt:
            return True
        if not self._is_named_as_decision and not evidence.is_cut_from(
            scores, self.decisions[0].classes == spelt[positive]
        ):
            return True
        if threshold is None:
            return False
        flagged = pl.Series(scores > threshold).set(pl.Series(np.isnan(scores) | (scores == threshold)), None)
        return bool((flagged == (self.decisions[0].classes == spelt[positive])).all())

    def _log_decision(self, classes: list[str], reason: str) -> bool:
        """Have the counts come from a column of decisions, if there is one whose classes can be told."""
        if not self.decisions:
            return False
        column = self.decisions[0]
        spelt = self._spelling(column, classes)
        if spelt is None and not self.given.prediction:
            return False
        rivals = [
            one.name
            for one in self.decisions[1:]
            if one.counts.keys() == column.counts.keys() and (one.classes != column.classes).any()
        ]
        if rivals:
            raise InputError(
                f"Any of {', '.join([column.name, *rivals])} could be the class that was chosen. "
                "Name the one with --prediction."
            )
        if spelt and list(spelt) != list(spelt.values()):
            cases = " ".join(f"when {column.literal(own)} then {sql_text(name)}" for name, own in spelt.items())
            self.draft.derive("prediction", f"case {column.sql} {cases} else {column.sql}::varchar end")
        else:
            self.draft.give("prediction", column)
        self.draft.findings["prediction"] = column.name + (f" ({reason})" if reason else "")
        return True


def _as_probability(scores: Array, entry: Entry, hits: pl.Series) -> tuple[Array, str, str] | None:
    """Percentages and logarithms, if the labels bear out that they are those."""
    low, high = np.nanmin(scores), np.nanmax(scores)
    scale = next((scale for scale in SCALES if low >= 0 and high <= scale), None)
    if scale and evidence.are_calibrated(scores / scale, hits):
        return scores / scale, f"{entry.sql} / {scale}", f"it is a probability on a scale to {scale}"
    if high <= 0 and evidence.are_calibrated(np.exp(scores), hits):
        return np.exp(scores), f"exp({entry.sql})", "it is the logarithm of a probability"
    return None
