"""The transformer layer that DINOv2 and BERT share, and the reading of their weights."""

from collections.abc import Sequence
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
    visible: Bool[Array, "batch #tokens tokens"],
    layer: Layer,
    heads: int,
    dtype: DTypeLike,
) -> Float[Array, "batch tokens width"]:
    """Self-attention, in which token i reads token j where `visible[i, j]`."""
    batch, tokens, width = x.shape
    query, key, value = (
        dense(x, part, dtype).reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)
        for part in (layer.query, layer.key, layer.value)
    )
    logits = dot("bhqd,bhkd->bhqk", query * (width // heads) ** -0.5, key, dtype)
    logits += jnp.where(visible, 0.0, -1e9)[:, None]
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    mixed = dot("bhqk,bhkd->bhqd", weights, value, dtype) / weights.sum(-1, keepdims=True)
    return dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), layer.merge, dtype)


def mlp(
    x: Float[Array, "*rows width"], layer: Layer, dtype: DTypeLike
) -> Float[Array, "*rows width"]:
    hidden = dense(x, layer.expand, dtype)
    return dense(0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)), layer.contract, dtype)


def read_affine(tensors: safe_open, name: str) -> Affine:
    # Kept in float32: XLA's CPU backend widens a loop's bfloat16 weights anew on every call.
    parts = (tensors.get_tensor(f"{name}.{part}") for part in Affine._fields)
    return Affine(*(part.astype(np.float32, copy=False) for part in parts))


def read_layers(tensors: safe_open, names: Sequence[str], depth: int) -> Layer:
    """All layers, stacked for a loop. `names` are the checkpoint's, in `Layer`'s order."""

    def stacked(name: str) -> Affine:
        layers = [read_affine(tensors, f"encoder.layer.{index}.{name}") for index in range(depth)]
        return Affine(*map(np.stack, zip(*layers, strict=True)))

    return Layer(*map(stacked, names))
