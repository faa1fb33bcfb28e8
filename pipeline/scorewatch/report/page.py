"""Assemble the page: template, styles, scripts, the chart library and the data."""

import base64
import gzip
import importlib.util
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from scorewatch import executors
from scorewatch.config.settings import Config
from scorewatch.errors import ScorewatchError
from scorewatch.job.plan import Selection
from scorewatch.job.state import require_models
from scorewatch.metrics.catalogue import FORMULAS, METRICS
from scorewatch.report.content import Allowance, ModelContent
from scorewatch.results.store import Store

SIZE_LIMIT = 14_500_000
ROWS, COUNTS = 60_000, 2_000_000  # over all models: about what fits that size
COUNTS_OF_ONE = 300_000  # about what a browser unpacks unnoticed
SCRIPTS = ("dom.js", "charts.js", "fleet.js", "threshold.js", "classes.js", "timeline.js", "slices.js", "main.js")


def render(config: Config, selection: Selection) -> str:
    """The page as HTML. If it would pass `SIZE_LIMIT`, each model's allowance shrinks until it fits."""
    file_set = Store.existing(config.output).file_set
    partitions, definitions = file_set.read("partitions"), dict(file_set.read("settings").iter_rows())
    require_models(selection, set(partitions["model"]))
    models = sorted(set(partitions.filter(selection.condition())["model"]))
    if not models:
        raise ScorewatchError("No results are stored for those dates. `scorewatch status` shows what is.")

    def page(scale: float) -> str:
        def build(model: str) -> tuple[dict[str, Any], str]:
            allowance = Allowance(
                int(ROWS * scale / len(models)), min(int(COUNTS * scale / len(models)), COUNTS_OF_ONE)
            )
            content = ModelContent(file_set.of(model), model, config.of(model), selection, allowance)
            # The prices are those that made the stored costs, unless the config names others.
            stored = partitions.filter(model=model)["settings"].drop_nulls().tail(1)
            cost = config.of(model).cost or next((json.loads(definitions[made_by])["cost"] for made_by in stored), None)
            packed = gzip.compress(msgspec.json.encode(content.detail() | {"cost": cost}), 4, mtime=0)
            return content.summary(), base64.b64encode(packed).decode()

        with executors.start(config.execution, allow_remote=False) as workers:
            return _filled(list(workers.map(build, models)))

    scale = 1.0
    while len(text := page(scale)) > SIZE_LIMIT and scale > 0.05:
        scale *= 0.6
    return text


def _filled(models: list[tuple[dict[str, Any], str]]) -> str:
    files = resources.files("scorewatch.report")
    fleet = {
        "models": [summary for summary, _ in models],
        "titles": {name: metric.title for name, metric in METRICS.items()},
        "meanings": {name: metric.meaning for name, metric in METRICS.items()},
    }
    # The catalogue's formulas are valid JavaScript too, so the page runs the very same ones.
    formulas = ", ".join(f"{name}: ({{tp, fp, fn, tn}}) => {formula}" for name, formula in FORMULAS.items())
    parts = {
        "styles": (files / "page.css").read_text("utf-8"),
        "plotly": _plotly(),
        "fleet": json.dumps(json.loads(msgspec.json.encode(fleet)), separators=(",", ":")).replace("<", "\\u003c"),
        "details": json.dumps([detail for _, detail in models]),
        "formulas": f"const FORMULAS = {{{formulas}}};",
        "scripts": "\n".join((files / "scripts" / name).read_text("utf-8") for name in SCRIPTS),
    }
    return re.sub(r"/\*\{(\w+)\}\*/", lambda slot: parts[slot[1]], (files / "page.html").read_text("utf-8"))


def _plotly() -> str:
    """Only its JavaScript is needed, so the package is found but not imported."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
