"""Several interests for each owner, by self-attention, as in ComiRec (Cen et al., 2020)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fashion_its.models import History, Metric


class MultiInterest(Metric):
    """Each interest is a weighted mean of the set. The nearest one gives the score."""

    interests: int = 4
    hidden: int = 64

    @nn.compact
    def profile(self, history: History) -> Float[Array, "interests width"]:
        posts = jnp.where(history.mask[:, None], self.centred(history.posts), 0)
        logits = nn.Dense(self.interests)(nn.tanh(nn.Dense(self.hidden)(posts)))
        return nn.softmax(jnp.where(history.mask[:, None], logits, -1e30), axis=0).T @ posts

    def score(
        self, interests: Float[Array, "interests width"], queries: Float[Array, "queries width"]
    ) -> Float[Array, " queries"]:
        queries = self.centred(queries)
        closeness = 2 * self.products(interests, queries) - (interests**2).sum(1, keepdims=True)
        return closeness.max(axis=0) - (queries**2).sum(1)
