"""Tables of trainable vectors, whose rows are split over the devices once they outgrow one."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jaxtyping import Array, Float, Int

from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED
from fashion_its.runtime.shapes import ceil_div, pad_rows

TABLE = "token_table"  # Parameters of this name are read through `bag_sums` alone.
BANK = "remembered_negatives"  # Variables of this kind are always split by rows.
_MOST_REPLICATED = 0.05  # of a device's memory; training holds six copies
_BYTES_AT_ONCE = 1 << 28


def _is_table(path: tuple[Any, ...]) -> bool:
    return getattr(path[-1], "key", None) == TABLE


def should_shard(tree: Any, setting: str, devices: int) -> bool:
    """`setting` is that of `train.tables`."""
    size = sum(4 * x.size for path, x in jax.tree.leaves_with_path(tree) if _is_table(path))
    is_large = size > _MOST_REPLICATED * meshes.device_memory()
    return bool(size) and devices > 1 and {"auto": is_large, "sharded": True}.get(setting, False)


def specs(tree: Any, sharded: bool) -> Any:
    def spec(path: tuple[Any, ...], _: Any) -> Any:
        is_bank = jax.tree_util.DictKey(BANK) in path
        return SHARDED if is_bank or (sharded and _is_table(path)) else REPLICATED

    return jax.tree.map_with_path(spec, tree)


def apart(tree: Any, sharded: bool) -> tuple[Any, Any]:
    """The sharded arrays and the replicated ones, each with None in the others' places."""
    where = specs(tree, sharded)
    return tuple(
        jax.tree.map(lambda leaf, spec, kind=kind: leaf if spec == kind else None, tree, where)
        for kind in (SHARDED, REPLICATED)
    )


def place(mesh: Mesh, tree: Any, sharded: bool) -> Any:
    """Puts host arrays on the devices. A sharded table is padded to rows that they divide."""

    def put(leaf: Any, spec: Any) -> Array:
        if spec == REPLICATED:
            return meshes.replicate(mesh, leaf)
        size = ceil_div(len(leaf), mesh.size)
        return meshes.shard(mesh, lambda i: pad_rows(np.asarray(leaf[i * size :][:size]), size))

    return jax.tree.map(put, tree, specs(tree, sharded))


def to_host(tree: Any, like: Any) -> Any:
    """The reverse of `place`, to the shapes of `like`. All hosts must call this together."""

    def get(leaf: Array, wanted: Any) -> np.ndarray:
        if leaf.is_fully_replicated:
            return np.asarray(leaf)
        if leaf.is_fully_addressable:
            return np.asarray(leaf)[: wanted.shape[0]]
        mesh = leaf.sharding.mesh  # type: ignore[attr-defined]
        size = len(leaf) // mesh.size
        count = min(max(_BYTES_AT_ONCE * size // leaf.nbytes, 1), size)
        whole = np.empty((mesh.size, size, *leaf.shape[1:]), leaf.dtype)
        for start in np.minimum(np.arange(0, size, count), size - count):
            whole[:, start : start + count] = _rows_of_each(mesh, count, leaf, start)
        return whole.reshape(leaf.shape)[: wanted.shape[0]]

    return jax.tree.map(get, tree, like)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _rows_of_each(mesh: Mesh, count: int, table: Array, start: Any) -> Array:
    def on_device(shard: Array, start: Array) -> Array:
        return jax.lax.all_gather(jax.lax.dynamic_slice_in_dim(shard, start, count), AXIS)

    return meshes.shard_map(on_device, mesh, (SHARDED, REPLICATED), REPLICATED)(table, start)


def shapes_on(mesh: Mesh | AbstractMesh, tree: Any, sharded: bool) -> Any:
    """What `place` would give, as shapes alone."""

    def shape(leaf: Any, spec: Any) -> jax.ShapeDtypeStruct:
        rows = [
            ceil_div(n, mesh.size) * mesh.size if spec == SHARDED else n for n in leaf.shape[:1]
        ]
        sharding = NamedSharding(mesh, spec)
        return jax.ShapeDtypeStruct((*rows, *leaf.shape[1:]), leaf.dtype, sharding=sharding)

    return jax.tree.map(shape, tree, specs(tree, sharded))


def bag_sums(
    table: Float[Array, "held width"],
    rows: int,
    ids: Int[Array, " tokens"],
    weights: Float[Array, " tokens"],
    bags: Int[Array, " tokens"],  # ascending; `count` for padding
    count: int,
) -> Float[Array, "count width"]:
    """Each bag's weighted sum of vectors. If `table` has under `rows` rows, it is a shard.

    Each device then sums the rows that it holds for everyone's bags, so only ids and sums travel.
    """

    def sums(ids: Array, weights: Array, bags: Array) -> Array:
        vectors = jnp.take(table, ids, axis=0, mode="clip") * weights[:, None]
        return jax.ops.segment_sum(vectors, bags, count, indices_are_sorted=True)

    if len(table) == rows:
        return sums(ids, weights, bags)
    all_ids, all_weights, all_bags = jax.lax.all_gather((ids, weights, bags), AXIS)
    all_ids -= jax.lax.axis_index(AXIS) * len(table)
    all_weights = jnp.where((all_ids >= 0) & (all_ids < len(table)), all_weights, 0)
    parts = jax.lax.map(lambda each: sums(*each), (all_ids, all_weights, all_bags))
    return jax.lax.psum_scatter(parts, AXIS)
