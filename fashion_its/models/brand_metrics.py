"""Metrics that learn a vector for each brand: PCD, and the baselines of its poster."""

from typing import ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fashion_its.models.base import History, Metric
from fashion_its.models.layers import MLP, Dense, l2_normalize
from fashion_its.models.set_metrics import Queries, Scores
from fashion_its.runtime.precision import dot
from fashion_its.runtime.rng import dropout, fold_in

When = Literal["never", "test", "always"]

Vector = Float[Array, " width"]


class BrandVector(Metric):
    """One free vector a brand, and a dot product: DVBPR. With `cosine` at test, PCD1H."""

    uses_history: ClassVar[bool] = False

    owners: int = 1
    width: int = 1024
    spread: float = 0.02  # of the initial vectors
    cosine: When = "never"

    @nn.compact
    def profile(self, history: History) -> Vector:
        init = nn.initializers.normal(self.spread)
        return self.param("brands", init, (self.owners, self.width))[history.owner]

    def score(self, profile: Vector, queries: Queries) -> Scores:
        if self.cosine == "always" or (self.cosine == "test" and not self.training):
            profile, queries = l2_normalize(profile), l2_normalize(queries)
        return dot("d,qd->q", profile, queries, self.dtype)


class PCD(BrandVector):
    """A brand is a signed mix of shared associations: W[b]·A / associations."""

    cosine: When = "test"
    associations: int = 2000
    dropout: float = 0.5
    l1: float = 2e-4
    pace: float = 1.0  # W and A are stored this much smaller, so that a step moves them further.

    def setup(self) -> None:
        init = nn.initializers.normal(1 / self.pace)
        self.weights = self.param("weights", init, (self.owners, self.associations))
        self.vectors = self.param("vectors", init, (self.associations, self.width))

    def profile(self, history: History) -> Vector:
        weights = dropout(self.weights[history.owner], self.dropout, history.rng, layer=0)
        mixed = dot("a,ad->d", weights, self.vectors, self.dtype)
        return mixed / (self.associations / self.pace**2)

    def penalty(self, history: History) -> Float[Array, ""]:
        return self.l1 * self.pace * jnp.abs(self.weights[history.owner]).sum()


class BrandPosterior(BrandVector):
    """log p(brand | post), from a softmax over all brands' cosines to the post.

    A raw cosine also rewards posts that suit every brand; the normaliser takes that away.
    """

    sharpness: float = 10.0

    def setup(self) -> None:
        init = nn.initializers.normal(self.width**-0.5)
        self.brands = l2_normalize(self.param("brands", init, (self.owners, self.width)))

    def profile(self, history: History) -> Vector:
        return self.brands[history.owner]

    def score(self, profile: Vector, queries: Queries) -> Scores:
        queries = self.sharpness * l2_normalize(queries)
        logits = dot("d,qd->q", profile, queries, self.dtype)
        if self.training:  # The objective's softmax is the same with or without the normaliser.
            return logits
        return logits - nn.logsumexp(dot("bd,qd->bq", self.brands, queries, self.dtype), axis=0)


class CDL(BrandVector):
    """A brand tower beside the photo tower; the score is their negated squared distance."""

    spread: float = 1.0

    @nn.compact
    def profile(self, history: History) -> Vector:
        tower = MLP((self.width, self.width), self.dtype, mapped=True)
        return tower(super().profile(history))

    def score(self, profile: Vector, queries: Queries) -> Scores:
        profile, queries = self.centred(profile), self.centred(queries)
        cross = dot("d,qd->q", profile, queries, self.dtype)
        return (2 * cross - (profile**2).sum() - (queries**2).sum(axis=1)) / self.width**0.5


class NPR(BrandVector):
    """brand ⊙ projected photo, through a ReLU layer."""

    spread: float = 1.0

    @nn.compact
    def score(self, profile: Vector, queries: Queries) -> Scores:
        return Dense(1)(nn.relu(profile * queries))[:, 0]


class Chance(Metric):
    """A random ranking: a hash of the owner and the post."""

    uses_history: ClassVar[bool] = False

    def profile(self, history: History) -> Array:
        return history.owner

    def score(self, profile: Array, queries: Queries) -> Scores:
        bits = jax.lax.bitcast_convert_type(queries.astype(jnp.float32), jnp.uint32)
        post = fold_in(bits, jnp.arange(bits.shape[1])).sum(axis=1)
        return (fold_in(profile, post) >> 8) / 2.0**24
