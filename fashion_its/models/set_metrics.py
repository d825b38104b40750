"""The item-to-set metrics (Eq. 4-11) and DN4. A score is a negated squared distance."""

import functools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from fashion_its.kernels import scan
from fashion_its.models.base import History, Metric
from fashion_its.models.layers import EXCLUDED, MLP, l2_normalize, masked_mean, set_statistics
from fashion_its.runtime.precision import dot

Queries = Float[Array, "queries width"]
Bytes = Int8[Array, "queries width"]
Scores = Float[Array, " queries"]
Weights = Float[Array, "posts queries"]

_MOST_BOUNDED_POSTS = 32  # The affine hull of more posts comes close to every query.
_SLACK = 1 - 1e-4  # covers a bound's rounding


class WeightedSet(NamedTuple):
    posts: Float[Array, "posts width"]  # centred; zeros for padding
    logits: Float[Array, " posts"]  # v, or EXCLUDED for padding
    scale: Float[Array, " width"] | None  # s = t(S)²


class AffineHull(NamedTuple):
    """The affine hull of a set's posts, as directions to multiply queries by."""

    rows: Float[Array, "posts width"]  # t ⊙ its point nearest the centre, then t ⊙ each axis
    offset: Float[Array, ""]  # that point's squared length
    scale: Float[Array, " width"]


class ItemToSet(Metric):
    """D(S, q) = ‖t(S) ⊙ (Σ αᵢfᵢ − q)‖², with α = softmax(u + v) (Eq. 6, 9 and 11).

    Switching off all three parts leaves the distance to the set's mean (Eq. 4).
    """

    has_fused_form: ClassVar[bool] = True

    neighbour: bool = True  # u = −γ‖fᵢ − q‖² (Eq. 7)
    intra_set: bool = True  # v = MLP([fᵢ, stat(S)]) (Eq. 8)
    user_scaling: bool = True  # t = softmax(MLP(stat(S))) (Eq. 10)
    scale_sums_to_one: bool = False  # Eq. 10 as printed, which does not train; else t has mean 1
    hidden: int = 256

    def setup(self) -> None:
        if self.neighbour:
            self.gamma = nn.softplus(self.param("gamma", nn.initializers.zeros, ()))

    @nn.compact
    def profile(self, history: History) -> WeightedSet:
        posts, mask = jnp.where(history.mask[:, None], history.posts, 0), history.mask
        width = posts.shape[1]
        stat = set_statistics(posts, mask)
        logits, scale = jnp.zeros(len(posts)), None
        if self.intra_set:
            logits = MLP((self.hidden, 1), self.dtype, mapped=True, name="v")(posts, stat)[:, 0]
        if self.user_scaling:
            t = nn.softmax(MLP((self.hidden, width), self.dtype, 0.1, True, name="t")(stat))
            scale = (t if self.scale_sums_to_one else t * width) ** 2
        centred = jnp.where(mask[:, None], self.centred(posts), 0)
        return WeightedSet(centred, jnp.where(mask, logits, EXCLUDED), scale)

    def score(self, profile: WeightedSet, queries: Queries) -> Scores:
        """The matrix form: D = αᵀGα − 2 Σ αᵢ (s⊙fᵢ)·q + s·q², with Gᵢⱼ = (s⊙fᵢ)·fⱼ."""
        posts, logits, scale = profile
        if not self.neighbour:  # α is the same for all queries: the set is one point.
            posts = (nn.softmax(logits)[:, None] * posts).sum(axis=0, keepdims=True)
        queries = self.centred(queries)
        if self.neighbour and len(posts) >= posts.shape[1]:  # G would outgrow the posts themselves.
            alpha = self._alpha(profile, dot("kd,qd->kq", posts, queries, self.dtype))
            return -_distance(dot("kq,kd->qd", alpha, posts, self.dtype), queries, scale)
        scaled = posts if scale is None else posts * scale
        gram = dot("kd,ld->kl", scaled, posts, self.dtype)
        if scale is None:
            square = (queries * queries).sum(axis=1)
        else:
            square = self.products(scale[None], queries * queries)[0]
        if self.neighbour and self.fused and scan.fits(2 * len(posts), posts.shape[1]):
            rows = jnp.vstack([2 * self.gamma * posts, 2 * scaled])
            below = (gram * (2 - jnp.eye(len(gram))))[np.tril_indices(len(gram))]
            numbers = jnp.concatenate([self._bias(profile), below])
            return -jnp.maximum(scan.scan(_blended, rows, numbers, queries) + square, 0)
        # fᵢ·q for α and (s⊙fᵢ)·q come from one product, which reads the queries once.
        both = jnp.vstack([posts, scaled]) if self.neighbour and scale is not None else scaled
        products = self.products(both, queries)
        plain, cross = products[: len(posts)], products[-len(posts) :]
        if not self.neighbour:
            return -jnp.maximum(gram[0, 0] - 2 * cross[0] + square, 0)
        alpha = self._alpha(profile, plain)
        mixed = dot("kl,lq->kq", gram, alpha, jnp.promote_types(self.dtype, jnp.float32))
        return -jnp.maximum((alpha * (mixed - 2 * cross)).sum(axis=0) + square, 0)

    def _alpha(self, profile: WeightedSet, products: Weights) -> Weights:
        """α from the products fᵢ·q alone: ‖q‖² cancels in the softmax."""
        return nn.softmax(self._bias(profile)[:, None] + 2 * self.gamma * products, axis=0)

    def _bias(self, profile: WeightedSet) -> Float[Array, " posts"]:
        return profile.logits - self.gamma * (profile.posts**2).sum(axis=1)

    def explain(self, profile: WeightedSet, queries: Queries) -> Weights:
        logits = jnp.broadcast_to(profile.logits[:, None], (len(profile.posts), len(queries)))
        if self.neighbour:
            logits -= self.gamma * _distance(profile.posts[:, None], self.centred(queries))
        return nn.softmax(logits, axis=0)

    def exact_score(self, profile: WeightedSet, queries: Queries) -> Scores:
        """Eq. 11 as written."""
        blend = dot("kq,kd->qd", self.explain(profile, queries), profile.posts, self.dtype)
        return -_distance(blend, self.centred(queries), profile.scale)

    def envelope(self, profile: WeightedSet) -> AffineHull | None:
        posts, logits, scale = profile
        if not self.neighbour or len(posts) > _MOST_BOUNDED_POSTS:
            return None
        scale = jnp.ones(posts.shape[1]) if scale is None else scale
        t = jnp.sqrt(scale)
        order = jnp.argsort(logits == EXCLUDED)  # real posts first
        posts, real = t * posts[order], logits[order, None] != EXCLUDED
        anchor = posts[0]
        axes = jnp.linalg.qr(jnp.where(real, posts - anchor, 0)[1:].T)[0].T
        point = anchor - ((axes * anchor).sum(axis=1, keepdims=True) * axes).sum(axis=0)
        return AffineHull(t * jnp.vstack([point, axes]), (point**2).sum(), scale)

    def bound(self, envelope: AffineHull, queries: Queries) -> Scores:
        """Σ αᵢfᵢ lies in the hull, so it is no nearer than the hull is. It is half the work."""
        queries = self.centred(queries)
        products = dot("kd,qd->kq", envelope.rows, queries, self.dtype)
        square = dot("d,qd->q", envelope.scale, queries * queries, self.dtype)
        along = sum(row * row for row in products[1:])
        return along + 2 * products[0] - _SLACK * (square + envelope.offset)


