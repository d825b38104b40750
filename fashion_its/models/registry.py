"""The names of encoders, metrics and objectives, and how to name your own."""

import dataclasses
import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fashion_its.errors import InputError
from fashion_its.models import brand_metrics, objectives, set_metrics
from fashion_its.models.base import Encoder, Metric
from fashion_its.models.channel_mix import ChannelMix
from fashion_its.models.channels import Channels
from fashion_its.models.fusion import GatedFusion
from fashion_its.models.photo_encoders import FrozenPhotos, PhotoTower

Table = dict[str, tuple[type, dict[str, Any]]]


def _weighted(u: bool, v: bool, t: bool) -> tuple[type, dict[str, Any]]:
    return set_metrics.ItemToSet, {"neighbour": u, "intra_set": v, "user_scaling": t}


ENCODERS: Table = {
    "channels": (Channels, {}),
    "fusion": (GatedFusion, {}),
    "tower": (PhotoTower, {}),
    "projection": (PhotoTower, {"hidden": 0}),
    "frozen": (FrozenPhotos, {}),
}
METRICS: Table = {
    "mix": (ChannelMix, {}),
    "nearest": (set_metrics.Nearest, {}),
    "average": _weighted(u=False, v=False, t=False),
    "v": _weighted(u=False, v=True, t=False),
    "u+v": _weighted(u=True, v=True, t=False),
    "average_scaled": _weighted(u=False, v=False, t=True),
    "full": _weighted(u=True, v=True, t=True),
    "dn4": (set_metrics.NearestCosines, {}),
    "nearest_cosine": (set_metrics.NearestCosines, {"neighbours": 1}),
    "mean_cosine": (set_metrics.MeanCosine, {}),
    "pcd": (brand_metrics.PCD, {}),
    "posterior": (brand_metrics.BrandPosterior, {}),
    "pcd1h": (brand_metrics.BrandVector, {"cosine": "test"}),
    "dvbpr": (brand_metrics.BrandVector, {}),
    "cdl": (brand_metrics.CDL, {}),
    "npr": (brand_metrics.NPR, {}),
    "random": (brand_metrics.Chance, {}),
}
OBJECTIVES: Table = {
    "classification": (objectives.Classification, {}),
    "contrastive": (objectives.Contrastive, {}),
    "triplet": (objectives.Triplet, {}),
    "bpr": (objectives.BPR, {}),
    "owner_classification": (objectives.OwnerClassification, {}),
}
_KINDS: dict[str, tuple[Table, type]] = {
    "model.encoder": (ENCODERS, Encoder),
    "model.metric": (METRICS, Metric),
    "train.objective": (OBJECTIVES, objectives.Objective),
}


def build(key: str, name: str, options: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """The part that a config key names. It must take `options`, and may take what is offered."""
    table, base = _KINDS[key]
    kind, fixed = table[name] if name in table else (_plug_in(key, name, base), {})
    fields = {field.name for field in dataclasses.fields(kind)} - {"parent", "name"}
    if unknown := sorted(set(options) - fields):
        own = ", ".join(sorted(fields - {"dtype", "training"})) or "none"
        raise InputError(f"{key}={name} has no option {unknown[0]}; its options are: {own}.")
    hashable = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
    return kind(**{k: v for k, v in offered.items() if k in fields} | fixed | hashable)


def anchored(name: str) -> str:
    """A plug-in's name that holds from any working directory."""
    module, colon, attribute = name.rpartition(":")
    return f"{Path(module).resolve()}{colon}{attribute}" if module.endswith(".py") else name


def _plug_in(key: str, name: str, base: type) -> type:
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module:
        raise InputError(
            f"Config key {key} is {name!r}; choose from {', '.join(_KINDS[key][0])}, "
            "or name your own as module:Class or file.py:Class."
        )
    try:
        kind = getattr(_import(module), attribute)
    except (ImportError, AttributeError, OSError, SyntaxError) as error:
        raise InputError(
            f"Cannot load {name}, which {key} names ({error}). "
            "Put its module on PYTHONPATH, or its file back in place."
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{name} must be a subclass of fashion_its.models.{base.__name__}.")
    return kind


@functools.cache
def _import(module: str) -> Any:
    if not module.endswith(".py"):
        return importlib.import_module(module)
    spec = importlib.util.spec_from_file_location(f"plug_in_{Path(module).stem}", module)
    assert spec and spec.loader
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
