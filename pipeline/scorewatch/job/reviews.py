"""Which models need their drift and alerts brought up to date, and by when each should have had predictions."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from scorewatch.config.settings import Config, Settings, digest
from scorewatch.inputs.batches import Partition
from scorewatch.job.plan import Selection
from scorewatch.job.records import ModelRecord, PartitionRecord
from scorewatch.monitor.history import REPLACED_DATES
from scorewatch.monitor.review import Review
from scorewatch.results.files import FileSet

Records = Mapping[str, Mapping[Partition, PartitionRecord]]  # by model

REVIEW_VERSION = "v2:"  # opens a `baseline_digest`; releases without incidents had none
LIVE_DAYS = 14  # a model first seen with older predictions than this is history, not a stalled feed
EARLY_HOURS = 4  # a nightly run may start this much earlier than the last one did


def baseline_digest(settings: Settings, compared_with: object) -> str:
    """Of what stored drift, estimates and profiles lean on: settings, and any validation set or replaced model."""
    leant_on = settings.drift.baseline, settings.alerts.new_normal, settings.labels.delay_days
    return REVIEW_VERSION + digest(*leant_on, compared_with)


def in_waves(models: Iterable[str], config: Config) -> list[list[str]]:
    """The models in groups that can be reviewed at once. Each comes after any that it replaces."""
    waves = defaultdict(list)
    for model in models:
        chain = [model]
        while (earlier := config.of(chain[-1]).replaces) and earlier not in chain:
            chain.append(earlier)
        waves[len(chain)].append(model)
    return [waves[depth] for depth in sorted(waves)]


def with_replaced(review: Review, file_set: FileSet) -> Review:
    """The review, with the files of the model that its own replaces."""
    return replace(review, replaced=file_set.of(review.settings.replaces)) if review.settings.replaces else review


class ReviewSchedule:
    """Works out each model's review from its records. It changes none of them."""

    def __init__(self, config: Config, known: Iterable[Partition], selection: Selection, now: dt.datetime) -> None:
        """`known` are the partitions that have input or results."""
        self._config, self._selection, self._now = config, selection, now
        self._present = defaultdict[str, list[dt.date]](list)
        for model, date in sorted(set(known)):
            assert date
            self._present[model].append(date)
        self.latest = {model: dates[-1] for model, dates in self._present.items()}
        # A date that has not come yet is a slip of the pen, and no measure of the other models.
        self._fleet_latest = max(
            (date for date in self.latest.values() if date <= now.date() + dt.timedelta(1)), default=dt.date.min
        )

    def review(self, before: ModelRecord, records: Records) -> tuple[Review, ModelRecord]:
        """A model's review, and its record once that is done. If the record stays the same, none is needed."""
        model, settings = before.model, self._config.of(before.model)
        own = records[model].values()
        baseline = baseline_digest(settings, self._compared_with(before, records))
        after = replace(
            self._with_latest_date(before), baseline_digest=baseline, changed_since=None, relabelled_since=None
        )
        changed_since = before.changed_since if before.baseline_digest == after.baseline_digest else dt.date.min
        failures = {record.date: record.error for record in own if record.error}
        delay = max((record.label_delay for record in own if record.label_delay is not None), default=None)
        retired = settings.retired if settings.is_retired(self._fleet_latest) else None
        present, expected_until = self._present[model], min(self._expected_until(after), retired or dt.date.max)
        watched = replace(settings.alerts, webhook=None, notify=())
        alerts = digest(watched, present, sorted(failures.items()), expected_until, retired)
        review = Review(model, settings, changed_since, present, failures, expected_until, delay)
        is_upgrade = bool(before.baseline_digest and not before.baseline_digest.startswith(REVIEW_VERSION))
        seen_until = before.latest_date if before.alerts_digest else None
        review = replace(review, seen_until=seen_until, retired=retired, is_upgrade=is_upgrade)
        return replace(review, relabelled_since=before.relabelled_since), replace(after, alerts_digest=alerts)

    def _compared_with(self, record: ModelRecord, records: Records) -> object:
        """What stands before the model's first date, as something that changes whenever that does."""
        settings = self._config.of(record.model)
        if settings.drift.reference:
            return record.reference_digest
        first = min(one.date for one in records[record.model].values())
        earlier = sorted(
            (one.date, one.fingerprint, one.settings, one.n)
            for one in records.get(settings.replaces or "", {}).values()
            if one.date < first
        )
        return earlier[-REPLACED_DATES:]

    def _with_latest_date(self, record: ModelRecord) -> ModelRecord:
        latest = self.latest[record.model]
        if record.latest_date == latest:
            return record
        if record.latest_date:
            behind = max((self._fleet_latest - latest).days, 0)
            return replace(record, latest_date=latest, latest_arrived_at=self._now, days_behind=behind)
        # A model that is seen for the first time may already be overdue.
        age = (self._now.date() - latest).days
        overdue = max(age - 1, 0) if age <= LIVE_DAYS else 0
        return replace(record, latest_date=latest, latest_arrived_at=self._now - dt.timedelta(overdue))

    def _expected_until(self, record: ModelRecord) -> dt.date:
        """A model should keep the pace at which its last date came: by the clock, and behind the other models."""
        assert record.latest_date and record.latest_arrived_at
        waited = self._now + dt.timedelta(hours=EARLY_HOURS) - record.latest_arrived_at
        asked = min(self._selection.last or record.latest_date, self._now.date() - dt.timedelta(1))
        among_others = dt.date.fromordinal(max(self._fleet_latest.toordinal() - record.days_behind, 1))
        return max(record.latest_date + dt.timedelta(waited.days), among_others, asked)