def _blended(products: Sequence[Array], numbers: Sequence[Array]) -> Array:
    """αᵀGα − 2 Σ αᵢ (s⊙fᵢ)·q, a post at a time. The numbers are the biases, and G's lower half."""
    posts = len(products) // 2
    logits = [product + bias for product, bias in zip(products[:posts], numbers, strict=False)]
    top, gram = functools.reduce(jnp.maximum, logits), iter(numbers[posts:])
    weights = [jnp.exp(logit - top) for logit in logits]
    total = functools.reduce(jnp.add, weights)
    terms = [
        weight * (sum(next(gram) * other for other in weights[: i + 1]) - total * cross)
        for i, (weight, cross) in enumerate(zip(weights, products[posts:], strict=True))
    ]
    return sum(terms) / (total * total)


class Nearest(Metric):
    """Eq. 5: the distance to the set's nearest post."""

    def profile(self, history: History) -> WeightedSet:
        posts = jnp.where(history.mask[:, None], self.centred(history.posts), 0)
        return WeightedSet(posts, jnp.where(history.mask, 0, EXCLUDED), None)

    def score(self, profile: WeightedSet, queries: Queries) -> Scores:
        queries = self.centred(queries)
        bias = profile.logits - (profile.posts**2).sum(axis=1)
        closeness = bias[:, None] + 2 * dot("kd,qd->kq", profile.posts, queries, self.dtype)
        return jnp.minimum(closeness.max(axis=0) - (queries * queries).sum(axis=1), 0)

    def exact_score(self, profile: WeightedSet, queries: Queries) -> Scores:
        return self._closeness(profile, queries).max(axis=0)

    def explain(self, profile: WeightedSet, queries: Queries) -> Weights:
        return nn.one_hot(self._closeness(profile, queries).argmax(0), len(profile.posts), axis=0)

    def _closeness(self, profile: WeightedSet, queries: Queries) -> Weights:
        return profile.logits[:, None] - _distance(profile.posts[:, None], self.centred(queries))


class NearestCosines(Metric):
    """The sum of the highest cosines to the set's posts: DN4 with 3, the nearest post with 1."""

    neighbours: int = 3

    def profile(self, history: History) -> History:
        return history._replace(
            posts=l2_normalize(jnp.where(history.mask[:, None], history.posts, 0))
        )

    def score(self, profile: History, queries: Queries) -> Scores:
        return (self._cosines(profile, queries) * self._chosen(profile, queries)).sum(axis=0)

    def explain(self, profile: History, queries: Queries) -> Weights:
        chosen = self._chosen(profile, queries)
        return chosen / chosen.sum(axis=0)

    def _cosines(self, profile: History, queries: Queries) -> Weights:
        return dot("kd,qd->kq", profile.posts, l2_normalize(queries), self.dtype)

    def _chosen(self, profile: History, queries: Queries) -> Weights:
        """Ones at each query's neighbours. A few maxima cost less than a sort."""
        cosines = jax.lax.stop_gradient(self._cosines(profile, queries))
        free = jnp.broadcast_to(profile.mask[:, None], cosines.shape)
        for _ in range(self.neighbours):
            best = jnp.where(free, cosines, EXCLUDED).argmax(axis=0)
            free &= jnp.arange(len(cosines))[:, None] != best
        return (profile.mask[:, None] & ~free).astype(cosines.dtype)


class MeanCosine(Metric):
    """The cosine to the set's mean. On frozen photo features, this is BrandAVG."""

    def profile(self, history: History) -> Float[Array, " width"]:
        return l2_normalize(masked_mean(history.posts, history.mask))

    def score(self, profile: Float[Array, " width"], queries: Queries) -> Scores:
        return dot("d,qd->q", profile, l2_normalize(queries), self.dtype)


def _distance(a: Array, b: Array, scale: Float[Array, " width"] | None = None) -> Array:
    squares = (a - b) ** 2
    return (squares if scale is None else squares * scale).sum(axis=-1)
