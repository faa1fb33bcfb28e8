"""The config that `init` writes for a proposal."""

import json
import os
from pathlib import Path
from typing import Any

from scorewatch.inputs.checks import PROBABILITY_SLACK
from scorewatch.inputs.propose import Proposal


def config_text(proposal: Proposal, flags: dict[str, Any], target: Path, predictions: str, labels: str | None) -> str:
    assert proposal.score_range
    low, high = proposal.score_range
    raw = flags["score_type"] == "raw" or low < -PROBABILITY_SLACK or high > 1 + PROBABILITY_SLACK
    slices = [item.split(",") if "," in item else item for item in flags["by"]] if flags["by"] else proposal.slices
    lines = [
        f"input = {_toml(_beside(target, predictions))}",
        f"output = {_toml(flags['output'] or 'results')}",
        f'slices = {_toml(slices)}  # ["a", "b"] as an item crosses two columns',
    ]
    if raw:
        lines.append(f'score_type = "raw"  # scores ran from {low:.4g} to {high:.4g}, so they are not probabilities')
    if not proposal.classes:
        threshold = flags["threshold"] if flags["threshold"] is not None else 0 if raw else 0.5
        lines.append(f"threshold = {threshold}  # a score above this is predicted positive: set the one that you use")
    if flags["positive_label"] is not None:
        lines.append(f"positive_label = {_toml(flags['positive_label'])}")
    lines += ['# periods = ["week", "month"]  # exact roll-ups beside the daily table', "", "[columns]"]
    lines += [f"{role} = {_toml(name)}" for role, name in proposal.columns.items()]
    if proposal.classes:
        lines += ["", "[classes]  # each class and its probability column"]
        lines += [f"{_toml(name)} = {_toml(column)}" for name, column in proposal.classes.items()]
    if labels:
        lines += [
            "",
            "[labels]  # joined on id",
            f"input = {_toml(_beside(target, labels))}",
            "# delay_days = 30  # how long labels may take",
        ]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _beside(config: Path, location: str) -> str:
    return location if "://" in location or Path(location).is_absolute() else os.path.relpath(location, config.parent)
