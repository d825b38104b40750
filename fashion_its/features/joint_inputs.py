"""What the `joint` encoder is given of a post, from SigLIP's one space of photos and words.

look   the direction of its photo and its text, each from the centre of its own kind
sold   how likely it is to be each garment of `GARMENTS`
worn   how much more than others it shows each of them
"""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import extract, photo_kinds
from fashion_its.features.arrays import (
    FeatureSettings,
    Fitted,
    LazyRows,
    PostFeatures,
    Rows,
    thinned,
)
from fashion_its.features.whitening import Vectors, centred, l2_normalize, softmax
from fashion_its.runtime.precision import quantised
from fashion_its.storage.files import blocks

GARMENTS = (
    *("t-shirt", "shirt", "blouse", "top", "tank top", "polo shirt", "sweater", "cardigan"),
    *("sweatshirt", "hoodie", "vest", "tunic", "kurta", "jacket", "blazer", "coat", "cape", "suit"),
    *("dress", "gown", "sari", "jumpsuit", "skirt", "jeans", "trousers", "shorts", "leggings"),
    *("track pants", "swimwear", "bra", "underwear", "pyjamas", "socks", "tights", "shoes"),
    *("sneakers", "boots", "heels", "sandals", "flats", "loafers", "flip flops", "slippers"),
    *("handbag", "backpack", "clutch", "wallet", "belt", "hat", "cap", "scarf", "gloves", "tie"),
    *("sunglasses", "eyeglasses", "watch", "bracelet", "necklace", "earrings", "ring", "perfume"),
    "makeup",
)
_PHRASES = ("{}", "a person wearing {}", "a product photo of {}")
_SHARPNESS, _TEXT_WEIGHT, _FITTED_POSTS = 30, 1.5, 8192
_LEAST_WORN, _MOST_WORN = -1, 2  # deviations: one striking photo must not outvote four plain ones


def garment_names(settings: FeatureSettings) -> tuple[Vectors, np.ndarray]:
    """Each garment's direction among texts, and the centre of their bare names."""
    texts = pl.Series([phrase.format(name) for phrase in _PHRASES for name in GARMENTS])
    vectors = extract.cached_sentences(texts, settings).astype(np.float32)
    vectors = vectors.reshape(len(_PHRASES), len(GARMENTS), -1)
    means = vectors.mean(axis=1)
    return l2_normalize(sum(map(l2_normalize, vectors - means[:, None]))), means[0]  # type: ignore[arg-type]


def fit(features: PostFeatures, rows: Rows) -> Fitted:
    settings, rows = features.settings, thinned(rows, _FITTED_POSTS)
    photos, texts = (
        features.dense[name][rows].astype(np.float32) for name in ("image", "sentence")
    )
    garments, text_centre = garment_names(settings)
    centre = l2_normalize(photos).sum(axis=0) / max(photos.any(axis=1).sum(), 1)
    shipped = photo_kinds.shipped(settings)
    kinds = photo_kinds.fit(photos, shipped.get("poles", np.stack([centre, centre])))
    own_spread = (photo_kinds.centred(photos, kinds)[0] @ garments.T).std(axis=0).clip(min=0.02)
    return kinds | {
        "garments": garments,
        "spread": shipped.get("spread", own_spread),
        "text_centre": photo_kinds.own_centre(texts, text_centre),
    }


def widths(fitted: Fitted) -> tuple[int, ...]:
    count, width = fitted["garments"].shape
    return width, count, count


def transform(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    width = sum(widths(fitted))

    def compute(rows: Rows) -> np.ndarray:
        values = np.empty((len(rows), width), np.int8)
        for part in blocks(len(rows), 8 * width):
            photos, texts = (features.dense[name][rows[part]] for name in ("image", "sentence"))
            values[part] = quantised(
                _joint(photos.astype(np.float32), texts.astype(np.float32), fitted)
            )
        return values

    return features.replace(dense={"channels": LazyRows((len(features), width), compute)}, words={})


def _joint(photos: Vectors, texts: Vectors, fitted: Fitted) -> Float[np.ndarray, "posts joint"]:
    photos, outfits = photo_kinds.centred(photos, fitted)
    texts = l2_normalize(centred(texts, fitted["text_centre"]))
    look, garments = l2_normalize(photos + _TEXT_WEIGHT * texts), fitted["garments"].T
    sold = softmax(_SHARPNESS * look @ garments) * look.any(axis=1, keepdims=True)
    shown = (photos @ garments / fitted["spread"]).clip(_LEAST_WORN, _MOST_WORN) / _MOST_WORN
    return np.hstack([look, sold, np.where(outfits[:, None], shown, sold)])
