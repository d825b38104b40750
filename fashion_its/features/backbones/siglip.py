"""SigLIP (Zhai et al., 2023), in any size: photos and texts as vectors of one space."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image

from fashion_its.features.backbones import checkpoints, transformer
from fashion_its.features.backbones.transformer import Affine, Layer, dense, layer_norm

EPSILON = 1e-6
# A config.json leaves out what is as in the base model.
_BASE = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "patch_size": 16,
    "image_size": 224,
    "max_position_embeddings": 64,
}
_LAYER_NAMES = (
    *(f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")),
    *("layer_norm1", "mlp.fc1", "mlp.fc2", "layer_norm2"),
)
_gelu = functools.partial(jax.nn.gelu, approximate=True)


class PhotoWeights(NamedTuple):
    projection: Affine
    positions: np.ndarray
    layers: Layer
    probe: np.ndarray
    pooling: Layer  # Its `attention_norm` is the tower's last.


class TextWeights(NamedTuple):
    """All but the table of word pieces, which is large and is looked up on the host."""

    positions: np.ndarray
    layers: Layer  # but the last
    last_layer: Layer
    norm: Affine
    head: Affine


def settings(model: str, tower: str) -> dict[str, Any]:
    """`tower` is `vision` or `text`."""
    found = _BASE | checkpoints.settings(model).get(f"{tower}_config", {})
    checkpoints.require(model, found, hidden_act="gelu_pytorch_tanh", layer_norm_eps=EPSILON)
    return found


def width(model: str) -> int:
    return settings(model, "vision")["hidden_size"]


def load_photo_tower(model: str) -> PhotoWeights:
    tensors = checkpoints.tensors(model)

    def read(name: str) -> np.ndarray:
        return transformer.read(tensors, f"vision_model.{name}")

    def affine(name: str) -> Affine:
        return transformer.read_affine(tensors, f"vision_model.{name}")

    weights, biases = (np.split(read(f"head.attention.in_proj_{x}"), 3) for x in Affine._fields)
    others = ("head.attention.out_proj", "post_layernorm", "head.mlp.fc1", "head.mlp.fc2")
    return PhotoWeights(
        transformer.read_patch_projection(tensors, "vision_model.embeddings.patch_embedding"),
        read("embeddings.position_embedding.weight"),
        _read_layers(model, "vision"),
        read("head.probe")[0, 0],
        Layer(*map(Affine, weights, biases), *map(affine, (*others, "head.layernorm"))),  # type: ignore[call-arg]
    )


def load_text_tower(model: str) -> TextWeights:
    tensors, layers = checkpoints.tensors(model), _read_layers(model, "text")
    return TextWeights(
        transformer.read(tensors, "text_model.embeddings.position_embedding.weight"),
        jax.tree.map(lambda stacked: stacked[:-1], layers),
        jax.tree.map(lambda stacked: stacked[-1], layers),
        transformer.read_affine(tensors, "text_model.final_layer_norm"),
        transformer.read_affine(tensors, "text_model.head"),
    )


def _read_layers(model: str, tower: str) -> Layer:
    depth, stem = settings(model, tower)["num_hidden_layers"], f"{tower}_model.encoder.layers"
    return transformer.read_layers(checkpoints.tensors(model), _LAYER_NAMES, depth, stem)


def to_patches(photo: Image.Image, model: str) -> UInt8[np.ndarray, "patches pixels"]:
    """Stretched to a square, as in the model's training."""
    side, patch = (settings(model, "vision")[name] for name in ("image_size", "patch_size"))
    resample = checkpoints.settings(model, "preprocessor_config.json").get("resample", 3)
    count = side // patch
    pixels = np.asarray(photo.resize((side, side), resample))[: count * patch, : count * patch]
    return pixels.reshape(count, patch, count, -1).swapaxes(1, 2).reshape(count**2, -1)


def photo_vectors(
    weights: PhotoWeights,
    patches: UInt8[Array, "batch patches pixels"],
    dtype: DTypeLike,
    model: str,
) -> Float[Array, "batch width"]:
    heads, pooling = settings(model, "vision")["num_attention_heads"], weights.pooling
    x = dense(patches / 127.5 - 1, weights.projection, dtype) + weights.positions
    x = layer_norm(_through(weights.layers, x, heads, dtype), pooling.attention_norm, EPSILON)
    probe = jnp.broadcast_to(weights.probe, (len(x), 1, x.shape[2]))
    return _with_mlp(pooling, transformer.attention(x, None, pooling, heads, dtype, probe), dtype)[
        :, 0
    ]


def text_vectors(
    weights: TextWeights, tokens: Float[Array, "batch tokens width"], dtype: DTypeLike, model: str
) -> Float[Array, "batch _width"]:
    """The vector is the last token's, so the last layer computes no other."""
    heads = settings(model, "text")["num_attention_heads"]
    x = _through(weights.layers, tokens + weights.positions, heads, dtype)
    x = _layer(weights.last_layer, x, heads, dtype, first=x.shape[1] - 1)[:, 0]
    return dense(layer_norm(x, weights.norm, EPSILON), weights.head, dtype)


def padded(
    pieces: Sequence[list[int]], model: str, end: int, pad: int
) -> Int[np.ndarray, "texts tokens"]:
    """The model reads its padding too, so every text has its full length."""
    rows = np.full((len(pieces), settings(model, "text")["max_position_embeddings"]), pad)
    for row, own in zip(rows, pieces, strict=True):
        kept = [*own[: len(row) - 1], end]
        row[: len(kept)] = kept
    return rows


def _through(layers: Layer, x: Array, heads: int, dtype: DTypeLike) -> Array:
    return jax.lax.scan(lambda x, layer: (_layer(layer, x, heads, dtype), None), x, layers)[0]


def _layer(layer: Layer, x: Array, heads: int, dtype: DTypeLike, first: int = 0) -> Array:
    """The new states of the tokens from `first` on."""
    normed = layer_norm(x, layer.attention_norm, EPSILON)
    read = transformer.attention(normed, None, layer, heads, dtype, normed[:, first:])
    return _with_mlp(layer, x[:, first:] + read, dtype)


def _with_mlp(layer: Layer, x: Array, dtype: DTypeLike) -> Array:
    return x + transformer.mlp(layer_norm(x, layer.mlp_norm, EPSILON), layer, dtype, _gelu)
