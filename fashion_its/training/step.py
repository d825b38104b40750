"""The one training step: sample, loss, gradient, update. Many run in a single dispatch."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, Float, Int, UInt32

from fashion_its.models.method import Variables, with_centre
from fashion_its.runtime import tables
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED, shard_map
from fashion_its.runtime.platforms import on_cpu, platform
from fashion_its.store.index import Index
from fashion_its.store.sampler import BatchIndices
from fashion_its.store.shards import STORE_SPECS, Store
from fashion_its.training.loss import Aux, Loss
from fashion_its.training.negatives import Fetched
from fashion_its.training.placement import Capacity

MOST_STEPS_A_DISPATCH = 256
_SMALL = 1 << 21


class State(NamedTuple):
    """With the data, all that decides the rest of a run: the random state is (seed, step)."""

    seed: UInt32[Array, ""]
    step: Int[Array, ""]
    variables: Variables
    opt_state: optax.OptState
    average: Any  # of the parameters, or None

    @property
    def served(self) -> Variables:
        params = self.variables["params"] if self.average is None else self.average
        return {"params": params, "stats": self.variables["stats"]}


class Metrics(NamedTuple):
    loss: Float[Array, "*steps"]
    negatives: Float[Array, "*steps"]
    gradient_norm: Float[Array, "*steps"]  # on a CPU, 0 but for the last: it adds 5% to PCD


class Log(NamedTuple):
    steps: Int[Array, ""]  # that were tried
    metrics: Metrics  # of each
    needed: Capacity  # by the last


@dataclasses.dataclass(frozen=True)
class Optimizer:
    name: str
    learning_rate: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    warmup_steps: int = 0
    decay_steps: int = 0
    decay_factor: float = 1.0
    average: float = 0.0

    def rate(self, step: Any) -> Any:
        """Does not depend on the length of the run, so a finished run can be extended."""
        rate = optax.exponential_decay(
            self.learning_rate, self.decay_steps, self.decay_factor, staircase=True
        )
        warmup = max(self.warmup_steps, 1)
        return rate(step) * optax.linear_schedule(0.0, 1.0, warmup)(step + 1)

    @property
    def transform(self) -> optax.GradientTransformation:
        if self.name == "adamw":
            return optax.adamw(
                self.rate,
                weight_decay=self.weight_decay,
                mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
            )
        l2 = optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity()
        if self.name == "adadelta":
            return optax.chain(l2, optax.adadelta(self.rate))
        return optax.chain(l2, optax.sgd(self.rate, self.momentum))

    def start(self, seed: Any, variables: Variables) -> State:
        params = variables["params"]
        average = jax.tree.map(jnp.copy, params) if self.average else None
        step = jnp.zeros((), jnp.int32)
        return State(jnp.uint32(seed), step, variables, self.transform.init(params), average)


def loss_and_gradient(
    loss: Loss,
    variables: Variables,
    store: Store,
    index: Index,
    batch: BatchIndices,
    fetched: Fetched,
) -> tuple[Float[Array, ""], Any, Aux]:
    """Runs on each device, and gives all of them the same totals, or their shard of a table's."""

    def of(params: Any) -> tuple[Array, Aux]:
        return loss(variables | {"params": params}, store, index, batch, fetched)

    (value, aux), gradient = jax.value_and_grad(of, has_aux=True)(variables["params"])
    if loss.placement.devices == 1:
        return value, gradient, aux
    shards, rest = tables.apart(gradient, loss.placement.shards_tables)
    value, rest, negatives = jax.lax.psum((value, rest, aux.negatives), AXIS)
    gradient = jax.tree.map(lambda _, x, y: y if x is None else x, gradient, shards, rest)
    return value, gradient, aux._replace(negatives=negatives, needed=jax.lax.pmax(aux.needed, AXIS))


def _sum_of_squares(tree: Any) -> Any:
    """On a GPU the small arrays are joined first, or each would cost two kernels."""
    small: list[Array] = []
    large: list[Array] = []
    for leaf in jax.tree.leaves(tree):
        (small if platform() == "gpu" and leaf.size <= _SMALL else large).append(leaf.ravel())
    joined = [jax.lax.optimization_barrier(jnp.concatenate(small))] if small else []
    return optax.tree.norm(joined + large, squared=True)


