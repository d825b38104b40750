"""The `shop` preset's model, on the columns of `features/joint_inputs.py`. It has no weights."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fashion_its.models.base import History, Metric
from fashion_its.models.frozen import FrozenChannels
from fashion_its.models.layers import EXCLUDED, masked_mean
from fashion_its.models.set_metrics import Bytes, Queries, Scores, Weights
from fashion_its.runtime.precision import byte_products, dot


class JointEncoder(FrozenChannels):
    transform: ClassVar[str] = "joint"
    quantised: ClassVar[bool] = True


class JointMetric(Metric):
    """The mean, over a set's posts, of wornᵢ·sold(q) + w lookᵢ·look(q).

    The first term finds the kind of garment, and the second its colour and style.
    """

    reads_bytes: ClassVar[bool] = True

    channels: tuple[int, ...] = ()  # widths: look, sold and worn. By default, a post is its look.
    look_weight: float = 2.0

    def profile(self, history: History) -> History:
        """Each post becomes what it asks of a query's columns."""
        posts = history.posts.astype(jnp.promote_types(history.posts.dtype, jnp.float32))
        if len(self.channels) == 3:
            look, _, worn = jnp.split(posts, np.cumsum(self.channels[:2]), axis=1)
            posts = jnp.hstack([self.look_weight * look, worn, jnp.zeros_like(worn)])
        return history._replace(posts=posts)

    def query_vector(self, profile: History) -> Float[Array, " width"]:
        return masked_mean(profile.posts, profile.mask)

    def score(self, profile: History, queries: Queries | Bytes) -> Scores:
        products = byte_products if queries.dtype == jnp.int8 else self.products
        return products(self.query_vector(profile)[None], queries)[0]

    def explain(self, profile: History, queries: Queries) -> Weights:
        terms = dot("kd,qd->kq", profile.posts, queries, self.dtype)
        return nn.softmax(jnp.where(profile.mask[:, None], 3 * terms, EXCLUDED), axis=0)
