"""Score all negatives, differentiate a few.

The gradient of log Σⱼ exp sⱼ is the mean of ∇sⱼ under softmax(s). A set's negatives are dealt into
a few strata. A forward scan keeps each stratum's exact log-sum-exp, and one draw from its softmax
by the Gumbel-max trick. The draws' gradients, each weighted by its stratum's share of the softmax,
are then an unbiased estimate, and the loss itself is exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.models.layers import EXCLUDED
from fashion_its.runtime.mesh import AXIS
from fashion_its.runtime.rng import fold_in


class Draws(NamedTuple):
    totals: Float[Array, "sets strata"]  # log Σ exp s
    keys: Float[Array, "sets strata"]  # the highest score with Gumbel noise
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
        sets, strata = self.totals.shape
        padding = ((0, 0), (0, -scores.shape[1] % strata))
        scores, mask = (jnp.pad(x, padding).reshape(sets, strata, -1) for x in (scores, mask))
        places = first + jnp.arange(scores[0].size).reshape(strata, -1)
        keys = jnp.where(mask, scores + _gumbel(rng[:, None, None] + fold_in(places)), EXCLUDED)
        best, chosen = keys.max(axis=2), places[:, 0] + keys.argmax(axis=2)
        totals = jax.nn.logsumexp(jnp.where(mask, scores, EXCLUDED), axis=2)
        return Draws(
            jnp.logaddexp(self.totals, totals),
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


def _gumbel(counters: UInt32[Array, "*pairs"]) -> Float[Array, "*pairs"]:
    uniform = ((fold_in(counters) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
    return -jnp.log(-jnp.log(uniform))
