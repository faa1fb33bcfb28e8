"""Commands about incidents."""

from typing import TYPE_CHECKING, Annotated

import typer

from scorewatch.cli.options import First, Flags, Format, FormatOption, Last, Models, Out, with_flags
from scorewatch.cli.terminal import printable

if TYPE_CHECKING:
    import polars as pl


@with_flags("output")
def incidents(
    flags: Flags,
    first: First = None,
    last: Last = None,
    models: Models = None,
    style: FormatOption = Format.table,
    out: Out = None,
) -> None:
    """List incidents, open ones first.

    Each is told by its worst date. Its id is what `ack` takes.

    \b
    Example:
      scorewatch incidents --model fraud --from 2026-02-01
    """
    from scorewatch import api
    from scorewatch.cli import files, output

    files.require_writable(out)
    rows = api.incidents(first=first, last=last, models=models, **flags)
    output.emit(rows, style, out, lambda: print_incidents(rows))


@with_flags("output")
def ack(
    flags: Flags,
    incident: Annotated[str, typer.Argument(metavar="ID", help="As `scorewatch incidents` lists it.")],
    accept: Annotated[bool, typer.Option("--accept", help="Also take its level for that series' normal.")] = False,
) -> None:
    """Acknowledge an incident, so that it is sent no more.

    A different or much worse fault is still a new incident.

    \b
    Example:
      scorewatch ack 3f9c2a71d0 --accept
    """
    from scorewatch import api

    print_incidents(api.ack(incident, accept=accept, **flags))


def print_incidents(rows: "pl.DataFrame") -> None:
    """One line for each: its id, its severity, where it stands, and its message."""
    for row in rows.iter_rows(named=True):
        standing = "acknowledged" if row["acknowledged"] else "open"
        if row["ended"]:
            standing = f"ended {row['ended']}"
        print(f"{row['incident']}  {row['severity']:8}  {standing:16}  {printable(row['message'])}")
    if not rows.height:
        print("No incidents.")
