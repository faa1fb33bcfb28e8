"""Commands that read predictions and store nothing."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from scorewatch import executors
from scorewatch.cli import terminal
from scorewatch.cli.options import ALL_FLAGS, First, Flags, Format, FormatOption, Last, Out, with_flags
from scorewatch.config.load import load
from scorewatch.errors import UsageError


@with_flags(*set(ALL_FLAGS) - {"input", "output"})
def eval_(
    flags: Flags,
    path: Annotated[
        str | None, typer.Argument(help="A file, a folder or a table. Default: the config's input.")
    ] = None,
    style: FormatOption = Format.table,
    out: Out = None,
) -> None:
    """Evaluate predictions once, and store nothing.

    \b
    Examples:
      scorewatch eval predictions.parquet --label churned --score p
      scorewatch eval predictions --by region --by region,device --out metrics.parquet
    """
    config = load(flags.pop("config"), **flags)
    if not (path := path or config.input):
        raise UsageError("Give the predictions to evaluate: scorewatch eval PATH")
    with contextlib.nullcontext() if Path(path).is_file() else executors.fork(config.execution) as processes:
        # These import Polars, which must come after the fork.
        from scorewatch import api
        from scorewatch.cli import files

        files.require_writable(out)
        _refuse_to_overwrite(path, out)
        streamed = files.parquet_sink(out) if out and out.suffix.lower() == ".parquet" else contextlib.nullcontext()
        with streamed as sink, terminal.progress() as progress:
            report = style == Format.table and not out
            result = api.evaluation(
                path, config=config, report=report, progress=progress, sink=sink, processes=processes
            )
    if (metrics := result.metrics).height:
        from scorewatch.cli import output, summaries

        output.emit(metrics, style, out, lambda: summaries.print_evaluation(metrics, result.details, config))
    terminal.tell_left_out(result.rows["n_unlabelled"], result.rows["n_invalid"])
    terminal.fail_on(result.problems)


def _refuse_to_overwrite(path: str, out: Path | None) -> None:
    from scorewatch.config.settings import Columns
    from scorewatch.inputs.discover import discover

    if out and out.exists() and out.resolve().is_relative_to(Path(path).resolve()):
        is_input = out.resolve() == Path(path).resolve() or (
            out.suffix == ".parquet" and not discover(str(out), Columns())[0].is_ours()
        )
        if is_input:
            raise UsageError(f"--out would overwrite the predictions in {out}. Name another file.")


@with_flags(*set(ALL_FLAGS) - {"output"})
def compare(
    flags: Flags,
    a: Annotated[str, typer.Argument(help="A model.")],
    b: Annotated[str, typer.Argument(help="The model to subtract from it.")],
    first: First = None,
    last: Last = None,
    style: FormatOption = Format.table,
    out: Out = None,
) -> None:
    """Test how two models differ on the rows that both scored.

    Rows are paired on date and id. ROC AUC gets DeLong's paired test, and accuracy McNemar's.

    \b
    Example:
      scorewatch compare challenger champion --from 2026-02-01 --by region
    """
    from scorewatch import api
    from scorewatch.cli import files, output

    files.require_writable(out)
    rows = api.compare(a, b, first=first, last=last, **flags)
    output.emit(rows, style, out, lambda: output.print_table(rows, ["value_a", "value_b", "n", "note"]))
