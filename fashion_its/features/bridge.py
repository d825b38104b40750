"""How `default` gets from outfits to products, which no owner's posts may have taught it.

Two linear maps, fitted to labelled street photos, say which garments an outfit shows and which one
a product is. A photo's bridge is those garments, a few values of its look, and two flags:

leaves  as a history post, it reaches some posts by the bridge
lands   it is one of those posts
"""

import numpy as np
from jaxtyping import Float

from fashion_its.features import photo_kinds
from fashion_its.features.arrays import FeatureSettings, Fitted
from fashion_its.features.whitening import Vectors, l2_normalize, softmax

_RARE = 0.1  # With a smaller share of the training photos, a kind is unknown to the learned taste.
_PRODUCT_COSINE = 0.4  # to the products' centre. Photos of food or places are neither kind.
_SHARPNESS, _LOOK = 45, 0.3


def fit(photos: Vectors, settings: FeatureSettings) -> Fitted:
    """Nothing, for a backbone that we ship no maps for."""
    shipped = photo_kinds.shipped(settings)
    if "worn" not in shipped:
        return {}
    share = photo_kinds.is_outfit(photos, shipped["poles"]).sum() / max(photos.any(axis=1).sum(), 1)
    known = np.array([1 - share, share]) >= _RARE
    return shipped | photo_kinds.fit(photos, shipped["poles"]) | {"known": known}


def width(fitted: Fitted) -> int:
    return fitted["worn"].shape[1] + fitted["look"].shape[1] + 2 if fitted else 0


def transform(photos: Vectors, fitted: Fitted) -> Float[np.ndarray, "posts bridge"]:
    has_photo, (knows_products, knows_outfits) = photos.any(axis=1), fitted["known"]
    centred, outfits = photo_kinds.centred(photos, fitted)
    worn, sold = centred @ fitted["worn"] / 4, softmax(_SHARPNESS * centred @ fitted["sold"])
    cosines = l2_normalize(photos) @ l2_normalize(fitted["poles"])[0]
    products = ~outfits & (cosines > _PRODUCT_COSINE)
    columns = [
        np.where(outfits[:, None], worn, sold),
        _LOOK * l2_normalize(centred @ fitted["look"]),
        outfits | (not knows_products),
        products | (not knows_outfits) | (~outfits & ~knows_products),
    ]
    return np.column_stack(columns) * has_photo[:, None]
