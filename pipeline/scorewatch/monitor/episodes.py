"""What a test finds: runs of dates on which one series is off. `blame` decides which of them are incidents."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct, field

from scorewatch.config.alerting import Severity

QUIET_DATES = 3  # the fewest normal dates that end an episode: a weekend alone does not
LASTING_DATES = 14  # after which a level of volume or of a feature is the new normal
MUCH_WORSE = 3  # times the shift of an open episode: a new one
YOUNG_DATES = 2  # a fault that began late on one date shows in full on the next, and is still the same fault


class Ending(StrEnum):
    """How an incident ended, in the words that are sent."""

    RECOVERED = "it is back to normal"
    LASTED = "it has lasted, and is now taken for normal"
    ACCEPTED = "it was accepted as normal"
    RESTARTED = "what is normal is being learnt afresh"
    RETIRED = "the model is retired"
    SUPERSEDED = "a worse incident has taken its place"
    WITHDRAWN = "the results no longer show it"


class Finding(Struct):
    """One date on which an episode holds. Dates and groups are numbered as in the `Panel`."""

    date: int
    shift: float  # how far off the series is, on the scale that it is judged on; never negative
    whole_shift: float  # the same for the model as a whole, positive where it moved the same way
    value: float | None
    expected: float | None
    words: Callable[[], str]  # most findings are never told, so they are worded on demand
    severity: Severity = Severity.WARNING
    explains: tuple[str, ...] = ()  # other metrics that are bound to be off because of this


class Episode(Struct):
    """The dates on which one group is off in one way."""

    kind: str
    metric: str
    group: int
    test: str  # tells apart the ways in which one metric can be off, such as a feature's nulls and its values
    findings: list[Finding] = field(default_factory=list)
    ended: int | None = None  # the first date on which it no longer held
    closed: int | None = None  # the date on which that became clear
    ending: Ending | None = None

    @property
    def start(self) -> int:
        return self.findings[0].date

    def is_open_on(self, date: int) -> bool:
        return self.start <= date and (self.closed is None or date <= self.closed)

    def end(self, ended: int, closed: int, ending: Ending) -> None:
        self.ended, self.closed, self.ending = ended, closed, ending


class Acceptance(Struct, frozen=True):
    """An owner's word that one series' level on some dates is its normal from now on."""

    group: int
    first: int
    last: int
