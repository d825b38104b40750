"""Encoders that read photo features alone: PCD's tower, and the features as they are."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Rows, thinned
from fashion_its.models.base import Encoder, Statistics
from fashion_its.models.layers import MLP, Dense
from fashion_its.runtime.rng import dropout
from fashion_its.store.shards import Batch


def fit_standardiser(features: PostFeatures, rows: Rows) -> Statistics:
    """The photo features' mean and one overall scale, which keeps their geometry."""
    rows = rows[features.column("has_image")[rows]]
    if "image" not in features.dense or not len(rows):
        return {}
    images = features.dense["image"][thinned(rows, 4096)].astype(np.float64)
    spread = np.sqrt(images.var(axis=0).mean()) or 1.0
    return {"mean": images.mean(axis=0).astype(np.float32), "scale": np.float32(1 / spread)}


def standardised(
    encoder: Encoder, images: Float[Array, "posts width"]
) -> Float[Array, "posts width"]:
    """Applies `fit_standardiser`'s statistics, if the encoder has them. No photo stays zeros."""
    images = images.astype(jnp.promote_types(encoder.dtype, jnp.float32))
    if not encoder.has_variable("stats", "mean"):
        return images
    present = jnp.abs(images).max(axis=1, keepdims=True) > 0
    scale = encoder.get_variable("stats", "scale") * present
    return (images - encoder.get_variable("stats", "mean")) * scale


class FrozenPhotos(Encoder):
    """The photo features themselves."""

    reads: ClassVar[tuple[str, ...]] = ("photos",)

    standardise: bool = False

    def __call__(
        self, batch: Batch, noise: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        return standardised(self, batch.dense["image"])

    @nn.nowrap
    def fit_inputs(self, features: PostFeatures, rows: Rows) -> Statistics:
        if "image" not in features.dense:
            raise InputError(
                f"This model reads photos only, and {features.source} gives it none; add an image "
                "or image_features column, or use --config=default --config.protocol=brands."
            )
        return {}

    @nn.nowrap
    def fit(self, features: PostFeatures, rows: Rows) -> Statistics:
        return fit_standardiser(features, rows) if self.standardise else {}

    @nn.nowrap
    def inputs(self, features: PostFeatures, fitted: Statistics) -> PostFeatures:
        return features.replace(dense={"image": features.dense["image"]}, words={})


class PhotoTower(FrozenPhotos):
    """φ(x) = W₂ ξ(W₁x + γ₁) + γ₂, with ξ the leaky ReLU; one linear layer if `hidden` is 0."""

    hidden: int = 4096
    width: int = 1024
    dropout: float = 0.0  # of the features

    @nn.compact
    def __call__(
        self, batch: Batch, noise: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        images = dropout(standardised(self, batch.dense["image"]), self.dropout, noise, layer=0)
        if not self.hidden:
            return Dense(self.width, self.dtype)(images)
        return MLP((self.hidden, self.width), self.dtype, activation=nn.leaky_relu)(images)
