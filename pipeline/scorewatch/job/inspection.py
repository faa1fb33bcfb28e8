"""What is stored, set against what the input holds. `run`, `--dry-run`, `status` and `check` all start here."""

from msgspec import Struct

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.executors import Workers
from scorewatch.inputs.discover import discover_predictions, input_of
from scorewatch.inputs.inventory import Inventory, require_slice_columns, take_inventory
from scorewatch.job.contents import ContentsReader
from scorewatch.job.one_shot import require_data, scratch_files
from scorewatch.job.plan import Plan, Selection, plan
from scorewatch.job.relabelling import relabelled
from scorewatch.job.state import RunState, require_models
from scorewatch.labels.store import LabelStore, refresh
from scorewatch.results.files import FileSet


class Inspection(Struct, frozen=True):
    """The predictions and labels as they are now, and what follows for the stored results."""

    inventory: Inventory
    labels: LabelStore
    plan: Plan

    @property
    def problems(self) -> list[str]:
        """What is wrong that belongs to no one partition."""
        return [*self.inventory.problems, *self.labels.problems]


def inspect(
    config: Config,
    state: RunState,
    stored: FileSet,
    target: FileSet,
    workers: Workers,
    selection: Selection,
    force: bool,
) -> Inspection:
    """New label files are copied to `target`. Nothing else is written, and the state is not changed."""
    sources = discover_predictions(input_of(config), config)
    inventory = take_inventory(sources, config, workers, need_date=True, known=state.surveys)
    if not state.partitions:
        require_data(inventory, sources, config)
    elif not inventory.partitions and not inventory.problems:
        inventory.problems.append(f"There are no predictions in {config.input}. The stored results stand.")
    require_models(selection, {partition.model for partition in (*inventory.partitions, *state.partitions)})
    labels = refresh(config, inventory, stored, target, workers)
    reader, forced = ContentsReader(inventory, config, workers), selection if force else None
    labels.touched = relabelled(labels, state.inputs, config)
    work = plan(inventory, state.partitions, state.inputs, labels.touched, config, forced, reader)
    if work.stale:
        require_slice_columns(inventory, config)
    return Inspection(inventory, labels, work)


def look(config: Config, state: RunState, stored: FileSet, selection: Selection, force: bool = False) -> Inspection:
    """An inspection that leaves nothing behind, for commands that only report."""
    with scratch_files() as scratch, executors.start(config.execution, allow_remote=False) as workers:
        return inspect(config, state, stored, scratch, workers, selection, force)
