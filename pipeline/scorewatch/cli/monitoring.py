"""Commands that judge stored results."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from scorewatch.cli.options import First, Flags, Format, FormatOption, Last, Models, Out, with_flags

log = logging.getLogger(__name__)


@with_flags("output")
def check(flags: Flags, models: Models = None, style: FormatOption = Format.table) -> None:
    """Judge the config's gates, and exit with 3 if one fails.

    Each model is judged on its latest date with mature labels. No data, or a null metric, fails.

    \b
    Example:
      scorewatch check --model fraud
    """
    from scorewatch import api
    from scorewatch.cli import output, summaries

    verdicts = api.check(models=models, **flags)
    output.emit(verdicts, style, pretty=lambda: summaries.print_verdicts(verdicts))
    if not verdicts["passed"].all():
        raise typer.Exit(3)


@with_flags("output")
def alerts(
    flags: Flags,
    first: First = None,
    last: Last = None,
    models: Models = None,
    style: FormatOption = Format.table,
    out: Out = None,
) -> None:
    """List alerts.

    The table tells each incident once. The other formats have a row for each date on which it held.

    \b
    Example:
      scorewatch alerts --from 2026-02-01 --model fraud
    """
    from scorewatch import api
    from scorewatch.cli import files, output, summaries

    files.require_writable(out)
    rows = api.alerts(first=first, last=last, models=models, **flags)
    output.emit(rows, style, out, lambda: summaries.print_alerts(rows))


@with_flags("output", "by")
def explain(
    flags: Flags,
    model: Annotated[str, typer.Argument(help="The model.")],
    date: Annotated[str, typer.Argument(help="The date to set against its baseline, as YYYY-MM-DD.")],
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: roc_auc, or accuracy for several classes.")
    ] = None,
    style: FormatOption = Format.table,
) -> None:
    """Split a metric's change into the mix of slices and change within them.

    \b
    Example:
      scorewatch explain fraud 2026-02-20 --metric recall --by region
    """
    from scorewatch import api
    from scorewatch.cli import output, summaries

    parts = api.explain(model, date, metric=metric, **flags)
    output.emit(parts, style, pretty=lambda: summaries.print_explanation(parts))


@with_flags("output")
def backtest(
    flags: Flags,
    false_alert_rate: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Try this budget in place of the config's.")
    ] = None,
    first: First = None,
    last: Last = None,
    models: Models = None,
    style: FormatOption = Format.table,
) -> None:
    """Replay stored history under other alert settings. Writes nothing.

    \b
    Examples:
      scorewatch backtest --false-alert-rate 0.05
      scorewatch backtest -c stricter.toml
    """
    from scorewatch import api
    from scorewatch.cli import output, summaries

    budget = None if false_alert_rate is None else {"false_alert_rate": false_alert_rate}
    rows = api.backtest(first=first, last=last, models=models, alerts=budget, **flags)
    output.emit(rows, style, pretty=lambda: summaries.print_alerts(rows))
    stored, shared = api.alerts(first=first, last=last, models=models, **flags).height, int(rows["stored"].sum())
    log.info(
        "%d alert row(s): %d that the store lacks, and %d of the store's %d would not be raised.",
        rows.height,
        rows.height - shared,
        stored - shared,
        stored,
    )


@with_flags("output")
def report(
    flags: Flags,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write it.")] = Path("report.html"),
    first: First = None,
    last: Last = None,
    models: Models = None,
) -> None:
    """Write one HTML file that works offline, and print its path.

    \b
    Example:
      scorewatch report --model fraud --from 2026-02-01 --out fraud.html
    """
    from scorewatch import api
    from scorewatch.cli import files

    files.require_writable(out, (".html", ".htm"))
    page = api.report_html(first=first, last=last, models=models, **flags)
    with files.drafted(out) as draft:
        draft.write_text(page, encoding="utf-8")
    print(out)
