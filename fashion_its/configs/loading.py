"""From a preset's name or a file, and some overrides, to a checked config."""

import contextlib
import contextvars
import difflib
import functools
import json
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fashion_its.configs.settings import OPTIONS_OF, SETTINGS, defaults, literal
from fashion_its.errors import InputError

type Config = ConfigDict
Presets = dict[str, dict[str, Any]]  # each one's differences from the defaults

_HERE = Path(__file__).parent
# An installed package holds a copy of the repository's configs/.
PRESET_FOLDER = _HERE / "presets" if (_HERE / "presets").is_dir() else _HERE.parents[1] / "configs"
# Each one's file may define VARIANTS of it.
PRESETS = ("default", "shop", "paper", "quick", "pod", "pcd", "brands")
_frozen: contextvars.ContextVar[Presets] = contextvars.ContextVar("frozen")


def load_config(name: str = "default", overrides: Mapping[str, Any] | None = None) -> Config:
    """A preset or a Python file with `get_config()`, changed by {"train.steps": 100, ...}."""
    if name in _frozen.get({}):
        config = unflatten(_frozen.get()[name])
    elif name in PRESETS:
        config = _preset_file(name)["get_config"]()
    elif name in (variants := _variants()):
        config = load_config(*variants[name])
    else:
        given = run_file(name, "get_config", f"a preset ({', '.join([*PRESETS, *variants])})")
        config = load_config("default", flatten(given))
    return override(config, overrides or {})


@functools.cache
def _preset_file(name: str) -> dict[str, Any]:
    return runpy.run_path(str(PRESET_FOLDER / f"{name}.py"))


def _variants() -> dict[str, tuple[str, dict[str, Any]]]:
    return {
        name: (preset, changes)
        for preset in PRESETS
        for name, changes in _preset_file(preset).get("VARIANTS", {}).items()
    }


def all_presets() -> Presets:
    """What each name means now, for a run or a study to store."""
    return {name: changed(flatten(load_config(name))) for name in [*PRESETS, *_variants()]}


def changed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != defaults().get(key)}


@contextlib.contextmanager
def presets_of(manifest: Mapping[str, Any]) -> Iterator[None]:
    """Names mean what they did when a stored run or study began, in users' own files too."""
    presets = manifest.get("presets", {})
    if manifest.get("format_version") == 1:
        presets = json.loads((_HERE / "presets_v1.json").read_bytes())
    token = _frozen.set(presets)
    try:
        yield
    finally:
        _frozen.reset(token)


def run_file(name: str, function: str, alternative: str) -> Any:
    """Calls a function of a user's Python file."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"{name} is neither {alternative} nor a Python file.")
    try:
        return runpy.run_path(str(path))[function]()
    except Exception as error:
        raise InputError(f"{name} must define a working {function}(): {error!r}") from error


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A changed copy. Text is converted to the type of the setting, as flags need."""
    old, new = flatten(config), {}
    options: dict[str, dict[str, Any]] = {section: {} for section in OPTIONS_OF.values()}
    for key, value in overrides.items():
        section, _, field = key.rpartition(".")
        if section in options:
            options[section][field] = literal(value)
        elif key in SETTINGS:
            new[key] = SETTINGS[key].checked(key, value)
        else:
            close = difflib.get_close_matches(key, SETTINGS, n=1)
            hint = f"did you mean {close[0]}?" if close else "docs/config.md lists the keys."
            raise InputError(f"Unknown config key {key}; {hint}")
    for key, section in OPTIONS_OF.items():
        # The old class's options mean nothing to a new one.
        kept = old[section] if new.get(key, old[key]) == old[key] else {}
        new[section] = new.get(section, kept) | options[section]
    return unflatten(old | new)


def flatten(config: Mapping[str, Any] | Config, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in config.items():
        key = prefix + name
        if not isinstance(value, Mapping | ConfigDict):
            values[key] = value
        elif key in SETTINGS:
            values[key] = dict(value.items())
        else:
            values |= flatten(value, f"{key}.")
    return values


def unflatten(values: Mapping[str, Any]) -> Config:
    """A setting that `values` lacks gets its default."""
    tree: dict[str, Any] = {}
    for key, value in (defaults() | dict(values)).items():
        section, _, leaf = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[leaf] = value
    return ConfigDict(tree, type_safe=False).lock()
