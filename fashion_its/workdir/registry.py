"""The names of encoders, metrics, objectives and samplers, and how to name your own."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from fashion_its.configs.settings import OPTIONS_OF, Setting
from fashion_its.errors import InputError
from fashion_its.models import brand_metrics, objectives, samplers, set_metrics
from fashion_its.models.base import Encoder, Metric
from fashion_its.models.channel_mix import ChannelMix
from fashion_its.models.examples.multi_interest import MultiInterest
from fashion_its.models.examples.set_transformer import SetTransformer
from fashion_its.models.frozen import FrozenChannels, FrozenPhotos, PhotoTower
from fashion_its.models.fusion import GatedFusion
from fashion_its.models.joint import JointEncoder, JointMetric
from fashion_its.models.taste_encoder import TasteEncoder, TokenEncoder
from fashion_its.models.taste_metric import TasteMetric
from fashion_its.workdir import plug_ins

Table = dict[str, tuple[type, dict[str, Any]]]


def _weighted(u: bool, v: bool, t: bool) -> tuple[type, dict[str, Any]]:
    return set_metrics.ItemToSet, {"neighbour": u, "intra_set": v, "user_scaling": t}


ENCODERS: Table = {
    "taste": (TasteEncoder, {}),
    "tokens": (TokenEncoder, {}),
    "joint": (JointEncoder, {}),
    "channels": (FrozenChannels, {}),
    "fusion": (GatedFusion, {}),
    "tower": (PhotoTower, {}),
    "projection": (PhotoTower, {"hidden": 0}),
    "frozen": (FrozenPhotos, {}),
}
METRICS: Table = {
    "taste": (TasteMetric, {}),
    "joint": (JointMetric, {}),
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
    "set_transformer": (SetTransformer, {}),
    "multi_interest": (MultiInterest, {}),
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
SAMPLERS: Table = {"uniform": (samplers.Uniform, {}), "popularity": (samplers.Popularity, {})}
KINDS: dict[str, tuple[Table, type]] = {
    "model.encoder": (ENCODERS, Encoder),
    "model.metric": (METRICS, Metric),
    "train.objective": (OBJECTIVES, objectives.Objective),
    "train.sampler": (SAMPLERS, samplers.NegativeSampler),
}


def build(key: str, name: str, options: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
    """The part that a config key names. It must take `options`, and may take what is offered."""
    kind, fixed = _named(key, name)
    fields = {field.name for field in dataclasses.fields(kind)} - {"parent", "name"}
    if unknown := sorted(set(options) - fields):
        own = ", ".join(sorted(fields - {"dtype", "training", "fused"})) or "none"
        raise InputError(f"{key}={name} has no option {unknown[0]}; its options are: {own}.")
    hashable = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
    return kind(**{k: v for k, v in offered.items() if k in fields} | fixed | hashable)


def check_options(key: str, name: str, options: Mapping[str, Any]) -> None:
    """Refuses values that do not fit their fields, where those are numbers, flags or choices."""
    for field in (f for f in dataclasses.fields(_named(key, name)[0]) if f.name in options):
        kinds = (k for k in (bool, int, float) if field.type in (k, k.__name__))
        choices = get_args(field.type) if get_origin(field.type) is Literal else ()
        if kind := str if choices and isinstance(choices[0], str) else next(kinds, None):
            setting = Setting(kind(), choices, low=-math.inf, high=math.inf)
            setting.checked(f"{OPTIONS_OF[key]}.{field.name}", options[field.name])


def code_digests(names: Mapping[str, Any]) -> dict[str, str]:
    """A digest of the code of each plug-in among the values of a flat config."""
    return {
        key: plug_ins.load(names[key], key).digest
        for key, (table, _) in KINDS.items()
        if names[key] not in table
    }


def _named(key: str, name: str) -> tuple[type, dict[str, Any]]:
    table, base = KINDS[key]
    if name in table:
        return table[name]
    if not {":", "."} & set(name):
        raise InputError(
            f"Config key {key} is {name!r}; choose from {', '.join(table)}, "
            "or name your own as module:Class or file.py:Class."
        )
    kind = plug_ins.load(name, key).kind
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{name} must be a subclass of fashion_its.models.{base.__name__}.")
    return kind, {}
