"""What each kind of feature says of one photo."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fashion_its.features.photos.labels import GARMENTS

# What the cache keeps beside the values.
FACTS = np.dtype(
    [("key", "<u8"), ("digest", "<u8"), ("greyscale", "?"), ("garments", "?", len(GARMENTS))]
)


class Description(NamedTuple):
    values: Float[np.ndarray, " width"]
    greyscale: bool
    garments: Bool[np.ndarray, " 11"]