def _norm(gradient: Any, sharded: bool) -> Float[Array, ""]:
    shards, rest = (_sum_of_squares(part) for part in tables.apart(gradient, sharded))
    return jnp.sqrt(rest + (jax.lax.psum(shards, AXIS) if sharded else 0))


def _step(
    loss: Loss,
    optimizer: Optimizer,
    state: State,
    store: Store,
    index: Index,
    fetched: Fetched,
    is_last: Array | bool,
) -> tuple[State, Metrics, Capacity]:
    batch = loss.sampler.sample(index, state.seed, state.step)
    value, gradient, aux = loss_and_gradient(loss, state.variables, store, index, batch, fetched)
    if loss.sampler.calibration:
        learns = {"encoder": ~batch.calibrating, "metric": batch.calibrating}
        gradient = {part: optax.tree.scale(learns[part], gradient[part]) for part in gradient}
    params = state.variables["params"]
    updates, opt_state = optimizer.transform.update(gradient, state.opt_state, params)
    params, average = optax.apply_updates(params, updates), state.average
    if optimizer.average:  # The first steps' weights are forgotten faster.
        decay = jnp.minimum(optimizer.average, (1 + state.step) / (10 + state.step))
        average = optax.incremental_update(params, average, 1 - decay)
    variables = with_centre(state.variables | {"params": params} | aux.bank, aux.centre)
    updated = State(state.seed, state.step + 1, variables, opt_state, average)
    measure = functools.partial(_norm, gradient, loss.placement.shards_tables)
    # A GPU would wait for its host to choose the branch.
    norm = jax.lax.cond(is_last, measure, lambda: jnp.zeros_like(value)) if on_cpu() else measure()
    return updated, Metrics(value, aux.negatives, norm), aux.needed


def loop_length(steps: int) -> np.int32 | None:
    """The `steps` of `run_steps`. At each turn of a loop of unknown length, a GPU waits."""
    return None if platform() == "gpu" else np.int32(steps)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def run_steps(
    loss: Loss,
    optimizer: Optimizer,
    mesh: Mesh | AbstractMesh,
    state: State,
    store: Store,
    index: Index,
    fetched: Fetched,
    steps: Int[Array, ""] | None,
) -> tuple[State, Log]:
    """Runs up to `steps` steps or, for None, one with no loop around it.

    It ends with any step whose loss is not finite, or that needs more capacity and is so void.
    """

    def on_device(
        state: State, store: Store, index: Index, fetched: Fetched, steps: Array | None
    ) -> tuple[State, Log]:
        first = state.step
        if steps is None:
            state, metrics, needed = _step(loss, optimizer, state, store, index, fetched, True)
            return state, Log(state.step - first, jax.tree.map(jnp.atleast_1d, metrics), needed)

        def goes_on(carry: tuple[State, Log]) -> Array:
            done, metrics, needed = carry[1]
            return (done < steps) & jnp.isfinite(metrics.loss).all() & loss.placement.fits(needed)

        def advance(carry: tuple[State, Log]) -> tuple[State, Log]:
            state, (done, before, _) = carry
            is_last = done + 1 == steps
            state, metrics, needed = _step(loss, optimizer, state, store, index, fetched, is_last)
            metrics = jax.tree.map(lambda old, new: old.at[done].set(new), before, metrics)
            return state, Log(state.step - first, metrics, needed)

        nothing = jax.tree.map(lambda _: jnp.zeros((), jnp.int32), loss.placement.capacity)
        log = Log(
            jnp.zeros((), jnp.int32), Metrics(*jnp.zeros((3, MOST_STEPS_A_DISPATCH))), nothing
        )
        return jax.lax.while_loop(goes_on, advance, (state, log))

    of_state = tables.specs(state, loss.placement.shards_tables)
    specs = (of_state, STORE_SPECS, REPLICATED, SHARDED, REPLICATED)
    run = shard_map(on_device, mesh, specs, (of_state, REPLICATED))
    return run(state, store, index, fetched, steps)
