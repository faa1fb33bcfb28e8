"""Failures that a user can act on. Each carries its exit code."""

from collections.abc import Iterable


class ScorewatchError(Exception):
    exit_code = 1


class InputError(ScorewatchError):
    """Some input cannot be evaluated."""


class StoreError(ScorewatchError):
    """The results cannot be read or committed."""


class UsageError(ScorewatchError):
    """The command or the config is wrong."""

    exit_code = 2


def suggestion(word: str, known: Iterable[str], likeness: float = 0) -> str:
    import difflib

    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=likeness)
    return f" (the nearest is {nearest[0]!r})" if nearest else ""


def missing_extra(extra: str) -> UsageError:
    return UsageError(
        f"This needs the {extra} extra. Install it with: pip install 'scorewatch[{extra}]' "
        f"(from a checkout: pip install '.[{extra}]')"
    )
