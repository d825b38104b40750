"""Samplers of negatives: how likely each training post is to be drawn into a step's pool."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Num

from fashion_its.runtime.columns import Columns


@dataclasses.dataclass(frozen=True)
class NegativeSampler:
    """Define `weights`. The framework draws by them, shards the pool and corrects by logQ."""

    reads_columns: ClassVar[Columns] = {}  # as a metric's

    def weights(
        self, posts: dict[str, Num[Array, " posts"]], positives: dict[str, Num[Array, " sets"]]
    ) -> Float[Array, " posts"]:
        """A weight of 0 or more for each training post, given this step's positives.

        Both hold `owners`, the number of training owners that have a post, and any columns.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Uniform(NegativeSampler):
    """Training spares itself these weights, and draws distinct posts."""

    def weights(
        self, posts: dict[str, Num[Array, " posts"]], positives: dict[str, Num[Array, " sets"]]
    ) -> Float[Array, " posts"]:
        return jnp.ones(len(posts["owners"]))


@dataclasses.dataclass(frozen=True)
class Popularity(NegativeSampler):
    exponent: float = 1.0  # word2vec has 0.75

    def weights(
        self, posts: dict[str, Num[Array, " posts"]], positives: dict[str, Num[Array, " sets"]]
    ) -> Float[Array, " posts"]:
        return posts["owners"] ** self.exponent
