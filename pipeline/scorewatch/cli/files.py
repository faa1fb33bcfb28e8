"""The file that `--out` names. It appears whole or not at all."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from scorewatch.errors import UsageError
from scorewatch.inputs.parquet import OUR_MARK
from scorewatch.results.files import WRITER_OPTIONS
from scorewatch.storage.folder import MARKER

FOOTER = {OUR_MARK: "results"}


def require_writable(out: Path | None, suffixes: Sequence[str] = (".parquet", ".csv", ".json")) -> None:
    """Asked before the work, not after it."""
    if out is None:
        return
    if out.suffix.lower() not in suffixes or out.parts[0].endswith(":"):
        raise UsageError(f"--out takes a local file that ends in {' or '.join(suffixes)}, not {out}.")
    place = out.resolve()
    for parent in place.parents[1:]:
        if (parent / MARKER).exists() and place.relative_to(parent).parts[0] in ("current", "data", "generations"):
            raise UsageError(f"{out} is among the stored results. Write it elsewhere.")


@contextlib.contextmanager
def drafted(out: Path) -> Iterator[Path]:
    """Where to write it. A failure leaves any earlier file as it was."""
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.absolute().with_name(f".{uuid.uuid4().hex}{out.suffix}")
    try:
        yield draft
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def parquet_sink(out: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Takes frames of `metrics` as they come. With none, no file is written."""
    writer: Any = None

    def write(metrics: pl.DataFrame) -> None:
        nonlocal writer
        rows = metrics.to_arrow(compat_level=pl.CompatLevel.oldest())
        if writer is None:
            writer = pq.ParquetWriter(
                stack.enter_context(drafted(out)),
                rows.schema,
                use_dictionary=[name for name, dtype in metrics.schema.items() if dtype == pl.String],
                **WRITER_OPTIONS,
            )
            stack.enter_context(writer).add_key_value_metadata(FOOTER)
        writer.write_table(rows.combine_chunks())

    with contextlib.ExitStack() as stack:
        yield write
