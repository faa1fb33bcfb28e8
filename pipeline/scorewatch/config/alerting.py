"""The parts of the config that say who hears of which incidents."""

import datetime as dt
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct


class Severity(StrEnum):
    """How much an incident matters, least first."""

    NOTICE = "notice"  # shown, and never sent
    WARNING = "warning"  # a real change that wants a person
    CRITICAL = "critical"  # something is broken

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Address(Struct, frozen=True, forbid_unknown_fields=True):
    """An Apprise address, and the least severity that it hears of."""

    url: Annotated[str, Meta(min_length=1)]
    severity: Literal["warning", "critical"] = "warning"


class Mute(Struct, frozen=True, forbid_unknown_fields=True):
    """Alerts that match every key given are notices, up to and including the date `until`."""

    kind: Literal["performance", "drift", "data"] | None = None
    metric: str | None = None
    slice: str | tuple[str, ...] | None = None
    slice_value: str | bool | int | None = None
    until: dt.date | None = None

    def __post_init__(self) -> None:
        if all(getattr(self, key) is None for key in self.__struct_fields__):
            raise ValueError("a mute needs `kind`, `metric`, `slice`, `slice_value` or `until`")
