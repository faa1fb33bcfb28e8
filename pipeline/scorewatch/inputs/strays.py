"""Tell the text files of a table from exports and notes that lie among its files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scorewatch.inputs.formats import FileFormat
from scorewatch.inputs.sources import Source

ENDINGS = re.compile(r"(\.(parquet|parq|pq|csv|tsv|jsonl?|ndjson|gz|gzip|bz2|zstd?|snappy|lz4|brotli))+$")
PLAIN_DATE = "/"  # stands for the key of folders such as 2026/01/05. No real key can be named so


class _Kind(NamedTuple):
    """Files of one rank, whose folders have the same keys."""

    rank: int
    keys: frozenset[str]

    def gives_way_to(self, other: "_Kind") -> bool:
        return other.rank < self.rank or (other.rank == self.rank and other.keys > self.keys)


def strays(formats: Mapping[Source, FileFormat]) -> set[Source]:
    """The files that may repeat others' rows. A Parquet file is never one.

    Those are files whose folders allow the same rows as those of a file in a better format, or of a file that is
    partitioned further. In a partition, the next of a series, as part-1.csv after part-0.parquet, is no stray.
    """
    if not any(known.rank for known in formats.values()):
        return set()
    found, stems, series = set(), set(), set()
    overlapping = set(_overlapping(formats))
    for source in sorted(formats, key=lambda source: formats[source].rank):
        home, _, name = source.path.rpartition("/")
        stem = ENDINGS.sub("", name.lower())
        pattern = re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", stem)
        continues = _place(source) and (home, pattern) in series
        if formats[source].rank and ((home, stem) in stems or (source in overlapping and not continues)):
            found.add(source)
        else:
            series.add((home, pattern))
        stems.add((home, stem))
    return found


def _overlapping(formats: Mapping[Source, FileFormat]) -> Iterator[Source]:
    kinds: dict[_Kind, list[Source]] = defaultdict(list)
    for source, known in formats.items():
        kinds[_Kind(known.rank, frozenset(_place(source)))].append(source)
    for kind, sources in kinds.items():
        for other in filter(kind.gives_way_to, kinds):
            shared = list(kind.keys & other.keys)
            taken = {tuple(map(_place(source).get, shared)) for source in kinds[other]}
            yield from (source for source in sources if tuple(map(_place(source).get, shared)) in taken)


def _place(source: Source) -> Mapping[str, object]:
    return {**source.keys, PLAIN_DATE: source.fallback_date} if source.fallback_date else source.keys
