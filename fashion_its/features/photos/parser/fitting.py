"""Trains the head on cached backbone states."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, UInt8
from tqdm import trange

from fashion_its.features.photos.parser.examples import Example
from fashion_its.features.photos.parser.head import Head, class_logits, initial_head
from fashion_its.runtime.precision import compute_dtype

BATCH = 8
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.1
DROPOUT = 0.2  # of a picture's backbone channels
OVERLAP_WEIGHT = 1.0


def fit(close: list[Example], glances: list[Example], steps: int, seed: int) -> Head:
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, steps // 20, steps)
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.contrib.muon(schedule, weight_decay=WEIGHT_DECAY, consistent_rms=0.2),
    )

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(head: Head, state: optax.OptState, batch: Example, kept: Array) -> tuple:
        def loss(head: Head) -> Array:
            thinned = head | {"input": head["input"] * kept}
            logits = class_logits(thinned, batch.states, batch.grid, compute_dtype())
            return parsing_loss(logits, jnp.asarray(batch.classes))

        updates, state = optimiser.update(jax.grad(loss)(head), state, head)
        return optax.apply_updates(head, updates), state

    rng = np.random.default_rng(seed)
    head = initial_head(jax.random.key(seed))
    state = optimiser.init(head)
    for number in trange(steps, desc="Head", unit="step", delay=2):
        examples = glances if number % 3 == 2 else close
        drawn = [examples[index] for index in rng.integers(len(examples), size=BATCH)]
        batch = jax.tree.map(lambda *arrays: np.stack(arrays), *drawn)
        kept = (rng.random((batch.states.shape[-1], 1)) > DROPOUT) / (1 - DROPOUT)
        head, state = step(head, state, batch, kept.astype(np.float32))
    return head


def parsing_loss(
    logits: Float[Array, "batch patches classes cells"],
    classes: UInt8[Array, "batch patches cells"],
) -> Float[Array, ""]:
    """Cross-entropy, plus one minus a soft IoU in which small garments count as much as large."""
    truth = jax.nn.one_hot(classes, logits.shape[2], axis=2)  # all zeros for padding
    log_chances = jax.nn.log_softmax(logits, axis=2)
    chances = jnp.exp(log_chances) * truth.sum(2, keepdims=True)
    both, true, said = (x.sum((0, 1, 3)) for x in (chances * truth, truth, chances))
    overlap = jnp.mean(both / (true + said - both + 1), where=true > 0)
    return -jnp.sum(truth * log_chances) / true.sum() + OVERLAP_WEIGHT * (1 - overlap)
