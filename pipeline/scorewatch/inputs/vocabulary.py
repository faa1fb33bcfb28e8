"""The numbers that stand for a categorical feature's values while a task counts them."""

import io
import tempfile
import threading
from typing import IO

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.categories import HASHED, NULL_CODE, RARE, RARE_CODE
from scorewatch.inputs.coded import Text

NAMES_IN_MEMORY = 4096  # of one feature. Ordinary ones have fewer, and 200 identifiers take under 100 MB


class Vocabulary:
    """Numbers the first names that it meets. Any others get a hash, and their text waits in a temporary file."""

    def __init__(self) -> None:
        self._codes: dict[str | None, int] = {None: NULL_CODE, RARE: RARE_CODE}
        self._overflow: IO[bytes] | None = None
        self._overflow_sizes: list[int] = []
        self._lock = threading.Lock()

    def codes(self, column: Text) -> Array:
        """Each row's code. They are UInt64 if any is a hash, and otherwise as narrow as they can be."""
        with self._lock:
            for name in column.values:
                if len(self._codes) == NAMES_IN_MEMORY:
                    break
                self._codes.setdefault(name, len(self._codes))
            else:
                return column.mapped(
                    [self._codes[name] for name in column.values], np.min_scalar_type(len(self._codes))
                )
        # No name is added from here on, so each is either always numbered or always hashed.
        names = pl.Series("name", column.values, pl.String)
        known = names.replace_strict(self._codes, default=None, return_dtype=pl.UInt64)
        others = pl.DataFrame([names, (names.hash() | int(HASHED)).alias("code")])
        self._set_aside(others.filter(known.is_null()))
        return known.fill_null(others["code"]).to_numpy().take(column.codes)

    def _set_aside(self, names: pl.DataFrame) -> None:
        content = io.BytesIO()
        names.write_ipc(content, compat_level=pl.CompatLevel.oldest())
        with self._lock:
            self._overflow = self._overflow or tempfile.TemporaryFile()  # noqa: SIM115
            self._overflow_sizes.append(self._overflow.write(content.getbuffer()))

    def names(self, codes: pl.Series) -> pl.Series:
        """The text of each of these codes. This is asked once, last."""
        known = pl.Series("name", list(self._codes), pl.String)
        if not self._overflow:
            return known.gather(codes)
        found = known.to_frame().with_row_index("code").select("name", pl.col("code").cast(pl.UInt64))
        wanted = pl.col("code").is_in(codes.unique().implode())
        with self._overflow as file:
            file.seek(0)
            for size in self._overflow_sizes:
                found = pl.concat([found, pl.read_ipc(file.read(size)).filter(wanted)]).unique("code")
        found = found.sort("code")
        return found["name"].gather(found["code"].search_sorted(codes))
