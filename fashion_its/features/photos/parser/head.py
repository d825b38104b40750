"""The parser's trained part: DINOv2's patch states to class scores, 4 x 4 for each patch."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int
from safetensors.numpy import load_file, save_file

from fashion_its.features.backbones import dinov2
from fashion_its.features.backbones.transformer import standardise
from fashion_its.features.photos.labels import CLASS_NAMES
from fashion_its.runtime.precision import dot, matmul

Head = dict[str, Array]

STAGES = 4  # depths of the backbone that are read: early ones know edges, late ones garments
CELLS = 4
WIDTH, NARROW = 128, 64
DILATIONS = (1, 2, 4)
CREDIT = (
    "Trained on Clothing Co-Parsing, labelled by Wei Yang, Ping Luo and Liang Lin (CVPR 2014), "
    "Apache-2.0."
)


def backbone_states(
    weights: dinov2.Weights, patches: dinov2.Patches, dtype: DTypeLike
) -> Float[Array, "batch patches channels"]:
    states = dinov2.hidden_states(weights, patches, STAGES, dtype)
    return jnp.concatenate(list(standardise(states[:, :, 1:], dinov2.EPSILON)), axis=-1)


def initial_head(key: Array) -> Head:
    shapes = {
        "input": (STAGES * dinov2.width(), WIDTH),
        **{f"taps{dilation}": (WIDTH, 9 * NARROW) for dilation in DILATIONS},
        **{f"mix{dilation}": (NARROW, WIDTH) for dilation in DILATIONS},
        "query": (WIDTH, WIDTH // 2),
        "key": (WIDTH, WIDTH // 2),
        "value": (WIDTH, WIDTH),
        "hidden": (WIDTH, 2 * WIDTH),
        "output": (2 * WIDTH, len(CLASS_NAMES) * CELLS**2),
    }
    head = {}
    for index, (name, shape) in enumerate(shapes.items()):
        head[name] = jax.random.normal(jax.random.fold_in(key, index), shape) * shape[0] ** -0.5
        head[f"{name}_bias"] = jnp.zeros(shape[1])
    return head


def class_logits(
    head: Head,
    states: Float[Array, "batch patches channels"],
    grid: Int[Array, "batch 2"],
    dtype: DTypeLike,
) -> Float[Array, "batch patches classes cells"]:
    def dense(name: str, x: Array) -> Array:
        return matmul(x, head[name], dtype) + head[f"{name}_bias"]

    # A plain product: `matmul`'s gradient would copy the wide states to transpose them.
    x = dot("ri,io->ro", states.reshape(-1, states.shape[-1]), head["input"], dtype)
    x = x.reshape(*states.shape[:2], WIDTH) + head["input_bias"]
    for dilation in DILATIONS:
        taps = dense(f"taps{dilation}", standardise(x, 1e-5))
        convolved = jax.vmap(_gather_taps, (0, 0, None))(taps, grid, dilation)
        x += dense(f"mix{dilation}", jax.nn.relu(convolved))
        if dilation == DILATIONS[1]:
            # Attention lets distant patches of one garment agree on its name.
            query, key, value = (dense(n, standardise(x, 1e-5)) for n in ("query", "key", "value"))
            affinity = dot("bqd,bkd->bqk", query, key, dtype) * query.shape[-1] ** -0.5
            real = dinov2.real_patches(grid, x.shape[1])[:, None]
            x += dot("bqk,bkd->bqd", jax.nn.softmax(affinity, where=real), value, dtype)
    logits = dense("output", jax.nn.relu(dense("hidden", standardise(x, 1e-5))))
    return logits.reshape(*x.shape[:2], len(CLASS_NAMES), CELLS**2)


def cells_to_map(
    cells: Float[np.ndarray, "patches classes cells"],
    rows: int | np.integer,
    columns: int | np.integer,
) -> Float[np.ndarray, "classes height width"]:
    blocks = cells[: rows * columns].reshape(rows, columns, -1, CELLS, CELLS)
    return blocks.transpose(2, 0, 3, 1, 4).reshape(-1, rows * CELLS, columns * CELLS)


def save_head(head: Head, path: Path) -> None:
    halved = {name: np.asarray(array, np.float16) for name, array in head.items()}
    save_file(halved, path, metadata={"credit": CREDIT})


def load_head(path: Path) -> Head:
    return {name: jnp.asarray(array.astype(np.float32)) for name, array in load_file(path).items()}


def _gather_taps(
    x: Float[Array, "patches nine_widths"], grid: Int[Array, "2"], dilation: int
) -> Float[Array, "patches width"]:
    """Completes a 3 x 3 convolution, on a grid whose shape is data and so compiles once."""
    rows, columns = grid
    row, column = jnp.divmod(jnp.arange(len(x))[:, None], columns)
    row += dilation * np.repeat([-1, 0, 1], 3)
    column += dilation * np.tile([-1, 0, 1], 3)
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    index = jnp.where(inside, row * columns + column, 0) * 9 + np.arange(9)
    return jnp.sum(x.reshape(9 * len(x), -1)[index] * (inside[..., None] / 3), axis=1)
