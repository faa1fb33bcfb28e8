"""The `where` and `derived` of one table: what they are, and which columns they need.

In an expression, as in SQL, a name means the input's column or folder key and, if there is none, the derived column.
DuckDB is imported only once there is an expression to read.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from scorewatch.config.settings import Columns, Config, Labels, Settings
from scorewatch.errors import UsageError
from scorewatch.inputs.sources import Wanted

NO_FOLDER_KEY = "/"  # no folder's name holds this


class Expression(Struct, frozen=True):
    """One expression of the config. That of `where` has no name."""

    name: str
    text: str

    @property
    def key(self) -> str:
        """What messages call it."""
        return f"[derived] {self.name}" if self.name else "`where`"

    @property
    def columns(self) -> tuple[str, ...]:
        from scorewatch.inputs.syntax import syntax_of

        return syntax_of(self.text).columns


class Expressions(Struct, frozen=True):
    """All the expressions over one table. It is false if there are none."""

    where: Expression | None = None
    derived: tuple[Expression, ...] = ()
    timezone: str = "UTC"

    @classmethod
    def of(cls, section: Settings | Labels, timezone: str) -> Expressions:
        where = Expression("", section.where) if section.where.strip() else None
        derived = tuple(Expression(*pair) for pair in sorted(section.derived.items()))
        return cls(where, derived, timezone) if where or derived else cls()

    def __bool__(self) -> bool:
        return bool(self.where or self.derived)

    @property
    def names(self) -> list[str]:
        """The derived columns."""
        return [expression.name for expression in self.derived]

    def named(self, name: str) -> Expression | None:
        """The derived column of that name, if there is one."""
        return next((one for one in self.derived if one.name.casefold() == name.casefold()), None)

    def behind(self, names: Iterable[str]) -> list[Expression]:
        """The derived columns among these, and all that they may use."""
        found = list(dict.fromkeys(filter(None, map(self.named, names))))
        for expression in found:  # it grows as it is walked
            found += [used for used in map(self.named, expression.columns) if used and used not in found]
        return found

    def to_read(self, wanted: Wanted, filtered: bool = True) -> dict[str, bool]:
        """The input's columns that give the wanted ones and, if the rows are `filtered`, that decide `where`."""
        columns = {name: coded for name, coded in wanted.items() if not self.named(name)}
        # What a slice or a filter is made from mostly has few values too, and is then best read as a dictionary.
        goals = [(self.behind([name]), coded) for name, coded in wanted.items()]
        if filtered and self.where:
            goals.append(([self.where, *self.behind(self.where.columns)], True))
        for expressions, coded in goals:
            for expression in expressions:
                columns = dict.fromkeys(expression.columns, coded) | columns
        return columns


def expressions_of(settings: Settings) -> Expressions:
    """The expressions over a model's predictions."""
    return Expressions.of(settings, settings.timezone)


def without_derived_keys(columns: Columns, derived: Iterable[str]) -> Columns:
    """The columns to look for in folders: a derived model or date takes the place of a folder's own."""
    names = set(map(str.casefold, derived))
    roles = [role for role in ("model", "date") if getattr(columns, role).casefold() in names]
    return replace(columns, **dict.fromkeys(roles, NO_FOLDER_KEY))


def check_expressions(config: Config) -> None:
    """Raise a `UsageError` that names the key, if any expression of the config is wrong whatever the input."""
    sections = {"": config} | {f"[models.{model}] ": settings for model, settings in config.models.items()}
    for place, settings in sections.items():
        _check(expressions_of(settings), place)
        _check(Expressions.of(settings.labels, settings.timezone), f"{place}[labels] ")
    keys = config.columns.model, config.columns.date
    for model, settings in config.models.items():
        if expressions_of(settings).behind(keys) != expressions_of(config).behind(keys):
            raise UsageError(f"[models.{model}]: the model and date are derived alike for all models. Use [derived].")


def _check(expressions: Expressions, place: str) -> None:
    if not expressions:
        return
    from scorewatch.inputs.syntax import require_one_row

    every = list(filter(None, (expressions.where, *expressions.derived)))
    expression = every[0]
    try:
        for expression in every:
            require_one_row(expression.text)
            if expression.name and expressions.named(expression.name) != expression:
                raise UsageError("differs from another derived column only in case")
    except UsageError as error:
        raise UsageError(f"In the config, {place}{expression.key} {error}.") from None
