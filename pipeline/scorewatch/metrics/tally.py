"""Per-group state that adds up over pieces."""

import numpy as np

from scorewatch.rows import Array, Rows

Sums = dict[str, Array]  # one row of each array for each group


class Tally:
    """Entries add, except `ks`, which keeps its maximum, and `*_moments`, which pool."""

    def __init__(self, groups: int, **shapes: tuple[int, ...]) -> None:
        self.sums: Sums = {name: np.zeros((groups, *shape), order="F") for name, shape in shapes.items()}

    def add(self, groups: Array, sums: Sums) -> None:
        consecutive = groups[-1] - groups[0] == len(groups) - 1
        at = slice(groups[0], groups[-1] + 1) if consecutive else groups
        for name, values in sums.items():
            merge = np.maximum if name == "ks" else _pooled if name.endswith("_moments") else np.add
            with np.errstate(invalid="ignore"):  # sums of raw scores may be infinite
                self.sums[name][at] = merge(self.sums[name][at], values)


def _pooled(left: Array, right: Array) -> Array:
    """Merge [mass, mean, scatter about the mean] without the cancellation of raw sums of squares."""
    mass = left[:, 0] + right[:, 0]
    share = right[:, 0] / np.where(mass > 0, mass, 1)
    shift = right[:, 1] - left[:, 1]
    return np.column_stack([mass, left[:, 1] + shift * share, left[:, 2] + right[:, 2] + shift**2 * left[:, 0] * share])


def by_key(key: Array, rows: Rows, **rules: np.ufunc) -> Rows:
    """One row for each distinct key, in their order. A column is added up unless it has a rule."""
    order = np.argsort(key, kind="stable")
    ordered = key.take(order)
    firsts = np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
    return {name: rules.get(name, np.add).reduceat(column.take(order, axis=0), firsts) for name, column in rows.items()}
