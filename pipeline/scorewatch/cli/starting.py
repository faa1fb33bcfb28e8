"""Commands for a first look."""

import logging
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scorewatch.cli import nightly, terminal
from scorewatch.cli.options import Flags, with_flags
from scorewatch.errors import UsageError

if TYPE_CHECKING:
    from scorewatch.proposal.trial import Trial

log = logging.getLogger(__name__)
FIGURES = ["model", "n", "positive_rate", "mean_score", "roc_auc", "accuracy", "precision", "recall", "log_loss"]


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


@with_flags("output", "label", "score", "prediction", "positive_label", "threshold", "where", "by")
def init(
    flags: Flags,
    predictions: Annotated[str, typer.Argument(metavar="INPUT", help="The predictions: a folder, a file or a table.")],
    labels: Annotated[str | None, typer.Option(metavar="PATH", help="A table of labels that arrive later.")] = None,
    date: Annotated[str | None, typer.Option(metavar="COLUMN", help="When each prediction was made.")] = None,
) -> None:
    """Look at your predictions, write a config for them, and show its figures on a sample.

    Where the rows allow two readings, it stops and names the flag that settles it. It never overwrites a config.

    \b
    Example:
      scorewatch init predictions --positive-label fraud
    """
    from scorewatch.config.load import DEFAULT_FILE
    from scorewatch.proposal.draft import TOP
    from scorewatch.proposal.propose import propose
    from scorewatch.proposal.scoring import Given

    target = flags["config"] or DEFAULT_FILE
    if target.exists():
        raise UsageError(f"{target} exists already. Edit it, or name another file with -c.")
    given = Given(date=date, **{name: flags[name] for name in Given.__struct_fields__ if name in flags})
    draft, trial = propose(predictions, labels, flags["output"] or "results", given, _ask_for_the_positive)
    draft.set(TOP, "input", _beside(target, predictions))
    if labels:
        draft.set("labels", "input", _beside(target, labels), "joined on id")
    with target.open("x", encoding="utf-8") as file:
        file.write(draft.text())
    width = max(map(len, draft.findings))
    for topic, finding in draft.findings.items():
        print(terminal.printable(f"{topic:{width}}  {finding}"))
    _print_trial(trial)
    named = f" -c {shlex.quote(str(target))}" if target != DEFAULT_FILE else ""
    command = f"run{named}" if "date" in draft.findings else f"eval{named}  (`run` needs a date, and none was found)"
    print(f"\nWrote {target}. Check it, then: scorewatch {command}")


def _ask_for_the_positive(labels: str) -> str:
    print(terminal.printable(f"In a sample, the labels are {labels}."))
    try:
        return str(typer.prompt("Which label is the positive class", err=True))
    except typer.Abort:
        raise UsageError("Say which label is the positive class with --positive-label. Nothing was written.") from None


def _beside(config: Path, location: str) -> str:
    """A location as the config must name it, since its paths are relative to itself."""
    is_relative_path = Path(location).exists() and not Path(location).is_absolute()
    return os.path.relpath(location, config.parent) if is_relative_path else location


def _print_trial(trial: "Trial") -> None:
    from scorewatch.cli import output
    from scorewatch.job.remarks import Remarks

    print("\nOn a sample of the files, the config gives:\n")
    figures = trial.metrics.select(column for column in trial.metrics[FIGURES] if column.count())
    output.print_table(figures)
    terminal.tell_left_out(int(trial.metrics["n_unlabelled"].sum()), int(trial.metrics["n_invalid"].sum()))
    Remarks.tell(trial.remarks)
    for problem in trial.problems[: terminal.PROBLEMS_SHOWN]:
        log.warning("%s", problem)
