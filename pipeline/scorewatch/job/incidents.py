"""List the stored incidents, and acknowledge one."""

import polars as pl
from msgspec.structs import replace

from scorewatch.config.settings import Config
from scorewatch.errors import UsageError, suggestion
from scorewatch.job.plan import Selection
from scorewatch.job.state import RunState, require_models
from scorewatch.monitor.arrivals import ARRIVAL_METRICS
from scorewatch.monitor.episodes import Ending
from scorewatch.monitor.incidents import DAY
from scorewatch.monitor.tracking import Row, stored_incidents, with_severities
from scorewatch.results.files import FileSet
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES


def incidents(config: Config, selection: Selection) -> pl.DataFrame:
    """Those that held on any selected date: open ones first, then the most severe, then the latest."""
    file_set = Store.existing(config.output).file_set
    require_models(selection, {file.model for file in file_set.files if file.model})
    rows = _of_all(file_set, selection)
    if selection.first:
        rows = rows.filter(pl.col("ended").is_null() | (pl.col("ended") > selection.first))
    if selection.last:
        rows = rows.filter(pl.col("since") <= selection.last)
    is_open, severity = pl.col("ended").is_null(), pl.col("severity").cast(pl.Enum(["notice", "warning", "critical"]))
    order = is_open, pl.when(is_open).then(severity), "since"
    return rows.sort("model", "incident").sort(order, descending=True, maintain_order=True)


def _of_all(file_set: FileSet, selection: Selection) -> pl.DataFrame:
    models = sorted(selection.models or {file.model for file in file_set.files if file.model})
    return pl.concat([TABLES["incidents"].frame(), *map(stored_incidents, file_set.of_each(models))])


def ack(config: Config, incident: str, accept: bool) -> pl.DataFrame:
    """Note that the owner knows of an incident, and return its row. With `accept`, its level becomes the normal."""
    Store.existing(config.output)
    with Store.for_writing(config.output) as store:
        known = _of_all(store.file_set, Selection())
        found = known.filter(incident=incident.strip().lower())
        if not found.height:
            hint = suggestion(incident, known["incident"])
            raise UsageError(f"There is no incident {incident!r}{hint}. `scorewatch incidents` lists them.")
        row: Row = found.row(0, named=True) | {"acknowledged": True, "accepted_until": None}
        if accept and row["metric"] in ARRIVAL_METRICS and row["kind"] == "data":
            raise UsageError(f"{row['metric']} has no level to accept. Leave out --accept, or mute it under [alerts].")
        state, model = RunState(store), row["model"]
        file_set = store.file_set.of(model)
        _note(file_set, row, accept)
        store.swap({model: file_set.files})
        store.replace("_messages", store.read("_messages").filter(pl.col("incident") != row["incident"]))
        store.replace("_outbox", store.read("_outbox").filter(~pl.col("alert").str.contains(row["incident"])))
        if accept:
            state.note_reviewed(replace(state.model(model), alerts_digest="accepted"))
        state.save()
        store.commit()
    return TABLES["incidents"].frame([row])


def _note(file_set: FileSet, row: Row, accept: bool) -> None:
    """Record it in one model's files. `row` is changed to what is stored."""
    model, name = str(row["model"]), row["incident"]
    before, earlier = stored_incidents(file_set), file_set.read("_acknowledged")
    row["accepted_until"] = earlier.filter(incident=name)["accepted_until"].max()
    if accept:
        alerts = with_severities(file_set.read("alerts"))
        dates = alerts.filter(incident=name)["date"].to_list()
        row["accepted_until"] = last = max(dates, default=row["worst_date"])
        if not row["ended"]:
            row |= {"ended": last + DAY, "ending": Ending.ACCEPTED}
    others = pl.col("incident") != name
    file_set.replace("_acknowledged", earlier.filter(others).vstack(TABLES["_acknowledged"].frame([row])), model)
    now = before.filter(others).vstack(TABLES["incidents"].frame([row]))
    file_set.replace("incidents", now.sort("since", "incident"), model)
