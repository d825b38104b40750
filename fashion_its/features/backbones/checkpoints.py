"""A pretrained model's settings and tensors, by its name on the hub or its folder."""

import functools
import json
from typing import Any

from safetensors import SafetensorError, safe_open

from fashion_its.errors import InputError
from fashion_its.storage.hub import DINOV2, NoSuchFile, hub_file

# Folders that were staged for hosts with no network may hold this model's weights alone.
_KNOWN = {
    (DINOV2, "config.json"): {
        "model_type": "dinov2",
        "hidden_size": 384,
        "num_attention_heads": 6,
        "num_hidden_layers": 12,
        "patch_size": 14,
    }
}


@functools.cache
def settings(model: str, filename: str = "config.json") -> Any:
    try:
        return _KNOWN.get((model, filename)) or json.loads(hub_file(model, filename).read_bytes())
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{filename} of {model} is damaged ({error}).") from None


def optional_settings(model: str, filename: str) -> Any:
    try:
        return settings(model, filename)
    except NoSuchFile:
        return {}


def family(model: str) -> str:
    return settings(model).get("model_type", "unnamed")


def tensors(model: str, filename: str = "model.safetensors") -> safe_open:
    try:
        return safe_open(hub_file(model, filename), "numpy")
    except SafetensorError as error:
        raise InputError(f"{filename} of {model} is damaged ({error}).") from None


def require(model: str, found: dict[str, Any], **supported: Any) -> None:
    """Refuses a model that we would run in another way than its makers do."""
    for name, value in supported.items():
        if found.get(name, value) != value:
            raise InputError(f"{model} has {name}={found[name]!r}, and only {value!r} can be run.")
