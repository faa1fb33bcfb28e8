"""Tell the files of a table from exports and notes that lie among them, where formats are mixed."""

import re
from collections import defaultdict
from collections.abc import Mapping

from scorewatch.inputs.formats import FileFormat
from scorewatch.inputs.sources import Source


def strays(formats: Mapping[Source, FileFormat]) -> set[Source]:
    """The files that may repeat the others' rows. Parquet files never count as such.

    A file is one of the table's if nothing of a better rank is beside or below it. Among those, it must be in a
    partition's folder and named as one of their series, like part-1.csv beside part-0.parquet.
    """
    if not any(known.rank for known in formats.values()):
        return set()
    best_below: dict[str, int] = {}  # the best rank in each folder and those below it
    beside: dict[str, list[Source]] = defaultdict(list)
    for source, known in sorted(formats.items(), key=lambda pair: pair[1].rank):
        home = source.path.rpartition("/")[0]
        beside[home].append(source)
        for depth in range(source.path.count("/") + 1):
            best_below.setdefault("/".join(source.path.split("/")[:depth]), known.rank)
    is_partitioned = any(map(in_a_partition, formats))
    found = set()
    for home, sources in beside.items():
        stems, series = set(), set()
        for source in sources:
            rank, stem = formats[source].rank, _stem(source)
            if not in_a_partition(source):
                is_stray = is_partitioned or rank > best_below[""]
            else:
                is_stray = rank > best_below[home] and _series(stem) not in series
            if rank and (is_stray or stem in stems):
                found.add(source)
            else:
                series.add(_series(stem))
            stems.add(stem)
    return found


def in_a_partition(source: Source) -> bool:
    return bool(source.keys or source.fallback_date)


def _stem(source: Source) -> str:
    """The name without the endings that give its format and compression."""
    return re.sub(r"(\.[a-z]+[24]?)+$", "", source.path.rpartition("/")[2].lower())


def _series(stem: str) -> str:
    """What the parts that one writer numbers have in common."""
    return re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", stem)
