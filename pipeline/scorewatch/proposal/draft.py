"""The config as it is being drafted, with a comment for each line that needs one."""

import json
import re
from typing import Any, NamedTuple

from scorewatch.proposal.columns import Column

TOP = ""
SECTIONS = (TOP, "columns", "derived", "classes", "drift", "labels", "labels.derived")


class Line(NamedTuple):
    """A proposed key's value, and the comment that goes beside it."""

    value: object
    comment: str
    in_force: bool  # or else it is written as a comment, for the user to take up


class Draft:
    """Its lines by section and key, what the user is to be told, and which columns have a role by now."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[str, Line]] = {section: {} for section in SECTIONS}
        self.findings: dict[str, str] = {}
        self.taken: list[Column] = []

    def set(self, section: str, key: str, value: object, comment: str = "") -> None:
        self._lines[section][key] = Line(value, comment, True)

    def suggest(self, section: str, key: str, value: object, comment: str) -> None:
        self._lines[section][key] = Line(value, comment, False)

    def remove(self, section: str, key: str) -> None:
        del self._lines[section][key]

    def has(self, section: str, key: str) -> bool:
        return key in self._lines[section] and self._lines[section][key].in_force

    def give(self, role: str, column: Column, of_labels: bool = False) -> None:
        """Give a column of the predictions, or of the label table, one of the roles of `[columns]`."""
        self.taken.append(column)
        if column.expression:
            self.derive(role, column.expression, of_labels=of_labels)
        else:
            self.set("labels" if of_labels else "columns", role, column.name)
        self.findings.setdefault(role, column.name)

    def derive(self, role: str, expression: str, comment: str = "", of_labels: bool = False) -> None:
        """Have an expression fill a role."""
        self.set("labels.derived" if of_labels else "derived", role, expression, comment)
        self.set("labels" if of_labels else "columns", role, role)

    def tree(self) -> dict[str, Any]:
        """The config as `load` takes it."""
        tree: dict[str, Any] = {}
        for section, lines in self._lines.items():
            for key, line in lines.items():
                if line.in_force:
                    table = tree
                    for step in filter(None, section.split(".")):
                        table = table.setdefault(step, {})
                    table[key] = line.value
        return tree

    def text(self) -> str:
        """The config as TOML."""
        parts = []
        for section, lines in self._lines.items():
            if section and lines:
                parts.append(f"\n[{section}]")
            for key, line in lines.items():
                name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key)
                comment = (
                    f"  # {_toml(line.comment)[1:-1]}"
                    if not line.comment.isprintable()
                    else line.comment and f"  # {line.comment}"
                )
                parts.append(f"{'' if line.in_force else '# '}{name} = {_toml(line.value)}{comment}")
        return "\n".join(parts) + "\n"


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
