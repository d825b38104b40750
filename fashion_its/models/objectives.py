"""Training objectives. Each is written for one positive, and folds over tiles of negatives."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fashion_its.models.layers import EXCLUDED, safe_sqrt

Scalar = Float[Array, ""]
Scores = Float[Array, " negatives"]
Mask = Bool[Array, " negatives"]


@dataclasses.dataclass(frozen=True)
class Objective:
    """By default, the mean of `pair` over the negatives: defining that is enough."""

    candidates: ClassVar[str] = "posts"  # or "owners": each post's owner against the other owners
    corrects_popularity: ClassVar[bool] = False  # whether negatives' scores come less logQ

    def pair(self, positive: Scalar, negatives: Scores) -> Scores:
        raise NotImplementedError

    def init(self) -> Scalar:
        return jnp.zeros(())

    def accumulate(self, total: Scalar, positive: Scalar, negatives: Scores, mask: Mask) -> Scalar:
        return total + jnp.where(mask, self.pair(positive, jnp.where(mask, negatives, 0)), 0).sum()

    def merge(self, totals: Float[Array, " parts"]) -> Scalar:
        """Joins totals that different devices accumulated."""
        return totals.sum()

    def finish(self, total: Scalar, positive: Scalar, count: Scalar) -> Scalar:
        return total / jnp.maximum(count, 1)


@dataclasses.dataclass(frozen=True)
class Classification(Objective):
    """Eq. 12: −log(exp s⁺ / (exp s⁺ + Σ exp s⁻)). The total is a running log-sum-exp."""

    corrects_popularity: ClassVar[bool] = True

    def init(self) -> Scalar:
        return jnp.full((), EXCLUDED)

    def accumulate(self, total: Scalar, positive: Scalar, negatives: Scores, mask: Mask) -> Scalar:
        return jnp.logaddexp(total, jax.nn.logsumexp(jnp.where(mask, negatives, EXCLUDED)))

    def merge(self, totals: Float[Array, " parts"]) -> Scalar:
        return jax.nn.logsumexp(totals)

    def finish(self, total: Scalar, positive: Scalar, count: Scalar) -> Scalar:
        return jax.nn.softplus(total - positive)


@dataclasses.dataclass(frozen=True)
class OwnerClassification(Classification):
    """A softmax over owners: whose post is this?"""

    candidates: ClassVar[str] = "owners"


@dataclasses.dataclass(frozen=True)
class Triplet(Objective):
    """max(0, margin + s⁻ − s⁺)."""

    margin: float = 1.0

    def pair(self, positive: Scalar, negatives: Scores) -> Scores:
        return jax.nn.relu(self.margin + negatives - positive)


@dataclasses.dataclass(frozen=True)
class Contrastive(Objective):
    """D⁺ + max(0, margin − √D⁻)², for metrics whose score is −D."""

    margin: float = 1.0

    def pair(self, positive: Scalar, negatives: Scores) -> Scores:
        return jax.nn.relu(self.margin - safe_sqrt(-negatives)) ** 2

    def finish(self, total: Scalar, positive: Scalar, count: Scalar) -> Scalar:
        return super().finish(total, positive, count) - positive


@dataclasses.dataclass(frozen=True)
class BPR(Objective):
    """−log σ(s⁺ − s⁻). With negated distances as scores, this is CDL's cross-entropy."""

    def pair(self, positive: Scalar, negatives: Scores) -> Scores:
        return jax.nn.softplus(negatives - positive)
