"""From some input to a drafted config and its figures. It is right, or it raises an error that says what to name."""

from collections.abc import Callable

import msgspec

from scorewatch.config.settings import Columns, Config, Labels
from scorewatch.errors import InputError, UsageError
from scorewatch.inputs.classes import canonical
from scorewatch.inputs.discover import discover, discover_predictions
from scorewatch.inputs.expressions import Expressions, check_expressions, expressions_of
from scorewatch.inputs.sources import Source
from scorewatch.proposal import choosing, context
from scorewatch.proposal.columns import Column
from scorewatch.proposal.draft import TOP, Draft
from scorewatch.proposal.outputs import Output
from scorewatch.proposal.sample import Sample, matched, sampled_files, take_sample
from scorewatch.proposal.scoring import Given, Scoring
from scorewatch.proposal.trial import Trial, try_with_duplicates
from scorewatch.proposal.truth import Truth, find_label

LABEL_ROWS = 2_000_000  # of a label table, so that many of the sampled predictions find theirs
LABELS_SHOWN = NESTED_SHOWN = 10
AskPositive = Callable[[str], str]  # is told the labels, and returns the positive one


def propose(predictions: str, labels: str | None, output: str, given: Given, ask: AskPositive) -> tuple[Draft, Trial]:
    """A draft whose paths are those given, and what it gives on a sample of the input."""
    named = {role: name for role in ("label", "score", "date") if (name := getattr(given, role))}
    config = Config(columns=msgspec.convert(named, Columns), where=given.where or "", labels=Labels(labels or ""))
    check_expressions(config)
    sources = _some(discover_predictions(predictions, config), predictions)
    files, draft = sampled_files(sources), Draft()
    sample = take_sample(files, expressions_of(config))
    draft.set(TOP, "input", predictions)
    draft.set(TOP, "output", output)
    if given.where:
        draft.set(TOP, "where", given.where)
    context.find_model(sample, draft)
    found = choosing.candidates(sample, given.score)
    if labels:
        table = _some(discover(labels, config.columns), labels)
        draft.set("labels", "input", labels, "joined on id")
        truth = _late_truth(sample, take_sample(sampled_files(table), Expressions(), LABEL_ROWS), draft, given, found)
    else:
        truth = _own_truth(sample, draft, given, found)
    _write_scores(sample, draft, truth, given, found, ask)
    if given.weight:
        draft.give("weight", sample.find(given.weight, "--weight")[-1])
    context.find_date(sample, draft, given.date, in_folders=all(source.date for source in files))
    context.suggest_options(sample, draft)
    context.propose_groups(sample, draft, truth, given.by)
    if nested := [column for column in sample.columns if column.is_nested and len(column.path) == 1]:
        draft.findings["nested"] = ", ".join(_outline(column, sample) for column in nested[:NESTED_SHOWN])
    trial = try_with_duplicates(draft, files)
    draft.suggest(TOP, "periods", ["week", "month"], "exact roll-ups beside the daily table")
    if trial.metrics.is_empty():
        raise InputError("\n".join([*trial.problems[:3], "The config that was tried, and not written:", draft.text()]))
    return draft, trial


def _some(sources: list[Source], location: str) -> list[Source]:
    if not sources:
        raise InputError(f"There are no data files in {location}.")
    return sources


def _label_among(table: Sample, sample: Sample, given: Given, found: list[Output]) -> Column:
    if given.label:
        return table.find(given.label, "--label")[-1]
    return find_label(table, sample, found if given.score else choosing.likely(found), is_apart=table is not sample)


def _own_truth(sample: Sample, draft: Draft, given: Given, found: list[Output]) -> Truth:
    column = _label_among(sample, sample, given, found)
    for id_column in context.id_columns(sample)[:1]:
        draft.give("id", id_column)
    return _written(Truth.of(column, column), column, draft, of_labels=False)


