"""Which models need their drift and alerts brought up to date, and by when each should have had predictions."""

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from scorewatch.config.settings import Config, digest
from scorewatch.inputs.batches import Partition
from scorewatch.job.plan import Records, Selection
from scorewatch.monitor.review import Review

LIVE_DAYS = 14  # a model first seen with older predictions than this is history, not a stalled feed
EARLY_HOURS = 4  # a nightly run may start this much earlier than the last one did


class ReviewBook:
    """Its notes are the store's marks, so a review that a killed run owed is not forgotten."""

    def __init__(
        self, config: Config, marks: dict[str, str], known: Iterable[Partition], selection: Selection, now: dt.datetime
    ) -> None:
        self._config, self._marks, self._selection, self._now = config, marks, selection, now
        self._present = defaultdict[str, list[dt.date]](list)
        for model, date in sorted(set(known)):
            assert date
            self._present[model].append(date)
        self.latest = {model: dates[-1] for model, dates in self._present.items()}
        # A date that has not come yet is a slip of the pen, and no measure of the other models.
        self._fleet_latest = max(
            (date for date in self.latest.values() if date <= now.date() + dt.timedelta(1)), default=dt.date.min
        )

    def changed(self, model: str, date: dt.date) -> None:
        self._marks[f"changed/{model}"] = min(date.isoformat(), self._marks.get(f"changed/{model}", "9999"))

    def has_changed(self, model: str) -> bool:
        return f"changed/{model}" in self._marks

    def _described_by(self, model: str) -> str:
        settings = self._config.of(model)
        return digest(settings.drift.baseline, settings.alerts.new_normal, settings.labels.delay_days)

    def is_described(self, model: str) -> bool:
        """Whether the stored drift and estimates lean on the baselines that are configured now."""
        return self._marks.get(f"review/{model}", "").startswith(self._described_by(model))

    def due(self, model: str, records: Records) -> Review | None:
        spec, described = self.whole(model, records), self.is_described(model)
        alerts = msgspec.structs.replace(spec.settings.alerts, webhook=None)
        mark = self._described_by(model) + digest(
            alerts, spec.present, sorted(spec.failures.items()), spec.expected_until
        )
        changed, before = self._marks.pop(f"changed/{model}", None), self._marks.get(f"review/{model}")
        self._marks[f"review/{model}"] = mark
        if not described:
            return spec
        if changed or before != mark:
            return msgspec.structs.replace(spec, changed_since=dt.date.fromisoformat(changed) if changed else None)
        return None

    def whole(self, model: str, records: Records) -> Review:
        failures = {
            partition.date: record["error"]
            for partition, record in records.items()
            if partition.date and record["error"]
        }
        delay = max(
            (record["label_delay"] for record in records.values() if record["label_delay"] is not None), default=None
        )
        return Review(
            model, self._config.of(model), dt.date.min, self._present[model], failures, self._horizon(model), delay
        )

    def _horizon(self, model: str) -> dt.date:
        """A model should keep the pace at which its last date came: by the clock, and behind the other models."""
        latest, today = self.latest[model], self._now.date()
        noted = json.loads(self._marks.get(f"arrival/{model}", "null"))
        if noted is None or noted["date"] != latest.isoformat():
            overdue = (today - latest).days - 1 if noted is None and (today - latest).days <= LIVE_DAYS else 0
            behind = 0 if noted is None else max((self._fleet_latest - latest).days, 0)
            noted = {
                "date": latest.isoformat(),
                "at": (self._now - dt.timedelta(max(overdue, 0))).isoformat(),
                "behind": behind,
            }
            self._marks[f"arrival/{model}"] = json.dumps(noted)
        waited = self._now + dt.timedelta(hours=EARLY_HOURS) - dt.datetime.fromisoformat(noted["at"])
        asked = min(self._selection.last or latest, today - dt.timedelta(1))
        among_others = dt.date.fromordinal(max(self._fleet_latest.toordinal() - noted["behind"], 1))
        return max(latest + dt.timedelta(waited.days), among_others, asked)
