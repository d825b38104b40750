"""The paper's image feature: VGG's first two blocks, averaged in each garment's region."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fashion_its.features.backbones import vgg
from fashion_its.features.backbones.transformer import Affine
from fashion_its.features.photos.labels import LABEL_NAMES
from fashion_its.runtime.precision import dot

# Widths and heights of about equal area: few shapes to compile, and little stretching.
CANVASES = ((104, 272), (136, 208), (168, 168), (208, 136))


class Canvas(NamedTuple):
    """A crop, or a batch of them, at one of CANVASES."""

    pixels: Array | np.ndarray  # uint8 [height, width, 3]
    labels: Array | np.ndarray  # uint8 [height, width]


def canvas_size(size: tuple[int, int]) -> tuple[int, int]:
    return min(CANVASES, key=lambda c: abs(math.log(c[0] / c[1] * size[1] / size[0])))


def region_means(weights: list[Affine], canvas: Canvas) -> Float[Array, "batch 12 192"]:
    """For the background and each garment, the mean of 64 + 128 channels; zeros if absent."""
    first, second = vgg.responses(weights, jnp.asarray(canvas.pixels))
    masks = jax.nn.one_hot(canvas.labels, len(LABEL_NAMES))
    sums = [_sum_within(masks, first), _sum_within(vgg.two_by_two(masks).sum((2, 4)), second)]
    return jnp.concatenate(sums, -1) / jnp.maximum(masks.sum((1, 2)), 1)[..., None]


def _sum_within(masks: Array, response: Array) -> Array:
    return dot("bhwr,bhwc->brc", masks, response, jnp.float32)
