"""Pass on what a run's reviews found: to its log, the webhook and the `notify` addresses."""

import logging
from collections.abc import Mapping

import polars as pl

from scorewatch.config.settings import Config
from scorewatch.monitor import notify, webhook
from scorewatch.monitor.review import Reviewed
from scorewatch.results.store import Store
from scorewatch.results.tables import TABLES

log = logging.getLogger(__name__)


def enqueue(store: Store, config: Config, reviewed: Mapping[str, Reviewed]) -> pl.DataFrame:
    """Put the news in the store, to be committed with the results. Returns the worst alert of each new incident."""
    for model, one in reviewed.items():
        for mistake in one.mistakes:
            log.warning("%s is not fully watched: %s.", model, mistake)
    raised = pl.concat([TABLES["alerts"].frame(), *(one.raised for one in reviewed.values())])
    news = [row for one in reviewed.values() for row in one.news]
    if news:
        webhook.enqueue(
            store.file_set, config, raised.filter(pl.col("incident").is_in([row["incident"] for row in news]))
        )
    notify.enqueue(store.file_set, config, news, (row for one in reviewed.values() for row in one.ended))
    return raised


def deliver(store: Store, config: Config) -> None:
    """Send what is waiting. Each kind is committed as soon as it is sent, so that a crash repeats little."""
    for send in (webhook.deliver, notify.deliver):
        if send(store.file_set, config):
            store.commit()
