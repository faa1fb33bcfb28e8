"""What is stored set against what the input holds. `run`, `--dry-run` and `status` all start here."""

import datetime as dt
from collections import defaultdict

from msgspec import Struct

from scorewatch.config.settings import Config
from scorewatch.errors import UsageError, suggestion
from scorewatch.executors import Workers
from scorewatch.inputs.batches import Partition, Place
from scorewatch.inputs.discover import discover_predictions, input_of
from scorewatch.inputs.inventory import Inventory, Surveys, require_slice_columns, take_inventory
from scorewatch.job.one_shot import require_data
from scorewatch.job.plan import Plan, Records, Selection, plan
from scorewatch.labels.store import LabelStore, refresh
from scorewatch.results.files import FileSet
from scorewatch.results.tables import Record


def utc_now() -> dt.datetime:
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


class State(Struct):
    inventory: Inventory
    label_store: LabelStore
    records: Records
    plan: Plan
    eroded_before: set[Partition]
    surveys_changed: bool


def take_stock(
    config: Config, stored: FileSet, target: FileSet, workers: Workers, selection: Selection, force: bool = False
) -> State:
    """New label files are copied to `target`; nothing else is written."""
    sources, known = discover_predictions(input_of(config), config), _surveys(stored)
    inventory = take_inventory(sources, config, workers, need_date=True, known=known)
    records = read_records(stored)
    if not records:
        require_data(inventory, sources, config)
    elif not inventory.partitions and not inventory.problems:
        inventory.problems.append(f"There are no predictions in {config.input}. The stored results stand.")
    require_models(selection, {partition.model for partition in (*inventory.partitions, *records)})
    label_store = refresh(config, stored, target, workers)
    for partition in label_store.touched & records.keys():
        records[partition]["new_labels"] = True
    eroded = {Partition(**record) for record in stored.records("_eroded")}
    work = plan(inventory, records, eroded, config, selection if force else None, utc_now())
    if work.stale:
        require_slice_columns(inventory, config)
    return State(inventory, label_store, records, work, eroded, inventory.surveys != known)


def require_models(selection: Selection, known: set[str]) -> None:
    for model in set(selection.models) - known:
        raise UsageError(f"There is no model {model!r}{suggestion(model, known)}.")


def read_records(stored: FileSet) -> Records:
    return {Partition(row["model"], row["date"]): row for row in stored.records("partitions")}


def by_model(records: Records) -> dict[str, Records]:
    grouped = defaultdict[str, Records](dict)
    for partition, record in records.items():
        grouped[partition.model][partition] = record
    return grouped


def sorted_records(records: Records) -> list[Record]:
    return [records[partition] for partition in sorted(records)]


def _surveys(stored: FileSet) -> Surveys:
    places = defaultdict[tuple[str, str], list[Place]](list)
    for record in stored.records("_files"):
        places[record["path"], record["version"]].append((record["model"], record["date"]))
    return {path: (version, found) for (path, version), found in places.items()}


def survey_records(surveys: Surveys) -> list[Record]:
    return [
        {"path": path, "version": version, "model": model, "date": date}
        for path, (version, places) in surveys.items()
        for model, date in places
    ]
