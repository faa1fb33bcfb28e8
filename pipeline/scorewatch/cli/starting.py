"""Commands for a first look."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scorewatch.cli import nightly, terminal
from scorewatch.cli.options import Flags, with_flags
from scorewatch.errors import InputError, UsageError

if TYPE_CHECKING:
    from scorewatch.inputs.propose import Proposal


@with_flags()
def demo(flags: Flags, folder: Annotated[Path, typer.Argument(help="A new folder.")] = Path("scorewatch-demo")) -> None:
    """Run on made-up predictions with one planted incident.

    \b
    Example:
      scorewatch demo && cd scorewatch-demo && scorewatch sql -f leaderboard
    """
    from scorewatch import api
    from scorewatch import demo as fleet
    from scorewatch.cli import files, output, summaries
    from scorewatch.cli.incidents import print_incidents

    config = fleet.write(folder)
    if (folder / "results/current").exists():
        api.prune(config, last="9999-12-31")
    with terminal.progress() as progress:
        nightly.summarise(api.run(config, progress=progress))
    latest = api.check(config)["date"].max()
    with api.connect(folder / "results") as database:
        print(f"\nOn {latest!s}, the latest date whose labels are all in:\n")
        figures = "model, n, roc_auc, roc_auc_low, roc_auc_high, precision, recall"
        output.print_table(
            database.sql(
                f"select {figures} from metrics where slice = 'all' and date = ? order by 1", params=[latest]
            ).pl()
        )
    alerts = api.incidents(config)
    print()
    print_incidents(alerts)
    for model in alerts.filter(kind="performance")["model"].unique():
        print()
        summaries.print_explanation(api.explain(model, str(latest), config), shown=3)
    page = api.report_html(config)
    with files.drafted(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    print(f"\nThe report: {folder / 'report.html'}")


@with_flags("output", "label", "score", "positive_label", "by")
def init(
    flags: Flags,
    predictions: Annotated[
        str, typer.Argument(metavar="INPUT", help="The predictions: a folder or s3://bucket/prefix.")
    ],
    labels: Annotated[str | None, typer.Option(metavar="PATH", help="A table of labels that arrive later.")] = None,
) -> None:
    """Look at your predictions and write a config for them.

    It never overwrites one.

    \b
    Example:
      scorewatch init predictions --positive-label fraud
    """
    import msgspec

    from scorewatch.config.load import DEFAULT_FILE
    from scorewatch.config.settings import Columns
    from scorewatch.inputs.classes import canonical
    from scorewatch.inputs.discover import discover
    from scorewatch.inputs.first_config import config_text
    from scorewatch.inputs.propose import propose

    target = flags["config"] or DEFAULT_FILE
    if target.exists():
        raise UsageError(f"{target} exists already. Edit it, or name another file with -c.")
    given = {role: flags[role] for role in ("label", "score", "weight") if flags[role]}
    found = {
        location: discover(location, msgspec.convert(given, Columns))
        for location in filter(None, (predictions, labels))
    }
    for location, sources in found.items():
        if not sources:
            raise InputError(f"There are no Parquet files in {location}.")
    proposal = propose(found[predictions], given, found[labels] if labels else [], flags["positive_label"])
    for line in _findings(proposal):
        print(terminal.printable(line))
    positive = flags["positive_label"]
    if positive is None and proposal.needs_positive:
        try:
            positive = typer.prompt("Which label is the positive class", err=True)
        except typer.Abort:
            raise UsageError(
                "Say which label is the positive class with --positive-label. Nothing was written."
            ) from None
    if positive is not None and len(proposal.label_counts) > 1 and canonical(positive) not in proposal.label_counts:
        raise UsageError(
            f"{positive!r} is not one of the labels: {', '.join(proposal.label_counts)}. Nothing was written."
        )
    text = config_text(proposal, flags | {"positive_label": positive}, target, predictions, labels)
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
    dated = "date" in proposal.columns or any(source.date for source in found[predictions])
    named = f" -c {shlex.quote(str(target))}" if target != DEFAULT_FILE else ""
    command = f"run{named}" if dated else f"eval{named}  (`run` needs a date, and none was found)"
    print(f"Wrote {target}. Check it, then: scorewatch {command}")


def _findings(proposal: "Proposal") -> list[str]:
    assert proposal.score_range
    low, high = proposal.score_range
    shown = ", ".join(f"{value} ({count:,})" for value, count in proposal.label_counts.most_common(10))
    return [
        *(f"{role:7} {name}" for role, name in proposal.columns.items()),
        f"slices  {', '.join(proposal.slices) or 'none found'}",
        f"In a sample, labels are {shown}, and scores run from {low:.4g} to {high:.4g}.",
    ]
