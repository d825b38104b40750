"""`features.image=whole`: DINOv2's or SigLIP's summary of the whole picture."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from fashion_its.errors import InputError
from fashion_its.features.arrays import FeatureSettings
from fashion_its.features.backbones import checkpoints, dinov2, siglip
from fashion_its.features.backbones.network import Network
from fashion_its.features.photos.decoding import read_photo
from fashion_its.features.photos.description import Description
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.runtime.precision import compute_dtype

BUDGET = 144  # of DINOv2's patches: 168 x 168 pixels for a square photo
DECODED_SIDE = 512
CPU_BATCH = 6


def width(settings: FeatureSettings) -> int:
    model = settings.photo_model
    return siglip.width(model) if _is_siglip(model) else 2 * dinov2.width(model)


def load(path: str, settings: FeatureSettings) -> tuple[int, Any]:
    model = settings.photo_model
    side = 2 * siglip.settings(model, "vision")["image_size"] if _is_siglip(model) else 0
    photo = read_photo(path, max(DECODED_SIDE, 2 * side))
    return photo.digest, to_patches(photo.picture, model)


def to_patches(picture: Image.Image, model: str) -> Any:
    if _is_siglip(model):
        return siglip.to_patches(picture, model)
    return dinov2.to_patches(picture, BUDGET, model)


def describe(photos: Sequence[Any], settings: FeatureSettings) -> list[Description]:
    no_garments = np.zeros(len(GARMENTS), bool)
    return [Description(x, False, no_garments) for x in network(settings.photo_model)(photos)]


def warm_up(settings: FeatureSettings) -> None:
    model = settings.photo_model
    network(model).warm_up(to_patches(Image.new("RGB", (64, 64)), model))


@functools.cache
def network(model: str) -> Network:
    ways: Any = (dinov2.summary, dinov2.load)
    apply, load = (siglip.photo_vectors, siglip.load_photo_tower) if _is_siglip(model) else ways
    summary = functools.partial(apply, dtype=compute_dtype(), model=model)
    return Network(summary, load(model), lambda _: CPU_BATCH)


def _is_siglip(model: str) -> bool:
    if (family := checkpoints.family(model)) not in ("dinov2", "siglip"):
        raise InputError(
            f"features.photo_model is {model}, a {family} model. Use a DINOv2 or a SigLIP, or give "
            "its vectors as image_features."
        )
    return family == "siglip"
