"""The shape of the config, and the rules that its values obey."""

import datetime as dt
import hashlib
import math
import re
from collections.abc import Mapping, Sized
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import force_setattr

from scorewatch.config.alerting import Address, Mute

Name = Annotated[str, Meta(min_length=1)]
NonNegative = Annotated[float, Meta(ge=0, lt=1e300)]
Id = Name | Annotated[tuple[Name, ...], Meta(min_length=1)]  # one column, or several
Period = Literal["week", "month"]
BYTE_UNITS = {"KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}
LABEL_TABLE_PATIENCE_DAYS = 35  # how long a table's labels may take where nothing says: a month, and some slack


def digest(*parts: object) -> str:
    """A short name for some values, which is the same in every process and release."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=6).hexdigest()


def _timezone_named(name: str) -> str:
    """The zone as the time zone database spells it, so that "utc" is "UTC"."""
    import zoneinfo

    for known in zoneinfo.available_timezones():
        if known.casefold() == name.strip().replace(" ", "_").casefold():
            return known
    raise ValueError(f'unknown timezone {name!r}; use a name such as "Europe/Paris"')


class TaskKind(StrEnum):
    """What a model predicts. It decides which metrics exist, and how they are counted, watched and drawn."""

    BINARY = "binary"  # predicted by a threshold on the score
    MULTICLASS = "multiclass"  # predicted by the highest score
    # In these the predicted class is read from the log, and any row may lack a score.
    BINARY_LOGGED = "binary_logged"
    MULTICLASS_LOGGED = "multiclass_logged"

    @property
    def several_classes(self) -> bool:
        return self in (TaskKind.MULTICLASS, TaskKind.MULTICLASS_LOGGED)

    @property
    def logged(self) -> bool:
        return self in (TaskKind.BINARY_LOGGED, TaskKind.MULTICLASS_LOGGED)

    @classmethod
    def of(cls, definition: Mapping[str, object]) -> "TaskKind":
        """The kind that some settings describe, given as `Settings.result_changing` or as the store holds that."""
        classes = definition["classes"]
        assert isinstance(classes, Sized)
        is_pair = len(classes) == 2 and not isinstance(classes, Mapping)  # a list of two needs only one score
        if classes and not is_pair:
            return cls.MULTICLASS_LOGGED if definition.get("logged") else cls.MULTICLASS
        return cls.BINARY_LOGGED if definition.get("logged") else cls.BINARY


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the config file. A key that it does not have is an error."""


class Columns(Section, frozen=True):
    """Which column of the predictions plays each part."""

    label: Name = "label"
    named_score: Name | None = field(default=None, name="score")
    id: Id = "id"
    model: Name = "model"
    date: Name = "date"
    weight: Name | None = None
    prediction: Name | None = None

    @property
    def score(self) -> str:
        return self.named_score or "score"

    def result_changing(self) -> dict[str, object]:
        """Naming the default score changes nothing, except beside a decision: then the column has to be there."""
        names: dict[str, object] = msgspec.to_builtins(self)
        if not self.prediction:
            del names["prediction"]
            names["score"] = self.score
        return names

    @property
    def ids(self) -> tuple[str, ...]:
        """The columns that make up the id."""
        return (self.id,) if isinstance(self.id, str) else self.id


class Cost(Section, frozen=True):
    """The price of each kind of error."""

    fp: NonNegative = 1
    fn: NonNegative = 1


class Labels(Section, frozen=True):
    """An empty `input` means that labels are a column of the predictions."""

    input: str = ""
    delay_days: Annotated[int, Meta(ge=0, le=36_500)] | None = None
    id: Id | None = None
    label: Name | None = None
    date: Name | None = None
    where: str = ""
    derived: dict[Name, Name] = field(default_factory=dict)
    match: Literal["latest", "date", "next"] | None = None
    missing: bool | int | float | Name | None = None

    def __post_init__(self) -> None:
        if self.delay_days is None and (self.match == "next" or self.missing is not None):
            raise ValueError('`missing` and match = "next" need delay_days: how long a label may take')
        if isinstance(self.missing, str) and not self.missing.strip():
            raise ValueError("`missing` is blank; give the label of a prediction that has none")

    @property
    def by_date(self) -> bool:
        """Whether a label's date decides which predictions get it."""
        return self.match in ("date", "next")

    @property
    def window_days(self) -> int | None:
        """If so, how many days after a prediction its label may be dated."""
        return {"date": 0, "next": self.delay_days}.get(self.match or "")

    def result_changing(self) -> dict[str, object]:
        """Those that change which label a row gets. It is empty where each simply gets its id's latest."""
        if not self.input or not (self.by_date or self.missing is not None):
            return {}
        delay = None if self.match == "date" and self.missing is None else self.delay_days
        return {"match": self.match if self.by_date else "latest", "missing": self.missing, "delay_days": delay}


class DateRange(Section, frozen=True):
    """Dates from the first to the last, both included."""

    first: dt.date = field(name="from")
    last: dt.date = field(name="to")

    def __post_init__(self) -> None:
        if self.first > self.last:
            raise ValueError("`from` is after `to`")


class Drift(Section, frozen=True):
    """Which features are watched, and what they are compared with."""

    baseline: DateRange | None = None
    features: tuple[Name, ...] = ()
    categorical: tuple[Name, ...] = ()  # features whose numbers are names
    reference: str = ""  # empty means none

    def __post_init__(self) -> None:
        if self.baseline and self.reference:
            raise ValueError("`baseline` and `reference` both say what to compare with; keep one")
        force_setattr(self, "features", tuple(dict.fromkeys([*self.features, *self.categorical])))


class Effects(Section, frozen=True):
    """The smallest changes worth an alert."""

    roc_auc: NonNegative = 0.02
    calibration: NonNegative = 0.15
    drift: NonNegative = 0.05
    volume: Annotated[float, Meta(ge=1)] = 1.5
    invalid: NonNegative = 0.01


class Alerts(Section, frozen=True):
    """How readily alerts are raised, and where they go."""

    false_alert_rate: Annotated[float, Meta(gt=0, lt=1)] = 0.01
    min_effect: Effects = Effects()
    new_normal: tuple[dt.date, ...] = ()
    mute: tuple[Mute, ...] = ()
    notify: tuple[Address, ...] = ()
    webhook: str | None = None
    webhook_timeout: Annotated[float, Meta(gt=0, le=600)] = 10


class Gate(Section, frozen=True):
    """A limit that `check` holds a stored metric to."""

    metric: Name
    min: float | None = None
    max: float | None = None
    model: str | None = None
    slice: str | tuple[Name, ...] = "all"
    slice_value: str | int | None = None
    min_n: Annotated[int, Meta(ge=0)] = 0
    versus: str | None = None

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("a gate needs `min` or `max`")
        if self.slice == "all" and self.slice_value not in (None, "all"):
            raise ValueError("`slice_value` needs the `slice` that it belongs to")


class Execution(Section, frozen=True):
    """How much of the machine a job may use. None of it changes a result."""

    workers: Annotated[int, Meta(ge=1, le=4096)] | None = None
    memory_limit: str | None = None
    dask: Name | None = None

    def __post_init__(self) -> None:
        self.memory_bytes()

    def memory_bytes(self) -> int | None:
        if self.memory_limit is None:
            return None
        size = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([A-Z]+)\s*", self.memory_limit.upper())
        if not size or size[2] not in BYTE_UNITS or not float(size[1]):
            raise ValueError(f'memory_limit is {self.memory_limit!r}; write a size such as "2GB" or "500MB"')
        return int(float(size[1]) * BYTE_UNITS[size[2]])


class Settings(Section, frozen=True):
    """Everything that may differ from model to model."""

    slices: tuple[Name | Annotated[tuple[Name, ...], Meta(min_length=1)], ...] = ()
    threshold: float | None = None
    thresholds: Annotated[tuple[float, ...], Meta(max_length=1000)] = ()
    score_type: Literal["probability", "raw"] = "probability"
    positive_label: bool | int | float | str | None = None
    periods: tuple[Period, ...] = ()
    timezone: str = "UTC"
    cost: Cost | None = None
    columns: Columns = Columns()
    where: str = ""
    derived: dict[Name, Name] = field(default_factory=dict)
    drop_duplicates: bool = False
    classes: dict[str, Name] | tuple[Name, ...] = field(default_factory=dict)  # each with its column, or in order
    edges: dict[str, tuple[float, ...]] = field(default_factory=dict)
    labels: Labels = Labels()
    drift: Drift = Drift()
    alerts: Alerts = Alerts()
    replaces: Name | None = None
    retired: dt.date | None = None

    def __post_init__(self) -> None:
        for threshold in (self.cutoff, *self.thresholds):
            if not math.isfinite(threshold):
                raise ValueError(f"a threshold must be a finite number, not {threshold}")
            if not self.raw and not 0 <= threshold <= 1:
                raise ValueError(f'the threshold {threshold:g} is outside 0..1; for margins set score_type = "raw"')
        if len(self.classes) == 1:
            raise ValueError("`classes` needs at least two classes")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("`classes` names a class twice")
        if isinstance(self.classes, dict) and len(set(self.classes.values())) < len(self.classes):
            raise ValueError("two of the [classes] name the same probability column")
        for column, edges in self.edges.items():
            if not edges or list(edges) != sorted(set(edges)) or not all(map(math.isfinite, edges)):
                raise ValueError(f"the edges of {column!r} must be finite numbers in rising order")
        if self.labels.id and len(Columns(id=self.labels.id).ids) != len(self.columns.ids):
            raise ValueError("`id` must name as many columns under [labels] as under [columns], in the same order")
        if self.timezone != "UTC":
            msgspec.structs.force_setattr(self, "timezone", _timezone_named(self.timezone))

    @property
    def kind(self) -> TaskKind:
        return TaskKind.of({"classes": self.classes, "logged": self.columns.prediction})

    def is_retired(self, latest: dt.date = dt.date.min) -> bool:
        """Whether its `retired` date has come: by the clock, or by the `latest` date that has predictions."""
        return self.retired is not None and self.retired <= max(latest, dt.datetime.now(dt.UTC).date())

    @property
    def raw(self) -> bool:
        return self.score_type == "raw"

    @property
    def cutoff(self) -> float:
        """The threshold in force, unless the decision is logged."""
        return self.threshold if self.threshold is not None else 0.0 if self.raw else 0.5

    @property
    def slicings(self) -> list[tuple[str, ...]]:
        """The columns of each slicing, starting with none: the whole partition."""
        return list(dict.fromkeys([(), *((item,) if isinstance(item, str) else item for item in self.slices)]))

    def result_changing(self) -> dict[str, object]:
        """The settings that a change of which means rereading predictions."""
        # These appear only where they are used, so that results stored without them stay current.
        optional = {
            "where": self.where,
            "derived": dict(sorted(self.derived.items())),
            "drop_duplicates": self.drop_duplicates,
            "labels": self.labels.result_changing(),
            "logged": bool(self.columns.prediction),
        }
        return {
            "slices": sorted(self.slicings[1:]),
            "threshold": None if self.columns.prediction else self.cutoff,
            "thresholds": sorted(set(self.thresholds)),
            "score_type": self.score_type,
            "positive_label": self.positive_label,
            "timezone": self.timezone,
            "cost": self.cost,
            "columns": self.columns.result_changing(),
            "classes": self.classes or {},
            "edges": dict(sorted(self.edges.items())),
            "features": sorted(set(self.drift.features)),
            **({"categorical": sorted(set(self.drift.categorical))} if self.drift.categorical else {}),
            "late_labels": bool(self.labels.input),
            **{key: value for key, value in optional.items() if value},
        }

    @property
    def id(self) -> str:
        return digest(self.result_changing())


class Config(Settings, frozen=True):
    """The whole file: the settings that models share, and each model's own."""

    input: Name | None = None
    output: Name = "results"
    gates: tuple[Gate, ...] = ()
    execution: Execution = Execution()
    models: dict[str, Settings] = field(default_factory=dict)

    def of(self, model: str) -> Settings:
        return self.models.get(model, self)
