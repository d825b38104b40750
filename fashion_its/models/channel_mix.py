"""The `mix` metric: each channel's cosines to a set, mixed in a way that depends on the set."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fashion_its.models.base import History, Metric
from fashion_its.models.layers import EXCLUDED, masked_mean
from fashion_its.models.ridge import ridge_weights
from fashion_its.models.set_metrics import Queries, Scores, Weights
from fashion_its.runtime.precision import dot

_SPREAD = 5.0  # brings cosines to the size at which the layers below learn well
_RIDGE = 0.2


class ChannelSet(NamedTuple):
    channels: list[Float[Array, "posts _width"]]  # zeros for padding
    mask: Bool[Array, " posts"]
    coherence: Float[Array, " channels"]  # the length of each channel's mean
    votes: Float[Array, "channels posts"]  # each post's weight in the set's common direction
    context: Float[Array, " context"]  # what the mix knows of the set


class ChannelMix(Metric):
    """score = w·c + MLP(c, the query's traits, the set's coherence, size and traits), with w > 0.

    c holds each channel's cosine to the set's mean, its nearest post and its common direction.
    The MLP starts at zero, so training starts from a sum of cosines. It plays the part of the
    paper's t(S): an owner whose photos agree, and whose captions do not, is judged by photos.
    """

    channels: tuple[int, ...] = ()  # widths; what follows them is traits. By default, one channel.
    hidden: int = 16

    def profile(self, history: History) -> ChannelSet:
        posts, mask = jnp.where(history.mask[:, None], history.posts, 0), history.mask
        *channels, traits = self._split(posts.astype(jnp.promote_types(posts.dtype, jnp.float32)))
        coherence = jnp.sqrt(
            jnp.stack([(masked_mean(c, mask) ** 2).sum() for c in channels]) + 1e-3
        )
        context = [3 * coherence, mask.sum(keepdims=True) ** -0.5, masked_mean(traits, mask)]
        return ChannelSet(
            channels, mask, coherence, _votes(channels, mask), jnp.concatenate(context)
        )

    @nn.compact
    def score(self, profile: ChannelSet, queries: Queries) -> Scores:
        cosines = self._cosines(profile, queries)
        to_mean = cosines.sum(axis=1) / (profile.mask.sum() * profile.coherence[:, None])
        to_nearest = jnp.where(profile.mask[:, None], cosines, EXCLUDED).max(axis=1)
        to_common = (profile.votes[..., None] * cosines).sum(axis=1)
        evidence = _SPREAD * jnp.concatenate([to_mean, to_nearest, to_common])
        start = np.log(np.repeat([2, 1, 2], len(cosines)) / len(cosines), dtype=np.float32)
        weights = jnp.exp(self.param("log_weights", lambda _: jnp.asarray(start)))

        inputs = [evidence, self._split(queries)[-1].T, profile.context[:, None]]
        init = nn.initializers.normal(sum(len(part) for part in inputs) ** -0.5)
        hidden = self.param("bias", nn.initializers.zeros, (self.hidden, 1))
        for number, part in enumerate(inputs):
            if len(part):
                kernel = self.param(f"kernel{number}", init, (self.hidden, len(part)))
                hidden += dot("hi,iq->hq", kernel, part, evidence.dtype)
        output = self.param("output", nn.initializers.zeros, (self.hidden, 1))
        return (weights[:, None] * evidence).sum(0) + 3 * (output * nn.silu(hidden)).sum(0)

    def explain(self, profile: ChannelSet, queries: Queries) -> Weights:
        """Each post's share of the positive cosines, weighted as the linear term weights them."""
        cosines = self._cosines(profile, queries)
        weights = jnp.exp(self.get_variable("params", "log_weights")).reshape(3, -1).sum(axis=0)
        support = nn.relu((weights[:, None, None] * cosines).sum(0)) + 1e-9 * profile.mask[:, None]
        return support / support.sum(axis=0)

    def _cosines(self, profile: ChannelSet, queries: Queries) -> Float[Array, "channels posts q"]:
        pairs = zip(profile.channels, self._split(queries), strict=False)
        return jnp.stack([dot("kd,qd->kq", posts, part, self.dtype) for posts, part in pairs])

    def _split(self, posts: Float[Array, "posts width"]) -> list[Float[Array, "posts _width"]]:
        return jnp.split(posts, np.cumsum(self.channels or posts.shape[1:]), axis=1)


def _votes(
    channels: list[Float[Array, "posts _width"]], mask: Bool[Array, " posts"]
) -> Float[Array, "channels posts"]:
    """The blend that is equally close to every post, scaled to length about 1."""
    targets = jnp.tile(mask.astype(channels[0].dtype), (len(channels), 1))
    votes = ridge_weights(channels, targets, _RIDGE)
    return votes / jnp.sqrt(votes.sum(axis=1, keepdims=True) + 1e-9)
