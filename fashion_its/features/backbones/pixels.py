"""The colour scaling that the photo networks were trained with."""

import numpy as np
from jaxtyping import Array, Float, UInt8

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


def normalise(pixels: UInt8[Array, "*places 3"]) -> Float[Array, "*places 3"]:
    return (pixels / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
