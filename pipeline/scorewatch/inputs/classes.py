"""Which class each label stands for. Nothing is guessed."""

import re
import threading
from collections import defaultdict

import numpy as np

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.errors import Fault, UsageError
from scorewatch.inputs.coded import Coded, Text, cross
from scorewatch.rows import INVALID, UNLABELLED

SELF_EVIDENT = {"0", "1", "-1"}
VALUES_SHOWN = 8


def canonical(label: object) -> str | None:
    """True, "TRUE", 1.0 and " 1" are all "1". Blank is no label."""
    text = "" if label is None else str(label).strip()
    return {"true": "1", "false": "0", "": None}.get(text.lower(), re.sub(r"^(-?\d+)\.0+$", r"\1", text))


def listed_classes(settings: Settings) -> list[str]:
    """The configured classes in the order of their numbers. Of a list of two, the positive one is the last."""
    names = list(settings.classes)
    if not settings.kind.several_classes and names and settings.positive_label is not None:
        if canonical(settings.positive_label) not in map(canonical, names):
            raise UsageError(f"positive_label is {settings.positive_label!r}, which is not one of the classes {names}.")
        names.sort(key=lambda name: canonical(name) == canonical(settings.positive_label))
    return names


class Classes:
    """Numbers the labels of several units, and remembers the values that each unit has shown."""

    def __init__(self, settings: Settings, units: int) -> None:
        self._units = units
        self._positive = canonical(settings.positive_label)
        self.positive, self.positive_is_implied = self._positive or "1", self._positive is None
        self.listed = listed_classes(settings)
        self._numbers = {canonical(name): number for number, name in enumerate(self.listed)}
        self._seen: dict[int, dict[str, str]] = defaultdict(dict)  # unit -> label -> a file that holds it
        self._lock = threading.Lock()
        self.dtype = np.min_scalar_type(-max(len(self._numbers), 2))

    def number(self, labels: Text, unit: Array, files: Text) -> Array:
        """Each row's `label`, given its text, its unit and the name of its file."""
        names = [canonical(value) for value in labels.values]
        _, _, parts = cross([files, Coded(unit, range(self._units)), labels])
        with self._lock:
            for file, number, code in zip(*(part.tolist() for part in parts)):
                seen, name = self._seen[number], names[code]
                if name is not None and len(seen) <= len(self._numbers) + VALUES_SHOWN:
                    seen.setdefault(name, str(files.values[file]))
        return labels.mapped(list(map(self._number, names)), self.dtype)

    def _number(self, name: str | None) -> int:
        if name is None:
            return UNLABELLED
        return self._numbers.get(name, INVALID) if self._numbers else int(name == (self._positive or "1"))

    def fault(self, unit: int, column: str) -> Fault | None:
        """What is wrong with the labels that a unit has shown, taken together."""
        seen = self._seen[unit]
        if self._numbers:
            strays, fix = (
                [name for name in seen if name not in self._numbers],
                "Add it to `classes`, or correct the labels",
            )
        elif self._positive is None and not SELF_EVIDENT.issuperset(seen):
            strays = [name for name in seen if name not in SELF_EVIDENT]
            fix = "Say which is the positive class with positive_label, or list several classes under [classes]"
        else:
            strays = [name for name in seen if name != (self._positive or "1")][1:]
            fix = (
                f"With positive_label = {self._positive or '1'!r} only one other value may occur. "
                "Correct positive_label or the labels, set unknown labels to null, or list the classes under [classes]"
            )
        if not strays:
            return None
        shown = ", ".join(map(repr, sorted(seen)[:VALUES_SHOWN])) + (", ..." if len(seen) > VALUES_SHOWN else "")
        where = f"{seen[strays[0]]}: column {column!r} holds"
        return Fault(f"{where} {strays[0]!r} (its values are {shown}). {fix}.", f"{where} an unexpected label. {fix}.")

    def seen(self, unit: int) -> dict[str, str]:
        """The labels that a unit has shown, each with a file that holds it."""
        return self._seen[unit]

    def names(self, unit: int) -> list[str]:
        """The classes in the order of their numbers."""
        if self._numbers:
            return self.listed
        positive = self._positive or "1"
        unseen = {"1": "0", "0": "1"}.get(positive, f"not {positive}")
        return [next((name for name in self._seen[unit] if name != positive), unseen), positive]
