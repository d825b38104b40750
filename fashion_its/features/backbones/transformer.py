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
    """A dense layer, whose weight's type is its products' operand type, or a norm's gain."""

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


def dense(x: Float[Array, "*rows inputs"], layer: Affine) -> Float[Array, "*rows outputs"]:
    weight = jnp.asarray(layer.weight)
    product = dot("ri,io->ro", x.reshape(-1, x.shape[-1]), weight, weight.dtype)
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
) -> Float[Array, "batch tokens width"]:
    """Self-attention, in which token i reads token j where `visible[i, j]`."""
    batch, tokens, width = x.shape
    dtype = layer.query.weight.dtype
    query, key, value = (
        dense(x, part).reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)
        for part in (layer.query, layer.key, layer.value)
    )
    logits = dot("bhqd,bhkd->bhqk", query * (width // heads) ** -0.5, key, dtype)
    logits += jnp.where(visible, 0.0, -1e9)[:, None]
    weights = jnp.exp(logits - logits.max(-1, keepdims=True))
    mixed = dot("bhqk,bhkd->bhqd", weights, value, dtype) / weights.sum(-1, keepdims=True)
    return dense(mixed.transpose(0, 2, 1, 3).reshape(x.shape), layer.merge)


def mlp(x: Float[Array, "*rows width"], layer: Layer) -> Float[Array, "*rows width"]:
    hidden = dense(x, layer.expand)
    return dense(0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)), layer.contract)


def read_affine(tensors: safe_open, name: str, dtype: DTypeLike) -> Affine:
    """PyTorch's `name.weight` and `name.bias`. Matrices become [inputs, outputs] in `dtype`."""
    weight = tensors.get_tensor(f"{name}.weight")
    bias = tensors.get_tensor(f"{name}.bias").astype(np.float32)
    if weight.ndim == 1:
        return Affine(weight.astype(np.float32), bias)
    channels_last = np.moveaxis(weight.astype(dtype), 1, -1)
    return Affine(np.ascontiguousarray(channels_last.reshape(len(weight), -1).T), bias)


def read_layers(
    tensors: safe_open, names: Sequence[str], depth: int, dtype: DTypeLike
) -> Layer:
    """All layers, stacked for `lax.scan`. `names` are the checkpoint's, in `Layer`'s order."""
    layers = [
        Layer(*(read_affine(tensors, f"encoder.layer.{index}.{name}", dtype) for name in names))
        for index in range(depth)
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *layers)
