"""Which incidents are new, and which are still open. An alert is a row of `alerts`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter

import numpy as np

from scorewatch.monitor.arrivals import PATIENCE_DAYS_FOR_A_TABLE
from scorewatch.monitor.history import History
from scorewatch.monitor.incidents import LULL
from scorewatch.results.tables import GROUP, Record
from scorewatch.rows import Array

INCIDENT = ["model", "kind", "metric", *GROUP]
_subject = itemgetter(*INCIDENT)


def incidents_of(alerts: Iterable[Record]) -> list[Record]:
    """Each incident once, as it last stood, in order of that date."""
    latest = {(_subject(alert), alert["since"]): alert for alert in alerts}
    return sorted(latest.values(), key=itemgetter("date"))


def new_incidents(before: list[Record], now: list[Record]) -> list[Record]:
    """An incident whose start merely moved, because its dates were restated, is not new."""
    told = defaultdict(list)
    for alert in before:
        told[_subject(alert)].append(alert["date"])

    def is_known(incident: Record) -> bool:
        earliest = incident["since"].toordinal() - LULL * (incident["metric"] != "missing_date")
        return any(earliest <= date.toordinal() and date <= incident["date"] for date in told[_subject(incident)])

    return [incident for incident in incidents_of(now) if not is_known(incident)]


def openness(history: History) -> Callable[[Record], bool]:
    """Tells whether an alert is recent among the dates on which its kind can be judged."""

    def recent(usable: Array) -> int:
        return int(history.ordinals[usable][-LULL:][0]) if usable.any() else 0

    if not history.dates:
        return lambda _: True
    latest, mature = recent(np.ones(len(history.dates), bool)), recent(history.mature)
    overdue = history.settings.labels.delay_days or PATIENCE_DAYS_FOR_A_TABLE

    def is_open(alert: Record) -> bool:
        start = mature if alert["kind"] == "performance" else latest - overdue * (alert["metric"] == "label_coverage")
        return bool(alert["date"].toordinal() >= start)

    return is_open
