"""Does every row have the same score? That needs no history, and makes the model's other figures meaningless."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from scorewatch.config.alerting import Severity
from scorewatch.monitor.episodes import QUIET_DATES, Acceptance, Ending, Episode, Finding
from scorewatch.monitor.panel import Panel


class ConstantScores(Struct, frozen=True):
    """The dates on which the whole model has one score."""

    scores: dict[int, float]  # by date
    kind: str = "drift"
    metric: str = "score"

    def judge(self, panel: Panel, chance: float, accepted: Sequence[Acceptance]) -> list[Episode]:
        """Its episodes. Once one is accepted, the model is taken to be constant by design."""
        episodes: list[Episode] = []
        for date in range(min(self.scores, default=len(panel.days)), len(panel.days)):
            current = episodes[-1] if episodes and episodes[-1].ended is None else None
            if date in self.scores:
                if not current:
                    episodes.append(current := Episode(self.kind, self.metric, 0, "constant"))
                words = partial("every row has the score {:.4g}".format, self.scores[date])
                explains = ("score", "predicted class", "roc_auc", "accuracy", "positive_rate")
                current.findings.append(
                    Finding(date, 1, 1, self.scores[date], None, words, Severity.CRITICAL, explains)
                )
            elif current and date - current.findings[-1].date >= QUIET_DATES:
                current.end(current.findings[-1].date + 1, date, Ending.RECOVERED)
            if current and any(not one.group and one.first <= current.start <= one.last == date for one in accepted):
                current.end(date + 1, date, Ending.ACCEPTED)
                break
        return episodes
