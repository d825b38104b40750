"""The default metric: how near a query is to a set, in taste and in each frozen channel."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Num

from fashion_its.kernels import scan
from fashion_its.models.base import History, Metric
from fashion_its.models.layers import EXCLUDED, MLP, l2_normalize, masked_mean
from fashion_its.models.ridge import ridge_weights
from fashion_its.models.set_metrics import Bytes, Queries, Scores, Weights
from fashion_its.runtime.precision import TRAIT_RANGE, as_floats, byte_products, dot

Part = Float[Array, "_posts _width"]
_RIDGE = 0.6
_SHARPEST = 30.0  # exp(-2 x this) is still a float32
# One typed title asks for more like it, in its colour too, though a colour tells no owner from
# another. This weight is for sets without photos, and fades with the fourth power of their size.
# Training goes without it: where the next post is unlike the last, its loss would swamp the rest.
_LIKENESS = 16.0
# A training set has only a sample of the older purchases. In a whole history, they count together
# for no more than this many, or they would drown the latest.
_OLD_PURCHASES = 3
_BRIDGE = 10.0  # brings its scores to the size of the learned ones
_PRIORS = 4  # the rank of the term that matches a query's traits to a set's
_FIRST_WEIGHTS = {"mean": 2.0, "channels": 6.0}  # the latter for all of them together


class TasteSet(NamedTuple):
    leads: Float[Array, "posts taste_and_one"]  # γ leadᵢ, and then log αᵢ
    nearness: Float[Array, ""]  # the soft maximum's weight
    directions: list[Float[Array, " _width"]]  # of taste, and of each frozen channel
    weights: Float[Array, "2 channels"]  # of the cosines to those, and of their squares
    priors: Float[Array, " priors"]  # weights of what the query's traits say, and of popularity
    likeness: Float[Array, ""]  # a fixed weight of the first frozen channel
    bridge: Float[Array, "posts bridge"] | None  # what each post asks of a query's, and its flag


class TasteMetric(Metric):
    """a·log Σᵢ αᵢ exp(γ leadᵢ·q) + Σₖ gₖ(q) (wₖ cₖ + w′ₖ cₖ²) + b·h(q).

    cₖ is the query's cosine to the set's direction in channel k. As in the paper, α weights a
    post within its set, here by its age and traits, and a, γ, w and b depend on the set, as t(S)
    does. g and h come from the query's traits: a short caption proves little.

    From an outfit to a product, the fixed match of `features/bridge.py` stands in for all of this
    but the channels of text.
    """

    calibrated: ClassVar[bool] = True
    has_fused_form: ClassVar[bool] = True
    reads_bytes: ClassVar[bool] = True

    channels: tuple[int, ...] = ()  # widths: taste, leads, and the frozen ones; then come traits
    hidden: int = 16
    recent_purchases: int = 0  # the size of a training set, if owners share items in an order
    photo_channel: int | None = None  # its place among the frozen ones
    bridge: int = 0  # the width of that, which lies before the traits

    def setup(self) -> None:
        count = len(self.channels) - 1 if self._has_taste else 1
        sizes = {
            "of_post": count + 1,
            "of_set": 2 * count + _PRIORS + 3,
            "of_query": count + _PRIORS,
        }
        self.of_post, self.of_set, self.of_query = (
            MLP((self.hidden, size), gain=0.0, mapped=True, activation=nn.silu)
            for size in sizes.values()
        )

    def profile(self, history: History) -> TasteSet:
        mask = history.mask
        parts = self._split(history.posts)
        _, leads, frozen, traits = jax.tree.map(lambda x: jnp.where(mask[:, None], x, 0), parts)
        logits = self.of_post(traits, _recency(history))
        size = mask.sum(keepdims=True)
        if self.recent_purchases and not self.training:
            assert history.age is not None
            is_old = mask & (history.age >= self.recent_purchases)
            logits -= is_old[:, None] * jnp.log(jnp.maximum(is_old.sum() / _OLD_PURCHASES, 1))
            size = jnp.minimum(size, self.recent_purchases)
        log_shares = nn.log_softmax(jnp.where(mask[:, None], logits, EXCLUDED), axis=0)
        _, mean, *votes = jnp.exp(log_shares).T
        blends = [mean, *(ridge_weights(frozen, jnp.stack(votes), _RIDGE) if frozen else ())]
        directions = [
            (w[:, None] * x).sum(0) for w, x in zip(blends, (leads, *frozen), strict=True)
        ]

        coherence = 3 * jnp.stack([_coherence(x) for x in jax.lax.stop_gradient((leads, *frozen))])
        chosen = self.of_set(coherence, size**-0.5, masked_mean(traits, mask))
        count = len(directions)
        linear, square, priors, (sharpness, nearness) = jnp.split(
            chosen, [count, 2 * count, len(chosen) - 2]
        )
        first = [_FIRST_WEIGHTS["mean"], *[_FIRST_WEIGHTS["channels"] / count] * len(frozen)]
        has_photos = self.photo_channel is not None and frozen[self.photo_channel].any()
        return TasteSet(
            jnp.hstack([_SHARPEST * nn.sigmoid(sharpness - 1.4) * leads, log_shares[:, :1]]),
            jnp.exp(nearness),
            [l2_normalize(direction) for direction in directions],
            jnp.array(first) * jnp.stack([jnp.exp(linear), 0.3 * jnp.exp(square)]),
            1 + priors,
            jnp.where(has_photos, 0, _LIKENESS / jnp.maximum(mask.sum(), 1.0) ** 4),
            _asked(self._bridges(history.posts), mask) if self.bridge else None,
        )

    def score(self, profile: TasteSet, queries: Queries | Bytes) -> Scores:
        taste, _, _, traits = self._split(queries)
        count = len(profile.directions)
        gates, priors = jnp.split(self.of_query(traits).T, [count])
        priors = jnp.vstack([priors, traits[:, -1]])
        score = dot("p,pq->q", profile.priors, priors, taste.dtype)
        if self.fused and scan.fits(len(profile.leads), taste.shape[1]):
            support = scan.scan(_summed_support, profile.leads[:, :-1], profile.leads[:, -1], taste)
        else:
            support = self._support(profile, taste).sum(axis=0)
        score += profile.nearness * jnp.log(support)
        of_text = jnp.zeros_like(score)
        for number, cosine in enumerate(self._cosines(profile.directions, queries)):
            linear, square = profile.weights[:, number]
            term = jnp.exp(gates[number]) * cosine * (linear + square * nn.relu(cosine))
            if number == 1 and not self.training:
                term += profile.likeness * cosine
            score += term
            if number and number - 1 != self.photo_channel:
                of_text += term
        if profile.bridge is None:
            return score
        asked, bridges = profile.bridge.sum(axis=0), self._bridges(queries)
        bridged = of_text + self.products(asked[None, :-1], bridges[:, :-2])[0]
        return score + asked[-1] * bridges[:, -1] * (bridged - score)

    def explain(self, profile: TasteSet, queries: Queries) -> Weights:
        """Each post's share in the soft maximum, or in the bridge's match."""
        support = self._support(profile, self._split(queries)[0])
        shares = support / support.sum(axis=0)
        if profile.bridge is None:
            return shares
        bridges, leaves = self._bridges(queries), profile.bridge[:, -1:]
        matches = nn.relu(profile.bridge[:, :-1] @ bridges[:, :-2].T) + 1e-6 * (leaves + shares)
        return shares + leaves.sum() * bridges[:, -1] * (matches / matches.sum(axis=0) - shares)

    def query_vector(self, profile: TasteSet) -> Float[Array, " width"] | None:
        """The linear terms, with the soft maximum as a mean. It leaves out the traits' gates."""
        if not self._has_taste:
            return None
        taste, *frozen = (
            w * x for w, x in zip(profile.weights[0], profile.directions, strict=True)
        )
        taste += profile.nearness * jnp.exp(profile.leads[:, -1]) @ profile.leads[:, :-1]
        count = len(self.of_query.variables["params"]["hidden"]["kernel0"])
        traits = jnp.zeros(count).at[-1].set(TRAIT_RANGE * profile.priors[-1])
        vector = jnp.concatenate([taste, 0 * taste, *frozen, jnp.zeros(self.bridge), traits])
        if profile.bridge is None:
            return vector
        asked, start = profile.bridge.sum(axis=0), sum(self.channels)
        return (
            ((1 - asked[-1]) * vector)
            .at[start : start + self.bridge - 2]
            .set(asked[-1] * asked[:-1])
        )

    def _cosines(self, directions: list[Array], queries: Queries | Bytes) -> list[Array]:
        if queries.dtype == jnp.int8 and self._has_taste:
            taste, *frozen = (direction[None] for direction in directions)
            rows = jax.scipy.linalg.block_diag(jnp.hstack([taste, 0 * taste]), *frozen)
            return list(
                byte_products(
                    jnp.pad(rows, ((0, 0), (0, queries.shape[1] - rows.shape[1]))), queries
                )
            )
        taste, _, frozen, _ = self._split(queries)
        pairs = zip(directions, (taste, *frozen), strict=True)
        return [self.products(direction[None], part)[0] for direction, part in pairs]

    def _bridges(self, posts: Num[Array, "posts width"]) -> Part:
        """With their flags as 0 or 1."""
        own = _widened(posts[:, sum(self.channels) :][:, : self.bridge])
        return jax.lax.stop_gradient(jnp.hstack([own[:, :-2], own[:, -2:] > 0.5]))

    def _support(self, profile: TasteSet, taste: Part) -> Weights:
        """αᵢ exp(γ leadᵢ·q). With log αᵢ as one more column, one product gives the exponent."""
        queries = jnp.hstack([taste, jnp.ones((len(taste), 1))])
        return jnp.exp(self.products(profile.leads, queries))

    @property
    def _has_taste(self) -> bool:
        return len(self.channels) > 1 and self.channels[0] == self.channels[1]

    def _split(self, posts: Num[Array, "posts width"]) -> tuple[Part, Part, list[Part], Part]:
        """Taste, leads, frozen channels and traits. With another encoder, a post is its taste."""
        if not self._has_taste:
            taste = l2_normalize(_widened(posts))
            return taste, taste, [], jnp.zeros((len(posts), 1))
        parts = jnp.split(posts, np.cumsum(self.channels), axis=1)
        taste, leads, *frozen, traits = map(_widened, parts)
        traits = traits[:, self.bridge :] * TRAIT_RANGE
        return taste, leads, *jax.lax.stop_gradient((frozen, traits))


