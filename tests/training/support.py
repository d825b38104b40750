"""Small jobs, and one step's loss and gradient on any number of devices."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from fashion_its.runtime import tables
from fashion_its.runtime.mesh import REPLICATED, device_mesh, replicate, shard_map
from fashion_its.store.shards import STORE_SPECS, build_store
from fashion_its.training.job import Job
from fashion_its.training.step import loss_and_gradient
from fashion_its.workdir import recipe

DATA = "synthetic:owners=23,posts=7,image=12,missing=0.3"
SMALL = {
    "precision": "float32",
    "model.width": 8,
    "model.hidden": 16,
    "train.batch_size": 11,
    "train.set_size": 7,
    "train.negatives": 37,
}


def small_job(preset="paper", data=DATA, **changes):
    overrides = SMALL | {key.replace("__", "."): value for key, value in changes.items()}
    config = recipe.config_for(data, preset, overrides)
    return Job(config, recipe.load_features(data, config))


def one_batch(job, step=3):
    return jax.device_get(jax.jit(job.sampler.sample)(job.index, np.uint32(0), np.int32(step)))


def loss_on(devices, job, variables, batch):
    return next(losses_on(devices, job, variables, batch, 1))


def losses_on(devices, job, variables, batch, count):
    """Of the same batch, each time with other random bits."""
    mesh, placement = device_mesh(devices), job.placement(devices)

    # The draw's empty arrays are made inside: as operands they crash JAX 0.11's partitioner.
    def function(variables, store, index, rng):
        drawn = jax.tree.map(lambda x: jnp.asarray(x) if x.size else jnp.zeros(x.shape, int), batch)
        return loss_and_gradient(
            job.loss(placement), variables, store, index, drawn._replace(rng=rng), {}
        )

    specs = tables.specs(variables, placement.shards_tables)
    results = (REPLICATED, specs["params"], REPLICATED)
    run = jax.jit(shard_map(function, mesh, (specs, STORE_SPECS, REPLICATED, REPLICATED), results))
    placed, index = (
        tables.place(mesh, variables, placement.shards_tables),
        replicate(mesh, job.index),
    )
    store = build_store(job.training_inputs, mesh)
    for number in range(count):
        value, gradient, aux = run(placed, store, index, np.uint32(batch.rng + number))
        assert placement.fits(jax.device_get(aux.needed))
        gradient = tables.to_host(gradient, variables["params"])
        yield np.asarray(value), gradient, np.asarray(aux.negatives)


def assert_trees_close(actual, expected, rtol=2e-4):
    scale = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
    assert scale > 0
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=rtol, atol=rtol * scale * 0.05),
        actual,
        expected,
    )
