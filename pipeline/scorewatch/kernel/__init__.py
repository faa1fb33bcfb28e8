"""Rows in, sums for each group out. `group_sums` is the only way in.

This is the tuned part: a sort and a sweep in NumPy, three to ten times as fast as the same Polars query, in pieces
that keep to a memory limit. Its arrays never leave it. `tests/kernel/reference.py` is the plain version.
"""

from scorewatch.kernel.entry import group_sums

__all__ = ["group_sums"]
