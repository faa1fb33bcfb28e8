"""How results read on a terminal."""

import polars as pl

from scorewatch.cli.output import figure, print_table
from scorewatch.cli.terminal import printable
from scorewatch.config.settings import Config, Settings
from scorewatch.metrics.catalogue import METRICS
from scorewatch.monitor.incidents import group_name
from scorewatch.monitor.tracking import incidents_of

LARGEST_MATRIX = 20
OPTIONAL = (
    "f1",
    "precision",
    "recall",
    "accuracy",
    "average_precision",
    "log_loss",
    "brier",
    "ece",
    "ks",
    "mcc",
    "note",
)
HEADLINE = ("roc_auc", "average_precision", "ks", "log_loss", "brier", "ece", "mcc", "kappa", "roc_auc_ovo", "cost")


def print_evaluation(metrics: pl.DataFrame, details: dict[str, pl.DataFrame], config: Config) -> None:
    """A full report where there is one group, and otherwise a line for each."""
    if "confusion" in details:
        settings = config.of(metrics["model"][0])
        print_report(settings, metrics, details["class_metrics"].cast({"class": pl.String}), details["confusion"])
    else:
        print_groups(metrics)


def print_groups(metrics: pl.DataFrame) -> None:
    """A line for each group, without the columns that are the same or null in all."""
    keys = [key for key in ("model", "date") if metrics[key].n_unique() > 1]
    if metrics["slice"].n_unique() > 1:
        keys += ["slice", "slice_value"]
    optional = [name for name in OPTIONAL if metrics[name].count()]
    # With no AUC anywhere, as where there is no score, the first other figure is the one that is always shown.
    headline = "roc_auc" if metrics["roc_auc"].count() or not metrics["f1"].count() else optional.pop(0)
    print_table(metrics.select(*keys, "n", headline, *optional), optional)


def print_report(settings: Settings, metrics: pl.DataFrame, classes: pl.DataFrame, confusion: pl.DataFrame) -> None:
    """One group: its confusion matrix, a line for each class, and the figures that need no threshold."""
    row, classes = metrics.row(0, named=True), classes.sort("position")
    names = classes["class"].to_list()
    if settings.kind.logged:
        rule = f", predicted as logged in {settings.columns.prediction!r}"
    else:
        rule = "" if settings.kind.several_classes else f", predicted {names[1]} above {settings.cutoff:g}"
    print(printable(f"{row['n']:,} rows{rule}"))
    if len(names) <= LARGEST_MATRIX:
        cells = {
            (actual, predicted): weight
            for actual, predicted, weight in confusion["actual", "predicted", "weight"].rows()
        }
        matrix = {
            f"predicted {predicted}": [cells.get((actual, predicted), 0.0) for actual in names] for predicted in names
        }
        print()
        print_table(pl.DataFrame({"": [f"actual {name}" for name in names]} | matrix), shorten=False)
    figures = pl.col("precision", "recall", "f1")
    weighted = (figures * pl.col("support")).sum() / (figures.is_not_null() * pl.col("support")).sum()
    lines = [
        classes.select("class", figures, "support"),
        pl.DataFrame(
            {"class": "accuracy", "f1": pl.Series([row["accuracy"]], dtype=pl.Float64), "support": row["weight"]}
        ),
        classes.select(pl.lit("macro avg").alias("class"), figures.mean(), pl.sum("support")),
        classes.select(pl.lit("weighted avg").alias("class"), weighted.fill_nan(None), pl.sum("support")),
    ]
    print()
    print_table(pl.concat(lines, how="diagonal"), shorten=False)
    print()
    for name in HEADLINE:
        if row[name] is not None or name == "roc_auc":
            low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
            print(
                f"{METRICS[name].title:18} {figure(row[name])}"
                + (f"  (95%: {figure(low)} to {figure(high)})" if low is not None else "")
            )
    if row["note"]:
        print(f"\nNote: {printable(row['note'])}.")


def print_alerts(alerts: pl.DataFrame) -> None:
    """A line for each incident."""
    for alert in incidents_of(alerts).to_dicts():
        print(f"{alert['date']}  {alert['severity']:8}  {alert['kind']:11}  {printable(alert['message'])}")
    if not alerts.height:
        print("No alerts.")


def print_explanation(parts: pl.DataFrame, shown: int = 10) -> None:
    """The change in a metric, and its largest parts."""
    top = parts.row(0, named=True)
    within, mix = (parts.filter(part=part)["contribution"].sum() for part in ("within", "mix"))
    print(
        f"{METRICS[top['metric']].title} of {printable(top['model'])} on {top['date']}: {top['after']:.3f}, against "
        f"{top['before']:.3f} on its baseline ({top['change']:+.3f}).\n"
        f"By {printable(top['slice'])}: {within:+.3f} from change within slices, {mix:+.3f} from their mix.\n"
    )
    lines = parts.head(shown).select(
        "slice_value", "part", "contribution", "value_before", "value_after", "share_before", "share_after"
    )
    if parts.height > shown:
        lines = pl.concat(
            [lines, parts.slice(shown).select(pl.sum("contribution"), slice_value=pl.lit("(the rest)"))], how="diagonal"
        )
    print_table(lines)


def print_verdicts(verdicts: pl.DataFrame) -> None:
    """A line for each gate, model and group."""
    for verdict in verdicts.iter_rows(named=True):
        where = " ".join(str(part) for part in (verdict["model"], verdict["date"]) if part)
        where += "" if verdict["slice"] == "all" else f", {group_name(verdict['slice'], verdict['slice_value'])}"
        what = verdict["metric"] + (f" minus that of {verdict['versus']}" if verdict["versus"] else "")
        limits = ", ".join(f"{word} {verdict[word]:g}" for word in ("min", "max") if verdict[word] is not None)
        found = (
            f"= {figure(verdict['value'])}" if verdict["value"] is not None else f"cannot be judged: {verdict['note']}"
        )
        print(printable(f"{'PASS' if verdict['passed'] else 'FAIL'}  {where}: {what} {found} ({limits})"))


def print_status(partitions: pl.DataFrame) -> None:
    """Each model's count of dates in each state, and then the dates that need attention."""
    states = ("ok", "stale", "failed", "kept", "waiting for labels")
    counts = [(pl.col("status") == state).sum().alias(state) for state in states]
    print_table(
        partitions.group_by("model")
        .agg(pl.min("date").alias("from"), pl.max("date").alias("to"), *counts)
        .sort("model")
    )
    by_urgency = ["failed", "kept", "stale", "waiting for labels"]
    needy = partitions.filter(pl.col("status") != "ok").sort(
        pl.col("status").cast(pl.Enum(by_urgency)), "date", descending=[False, True]
    )
    if needy.height:
        print()
    for row in needy.head(30).iter_rows(named=True):
        detail = row["detail"] or f"{row['label_coverage']:.0%} labelled"
        print(printable(f"{row['model']} {row['date']}  {row['status']}: {detail}"))
    if needy.height > 30:
        print(f"… and {needy.height - 30:,} more. --format csv lists every partition.")
    if "stale" in partitions["status"]:
        print("\nBring the stale dates up to date with: scorewatch run")
    for model, limits in partitions.drop_nulls("unwatched")["model", "unwatched"].iter_rows():
        print(f"\nWhat the alerts of {printable(model)} cannot see:")
        print("\n".join(f"  {printable(limit)}" for limit in limits.split("; ")))
