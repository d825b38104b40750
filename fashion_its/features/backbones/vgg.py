"""The first two blocks of VGG-16 (Simonyan and Zisserman, 2015)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8
from safetensors import safe_open

from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.backbones.transformer import Affine, read_affine
from fashion_its.storage.hub import VGG16, hub_file

CONVOLUTIONS = ("features.0", "features.2", "features.5", "features.7")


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
    product = jax.lax.conv_general_dilated(
        x.astype(kernel.dtype),
        kernel,
        (1, 1),
        "SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest" if kernel.dtype == jnp.float32 else None,
        preferred_element_type=jnp.float32,
    )
    return jax.nn.relu(product + layer.bias)
