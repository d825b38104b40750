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
    """The loss of one positive. By default it is the mean of `pair` over the negatives.

    Negatives arrive in tiles, on several devices. Each device folds its tiles into one running
    total, the devices' totals are merged, and the result becomes the loss:

        total = accumulate(init(), positive, negatives, mask)  # for each tile
        loss = finish(merge(totals), positive, count)
    """

    candidates: ClassVar[str] = "posts"  # or "owners": each post's owner against the other owners
    logq_correction: ClassVar[bool] = False  # whether negatives' scores come less logQ

    def pair(self, positive: Scalar, negatives: Scores) -> Scores:
        """The loss against each negative, such as `relu(1 + negatives - positive)`."""
        raise NotImplementedError

    def init(self) -> Scalar:
        """The total of no negatives."""
        return jnp.zeros(())

    def accumulate(self, total: Scalar, positive: Scalar, negatives: Scores, mask: Mask) -> Scalar:
        """Adds a tile's scores. Those where `mask` is false mean nothing, and all may be."""
        return total + jnp.where(mask, self.pair(positive, jnp.where(mask, negatives, 0)), 0).sum()

    def merge(self, totals: Float[Array, " parts"]) -> Scalar:
        """Joins the totals that different devices accumulated."""
        return totals.sum()

    def finish(self, total: Scalar, positive: Scalar, count: Scalar) -> Scalar:
        """The loss, from the total over all `count` negatives that were not masked."""
        return total / jnp.maximum(count, 1)


@dataclasses.dataclass(frozen=True)
class Classification(Objective):
    """Eq. 12: −log(exp s⁺ / (exp s⁺ + Σ exp s⁻)). The total is a running log-sum-exp."""

    logq_correction: ClassVar[bool] = True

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
