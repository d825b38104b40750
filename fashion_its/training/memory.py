"""A memory bank: the positives of the latest steps, as those steps encoded them.

It is a ring whose rows are split over the devices. A post's slot follows from its step and its row
of the batch, so the bank is the same on any topology.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fashion_its.runtime.mesh import AXIS
from fashion_its.store.sampler import BatchIndices, Sampler

Bank = dict[str, Array]  # encoded, rows, labels and filled. Zeros are an empty slot.


def empty(sampler: Sampler, width: int) -> Bank:
    size = sampler.memory_steps * sampler.batch_size * sampler.positives
    return {
        "encoded": jnp.zeros((size, width)),
        "rows": jnp.zeros(size, jnp.int32),
        "labels": jnp.zeros(size, jnp.int32),
        "filled": jnp.zeros(size, bool),
    }


def updated(
    bank: Bank,
    sampler: Sampler,
    batch: BatchIndices,
    positives: Float[Array, "posts width"],
    labels: Int[Array, " posts"],
) -> Bank:
    """This device's rows, once the positives of all devices' sets replace the oldest step's."""
    rows, held = batch.positives.ravel(), len(bank["rows"])
    new = jax.lax.all_gather({"encoded": positives, "labels": labels}, AXIS, tiled=True)
    new = {name: values[: len(rows)] for name, values in new.items()}
    slots = batch.step % sampler.memory_steps * len(rows) + jnp.arange(len(rows))
    slots -= jax.lax.axis_index(AXIS) * held
    return jax.tree.map(
        lambda old, values: old.at[jnp.where(slots < 0, held, slots)].set(values, mode="drop"),
        bank,
        new | {"rows": rows, "filled": rows >= 0},
    )
