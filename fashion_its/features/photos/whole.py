"""`features.image=whole`: DINOv2's summary of the whole picture."""

import functools
from collections.abc import Sequence

import numpy as np

from fashion_its.features.backbones import dinov2
from fashion_its.features.backbones.network import Network
from fashion_its.features.photos.chunks import Description
from fashion_its.features.photos.decoding import read_photo
from fashion_its.features.photos.labels import GARMENTS
from fashion_its.runtime.precision import compute_dtype

BUDGET = 144  # patches: 168 x 168 pixels for a square photo
DECODED_SIDE = 512
CPU_BATCH = 6


def load(path: str) -> tuple[int, dinov2.Patches]:
    photo = read_photo(path, DECODED_SIDE)
    return photo.digest, dinov2.to_patches(photo.picture, BUDGET)


def describe(photos: Sequence[dinov2.Patches]) -> list[Description]:
    no_garments = np.zeros(len(GARMENTS), bool)
    return [Description(values, False, no_garments) for values in _network()(photos)]


@functools.cache
def _network() -> Network:
    summary = functools.partial(dinov2.summary, dtype=compute_dtype())
    return Network(summary, dinov2.load(), lambda _: CPU_BATCH)
