"""The positions of one data file's deleted rows, from a deletion vector or a position delete file.

Delta and Iceberg store vectors alike, as Roaring bitmaps. Their libraries give only many files' vectors at once,
which would make every night pay for the whole table.
"""

import struct
import zlib

import numpy as np
import polars as pl

from scorewatch.arrays import Array
from scorewatch.storage.folder import Files

MAGIC = struct.pack("<I", 1681511377)  # it opens a 64-bit bitmap in the portable format
WORD = struct.Struct(">I")


def stored_vector(files: Files, path: str, offset: int, file_size: int) -> Array:
    """The vector at `offset` in a file, where its length comes before it and its checksum after."""
    with files.open(path, file_size) as file:
        file.seek(offset)
        vector = file.read(int.from_bytes(file.read(WORD.size)))
        if file.read(WORD.size) != WORD.pack(zlib.crc32(vector)):
            raise ValueError(f"the deletion vector in {path} has a wrong checksum")
    return positions_in(vector)


def positions_in(vector: bytes) -> Array:
    """The deleted rows that a deletion vector lists."""
    from pyroaring import BitMap64  # It comes with either extra.

    if not vector.startswith(MAGIC):
        raise ValueError("its deletion vector is not in the portable Roaring format")
    return np.array(BitMap64.deserialize(vector.removeprefix(MAGIC)).to_array(), np.int64)


def listed_positions(files: Files, path: str, file_size: int, data_file: str) -> Array:
    """What one of Iceberg's position delete files lists for a data file."""
    with files.open(path, file_size) as file:
        deletes = pl.scan_parquet(file.read())
    return deletes.filter(file_path=data_file).select("pos").collect().to_series().to_numpy()
