"""Score all negatives, differentiate a few.

The gradient of log Σⱼ exp sⱼ is the mean of ∇sⱼ under softmax(s). A set's negatives are dealt into
a few strata. A forward scan keeps each stratum's exact log-sum-exp, and one draw from its softmax
by the Gumbel-max trick. The draws' gradients, each weighted by its stratum's share of the softmax,
are then an unbiased estimate, and the loss itself is exact.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.models.layers import EXCLUDED
from fashion_its.runtime.mesh import AXIS
from fashion_its.runtime.rng import fold_in


class Draws(NamedTuple):
    totals: Float[Array, "sets strata"]  # log Σ exp s
    keys: Float[Array, "sets strata"]  # the highest log-sum-exp of a few scores, with Gumbel noise
    chosen: Int[Array, "sets strata"]  # the place that had it in this device's pool, or -1
    counts: Int[Array, "sets strata"]  # of negatives

    @classmethod
    def empty(cls, sets: int, strata: int) -> "Draws":
        nothing = jnp.full((sets, strata), EXCLUDED)
        return cls(nothing, nothing, jnp.full((sets, strata), -1), jnp.zeros((sets, strata), int))

    @property
    def found(self) -> Bool[Array, "sets strata"]:
        return self.counts > 0

    def add(
        self,
        scores: Float[Array, "sets tile"],
        mask: Bool[Array, "sets tile"],
        first: Int[Array, ""],
        rng: UInt32[Array, " sets"],
    ) -> "Draws":
        """With a tile of the pool that starts at `first`. Each run of it goes to one stratum."""
        strata = self.totals.shape[1]
        scores, mask = (
            _folded(jnp.where(mask, scores, EXCLUDED), strata, EXCLUDED),
            _folded(mask, strata, False),
        )
        starts, run = first + jnp.arange(strata) * scores.shape[2], scores.shape[2]
        # Noise for every score would cost more than the scores do. So a run is laid out as a
        # square, and the draw picks a column by its total, and then a row.
        square = _folded(scores, math.isqrt(run), EXCLUDED)
        columns, seeds = jax.nn.logsumexp(square, axis=2), fold_in(rng[:, None], starts)
        best, column = _drawn(columns, fold_in(seeds, 0))
        within = jnp.take_along_axis(square, column[..., None, None], axis=3)[..., 0]
        chosen = starts + _drawn(within, fold_in(seeds, 1))[1] * square.shape[3] + column
        return Draws(
            jnp.logaddexp(self.totals, jax.nn.logsumexp(columns, axis=2)),
            jnp.maximum(self.keys, best),
            jnp.where(best > self.keys, chosen, self.chosen),
            self.counts + mask.sum(axis=2),
        )

    def over_devices(self) -> "Draws":
        """The same for the whole pool. Only the device that holds a draw keeps it in `chosen`."""
        device, (peak, keys) = jax.lax.axis_index(AXIS), jax.lax.pmax(self[:2], AXIS)
        sums, counts = jax.lax.psum((jnp.exp(self.totals - peak), self.counts), AXIS)
        holder = jax.lax.pmax(jnp.where(self.keys == keys, device, -1), AXIS)
        chosen = jnp.where(holder == device, self.chosen, -1)
        return Draws(peak + jnp.log(sums), keys, chosen, counts)

    def log_sum_exp(self, scores: Float[Array, "sets strata"]) -> Float[Array, " sets"]:
        """The exact value, with its gradient through the draws' `scores`."""
        total = jax.nn.logsumexp(self.totals, axis=1)
        weights = jnp.where(self.found, jnp.exp(self.totals - total[:, None]), 0)
        return total + (weights * (scores - jax.lax.stop_gradient(scores))).sum(axis=1)


def _folded(values: Array, parts: int, padding: float) -> Array:
    """With the last axis cut into equal runs."""
    spare = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % parts)]
    return jnp.pad(values, spare, constant_values=padding).reshape(*values.shape[:-1], parts, -1)


def _drawn(
    logits: Float[Array, "sets strata options"], seeds: UInt32[Array, "sets strata"]
) -> tuple[Float[Array, "sets strata"], Int[Array, "sets strata"]]:
    """The highest logit with Gumbel noise, and its place."""
    bits = fold_in(seeds[..., None], jnp.arange(logits.shape[2]))
    keys = logits - jnp.log(-jnp.log(((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23))
    return keys.max(axis=2), keys.argmax(axis=2)
