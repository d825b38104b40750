"""Runs a frozen network over examples, in batches spread over this host's devices."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# A CPU is fastest while a batch stays in its cache; an accelerator needs far more work a call.
ACCELERATOR_FACTOR = 8


class Network:
    """`apply(weights, batch)`, called with a list of examples and giving a list of results.

    An example is a pytree of arrays. Each shape runs at its own batch size or, in a call with only
    a few examples, at one a device. It thus compiles twice at most.
    """

    def __init__(
        self, apply: Callable[[Any, Any], Any], weights: Any, cpu_batch: Callable[[Any], int]
    ) -> None:
        mesh = Mesh(np.array(jax.local_devices()), ("examples",))
        everywhere, split = PartitionSpec(), PartitionSpec("examples")
        self._split = NamedSharding(mesh, split)
        self._weights = jax.device_put(weights, NamedSharding(mesh, everywhere))
        self._apply = jax.jit(
            jax.shard_map(apply, mesh=mesh, in_specs=(everywhere, split), out_specs=split)
        )
        self._cpu_batch, self._devices = cpu_batch, mesh.size
        self._factor = mesh.size * (1 if jax.default_backend() == "cpu" else ACCELERATOR_FACTOR)

    def warm_up(self, example: Any) -> None:
        for count in {1, self._cpu_batch(example)}:
            self([example] * count)

    def __call__(self, examples: Sequence[Any]) -> list[Any]:
        by_shape = defaultdict(list)
        for index, example in enumerate(examples):
            by_shape[tuple(leaf.shape for leaf in jax.tree.leaves(example))].append(index)

        running = []
        for indices in by_shape.values():
            cpu_batch = self._cpu_batch(examples[indices[0]])
            size = self._devices if 2 * len(examples) <= cpu_batch else self._factor * cpu_batch
            for start in range(0, len(indices), size):
                members = indices[start : start + size]
                padded = [examples[index] for index in np.resize(members, size)]
                batch = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
                output = self._apply(self._weights, jax.device_put(batch, self._split))
                running.append((members, output))

        results: list[Any] = [None] * len(examples)
        for members, output in running:
            leaves, structure = jax.tree.flatten(jax.device_get(output))
            for row, index in enumerate(members):
                results[index] = jax.tree.unflatten(structure, [leaf[row] for leaf in leaves])
        return results
