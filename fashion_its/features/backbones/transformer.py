"""The transformer layer that DINOv2, SigLIP and BERT share, and the reading of their weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float
from safetensors import safe_open

from fashion_its.runtime.precision import dot


class Affine(NamedTuple):
    """A dense layer's [outputs, inputs] matrix, or a norm's gain, with its bias."""

    weight: Array | np.ndarray
    bias: Array | np.ndarray


class Layer(NamedTuple):
    query: Affine
    key: Affine
    value: Affine
    merge: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    mlp_norm: Affine


def dense(
    x: Float[Array, "*rows inputs"], layer: Affine, dtype: DTypeLike
) -> Float[Array, "*rows outputs"]:
    product = dot("ri,oi->ro", x.reshape(-1, x.shape[-1]), jnp.asarray(layer.weight), dtype)
    return (product + layer.bias).reshape(*x.shape[:-1], -1)


def standardise(x: Float[Array, "*rows width"], epsilon: float) -> Float[Array, "*rows width"]:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)


def layer_norm(
    x: Float[Array, "*rows width"], norm: Affine, epsilon: float
) -> Float[Array, "*rows width"]:
    return standardise(x, epsilon) * norm.weight + norm.bias


def attention(
    x: Float[Array, "batch tokens width"],
    visible: Bool[Array, "batch #asking tokens"] | None,
    layer: Layer,
    heads: int,
    dtype: DTypeLike,
    asking: Float[Array, "batch asking width"] | None = None,
) -> Float[Array, "batch asking width"]:
    """Token i of `asking`, by default of `x` itself, reads token j of `x` where `visible[i, j]`."""
    asking = x if asking is None else asking
    query, key, value = (
        dense(y, part, dtype).reshape(*y.shape[:2], heads, -1).transpose(0, 2, 1, 3)
        for y, part in ((asking, layer.query), (x, layer.key), (x, layer.value))
    )
    logits = dot("bhqd,bhkd->bhqk", query * key.shape[3] ** -0.5, key, dtype)
    if visible is not None:
        logits += jnp.where(visible, 0.0, -1e9)[:, None]
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    mixed = dot("bhqk,bhkd->bhqd", weights, value, dtype) / weights.sum(-1, keepdims=True)
    return dense(mixed.transpose(0, 2, 1, 3).reshape(asking.shape), layer.merge, dtype)


def gelu(x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def mlp(
    x: Float[Array, "*rows width"],
    layer: Layer,
    dtype: DTypeLike,
    activation: Callable[[Array], Array] = gelu,
) -> Float[Array, "*rows width"]:
    return dense(activation(dense(x, layer.expand, dtype)), layer.contract, dtype)


def read(tensors: safe_open, name: str) -> np.ndarray:
    # Kept in float32: XLA's CPU backend widens a loop's bfloat16 weights anew on every call.
    return tensors.get_tensor(name).astype(np.float32, copy=False)


def read_affine(tensors: safe_open, name: str) -> Affine:
    return Affine(*(read(tensors, f"{name}.{part}") for part in Affine._fields))


def read_patch_projection(tensors: safe_open, name: str) -> Affine:
    """A convolution over whole patches, as a dense layer on their pixels."""
    kernel, bias = read_affine(tensors, name)
    return Affine(kernel.transpose(0, 2, 3, 1).reshape(len(bias), -1), bias)


def read_layers(
    tensors: safe_open, names: Sequence[str], depth: int, stem: str = "encoder.layer"
) -> Layer:
    """All layers, stacked for a loop. `names` are the checkpoint's, in `Layer`'s order."""

    def stacked(name: str) -> Affine:
        layers = [read_affine(tensors, f"{stem}.{index}.{name}") for index in range(depth)]
        return Affine(*map(np.stack, zip(*layers, strict=True)))

    return Layer(*map(stacked, names))
