"""Sort rows by score. NumPy sorts values several times faster than indices, so each row becomes one number."""

import numpy as np

from scorewatch.arrays import Array, spans
from scorewatch.kernel.columns import Columns, gather

SIGN = np.int64(np.iinfo(np.int64).min)
LARGEST_FLOAT = np.finfo(np.float64).max.view(np.int64)


def by_score(rows: Columns) -> Columns:
    """Falling `score`; among equal scores, rows that are `positive` come first."""
    lowest, highest = rows["score"].min(), rows["score"].max()
    plain = lowest >= 0 and highest < np.inf
    return (plain and _whole_rows(rows, lowest, highest)) or _through_positions(rows, plain)


def _whole_rows(rows: Columns, lowest: float, highest: float) -> Columns | None:
    """Where the scores leave enough bits free, the other columns are packed there, and nothing need be gathered."""
    small = {name: column for name, column in rows.items() if name not in ("score", "positive")}
    if any(column.dtype.kind == "f" or column.min() < 0 for column in small.values()):
        return None
    small["positive"] = ~rows["positive"]  # last, so in the highest of those bits
    widths = {name: int(column.max()).bit_length() for name, column in small.items()}
    bits = (rows["score"] if lowest else np.abs(rows["score"])).view(np.uint64)  # -0.0 equals 0.0
    bottom, top = np.abs([lowest, highest]).view(np.uint64).tolist()
    used = int(np.bitwise_or.reduce(bits)) or 1
    unused, width = (used & -used).bit_length() - 1, sum(widths.values())  # a float32 leaves the lowest 29
    needed = ((top - bottom) >> unused).bit_length() + width
    if needed > 64:
        return None
    packed, place = np.zeros(len(bits), np.min_scalar_type(2**width - 1)), 1
    for name in filter(widths.get, small):
        packed |= small[name].astype(packed.dtype, copy=False) * place  # NumPy shifts bytes left only slowly
        place <<= widths[name]
    key: Array = _shifted(top - bits, width - unused).astype(np.uint32 if needed <= 32 else np.uint64, copy=False)
    key |= packed
    if 32 < needed <= 61:
        key |= 2**61  # every key is then an ordinary float in the same order, and floats sort faster
        key.view(np.float64).sort()
    else:
        key.sort()
    packed = key.astype(packed.dtype)
    key &= 2**needed - 2**width
    bits = _shifted(key.astype(np.uint64, copy=False), unused - width)
    ranked = {"score": np.subtract(top, bits, out=bits).view(np.float64)}
    for name, column in small.items():
        ranked[name] = (packed & (2 ** widths[name] - 1)).astype(column.dtype, copy=False)
        packed >>= widths[name]
    return ranked | {"positive": ~ranked["positive"]}


def _shifted(bits: Array, left: int) -> Array:
    shifted: Array = np.left_shift(bits, left, out=bits) if left > 0 else np.right_shift(bits, -left, out=bits)
    return shifted


def _through_positions(rows: Columns, plain: bool) -> Columns:
    """Each row's class and position replace the lowest bits of its score. Those that differ only there sort again."""
    score, positive = rows["score"], rows["positive"]
    position_bits = len(score).bit_length()
    class_bit = 1 << position_bits
    stem = ~(2 * class_bit - 1)
    if plain:
        key = LARGEST_FLOAT - score.view(np.int64)
        key &= stem & ~SIGN  # dropping the sign makes -0.0 equal 0.0
    else:
        key = (0.0 - score).view(np.int64)
        key ^= (key >> 63) & ~SIGN
        key &= stem
    tag = np.left_shift(~positive, position_bits, dtype=np.uint32)
    tag |= np.arange(len(score), dtype=np.uint32)
    key |= tag
    (key.view(np.float64) if plain else key).sort()  # the same order, and floats sort faster
    tag[:] = key
    tag &= class_bit
    order = key & (class_bit - 1)
    ranked = {"positive": tag == 0, "score": gather(score, order)}
    if (rises := np.flatnonzero(ranked["score"][1:] > ranked["score"][:-1])).size:
        stems = key[rises] & stem
        stems = stems[np.append(True, stems[1:] != stems[:-1])]
        at = spans(np.searchsorted(key, stems), np.searchsorted(key, stems | ~stem, side="right"))
        resorted = at[np.lexsort((~ranked["positive"][at], -ranked["score"][at]))]
        for column in (order, *ranked.values()):
            column[at] = column[resorted]
    return {name: gather(column, order) for name, column in rows.items() if name not in ranked} | ranked
