"""Run every rule over one model's history."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from scorewatch.monitor import rules
from scorewatch.monitor.blame import blame
from scorewatch.monitor.cusum import level_episodes
from scorewatch.monitor.episodes import Acceptance, Episode
from scorewatch.monitor.history import History
from scorewatch.monitor.incidents import Incident, in_words
from scorewatch.monitor.levels import Level
from scorewatch.monitor.panel import Panel
from scorewatch.monitor.profiles import Profiles


def detect(history: History, profiles: Profiles, acknowledged: pl.DataFrame) -> Iterator[Incident]:
    """The incidents in the model's figures, from its first date on. `acknowledged` holds its rows of that table."""
    chance = history.settings.alerts.false_alert_rate / len(rules.RULES)
    for period in history.periods:
        if period.days[-1] < history.first_own:
            continue
        panel, episodes = Panel(history, period, profiles), []
        accepted = _accepted(acknowledged, panel)
        for rule in rules.RULES:
            for signal in rule(panel):
                own = accepted.get((signal.kind, signal.metric), [])
                found = _episodes(signal, panel, chance, own)
                for finding in (finding for episode in found if not episode.group for finding in episode.findings):
                    for metric in finding.explains:
                        panel.explain(metric, finding.date)
                episodes += found
        yield from in_words(blame(episodes, panel), panel)


def _episodes(signal: rules.Signal, panel: Panel, chance: float, accepted: list[Acceptance]) -> list[Episode]:
    if isinstance(signal, Level):
        return level_episodes(signal, panel, chance * signal.share_of_rule, accepted)
    return signal.judge(panel, chance, accepted)


def _accepted(acknowledged: pl.DataFrame, panel: Panel) -> dict[tuple[str, str], list[Acceptance]]:
    """By kind and metric."""
    rows = [row for row in acknowledged.iter_rows(named=True) if row["accepted_until"]]
    groups = {panel.name_of(group): group for group in range(len(panel.groups))} if rows else {}
    accepted: dict[tuple[str, str], list[Acceptance]] = {}
    for row in rows:
        first = int(np.searchsorted(panel.ordinals, row["since"].toordinal()))
        last = int(np.searchsorted(panel.ordinals, row["accepted_until"].toordinal(), side="right")) - 1
        group = groups.get((row["slice"], row["slice_value"]))
        if group is not None and first <= last:
            accepted.setdefault((row["kind"], row["metric"]), []).append(Acceptance(group, first, last))
    return accepted
