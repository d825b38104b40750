"""Encoders of a learned taste: alone, or beside the frozen channels as in `default`."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from fashion_its.models.base import Batch, Encoder, Parts, Words
from fashion_its.models.layers import MLP, Dense, l2_normalize
from fashion_its.runtime import tables
from fashion_its.runtime.rng import fold_in

_SPREAD = 0.2  # Tokens start as a random projection of TF-IDF, which training does not erase.


class _OfTaste(Encoder):
    width: int = 128
    tokens: int = 1
    dropout: float = 0.0  # of tokens, so that an item also works without its own vector

    def _taste(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None
    ) -> Float[Array, "posts width"]:
        """The direction of a post's tokens' vectors plus a projection of its pretrained ones."""
        taste = self._of_tokens(batch.words["tokens"], len(batch.real), rng)
        if "content" in batch.dense:
            content = batch.dense["content"]
            taste += 2 * Dense(self.width, self.dtype, _SPREAD**2 * content.shape[1])(content)
        return l2_normalize(taste)

    def _of_tokens(
        self, tokens: Words, posts: int, rng: UInt32[Array, " posts"] | None
    ) -> Float[Array, "posts width"]:
        ids, post = tokens.ids[tokens.word], tokens.post
        as_word, as_item = tokens.vectors.astype(jnp.float32)[tokens.word].T
        squares = jax.ops.segment_sum(as_word**2, post, posts + 1, indices_are_sorted=True)
        weights = as_word * jax.lax.rsqrt(squares + 1e-9)[post] + 2 * as_item
        if rng is not None and self.dropout:
            kept = fold_in(rng[post], ids) >= np.uint32(self.dropout * 2**32)
            weights *= kept / (1 - self.dropout)
        # `param` would refuse a shard, for its shape.
        table: Any = self.get_variable("params", tables.TABLE)
        if table is None:
            shape = (self.tokens, self.width)
            table = self.param(tables.TABLE, nn.initializers.normal(_SPREAD), shape)
        return tables.bag_sums(table, self.tokens, ids, weights, post, posts)


class TokenEncoder(_OfTaste):
    """A post becomes its taste alone."""

    transform: ClassVar[str] = "tokens"

    length: float = 2.5  # of every vector, which sets how sharp a softmax over distances is

    @nn.compact
    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        return self.length * self._taste(batch, rng)


class TasteEncoder(_OfTaste):
    """A post becomes its taste, the taste that it leads to, its frozen channels and its traits."""

    transform: ClassVar[str] = "taste"
    quantised: ClassVar[bool] = True

    @property
    def learned_channels(self) -> tuple[int, ...]:
        return (self.width, self.width)

    @nn.compact
    def __call__(self, batch: Batch, rng: UInt32[Array, " posts"] | None = None) -> Parts:
        taste = self._taste(batch, rng)
        onward = MLP((2 * self.width, self.width), self.dtype, gain=0.0, name="leads")
        leads = l2_normalize(taste + 0.1 * onward(taste * self.width**0.25))
        return taste, leads, batch.dense["channels"]