def _late_truth(sample: Sample, table: Sample, draft: Draft, given: Given, found: list[Output]) -> Truth:
    """The id is the pair of columns that have the most values in common."""
    shared = [column for column in sample.columns if any(column.path == other.path for other in table.columns)]
    ours = dict.fromkeys([*context.id_columns(sample), *(one for one in shared if 2 * one.distinct > len(one.arrow))])
    pairs = [
        (own, other)
        for own in ours
        for other in table.columns
        if other.path[-1] == own.path[-1] or other in context.id_columns(table)
    ]
    if not pairs:
        raise InputError(f"Cannot tell which column is the id that labels are joined on. {sample.listing()}")
    own, other = max(
        pairs,
        key=lambda pair: (
            pair[0].text.unique().is_in(pair[1].text.implode()).sum(),
            pair[0].path[-1] == pair[1].path[-1],
        ),
    )
    draft.give("id", own)
    if other.name != own.name or own.expression:
        draft.give("id", other, of_labels=True)
    table = Sample([column for column in table.columns if column is not other and not column.is_nested])
    joined = matched(own, other, table)
    chosen = _label_among(table, table, given, []) if given.label else find_label(table, sample, [], is_apart=True)
    draft.suggest("labels", "delay_days", 30, "how long labels may take")
    if len(chosen.counts) == 1:
        draft.suggest("labels", "missing", 0, "with delay_days, if the table lists only the positives")
    return _written(Truth.of(joined.columns[table.columns.index(chosen)], chosen), chosen, draft, of_labels=True)


def _written(truth: Truth, whole: Column, draft: Draft, of_labels: bool) -> Truth:
    if not truth.classes:
        raise InputError(f"Column {whole.name!r} holds no labels in the sample. Name another with --label.")
    draft.give("label", whole, of_labels)
    draft.findings["label"] += f": {_counted(whole)} in the sample"
    if truth.placeholders:
        expression = whole.sql
        for word in truth.placeholders:
            expression = f"nullif({expression}, {whole.literal(word)})"
        draft.derive("label", expression, "these rows have no label yet", of_labels)
        draft.findings["label"] += f". Taken for no label: {', '.join(truth.placeholders)}"
    return truth


def _counted(column: Column) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in column.counts.most_common(LABELS_SHOWN))


def _write_scores(
    sample: Sample, draft: Draft, truth: Truth, given: Given, found: list[Output], ask: AskPositive
) -> None:
    decisions = choosing.decision_columns(sample, truth, given.prediction)
    output = found[0] if given.score else choosing.choose_output(sample, found, truth, decisions)
    others = [
        one for one in choosing.likely(found) if output and one.is_probability and one.columns[0] not in output.columns
    ]
    positive = given.positive_label
    if positive is None and truth.needs_positive and not (output and len(output.entries) > 2):
        positive = ask(_counted(truth.column) or ", ".join(truth.classes))
    if positive is not None:
        if len(truth.classes) > 1 and canonical(positive) not in truth.classes:
            raise UsageError(f"{positive!r} is not one of the labels: {', '.join(truth.classes)}. Nothing was written.")
        draft.set(TOP, "positive_label", positive)
    name = canonical(positive) or "1"
    if len(truth.classes) == 1 and name not in truth.classes:
        truth = msgspec.structs.replace(truth, classes=sorted([*truth.classes, name]))
    Scoring(draft, truth, decisions, given).write(output, name)
    if others and "score" in draft.findings:
        draft.findings["score"] += f" (and not {', '.join(one.title for one in others[:NESTED_SHOWN])})"


def _outline(column: Column, sample: Sample) -> str:
    fields = [
        one.name for one in sample.columns if len(one.path) > 1 and one.path[0] == column.name and not one.is_nested
    ]
    shown = ", ".join(fields[:NESTED_SHOWN]) + (", ..." if len(fields) > NESTED_SHOWN else "")
    return f"{column.name} ({shown})" if fields else column.name
