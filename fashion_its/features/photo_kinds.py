"""Photos of outfits and photos of products, and the centre of each kind.

The two kinds differ more than any two garments do. Under one centre, every outfit is therefore
nearest to the same few products. A photo's kind comes from that photo alone, so that no encoding
depends on what else is in a catalogue or a call.
"""

import functools
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from safetensors.numpy import load_file

from fashion_its.features.arrays import FeatureSettings, Fitted
from fashion_its.features.whitening import Vectors, l2_normalize
from fashion_its.storage import hub

Poles = Float[np.ndarray, "2 _width"]  # the centres of products and of outfits
SHIPPED = Path(__file__).with_name("photos") / "outfits.safetensors"  # by `photos/fit_outfits.py`
_OUTFIT_FROM = 0.65  # of the way from products' centre to outfits'. Products may be on a model.
_PRIOR_PHOTOS = 50  # With this many of a kind in training, their own centre counts half.


def shipped(settings: FeatureSettings) -> Fitted:
    """What we ship for these features: the kinds' `poles`, and more. It may be nothing."""
    model = settings.image == "whole" and hub.pinned_name(settings.photo_model)
    return {
        key.rpartition("/")[2]: x for key, x in _arrays().items() if key.rpartition("/")[0] == model
    }


@functools.cache
def _arrays() -> dict[str, np.ndarray]:
    return {key: values.astype(np.float32) for key, values in load_file(SHIPPED).items()}


def is_outfit(photos: Vectors, poles: Poles) -> Bool[np.ndarray, " posts"]:
    """Equal poles make every photo an outfit."""
    way = poles[1] - poles[0]
    return photos.any(axis=1) & (
        (l2_normalize(photos) - poles[0]) @ way >= _OUTFIT_FROM * way @ way
    )


def own_centre(vectors: Vectors, prior: np.ndarray) -> np.ndarray:
    """The mean of the unit vectors, drawn towards `prior` while they are few."""
    count = int(vectors.any(axis=1).sum())
    return (l2_normalize(vectors).sum(axis=0) + _PRIOR_PHOTOS * prior) / (count + _PRIOR_PHOTOS)


def fit(photos: Vectors, poles: Poles) -> Fitted:
    outfits = is_outfit(photos, poles)
    centres = [
        own_centre(photos[kind], pole)
        for kind, pole in zip((~outfits, outfits), poles, strict=True)
    ]
    return {"poles": poles, "centres": np.stack(centres)}


def centred(photos: Vectors, fitted: Fitted) -> tuple[Vectors, Bool[np.ndarray, " posts"]]:
    """Each photo's direction from the centre of its kind, and whether it is of an outfit."""
    outfits = is_outfit(photos, fitted["poles"])
    centres = fitted["centres"][outfits.astype(int)] * photos.any(axis=1, keepdims=True)
    return l2_normalize(l2_normalize(photos) - centres), outfits
