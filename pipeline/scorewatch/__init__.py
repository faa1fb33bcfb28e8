"""Exact, fast, quiet evaluation of classifiers in production."""

from typing import TYPE_CHECKING, Any

from scorewatch.errors import InputError, ScorewatchError, StoreError, UsageError
from scorewatch.version import __version__

if TYPE_CHECKING:
    from scorewatch.api import (
        ack,
        alerts,
        backtest,
        check,
        compare,
        connect,
        evaluate,
        explain,
        incidents,
        prune,
        run,
        status,
        verify,
    )

__all__ = [
    "InputError",
    "ScorewatchError",
    "StoreError",
    "UsageError",
    "__version__",
    "ack",
    "alerts",
    "backtest",
    "check",
    "compare",
    "connect",
    "evaluate",
    "explain",
    "incidents",
    "prune",
    "run",
    "status",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that `--help` need not wait for Polars."""
    if name not in __all__:
        raise AttributeError(f"module 'scorewatch' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("scorewatch.api"), name)