def _widened(part: Num[Array, "posts width"]) -> Float[Array, "posts width"]:
    return as_floats(part).astype(jnp.promote_types(part.dtype, jnp.float32))


def _asked(bridges: Part, mask: Bool[Array, " posts"]) -> Part:
    """Rows that add up to the direction of the posts that leave by the bridge, and their share."""
    leaves = jnp.where(mask, bridges[:, -2], 0)[:, None]
    values = jnp.where(leaves > 0, bridges[:, :-2], 0)
    photos = (mask & bridges.any(axis=1)).sum()
    length = jnp.maximum(jnp.linalg.norm(values.sum(axis=0)), 1e-6)
    return jnp.hstack([_BRIDGE * values / length, leaves / jnp.maximum(photos, 1)])


def _summed_support(products: Sequence[Array], log_shares: Sequence[Array]) -> Array:
    first, *others = (jnp.exp(x + share) for x, share in zip(products, log_shares, strict=True))
    return sum(others, first)


def _coherence(posts: Part) -> Float[Array, ""]:
    """The length of the mean of those posts that have the channel; 1 if none has."""
    count = posts.any(axis=1).sum()
    return jnp.where(count > 0, jnp.linalg.norm(posts.sum(axis=0)) / jnp.maximum(count, 1), 1)


def _recency(history: History) -> Float[Array, "posts 4"]:
    if history.age is None or history.days is None:
        return jnp.zeros((len(history.mask), 4))
    ages = jnp.where(history.mask[:, None], jnp.stack([history.age, history.days], axis=1), 0)
    return jnp.hstack([jnp.log1p(ages), 2 * jnp.minimum(ages, 1)])
