"""BERT (Devlin et al., 2019), over rows that each pack several texts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from safetensors import safe_open

from fashion_its.features.backbones import transformer
from fashion_its.features.backbones.transformer import Affine, Layer, layer_norm

_LAYER_NAMES = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)


class Weights(NamedTuple):
    """All but the table of word pieces, which is large and is looked up on the host."""

    positions: np.ndarray
    norm: Affine
    layers: Layer


class Row(NamedTuple):
    """One row of tokens, or a batch of rows."""

    vectors: Array | np.ndarray  # [tokens, width]
    places: Array | np.ndarray  # each token's position in its own text
    texts: Array | np.ndarray  # which text it belongs to


def load(tensors: safe_open, depth: int) -> Weights:
    first_type = tensors.get_tensor("embeddings.token_type_embeddings.weight")[0]
    positions = tensors.get_tensor("embeddings.position_embeddings.weight").astype(np.float32)
    return Weights(
        positions + first_type,
        transformer.read_affine(tensors, "embeddings.LayerNorm"),
        transformer.read_layers(tensors, _LAYER_NAMES, depth),
    )


def token_states(
    weights: Weights, rows: Row, heads: int, epsilon: float, dtype: DTypeLike
) -> Float[Array, "batch tokens width"]:
    visible = jnp.equal(rows.texts[:, :, None], rows.texts[:, None, :])

    def step(x: Array, layer: Layer) -> tuple[Array, None]:
        x += transformer.attention(x, visible, layer, heads, dtype)
        x = layer_norm(x, layer.attention_norm, epsilon)
        x += transformer.mlp(x, layer, dtype)
        return layer_norm(x, layer.mlp_norm, epsilon), None

    x = jnp.asarray(weights.positions)[rows.places] + rows.vectors
    return jax.lax.scan(step, layer_norm(x, weights.norm, epsilon), weights.layers)[0]
