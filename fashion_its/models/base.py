"""What every method is made of: encode a post, profile an owner, score posts for a profile."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Num, UInt32

from fashion_its.runtime import precision
from fashion_its.runtime.columns import Columns

Parts = tuple[Array, ...]  # of encoded posts: their columns, in order
Profile = Any  # any tree of arrays
Statistics = dict[str, Any]


class Words(NamedTuple):
    """One text field of a batch: its distinct words, and where each is used."""

    vectors: Float[Array, "distinct width"]
    word: Int[Array, " tokens"]  # a row of `vectors`
    post: Int[Array, " tokens"]  # ascending; past the last post for padding
    ids: Int[Array, " distinct"]  # each distinct word's number in the vocabulary


class Batch(NamedTuple):
    """What an encoder sees. A missing photo is a row of zeros."""

    real: Bool[Array, " posts"]
    dense: dict[str, Num[Array, "posts width"]]
    words: dict[str, Words]


class History(NamedTuple):
    """One owner, as a metric sees it."""

    posts: Num[Array, "posts width"]  # encoded; floats, by the time that a metric sees them
    mask: Bool[Array, " posts"]  # False for padding, whose values mean nothing
    owner: Int[Array, ""]  # its number among the training owners, for metrics that keep a table
    rng: UInt32[Array, ""] | None = None  # random bits in training, and otherwise None
    # `Method` fills in the rest. Ages are 0 if the training data has no order, or no times.
    age: Float[Array, " posts"] | None = None  # how many of the owner's posts are later
    days: Float[Array, " posts"] | None = None  # before the owner's latest post
    columns: dict[str, Num[Array, " posts"]] | None = None  # those of `Metric.reads_columns`


class Encoder(nn.Module):
    """Turns each post, on its own, into one vector. Define `__call__`."""

    # What the host does to posts first: a name in `features/transforms.py`, or a `Transform`.
    transform: ClassVar[Any] = "none"
    # True if its values are from -1 to 1, and may be kept in one byte each outside training.
    quantised: ClassVar[bool] = False

    dtype: Any = jnp.float32  # of matrix products' operands
    training: bool = False

    @property
    def learned_channels(self) -> tuple[int, ...]:
        """The widths of any channels that come before those of the transform."""
        return ()

    def __call__(
        self, batch: Batch, rng: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"] | Parts:
        """`rng` holds random bits for each post in training, and is None otherwise.

        Columns that are not learned are best given as parts of their own, which training moves
        about as they are, and finds no gradient for.
        """
        raise NotImplementedError


def joined(posts: Array | tuple[Any, ...]) -> Float[Array, "*posts width"]:
    return jnp.concatenate([precision.as_floats(x) for x in jax.tree.leaves(posts)], axis=-1)


class Metric(nn.Module):
    """Scores posts for one owner. The framework maps it over owners, and tiles and shards posts.

    Define `profile` and `score`. Create parameters in `setup`, or under `nn.compact`. In training,
    `self.training` is true and there is a `dropout` stream for each owner.

        class MeanDot(Metric):
            def profile(self, history):
                return jnp.where(history.mask[:, None], history.posts, 0).sum(0)

            def score(self, profile, queries):
                return queries @ profile
    """

    uses_history: ClassVar[bool] = True  # False: the profile comes from `history.owner` alone
    # True: its weights learn from owners whom the encoder never meets, and from no others. On its
    # own owners an encoder is too good, and a metric would learn to trust it too far.
    calibrated: ClassVar[bool] = False
    # True: a set's posts come oldest first, before any padding, and data with no order is refused.
    order_matters: ClassVar[bool] = False
    # The table's columns that `history.columns` and `query_columns` hold: {"price": float} gives
    # numbers, NaN where missing, and {"colour": str} gives each text's `text_code`.
    reads_columns: ClassVar[Columns] = {}
    has_fused_form: ClassVar[bool] = False
    # True: `score` also takes `quantised` queries as they are stored. To widen them would take
    # a CPU longer than the rest of one owner's scan.
    reads_bytes: ClassVar[bool] = False

    dtype: Any = jnp.float32  # of matrix products' operands
    training: bool = False
    fused: bool = False  # whether `score` may use the kernel of `kernels/scan.py`

    def profile(self, history: History) -> Profile:
        """All that `score` needs to know of an owner, as any tree of arrays."""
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

    def query_vector(self, profile: Profile) -> Float[Array, " width"] | None:
        """A vector whose inner products with encoded posts are the scores, or come close."""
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

    @property
    def query_columns(self) -> dict[str, Num[Array, " queries"]]:
        """Those of the queries that are being scored."""
        return self.get_variable("queries", "columns")

    def products(
        self, rows: Float[Array, "rows width"], queries: Float[Array, "queries width"]
    ) -> Float[Array, "rows queries"]:
        """rows @ queries.T in the run's precision. `rows` must come from the profile."""
        if self.training:
            return precision.products(rows, queries, self.dtype)
        return precision.dot("kd,qd->kq", rows, queries, self.dtype)

    def centred(self, posts: Float[Array, "*posts width"]) -> Float[Array, "*posts width"]:
        """Posts less a point in their midst, around which expanded distances cancel least."""
        return posts - self.get_variable("stats", "centre", 0.0)


def declares(metric: Metric, flag: str) -> bool:
    """Whether its own class sets a flag, which a user's subclass may have made untrue."""
    return vars(type(metric)).get(flag, False)
