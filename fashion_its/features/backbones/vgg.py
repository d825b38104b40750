"""The first two blocks of VGG-16 (Simonyan and Zisserman, 2015)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from safetensors import safe_open

from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.backbones.transformer import Affine, read_affine
from fashion_its.runtime.platforms import on_cpu
from fashion_its.storage.hub import VGG16, hub_file

CONVOLUTIONS = ("features.0", "features.2", "features.5", "features.7")

_WINOGRAD_FROM = 128  # channels. With fewer, mixing the rows costs all that it saves.
_OF_ROWS = (
    *((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0)),
    *((0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
)
_OF_KERNEL = (
    *((1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6)),
    *((1 / 24, 1 / 12, 1 / 6), (1 / 24, -1 / 12, 1 / 6), (0, 0, 1)),
)
_OF_PRODUCTS = np.vstack([np.vander([0, 1, -1, 2, -2], 4, True), [0, 0, 0, 1]], dtype=np.float32)


def load() -> list[Affine]:
    tensors = safe_open(hub_file(VGG16, "model.safetensors"), "numpy")
    layers = (read_affine(tensors, name) for name in CONVOLUTIONS)
    return [Affine(kernel.transpose(2, 3, 1, 0), bias) for kernel, bias in layers]


def responses(
    weights: list[Affine], pixels: UInt8[Array, "batch height width 3"]
) -> tuple[Float[Array, "batch height width 64"], Float[Array, "batch height/2 width/2 128"]]:
    """Each block's output, after its ReLU and before its pooling."""
    first = _convolve(_convolve(normalise(pixels), weights[0]), weights[1])
    return first, _convolve(_convolve(two_by_two(first).max((2, 4)), weights[2]), weights[3])


def two_by_two(x: Array) -> Array:
    """[batch, height, width, channels] with the cells of each 2 x 2 square on axes 2 and 4."""
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _convolve(x: Float[Array, "batch height width inputs"], layer: Affine) -> Array:
    kernel = jnp.reshape(layer.weight, (3, 3, x.shape[-1], -1))
    is_wide = on_cpu() and kernel.shape[3] >= _WINOGRAD_FROM
    product = _winograd(x, kernel) if is_wide else _plain(x, kernel, "SAME")
    return jax.nn.relu(product + layer.bias)


def _plain(x: Array, kernel: Array, padding: str) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), padding, None, None, layout, precision="highest"
    )


def _winograd(x: Float[Array, "batch height width inputs"], kernel: Array) -> Array:
    """F(4, 3) of Lavin and Gray (2016) along the height: six rows' products give four rows."""
    batch, height, width, inputs = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 3 + -height % 4), (1, 1), (0, 0)))
    fours = padded.reshape(batch, -1, 4, width + 2, inputs)
    rows = [*(fours[:, :-1, i] for i in range(4)), fours[:, 1:, 0], fours[:, 1:, 1]]

    def mixed(weights: tuple[float, ...], parts: Any) -> Any:
        return sum(weight * part for weight, part in zip(weights, parts, strict=True) if weight)

    products = [
        _plain(mixed(of_rows, rows), mixed(of_kernel, kernel)[None], "VALID")[:, :, None]
        for of_rows, of_kernel in zip(_OF_ROWS, _OF_KERNEL, strict=True)
    ]
    outputs = sum(w[:, None, None] * p for w, p in zip(_OF_PRODUCTS, products, strict=True))
    return jnp.reshape(outputs, (batch, -1, width, kernel.shape[3]))[:, :height]
