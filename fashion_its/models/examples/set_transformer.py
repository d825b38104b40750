"""A Set Transformer (Lee et al., 2019): posts attend to each other, and a seed pools them."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fashion_its.models import History, Metric


class SetTransformer(Metric):
    """The set becomes one point, which starts as its mean. The score is the negated distance."""

    layers: int = 1
    heads: int = 4
    hidden: int = 64

    @nn.compact
    def profile(self, history: History) -> Float[Array, " width"]:
        def attend(rows: Array, posts: Array) -> Array:
            attention = nn.MultiHeadDotProductAttention(self.heads)
            rows = nn.LayerNorm()(rows + attention(rows, posts, mask=history.mask))
            return nn.LayerNorm()(
                rows + nn.Dense(self.hidden)(nn.relu(nn.Dense(self.hidden)(rows)))
            )

        posts = jnp.where(history.mask[:, None], history.posts, 0)
        states = nn.Dense(self.hidden)(posts)
        for _ in range(self.layers):
            states = attend(states, states)
        pooled = attend(self.param("seed", nn.initializers.normal(1.0), (1, self.hidden)), states)
        shift = nn.Dense(posts.shape[1], kernel_init=nn.initializers.zeros)(pooled[0])
        return self.centred(posts.sum(axis=0) / history.mask.sum() + shift / self.hidden**0.5)

    def score(
        self, point: Float[Array, " width"], queries: Float[Array, "queries width"]
    ) -> Float[Array, " queries"]:
        queries = self.centred(queries)
        return 2 * self.products(point[None], queries)[0] - (queries**2).sum(1) - (point**2).sum()
