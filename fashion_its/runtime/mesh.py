"""One mesh axis over all devices, and the two ways in which arrays lie on it."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
SHARDED = PartitionSpec(AXIS)
REPLICATED = PartitionSpec()


def device_mesh(count: int | None = None) -> Mesh:
    """A mesh over all devices of all hosts, or over the first `count`."""
    return Mesh(np.array(jax.devices()[:count]), (AXIS,))


def simulated_mesh(count: int) -> Mesh:
    """A mesh of CPU devices. If JAX has too few, it is restarted, which voids earlier arrays."""
    from jax.extend.backend import clear_backends

    if len(jax.devices("cpu")) < count:
        clear_backends()
        jax.config.update("jax_num_cpu_devices", count)
    return Mesh(np.array(jax.devices("cpu")[:count]), (AXIS,))


def replicate(mesh: Mesh, tree: Any) -> Any:
    """Puts a whole copy of each array on every device. Every host must hold the same values."""
    sharding = NamedSharding(mesh, REPLICATED)

    def copy(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda _: array)

    return jax.tree.map(copy, tree)


def local_devices(mesh: Mesh) -> list[int]:
    """The places on the mesh of this host's devices."""
    return [i for i, d in enumerate(mesh.devices.flat) if d.process_index == jax.process_index()]


def shard(mesh: Mesh, part: Callable[[int], Any]) -> Any:
    """Joins `part(i)`, a tree of arrays for the i-th device, along their first axis.

    Only this host's parts are ever computed.
    """
    parts = [jax.device_put(part(i), mesh.devices.flat[i]) for i in local_devices(mesh)]

    def join(*pieces: jax.Array) -> jax.Array:
        shape = (len(pieces[0]) * mesh.size, *pieces[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(mesh, SHARDED), pieces)

    return jax.tree.map(join, *parts)


def shard_map(
    function: Callable[..., Any], mesh: Mesh | AbstractMesh, in_specs: Any, out_specs: Any
) -> Any:
    """`jax.shard_map` for a function that calls its collectives itself."""
    return jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def device_memory() -> int:
    """Bytes that one device can hold."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return limit or host // jax.local_device_count()
