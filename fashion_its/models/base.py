"""What every method is made of: encode a post, profile an owner, score posts for a profile."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.features.arrays import PostFeatures, Rows
from fashion_its.store.shards import Batch

Profile = Any  # any tree of arrays
Statistics = dict[str, Any]


class History(NamedTuple):
    """One owner, as a metric sees it."""

    posts: Float[Array, "posts width"]  # encoded
    mask: Bool[Array, " posts"]  # False for padding, whose values mean nothing
    owner: Int[Array, ""]  # its number among the training owners, for metrics that keep a table
    noise: UInt32[Array, ""] | None = None  # for dropout; None outside training


class Encoder(nn.Module):
    """Turns each post, on its own, into one vector."""

    # True if `fit_inputs` suits the owners that it saw better than new ones. The metric then
    # learns on half of the owners, through a fit to the other half.
    cross_fitted: ClassVar[bool] = False
    # A post that has none of these is not ranked. `text` is any character; `words` leaves out
    # punctuation.
    reads: ClassVar[tuple[str, ...]] = ("photos", "text")

    dtype: Any = jnp.float32

    def __call__(
        self, batch: Batch, noise: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        raise NotImplementedError

    @nn.nowrap
    def fit(self, features: PostFeatures, rows: Rows) -> Statistics:
        """Statistics of the training posts, which the encoder reads from its `stats` collection."""
        return {}

    @nn.nowrap
    def fit_inputs(self, features: PostFeatures, rows: Rows) -> Statistics:
        """Statistics for `inputs`. They stay on the host, so they may be large."""
        return {}

    @nn.nowrap
    def inputs(self, features: PostFeatures, fitted: Statistics) -> PostFeatures:
        """Only the columns that the encoder reads, with any that it derives on the host."""
        return features

    @nn.nowrap
    def channels(self, fitted: Statistics) -> tuple[int, ...]:
        """The widths of an encoded post's parts, if it has any, for metrics that ask."""
        return ()


class Metric(nn.Module):
    """Scores posts for one owner. The framework maps it over owners, and tiles and shards posts.

    Define `profile` and `score`. Create parameters in `setup`, or under `nn.compact`.
    """

    uses_history: ClassVar[bool] = True  # False: the profile comes from `history.owner` alone

    dtype: Any = jnp.float32  # of matrix products' operands
    training: bool = False

    def profile(self, history: History) -> Profile:
        raise NotImplementedError

    def score(
        self, profile: Profile, queries: Float[Array, "queries width"]
    ) -> Float[Array, " queries"]:
        """Higher is better. A query's score must not depend on the other queries."""
        raise NotImplementedError

    def exact_score(
        self, profile: Profile, queries: Float[Array, "queries width"]
    ) -> Float[Array, " queries"]:
        """The same score in a slower form that rounds less, used on a few queries at a time."""
        return self.score(profile, queries)

    def explain(
        self, profile: Profile, queries: Float[Array, "queries width"]
    ) -> Float[Array, "posts queries"] | None:
        """Each history post's share in each score, if the metric can tell."""
        return None

    def envelope(self, profile: Profile) -> Profile | None:
        """What `bound` needs of a profile, if the metric has a bound."""
        return None

    def bound(
        self, envelope: Profile, queries: Float[Array, "queries width"]
    ) -> Float[Array, " queries"]:
        """A cheaper number that is never below the score, so that ranking can skip posts."""
        raise NotImplementedError

    def penalty(self, history: History) -> Float[Array, ""]:
        """Added to the loss for each row of the batch, undivided."""
        return jnp.zeros(())

    def centred(self, posts: Float[Array, "*posts width"]) -> Float[Array, "*posts width"]:
        """Posts less a point in their midst, around which expanded distances cancel least."""
        return posts - self.get_variable("stats", "centre", 0.0)
