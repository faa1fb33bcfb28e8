"""Commands that keep the store."""

import logging
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from scorewatch import executors
from scorewatch.cli import terminal
from scorewatch.cli.options import ALL_FLAGS, First, Flags, Format, FormatOption, Last, Models, with_flags
from scorewatch.config.load import load

if TYPE_CHECKING:
    from scorewatch.job.result import RunResult

log = logging.getLogger(__name__)
ALERTS_LOGGED = 10
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]


@with_flags(*ALL_FLAGS)
def run(
    flags: Flags,
    first: First = None,
    last: Last = None,
    models: Models = None,
    force: Annotated[bool, typer.Option("--force", help="Recompute even what has not changed.")] = False,
    dry_run: DryRun = False,
    fail_on_alert: Annotated[bool, typer.Option("--fail-on-alert", help="Exit with 3 if an alert is new.")] = False,
    style: Annotated[Format, typer.Option("--format", help="How --dry-run prints its rows.")] = Format.table,
) -> None:
    """The nightly job: evaluate what is new, then commit tables and alerts.

    \b
    Examples:
      scorewatch run --input predictions --output results --by region
      scorewatch run --model fraud --from 2026-02-01 --force --dry-run
    """
    config = load(flags.pop("config"), **flags)
    if dry_run:
        from scorewatch import api
        from scorewatch.cli import output
        from scorewatch.job import status

        planned, problems = status.dry_run(config, api.selection(first, last, models), force)
        output.emit(planned, style, pretty=None if planned.height else lambda: print("Nothing to compute."))
        terminal.fail_on(problems)
        return
    with executors.fork(config.execution) as processes, terminal.progress() as progress:
        from scorewatch import api  # It imports Polars, which must come after the fork.

        result = api.run(
            config, first=first, last=last, models=models, force=force, progress=progress, processes=processes
        )
    summarise(result)
    if fail_on_alert and result.new_alerts.height:
        raise typer.Exit(3)


def summarise(result: "RunResult") -> None:
    """Log a run's new alerts, its problems and one closing line of counts."""
    terminal.tell_left_out(result.rows["n_unlabelled"], result.rows["n_invalid"])
    for message in result.new_alerts.sort("date", maintain_order=True)["message"].tail(ALERTS_LOGGED):
        log.warning("New alert. %s", terminal.printable(message))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(result.computed.values()).most_common())
    try:
        terminal.fail_on(result.problems)
    finally:
        log.info(
            "%s",
            f"Run {result.run_id}: {len(result.computed):,} partition(s) computed{f' ({reasons})' if reasons else ''}, "
            f"{result.unchanged:,} unchanged, {len(result.failed):,} failed; {result.rows['n_rows']:,} rows, "
            f"{result.new_alerts.height:,} new alert(s), {result.seconds:.1f} s.",
        )


@with_flags("input", "output")
def status(
    flags: Flags, first: First = None, last: Last = None, models: Models = None, style: FormatOption = Format.table
) -> None:
    """Show what is stored, stale, failed, kept or waiting for labels, and what alerts cannot see.

    \b
    Example:
      scorewatch status --model fraud
    """
    from scorewatch import api
    from scorewatch.cli import output, summaries

    rows = api.status(first=first, last=last, models=models, **flags)
    output.emit(rows, style, pretty=lambda: summaries.print_status(rows))


@with_flags("input", "output")
def verify(
    flags: Flags, first: First = None, last: Last = None, models: Models = None, style: FormatOption = Format.table
) -> None:
    """Recompute the stored figures in plain SQL, and list those that differ.

    It checks each group's counts, log loss and ROC AUC, and exits with 3 if any differs.

    \b
    Example:
      scorewatch verify --model fraud --from 2026-02-20
    """
    from scorewatch import api
    from scorewatch.cli import output
    from scorewatch.config.load import load
    from scorewatch.job.verify import verify

    differences, problems = verify(load(flags.pop("config"), **flags), api.selection(first, last, models))
    output.emit(differences, style, pretty=None if differences.height else lambda: print("No figure differs."))
    terminal.fail_on(problems)
    if differences.height:
        log.warning(
            "%d figure(s) differ. If the input has changed, `scorewatch run` restates them.", differences.height
        )
        raise typer.Exit(3)


@with_flags("output")
def prune(
    flags: Flags,
    first: First = None,
    last: Last = None,
    models: Models = None,
    deleted_labels: Annotated[
        bool, typer.Option("--deleted-labels", help="Forget labels whose files have been deleted.")
    ] = False,
    dry_run: DryRun = False,
    style: FormatOption = Format.table,
) -> None:
    """Remove a model or dates from the store.

    The next run computes them again if their input is still there.

    \b
    Examples:
      scorewatch prune --model retired --dry-run
      scorewatch prune --to 2024-12-31
    """
    from scorewatch import api
    from scorewatch.cli import output

    removed = api.prune(first=first, last=last, models=models, deleted_labels=deleted_labels, dry_run=dry_run, **flags)
    chosen = bool(first or last or models)
    output.emit(removed, style, pretty=None if chosen else lambda: None)
    if chosen:
        done = "Would remove" if dry_run else "Removed"
        log.info("%s %d partition(s). A run computes them again if their input is still there.", done, removed.height)
