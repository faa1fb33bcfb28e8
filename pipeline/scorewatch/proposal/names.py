"""What columns are commonly called, and how names that a model gave its classes are matched with the labels."""

import re
from collections.abc import Iterator, Sequence

from scorewatch.proposal.columns import snake

# Patterns for names in snake case. Those in a list go from the surest to the least.
MODEL = [r"model", r"model_?(name|id)", r"model_?version"]
DATE = [
    r"date",
    r"(scor|predict|infer|serv|request|event|log)\w*_(at|on|time|ts|timestamp|date|dt|datetime)(_ms|_utc)?",
    r"dt|ds|day|(timestamp|datetime|ts|time|at)(_ms|_utc)?",
    r"\w+_(date|dt|at|time|ts|timestamp|datetime)(_ms|_utc)?",
]
OTHER_DATE = r".*(label|outcome|birth|sign_?up|regist|joined|expir|due|updated|closed|resolved|ingest|loaded|train).*"
ID = [r"id", r"(prediction|inference|request|event|row|transaction)_?(id|uuid)|uuid", r".*_id"]
TRUTH = r"y|y_true|y_test|target|truth|ground_truth|actual|outcome|obs|observed|(true|actual|gold)_(label|class)"
LABEL = [r"label|" + TRUTH, r".*(label|target|actual|class|outcome|truth).*", r"(is|has|did|was)_.*"]
PREDICTED = r".*(pred|decision|flagged|y_?hat|scored_label|chosen|verdict).*|predict"
SCORE = [
    r"score",
    r"((y|pred|predict|predicted|prediction|model|output|class|positive|pos)_)?(label_)?"
    r"(scores?|probs?|probas?|probability|probabilities)",
    r"(.*_)?(scores?|prob[a-z]*|logits?|margin|confidence|propensity)(_.*|\d+)?|raw_prediction|decision_function",
    r"p|p_.*|p\d+|y_?hat|y_pred|preds?(_.*)?|predictions?|output|risk",
]
TEST_TRAFFIC = r"(is_)?(test|synthetic|shadow|canary|debug|dry_run)(_traffic|_request)?"
WEIGHT = r"(sample_|row_)?weight"
CALENDAR = r"year|month|day|week|minute|second"
# Other words for the classes 0 and 1.
SYNONYMS = {"1": ("true", "yes", "positive", "pos"), "0": ("false", "no", "negative", "neg")}


def by_template(names: Sequence[str], classes: Sequence[str]) -> Iterator[dict[str, str]]:
    """Each way to give every class one of the names, with the same words before and after the class's own.

    That is what tells `p_cat` from `p_big_cat`, if both "cat" and "big cat" are classes.
    """
    spelt = {snake(name): name for name in names}
    met = []
    for words in _spellings(classes):
        for name in spelt:
            for start in re.finditer(f"(?={re.escape(words[0])})", name) if words[0] else ():
                before, after = name[: start.start()], name[start.start() + len(words[0]) :]
                found = {one: spelt.get(before + word + after) for one, word in zip(classes, words)}
                complete = {one: own for one, own in found.items() if own}
                if len(set(complete.values())) == len(classes) and complete not in met:
                    met.append(complete)
                    yield complete


def _spellings(classes: Sequence[str]) -> Iterator[list[str]]:
    yield list(map(snake, classes))
    if set(classes) == SYNONYMS.keys():
        for words in zip(*(SYNONYMS[name] for name in classes)):
            yield list(words)


def ends_in(name: str, label: str) -> bool:
    """Whether a column is named for one class, as `prob_no` and `p0` are."""
    words = "|".join(map(re.escape, (snake(label), *SYNONYMS.get(label, ()))))
    return bool(re.fullmatch(rf"(.*_)?({words})|[a-z]+(?=\d)({words})", snake(name)))
