"""Turn a TOML file and overriding flags into a validated `Config`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect

from scorewatch.config.settings import Columns, Config, Settings
from scorewatch.errors import UsageError, suggestion

DEFAULT_FILE = Path("scorewatch.toml")
Tree = dict[str, Any]
ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load(source: ConfigSource = None, **flags: Any) -> Config:
    """`source` is a file, a dict of the same shape, or None for `scorewatch.toml` where there is one."""
    overrides = _tree_of_flags(flags)
    if isinstance(source, Config):
        return _validated(msgspec.to_builtins(source), overrides, "the config") if overrides else source
    if source is None and DEFAULT_FILE.exists():
        source = DEFAULT_FILE
    if source is None or isinstance(source, Mapping):
        return _validated(dict(source or {}), overrides, "the settings")
    path = Path(source)
    return _validated(_anchored(_parsed(path), path.parent), overrides, str(path))


def _parsed(path: Path) -> Tree:
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}. `scorewatch init` writes one.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, "
            "a path with backslashes in single quotes, and decimals take a point."
        ) from error


def _anchored(tree: Tree, home: Path) -> Tree:
    """Paths in a file are relative to that file."""

    def anchor(section: object, key: str) -> None:
        if isinstance(section, dict) and isinstance(path := section.get(key), str) and path and "://" not in path:
            section[key] = str(home / Path(path).expanduser())

    tree.setdefault("output", Config().output)
    anchor(tree, "input")
    anchor(tree, "output")
    models = tree.get("models")
    for section in (tree, *(models.values() if isinstance(models, dict) else ())):
        anchor(isinstance(section, dict) and section.get("labels"), "input")
        anchor(isinstance(section, dict) and section.get("drift"), "reference")
    return tree


def _tree_of_flags(flags: Tree) -> Tree:
    tree: Tree = {}
    for name, value in flags.items():
        if value is None:
            continue
        value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers and arrays
        if name in Columns.__struct_encode_fields__:
            tree = _merged(tree, {"columns": {name: value}})
        elif name == "by":
            items = value if isinstance(value, list | tuple) else [value]
            tree["slices"] = [[c.strip() for c in item.split(",")] if isinstance(item, str) else item for item in items]
        else:
            tree = _merged(tree, {name: os.fspath(value) if isinstance(value, os.PathLike) else value})
    return tree


def _merged(base: Tree, over: Tree) -> Tree:
    merged = dict(base)
    for key, value in over.items():
        # A model's classes replace the shared ones: a union of two sets of classes means nothing.
        nested = isinstance(value, dict) and isinstance(base.get(key), dict) and key != "classes"
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _validated(tree: Tree, overrides: Tree, origin: str) -> Config:
    def per_model(section: Tree) -> Tree:
        return {key: value for key, value in section.items() if key in Settings.__struct_fields__}

    models = tree.get("models", {})
    if not isinstance(models, dict) or not all(isinstance(section, dict) for section in models.values()):
        raise UsageError(f"{origin}: settings for one model go under [models.NAME].")
    config: Config = _converted(_merged({**tree, "models": {}}, overrides), Config, origin)
    if config.replaces or config.retired:
        raise UsageError(f"{origin}: `replaces` and `retired` are about one model, so they go under [models.NAME].")
    for name, section in models.items():
        where = f"{origin}, [models.{name}]"
        if section.get("replaces") == name:
            raise UsageError(f"{where}: a model cannot replace itself.")
        settings = _converted(_merged(_merged(per_model(tree), section), per_model(overrides)), Settings, where)
        if (settings.columns.model, settings.columns.date) != (config.columns.model, config.columns.date):
            raise UsageError(f"{where}: the model and date columns are the same for all models. Use [columns].")
        config.models[name] = settings
    everyone = (config, *config.models.values())
    sliced = {column for settings in everyone for slicing in settings.slicings for column in slicing}
    for column in (
        {column for settings in everyone for column in settings.edges} - sliced if "slices" not in overrides else ()
    ):
        raise UsageError(
            f"{origin}: [edges] names {column!r}, which is not among the slices{suggestion(column, sliced)}."
        )
    return config


def _converted(tree: Tree, shape: type[Any], origin: str) -> Any:
    if isinstance(classes := tree.get("classes"), list | tuple):
        # Classes match labels as text, so [0, 1, 2] needs no quotes.
        tree = tree | {"classes": [str(name) if isinstance(name, int | float) else name for name in classes]}
    try:
        return msgspec.convert(tree, shape)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$.")
        location = location.rstrip("`")
        if unknown := re.search(r"unknown field `(.*)`", problem):
            problem = _unknown_key(unknown[1], shape, location)
        raise UsageError(f"{origin}{', at ' + location if location else ''}: {problem}") from error


def _unknown_key(key: str, shape: type[Any], location: str) -> str:
    section: Any = msgspec.inspect.type_info(shape)
    for step in re.findall(r"[a-z_]+", location):
        section = next(field.type for field in section.fields if field.encode_name == step)
        section = getattr(section, "item_type", None) or getattr(section, "types", [section])[0]
    problem = f"unknown key {key!r}{suggestion(key, (field.encode_name for field in section.fields))}."
    if key in Config.__struct_fields__:
        problem += f" {key!r} belongs at the top of the file, above every [section]."
    elif key in Columns.__struct_encode_fields__:
        problem += " Column names go under [columns]."
    return problem
