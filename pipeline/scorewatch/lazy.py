"""Polars, imported on first use. It takes longer to load than NumPy and PyArrow together, and `eval` seldom needs it.

A module that takes `pl` from here must not touch it at import, so it postpones its annotations.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["pl"]


class _Polars:
    def __getattr__(self, name: str) -> object:
        return getattr(importlib.import_module("polars"), name)


if TYPE_CHECKING:
    import polars as pl
else:
    pl = _Polars()
