"""Advancing a run on the devices: feeding the step, and growing its capacity when it asks."""

import functools
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fashion_its.runtime import mesh as meshes
from fashion_its.runtime import tables
from fashion_its.store.index import Index
from fashion_its.store.sampler import Sampler
from fashion_its.store.shards import as_stored, build_store, stored_types
from fashion_its.training import costs
from fashion_its.training.job import Job
from fashion_its.training.negatives import Fetched
from fashion_its.training.placement import Placement
from fashion_its.training.step import (
    MOST_STEPS_A_DISPATCH,
    Log,
    Metrics,
    State,
    loop_length,
    run_steps,
)

_log = logging.getLogger(__name__)
_STORE_SHARE = 0.6  # of a device's memory


class Runner:
    def __init__(self, job: Job, mesh: Mesh, state: State, placement: Placement) -> None:
        self.job, self.mesh, self.placement = job, mesh, placement
        self.step, self.state = int(state.step), tables.place(mesh, state, placement.shards_tables)
        self._shapes = jax.eval_shape(lambda same: same, state)
        self._seed = np.asarray(state.seed)
        wide = job.modalities.needs_float32
        dense, types = job.training_inputs.dense, stored_types(job.training_inputs, wide)
        dense_bytes = sum(types[name].itemsize * dense[name].shape[1] for name in dense)
        fits = dense_bytes * placement.rows_per_device <= _STORE_SHARE * meshes.device_memory()
        where = job.config.train.store
        self._on_host = bool(dense_bytes) and (where == "host" or (where == "auto" and not fits))
        self.store = build_store(job.training_inputs, mesh, not self._on_host, wide)
        self.index = meshes.replicate(mesh, job.index)
        self._feeder = _Feeder(job, mesh, placement) if self._on_host else None

    def state_on_host(self) -> State:
        return tables.to_host(self.state, self._shapes)

    @functools.cached_property
    def traced(self) -> jax.stages.Traced:
        """The step, as `advance` has traced it already."""
        return run_steps.trace(*self._arguments(self.state, 1))

    @functools.cached_property
    def flops(self) -> float:
        """Of one step's matrix products, on all devices."""
        return costs.count(self.traced, self.mesh.size)["flops"] * self.mesh.size

    def _arguments(self, state: State, steps: int) -> tuple[Any, ...]:
        fetched = self._feeder.take(self.placement, self._seed, self.step) if self._feeder else {}
        plan = (self.job.loss(self.placement), self.job.optimizer, self.mesh)
        return *plan, state, self.store, self.index, fetched, loop_length(steps)

    def advance(self, steps: int) -> Log:
        """Runs at least one step and at most `steps`. The log holds those that ran."""
        steps = 1 if self._feeder else min(steps, MOST_STEPS_A_DISPATCH)
        state, log = self._attempt(steps)
        if self.placement.fits(log.needed):
            self.state, self.step = state, self.step + int(log.steps)
            return log
        if log.steps > 1:  # Those before the void step are run again, and the next call meets it.
            return self.advance(int(log.steps) - 1)
        _log.info("Step %d is unusually large; compiling for more capacity.", self.step + 1)
        self.placement = self.placement.grown(log.needed)
        return self.advance(steps)

    def run_until(self, step: int) -> None:
        while self.step < step:
            self.advance(step - self.step)

    def _attempt(self, steps: int) -> tuple[State, Log]:
        """The log ends with the first step that is void or not finite, if any is."""
        if loop_length(steps) is not None:
            state, log = run_steps(*self._arguments(self.state, steps))
            log = jax.device_get(log)
            return state, log._replace(metrics=Metrics._make(x[: log.steps] for x in log.metrics))
        state, logs, arguments = self.state, [], self._arguments(self.state, 1)
        for _ in range(steps):  # The host queues them all without waiting for any.
            state, log = run_steps(*arguments[:3], state, *arguments[4:])
            logs.append(log)
        logs = jax.device_get(logs)
        sound = [self.placement.fits(x.needed) and np.isfinite(x.metrics.loss).all() for x in logs]
        logs = logs[: [*sound, False].index(False) + 1]
        metrics = jax.tree.map(lambda *x: np.concatenate(x), *(log.metrics for log in logs))
        return state, logs[-1]._replace(steps=logs[0].steps * len(logs), metrics=metrics)


class _Feeder:
    """Reads the next step's dense rows from this host's part while the devices run this one."""

    def __init__(self, job: Job, mesh: Mesh, placement: Placement) -> None:
        self._sampler, self._mesh, self._devices = job.sampler, mesh, meshes.local_devices(mesh)
        self._index = jax.device_put(job.index, jax.local_devices()[0])
        size, self._wide = placement.rows_per_device, job.modalities.needs_float32
        self._parts = {
            device: {
                n: rows[device * size : (device + 1) * size]
                for n, rows in job.training_inputs.dense.items()
            }
            for device in self._devices
        }
        self._thread = ThreadPoolExecutor(1)
        self._ahead: dict[tuple[Placement, int], Future[Fetched]] = {}

    def take(self, placement: Placement, seed: np.ndarray, step: int) -> Fetched:
        def read(number: int) -> Future[Fetched]:
            return self._thread.submit(self._read, placement, seed, number)

        now = self._ahead.get((placement, step)) or read(step)
        self._ahead = {(placement, step + 1): read(step + 1)}
        return now.result()

    def _read(self, placement: Placement, seed: np.ndarray, step: int) -> Fetched:
        wanted = _rows(self._sampler, placement, self._index, seed, step, np.array(self._devices))
        rows = dict(zip(self._devices, np.maximum(np.asarray(wanted), 0), strict=True))

        def part(device: int) -> dict[str, np.ndarray]:
            def read(held: np.ndarray) -> np.ndarray:
                some = held if len(held) else np.zeros((1, held.shape[1]), held.dtype)
                return as_stored(some[rows[device]], self._wide)

            return {name: read(held) for name, held in self._parts[device].items()}

        return meshes.shard(self._mesh, part)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _rows(
    sampler: Sampler,
    placement: Placement,
    index: Index,
    seed: jax.Array,
    step: jax.Array,
    devices: jax.Array,
) -> jax.Array:
    batch = sampler.sample(index, seed, step)
    anchors, pool = jax.vmap(placement.local, (None, 0))(batch, devices)
    return jax.numpy.concatenate([anchors.rows, pool.rows], axis=1)
