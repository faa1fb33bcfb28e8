"""Slow or seasonal movement of a distribution away from its baseline. By itself it does no harm, so it is a notice."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from scorewatch.arrays import Array
from scorewatch.config.alerting import Severity
from scorewatch.monitor.breaks import Shape
from scorewatch.monitor.episodes import Acceptance, Ending, Episode, Finding
from scorewatch.monitor.panel import WEEK, Panel

FAR_DATES = 6  # of the last seven, which open a notice. It ends when none of them is far


class Wandering(Struct, frozen=True):
    """Whether the whole model's dates are further from its baseline than any of the baseline's own."""

    shape: Shape
    metric: str
    kind: str = "drift"

    def judge(self, panel: Panel, chance: float, accepted: Sequence[Acceptance]) -> list[Episode]:
        """Its episodes. Dates that an owner has accepted are the baseline from then on."""
        usable = np.flatnonzero(~np.isnan(self.shape.profile[:, 0, 0] + self.shape.size[:, 0]))
        usable = usable[usable >= panel.learns_from]
        baseline = usable[usable < panel.judged_from]
        if not len(baseline):
            baseline = usable[: panel.learning_dates]  # the feature came later
        episodes = []
        for acceptance in sorted((one for one in accepted if not one.group), key=lambda one: one.last):
            episodes += self._episodes(baseline, usable[usable <= acceptance.last])
            if episodes and episodes[-1].ended is None:
                episodes[-1].end(acceptance.last + 1, acceptance.last, Ending.ACCEPTED)
            baseline = usable[(usable >= acceptance.first) & (usable <= acceptance.last)]
        return episodes + self._episodes(baseline, usable)

    def _episodes(self, baseline: Array, usable: Array) -> list[Episode]:
        if not len(baseline) or not len(dates := usable[usable > baseline[-1]]):
            return []
        shape, profile = self.shape, self.shape.profile[:, 0]
        centre = profile[baseline].mean(axis=0, keepdims=True)
        distance = shape.distance(profile, centre)
        typical = int(baseline[distance[baseline].argmin()])
        effect, sampling = shape.least_distances(centre, shape.size[[typical], 0])
        far = distance[dates] > max(distance[baseline].max(), sampling[0]) + effect[0]
        far_of_late = np.convolve(far, np.ones(WEEK))
        episodes: list[Episode] = []
        for date, is_far, count in zip(dates.tolist(), far.tolist(), far_of_late.tolist()):
            current = episodes[-1] if episodes and episodes[-1].ended is None else None
            if current and not count:
                current.end(current.findings[-1].date + 1, date, Ending.RECOVERED)
            elif is_far and (current or count >= FAR_DATES):
                if not current:
                    episodes.append(current := Episode(self.kind, self.metric, 0, "wandering"))
                figures = shape.figure(date, 0), shape.figure(typical, 0)
                words = partial(shape.describe, date, 0, typical, "wandering")
                shift = float(distance[date])
                current.findings.append(Finding(date, shift, shift, *figures, words, Severity.NOTICE))
        return episodes
