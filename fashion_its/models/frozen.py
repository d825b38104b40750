"""Encoders of frozen features: as the host gives them, or through PCD's photo tower."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Num, UInt32

from fashion_its.models.base import Batch, Encoder
from fashion_its.models.layers import MLP, Dense
from fashion_its.runtime.rng import dropout


def standardised(
    encoder: Encoder, images: Float[Array, "posts width"]
) -> Float[Array, "posts width"]:
    """Centres and scales photo features, if there are `stats` for it. No photo stays zeros."""
    images = images.astype(jnp.promote_types(encoder.dtype, jnp.float32))
    if not encoder.has_variable("stats", "mean"):
        return images
    present = jnp.abs(images).max(axis=1, keepdims=True) > 0
    scale = encoder.get_variable("stats", "scale") * present
    return (images - encoder.get_variable("stats", "mean")) * scale


class FrozenChannels(Encoder):
    """The channels of `features/wide_channels.py` themselves."""

    transform: ClassVar[str] = "channels"

    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Num[Array, "posts width"]:
        return jnp.asarray(batch.dense["channels"])


class FrozenPhotos(Encoder):
    """The photo features themselves."""

    transform: ClassVar[str] = "photos"

    standardise: bool = False

    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        return standardised(self, batch.dense["image"])


class PhotoTower(FrozenPhotos):
    """φ(x) = W₂ ξ(W₁x + γ₁) + γ₂, with ξ the leaky ReLU; one linear layer if `hidden` is 0."""

    hidden: int = 4096
    width: int = 1024
    dropout: float = 0.0  # of the features

    @nn.compact
    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        images = dropout(standardised(self, batch.dense["image"]), self.dropout, rng, layer=0)
        if not self.hidden:
            return Dense(self.width, self.dtype)(images)
        return MLP((self.hidden, self.width), self.dtype, activation=nn.leaky_relu)(images)
