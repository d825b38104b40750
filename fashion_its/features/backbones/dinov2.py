"""DINOv2 (Oquab et al., 2023), in any size.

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

from fashion_its.features.backbones import checkpoints, transformer
from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.backbones.transformer import Affine, Layer, layer_norm
from fashion_its.storage.hub import DINOV2

PATCH, EPSILON = 14, 1e-6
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
_GATED_NAMES = {"mlp.fc1": "mlp.weights_in", "mlp.fc2": "mlp.weights_out"}  # of the giant model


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
    positions: Array | np.ndarray  # [budget, width]
    grid: Array | np.ndarray  # rows, columns


def load(model: str = DINOV2) -> Weights:
    settings, tensors = checkpoints.settings(model), checkpoints.tensors(model)
    fixed = {"patch_size": PATCH, "layer_norm_eps": EPSILON, "hidden_act": "gelu", "qkv_bias": True}
    checkpoints.require(model, settings, **fixed)
    depth, read = settings["num_hidden_layers"], functools.partial(transformer.read, tensors)
    renamed = _GATED_NAMES if settings.get("use_swiglu_ffn") else {}

    def scales(name: str) -> np.ndarray:
        return np.stack([read(f"encoder.layer.{index}.{name}.lambda1") for index in range(depth)])

    return Weights(
        read("embeddings.cls_token")[0, 0] + read("embeddings.position_embeddings")[0, 0],
        transformer.read_patch_projection(tensors, "embeddings.patch_embeddings.projection"),
        transformer.read_layers(tensors, [renamed.get(n, n) for n in _LAYER_NAMES], depth),
        scales("layer_scale1"),
        scales("layer_scale2"),
        transformer.read_affine(tensors, "layernorm"),
    )


def width(model: str = DINOV2) -> int:
    return checkpoints.settings(model)["hidden_size"]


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


def to_patches(photo: Image.Image, budget: int, model: str = DINOV2) -> Patches:
    rows, columns = patch_grid(photo.size, budget)
    resized = np.asarray(photo.resize((columns * PATCH, rows * PATCH), Image.Resampling.BICUBIC))
    patches = resized.reshape(rows, PATCH, columns, PATCH * 3).swapaxes(1, 2)
    pixels = np.zeros((budget, PATCH * PATCH * 3), np.uint8)
    pixels[: rows * columns] = patches.reshape(rows * columns, -1)
    grid = np.array([rows, columns], np.int32)
    return Patches(pixels, _positions(model, rows, columns, budget), grid)


def real_patches(grid: Int[Array, "batch 2"], budget: int) -> Bool[Array, "batch budget"]:
    return jnp.arange(budget) < grid.prod(-1, keepdims=True)


def hidden_states(
    weights: Weights, patches: Patches, stages: int, dtype: DTypeLike, model: str = DINOV2
) -> Float[Array, "stages batch tokens width"]:
    """The state after each stage of layers, before the last norm. The class token comes first."""
    settings = checkpoints.settings(model)
    heads, depth = settings["num_attention_heads"], settings["num_hidden_layers"]
    activation = _swiglu if settings.get("use_swiglu_ffn") else transformer.gelu
    batch, budget, _ = patches.pixels.shape
    colours = normalise(jnp.reshape(patches.pixels, (batch, budget, -1, 3)))
    x = transformer.dense(colours.reshape(batch, budget, -1), weights.projection, dtype)
    class_token = jnp.broadcast_to(weights.class_token, (batch, 1, x.shape[2]))
    x = jnp.concatenate([class_token, x + patches.positions], axis=1)
    real = real_patches(jnp.asarray(patches.grid), budget)
    visible = jnp.pad(real, ((0, 0), (1, 0)), constant_values=True)[:, None]

    def step(index: Array, x: Array) -> Array:
        layer, attention_scale, mlp_scale = jax.tree.map(
            lambda stacked: jnp.asarray(stacked)[index],
            (weights.layers, weights.attention_scales, weights.mlp_scales),
        )
        normed = layer_norm(x, layer.attention_norm, EPSILON)
        x += attention_scale * transformer.attention(normed, visible, layer, heads, dtype)
        normed = layer_norm(x, layer.mlp_norm, EPSILON)
        return x + mlp_scale * transformer.mlp(normed, layer, dtype, activation)

    def stage(x: Array, first: Array) -> tuple[Array, Array]:
        x = jax.lax.fori_loop(0, depth // stages, lambda offset, x: step(first + offset, x), x)
        return x, x

    return jax.lax.scan(stage, x, jnp.arange(0, depth, depth // stages))[1]


def summary(
    weights: Weights, patches: Patches, dtype: DTypeLike, model: str = DINOV2
) -> Float[Array, "batch two_widths"]:
    """The class token beside the mean patch."""
    x = layer_norm(hidden_states(weights, patches, 1, dtype, model)[0], weights.norm, EPSILON)
    real = real_patches(jnp.asarray(patches.grid), x.shape[1] - 1)
    return jnp.concatenate([x[:, 0], x[:, 1:].mean(1, where=real[..., None])], axis=-1)


def _swiglu(x: Float[Array, "*rows two_widths"]) -> Float[Array, "*rows width"]:
    gate, value = jnp.split(x, 2, axis=-1)
    return jax.nn.silu(gate) * value


@functools.lru_cache(maxsize=128)
def _positions(
    model: str, rows: int, columns: int, budget: int
) -> Float[np.ndarray, "budget width"]:
    table = transformer.read(checkpoints.tensors(model), "embeddings.position_embeddings")[0, 1:]
    side = math.isqrt(len(table))
    by_rows = (_bicubic(rows, side) @ table.reshape(side, -1)).reshape(rows, side, -1)
    resized = (_bicubic(columns, side) @ by_rows).reshape(rows * columns, -1)
    return np.pad(resized, ((0, budget - rows * columns), (0, 0)))


def _bicubic(new: int, old: int) -> Float[np.ndarray, "new old"]:
    """Resampling as PyTorch does it, which DINOv2 was trained with; JAX's kernel differs."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    kernel = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", kernel, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
