"""The one training step: draw, loss, gradient, update. Many run in a single dispatch."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, UInt32

from fashion_its.models.method import Variables, with_centre
from fashion_its.runtime.mesh import AXIS, SPLIT, WHOLE, spread
from fashion_its.store.sampler import Draw, Index
from fashion_its.store.shards import STORE_LAYOUT, Counts, Store
from fashion_its.training.loss import Fetched, Loss, Report

MOST_STEPS_A_DISPATCH = 256


class State(NamedTuple):
    """With the data, all that decides the rest of a run: the random state is (seed, step)."""

    seed: UInt32[Array, ""]
    step: Int[Array, ""]
    variables: Variables
    optimizer: optax.OptState
    average: Any  # of the parameters, or None

    @property
    def served(self) -> Variables:
        return self.variables if self.average is None else self.variables | {"params": self.average}


class Log(NamedTuple):
    steps: Int[Array, ""]  # that were applied
    losses: Float[Array, " most_steps"]
    negatives: Float[Array, " most_steps"]
    needed: Counts  # by the last step tried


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
        warmth = jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)
        decays = step // self.decay_steps if self.decay_steps else 0
        return self.learning_rate * warmth * self.decay_factor**decays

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
    loss: Loss, variables: Variables, store: Store, index: Index, draw: Draw, fetched: Fetched
) -> tuple[Float[Array, ""], Any, Report]:
    """Runs on each device, and gives all of them the same totals."""

    def of(params: Any) -> tuple[Array, Report]:
        return loss(variables | {"params": params}, store, index, draw, fetched)

    (value, report), gradient = jax.value_and_grad(of, has_aux=True)(variables["params"])
    if loss.placement.devices == 1:
        return value, gradient, report
    value, gradient, negatives = jax.lax.psum((value, gradient, report.negatives), AXIS)
    return value, gradient, Report(negatives, report.centre, jax.lax.pmax(report.needed, AXIS))


def _step(
    loss: Loss, optimizer: Optimizer, state: State, store: Store, index: Index, fetched: Fetched
) -> tuple[State, Float[Array, ""], Report]:
    draw = loss.sampler.draw(index, state.seed, state.step)
    value, gradient, report = loss_and_gradient(loss, state.variables, store, index, draw, fetched)
    params = state.variables["params"]
    updates, moments = optimizer.transform.update(gradient, state.optimizer, params)
    params, average = optax.apply_updates(params, updates), state.average
    if optimizer.average:  # The first steps' weights are forgotten faster.
        decay = jnp.minimum(optimizer.average, (1 + state.step) / (10 + state.step))
        average = optax.incremental_update(params, average, 1 - decay)
    variables = with_centre(state.variables | {"params": params}, report.centre)
    updated = State(state.seed, state.step + 1, variables, moments, average)
    fits = loss.placement.fits(report.needed)
    return jax.tree.map(functools.partial(jnp.where, fits), updated, state), value, report


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def run_steps(
    loss: Loss,
    optimizer: Optimizer,
    mesh: Mesh,
    state: State,
    store: Store,
    index: Index,
    fetched: Fetched,
    steps: Int[Array, ""],
) -> tuple[State, Log]:
    """Runs up to `steps` steps. It stops early at one that needs more room than it has."""

    def on_device(
        state: State, store: Store, index: Index, fetched: Fetched, steps: Array
    ) -> tuple[State, Log]:
        first = state.step

        def goes_on(carry: tuple[State, Log]) -> Array:
            return (carry[1].steps < steps) & loss.placement.fits(carry[1].needed)

        def advance(carry: tuple[State, Log]) -> tuple[State, Log]:
            state, value, report = _step(loss, optimizer, carry[0], store, index, fetched)
            done, losses, negatives, _ = carry[1]
            losses, negatives = losses.at[done].set(value), negatives.at[done].set(report.negatives)
            return state, Log(state.step - first, losses, negatives, report.needed)

        zero, blank = jnp.zeros((), jnp.int32), jnp.zeros(MOST_STEPS_A_DISPATCH)
        log = Log(zero, blank, blank, dict.fromkeys(loss.placement.room(), zero))
        return jax.lax.while_loop(goes_on, advance, (state, log))

    layout = (WHOLE, STORE_LAYOUT, WHOLE, SPLIT, WHOLE)
    return spread(on_device, mesh, layout, WHOLE)(state, store, index, fetched, steps)
