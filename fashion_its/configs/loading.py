"""From a preset's name or a file, and some overrides, to a checked config."""

import difflib
import importlib
import json
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from fashion_its.errors import InputError

Config: TypeAlias = ConfigDict
# Each preset and the file that defines it. Those after the first of a file are its VARIANTS.
PRESETS = {
    **{name: name for name in ("default", "paper", "pod", "pcd", "brands")},
    **dict.fromkeys(("random", "brandavg", "dvbpr", "cdl", "npr", "pcd1h"), "pcd"),
}
_OPEN = ("model.options", "train.options")  # Their keys are checked against the chosen class.
_CHOICES = {
    "protocol": ("item_to_set", "brands"),
    "precision": ("auto", "bfloat16", "float32"),
    "features.image": ("whole", "garments"),
    "features.label_scheme": ("lip", "atr"),
    "train.negative_source": ("shared", "per_owner", "in_batch", "mixed"),
    "train.optimizer": ("sgd", "adamw", "adadelta"),
    "train.store": ("auto", "device", "host"),
    "eval.conventions": ("standard", "authors"),
}
_AT_LEAST_ONE = (
    "train.batch_size train.set_size train.positives train.negatives train.tile train.log_every "
    "eval.set_size eval.draws"
)
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_AT_LEAST_ONE.split(), (1, 2**31 - 1)),
    **dict.fromkeys(("model.dropout", "train.average", "train.momentum"), (0, 0.99999)),
    "model.width": (4, 2**16),
}


def load_config(name: str = "default", overrides: Mapping[str, Any] | None = None) -> Config:
    """A preset or a Python file with `get_config()`, changed by {"train.steps": 100, ...}."""
    if name in PRESETS:
        module = importlib.import_module(f"fashion_its.configs.{PRESETS[name]}")
        config = override(module.get_config(), getattr(module, "VARIANTS", {}).get(name, {}))
    else:
        given = run_file(name, "get_config", f"a preset ({', '.join(PRESETS)})")
        config = load_config("default", flatten(given))
    return override(config, overrides or {})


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
    values = flatten(config)
    for key, value in overrides.items():
        section, _, leaf = key.rpartition(".")
        if section in _OPEN:
            values[section] = values[section] | {leaf: _literal(value)}
            continue
        if key not in values:
            close = difflib.get_close_matches(key, values, n=1)
            hint = f"did you mean {close[0]}?" if close else "docs/config.md lists the keys."
            raise InputError(f"Unknown config key {key}; {hint}")
        value = _converted(key, value, values[key])
        options = {"model.metric": "model.options", "train.objective": "train.options"}.get(key)
        if options and value != values[key]:  # The old class's options mean nothing to the new.
            kept = {k: v for k, v in values[options].items() if f"{options}.{k}" in overrides}
            values[options] = _converted(options, overrides.get(options, {}), {}) | kept
        values[key] = value
    return unflatten(values)


def flatten(config: Mapping[str, Any] | Config, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in config.items():
        key = prefix + name
        if not isinstance(value, Mapping | ConfigDict):
            values[key] = value
        elif key in _OPEN:
            values[key] = dict(value.items())
        else:
            values |= flatten(value, f"{key}.")
    return values


def unflatten(values: Mapping[str, Any]) -> Config:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, _, leaf = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[leaf] = value
    return ConfigDict(tree, type_safe=False).lock()


def _literal(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return value


def _converted(key: str, value: Any, old: Any) -> Any:
    kind = int if key == "train.steps" else type(old)
    if kind is not str:
        value = _literal(value)
    if value is None and key == "train.steps":
        return None
    if kind is bool and value in (0, 1):
        return bool(value)
    if kind in (int, float) and isinstance(value, int | float) and not isinstance(value, bool):
        low, high = _RANGES.get(key, (0, 2**31 - 1))
        if not (math.isfinite(value) and low <= value <= high and kind(value) == value):
            noun = "a whole number" if kind is int else "a number"
            raise InputError(f"Config key {key} is {value}; give {noun} from {low} to {high}.")
        return kind(value)
    if kind is str and isinstance(value, Path):
        return str(value)
    if type(value) is not kind:
        raise InputError(f"Config key {key} is {value!r}; give a value of type {kind.__name__}.")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise InputError(f"Config key {key} is {value!r}; choose from {', '.join(_CHOICES[key])}.")
    return value
