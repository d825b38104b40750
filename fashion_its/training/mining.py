"""Hard negatives: a forward scan of the pool keeps each set's highest scores for its loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.models.layers import EXCLUDED
from fashion_its.runtime.mesh import AXIS


class Hardest(NamedTuple):
    """It is filled as `Draws` is."""

    scores: Float[Array, "sets hard"]  # highest first; EXCLUDED where the pool ran out
    chosen: Int[Array, "sets hard"]  # their places in this device's pool, or -1

    @classmethod
    def empty(cls, sets: int, hard: int) -> "Hardest":
        return cls(jnp.full((sets, hard), EXCLUDED), jnp.full((sets, hard), -1))

    @property
    def found(self) -> Bool[Array, "sets hard"]:
        return self.scores > EXCLUDED

    def add(
        self,
        scores: Float[Array, "sets tile"],
        mask: Bool[Array, "sets tile"],
        first: Int[Array, ""],
        rng: UInt32[Array, " sets"],
    ) -> "Hardest":
        hard = self.scores.shape[1]
        best, at = jax.lax.top_k(jnp.hstack([self.scores, jnp.where(mask, scores, EXCLUDED)]), hard)
        earlier = jnp.take_along_axis(self.chosen, at, axis=1, mode="clip")
        return Hardest(best, jnp.where(at < hard, earlier, first + at - hard))

    def over_devices(self) -> "Hardest":
        """The same for the whole pool. Only the device that holds a post keeps it in `chosen`."""
        hard = self.scores.shape[1]
        of_my_sets = jax.lax.all_to_all(self.scores, AXIS, 0, 1, tiled=True)
        best, at = jax.lax.all_gather(jax.lax.top_k(of_my_sets, hard), AXIS, tiled=True)
        chosen = jnp.take_along_axis(self.chosen, at % hard, axis=1)
        return Hardest(best, jnp.where(at // hard == jax.lax.axis_index(AXIS), chosen, -1))
