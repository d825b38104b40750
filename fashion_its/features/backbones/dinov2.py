"""DINOv2-small (Oquab et al., 2023).

A photo keeps its shape: it is cut into whichever grid of patches fills a budget of tokens, and
the rest is masked. One compiled program thus serves every aspect ratio.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int
from PIL import Image
from safetensors import safe_open

from fashion_its.features.backbones import transformer
from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.backbones.transformer import Affine, Layer, layer_norm
from fashion_its.storage.hub import DINOV2, hub_file

PATCH, WIDTH, DEPTH, HEADS, EPSILON = 14, 384, 12, 6, 1e-6
_LAYER_NAMES = (
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
    "norm1",
    "mlp.fc1",
    "mlp.fc2",
    "norm2",
)


class Weights(NamedTuple):
    class_token: np.ndarray
    projection: Affine
    layers: Layer
    attention_scales: np.ndarray
    mlp_scales: np.ndarray
    norm: Affine


class Patches(NamedTuple):
    """A photo, or a batch of them, row by row and padded to the budget."""

    pixels: Array | np.ndarray  # uint8 [budget, PATCH * PATCH * 3]
    positions: Array | np.ndarray  # [budget, WIDTH]
    grid: Array | np.ndarray  # rows, columns


def load() -> Weights:
    tensors = _checkpoint()

    def scales(name: str) -> np.ndarray:
        names = (f"encoder.layer.{index}.{name}.lambda1" for index in range(DEPTH))
        return np.stack([tensors.get_tensor(name) for name in names])

    kernel, bias = transformer.read_affine(tensors, "embeddings.patch_embeddings.projection")
    class_position = tensors.get_tensor("embeddings.position_embeddings")[0, 0]
    return Weights(
        tensors.get_tensor("embeddings.cls_token")[0, 0] + class_position,
        Affine(kernel.transpose(0, 2, 3, 1).reshape(WIDTH, -1), bias),
        transformer.read_layers(tensors, _LAYER_NAMES, DEPTH),
        scales("layer_scale1"),
        scales("layer_scale2"),
        transformer.read_affine(tensors, "layernorm"),
    )


def patch_grid(size: tuple[int, int], budget: int) -> tuple[int, int]:
    """Rows and columns that nearly fill `budget` and keep the shape to about half a patch."""
    elongation = max(size) / min(size)
    ideal = math.sqrt(budget / elongation)
    candidates = [
        (short, min(round(short * elongation), budget // short))
        for short in (max(1, math.floor(ideal)), math.ceil(ideal))
    ]
    short, long = min(
        candidates,
        key=lambda g: 3 * abs(math.log(g[1] / g[0] / elongation)) - math.log(g[0] * g[1]),
    )
    return (long, short) if size[1] >= size[0] else (short, long)


def to_patches(photo: Image.Image, budget: int) -> Patches:
    rows, columns = patch_grid(photo.size, budget)
    resized = np.asarray(photo.resize((columns * PATCH, rows * PATCH), Image.Resampling.BICUBIC))
    patches = resized.reshape(rows, PATCH, columns, PATCH * 3).swapaxes(1, 2)
    pixels = np.zeros((budget, PATCH * PATCH * 3), np.uint8)
    pixels[: rows * columns] = patches.reshape(rows * columns, -1)
    return Patches(pixels, _positions(rows, columns, budget), np.array([rows, columns], np.int32))


def real_patches(grid: Int[Array, "batch 2"], budget: int) -> Bool[Array, "batch budget"]:
    return jnp.arange(budget) < grid.prod(-1, keepdims=True)


def hidden_states(
    weights: Weights, patches: Patches, every: int, dtype: DTypeLike
) -> Float[Array, "stages batch tokens width"]:
    """The state after `every` layers, before the last norm. The class token comes first."""
    batch, budget, _ = patches.pixels.shape
    colours = normalise(jnp.reshape(patches.pixels, (batch, budget, -1, 3)))
    x = transformer.dense(colours.reshape(batch, budget, -1), weights.projection, dtype)
    class_token = jnp.broadcast_to(weights.class_token, (batch, 1, WIDTH))
    x = jnp.concatenate([class_token, x + patches.positions], axis=1)
    real = real_patches(jnp.asarray(patches.grid), budget)
    visible = jnp.pad(real, ((0, 0), (1, 0)), constant_values=True)[:, None]

    def step(index: Array, x: Array) -> Array:
        layer, attention_scale, mlp_scale = jax.tree.map(
            lambda stacked: jnp.asarray(stacked)[index],
            (weights.layers, weights.attention_scales, weights.mlp_scales),
        )
        normed = layer_norm(x, layer.attention_norm, EPSILON)
        x += attention_scale * transformer.attention(normed, visible, layer, HEADS, dtype)
        return x + mlp_scale * transformer.mlp(layer_norm(x, layer.mlp_norm, EPSILON), layer, dtype)

    def stage(x: Array, first: Array) -> tuple[Array, Array]:
        x = jax.lax.fori_loop(0, every, lambda offset, x: step(first + offset, x), x)
        return x, x

    return jax.lax.scan(stage, x, jnp.arange(0, DEPTH, every))[1]


def summary(weights: Weights, patches: Patches, dtype: DTypeLike) -> Float[Array, "batch 768"]:
    """The class token beside the mean patch."""
    x = layer_norm(hidden_states(weights, patches, DEPTH, dtype)[0], weights.norm, EPSILON)
    real = real_patches(jnp.asarray(patches.grid), x.shape[1] - 1)
    return jnp.concatenate([x[:, 0], x[:, 1:].mean(1, where=real[..., None])], axis=-1)


def _checkpoint() -> safe_open:
    return safe_open(hub_file(DINOV2, "model.safetensors"), "numpy")


@functools.lru_cache(maxsize=128)
def _positions(rows: int, columns: int, budget: int) -> Float[np.ndarray, "budget width"]:
    table = _checkpoint().get_tensor("embeddings.position_embeddings")[0, 1:]
    side = math.isqrt(len(table))
    resized = _bicubic(columns, side) @ (_bicubic(rows, side) @ table.reshape(side, -1)).reshape(
        rows, side, WIDTH
    )
    return np.pad(resized.reshape(-1, WIDTH), ((0, budget - rows * columns), (0, 0)))


def _bicubic(new: int, old: int) -> Float[np.ndarray, "new old"]:
    """Resampling as PyTorch does it, which DINOv2 was trained with; JAX's kernel differs."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    kernel = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
