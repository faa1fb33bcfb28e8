"""Which class production chose for each row. A decision names a class as a label does, and nothing is guessed."""

import threading
from collections import defaultdict

from scorewatch.arrays import Array
from scorewatch.config.settings import Settings
from scorewatch.errors import Fault
from scorewatch.inputs.classes import SELF_EVIDENT, VALUES_SHOWN, Classes, canonical, listed_classes
from scorewatch.inputs.coded import Coded, Text, cross
from scorewatch.rows import INVALID

BOOLEANS = {"false": 0, "true": 1}


class Decisions:
    """Numbers the decisions of several units, and remembers the values that each unit has shown."""

    def __init__(self, settings: Settings, labels: Classes, units: int) -> None:
        self._column, self._labels, self._units = settings.columns.prediction, labels, units
        listed = listed_classes(settings)
        self._numbers = {canonical(name): number for number, name in enumerate(listed)}
        self._positive = canonical(listed[-1] if listed else settings.positive_label) or "1"
        # Where two classes have names, true can only mean the positive one. A 0 or 1 might be either's index.
        self._takes_booleans = not settings.kind.several_classes and SELF_EVIDENT.isdisjoint(
            [self._positive, *self._numbers]
        )
        self._seen: dict[int, dict[str, str]] = defaultdict(dict)  # unit -> decision -> a file that holds it
        self._lock = threading.Lock()
        # The names that drift is told by. Unlike the labels' own, they are the same on every date.
        self.names = listed or [{"1": "0", "0": "1"}.get(self._positive, f"not {self._positive}"), self._positive]

    def number(self, decisions: Text, unit: Array, files: Text) -> Array:
        """Each row's `prediction`, given its text, its unit and the name of its file. A null one is INVALID."""
        flags = [BOOLEANS.get(str(text).strip().lower()) if self._takes_booleans else None for text in decisions.values]
        names = list(map(canonical, decisions.values))
        _, _, parts = cross([files, Coded(unit, range(self._units)), decisions])
        with self._lock:
            for file, number, code in zip(*(part.tolist() for part in parts)):
                seen, name = self._seen[number], names[code]
                if name is not None and flags[code] is None and len(seen) <= len(self._numbers) + VALUES_SHOWN:
                    seen.setdefault(name, str(files.values[file]))
        numbers = [self._number(name) if flag is None else flag for name, flag in zip(names, flags)]
        return decisions.mapped(numbers, self._labels.dtype)

    def _number(self, name: str | None) -> int:
        if name is None:
            return INVALID
        return self._numbers.get(name, INVALID) if self._numbers else int(name == self._positive)

    def fault(self, unit: int) -> Fault | None:
        """A decision that is none of the classes. Ask once the unit's labels are known."""
        seen = self._seen[unit]
        if self._numbers:
            strays = [name for name in seen if name not in self._numbers]
        else:
            strays = self._beyond_the_negative([name for name in seen if name != self._positive], unit)
        if not strays:
            return None
        where = f"{seen[strays[0]]}: column {self._column!r} holds"
        fix = (
            "A decision must be spelt as the labels are, or be null where none was made. "
            f"Translate it under [derived], as in flagged = \"{self._column} = '...'\", or name it in `classes`"
        )
        shown = ", ".join(map(repr, sorted(seen)[:VALUES_SHOWN])) + (", ..." if len(seen) > VALUES_SHOWN else "")
        return Fault(
            f"{where} {strays[0]!r}, which is not one of the classes (its values are {shown}). {fix}.",
            f"{where} a decision that is not one of the classes. {fix}.",
        )

    def _beyond_the_negative(self, others: list[str], unit: int) -> list[str]:
        """Of the decisions that are not the positive class, those that cannot be the one negative class either."""
        allowed = self._labels.seen(unit).keys() - {self._positive}
        if self._positive in SELF_EVIDENT and SELF_EVIDENT.issuperset(allowed):
            allowed = allowed | {"0"} if allowed else SELF_EVIDENT  # labels of -1 and 1 may go with false and true
        elif not allowed:  # no label has named the negative class yet
            allowed = set(others) - SELF_EVIDENT
        return [name for name in others if name not in allowed] or others[1:]
