"""Failures that a user can act on. Each carries its exit code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

Quote = Callable[[object], str]
SLIP_LIKENESS = 0.75  # one wrong letter in four
SHORTEST_STEM = 3  # shorter words begin too many others


@dataclass(frozen=True)
class Fault:
    """What is wrong with some input, told twice.

    A misplaced column can hold anything, such as people's addresses. So only the terminal gets examples of
    its cells. The store, and through it the report and the webhook, get the same words without them.
    """

    with_values: str
    without_values: str

    @classmethod
    def of(cls, message: str) -> "Fault":
        """For a message that repeats nothing from inside a file."""
        return cls(message, message)

    @classmethod
    def quoting(cls, write: Callable[[Quote], str]) -> "Fault":
        """`write` puts everything that it takes from inside a file through the function that it is given."""
        return cls(write(repr), write(lambda _: "[not stored]"))

    def __str__(self) -> str:
        return self.with_values


class ScorewatchError(Exception):
    """A failure that is told as a message, with no traceback."""

    exit_code = 1


class InputError(ScorewatchError):
    """Some input cannot be evaluated."""

    @property
    def fault(self) -> Fault:
        [cause] = self.args
        return cause if isinstance(cause, Fault) else Fault.of(cause)


class StoreError(ScorewatchError):
    """The results cannot be read or committed."""


class UsageError(ScorewatchError):
    """The command or the config is wrong."""

    exit_code = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    """Words that name what `word` may be a slip for, or none if nothing known is much like it."""
    import difflib

    spelt = {name.casefold(): name for name in sorted(known)}
    word = word.casefold()
    nearest = difflib.get_close_matches(word, spelt, n=1, cutoff=SLIP_LIKENESS)
    if not nearest:
        # A name may also be cut short or drawn out: "auc" for "roc_auc", "minimum" for "min".
        nearest = sorted((name for name in spelt if _is_part(word, name) or _is_part(name, word)), key=len)
    return f" (the nearest is {spelt[nearest[0]]!r})" if nearest else ""


def _is_part(short: str, long: str) -> bool:
    return len(short) >= SHORTEST_STEM and (long.startswith(short) or short in long.split("_"))


def missing_extra(extra: str) -> UsageError:
    """The error for a feature whose optional dependencies are not installed."""
    return UsageError(
        f"This needs the {extra} extra. Install it with: pip install 'scorewatch[{extra}]' "
        f"(from a checkout: pip install '.[{extra}]')"
    )
