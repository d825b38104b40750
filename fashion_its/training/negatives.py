"""How a batch's sets meet the negatives that they share: in-batch ones, a bank, and a pool.

Profiles travel to all devices. Negatives stay put, so what is exchanged does not grow with them.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.models.base import Parts, Profile, joined
from fashion_its.models.layers import NARROW
from fashion_its.models.method import Method, Variables
from fashion_its.models.objectives import Objective
from fashion_its.runtime.mesh import AXIS
from fashion_its.runtime.rng import fold_in
from fashion_its.runtime.shapes import ceil_div
from fashion_its.store.index import Index
from fashion_its.store.sampler import Sampler
from fashion_its.store.shards import Store, Stored, WordCapacity, gather
from fashion_its.training.draws import Draws
from fashion_its.training.mining import Hardest
from fashion_its.training.placement import Capacity, Placement

Fetched = dict[str, Stored]  # the dense rows of the anchors and the pool, if the host holds them
Words = tuple[WordCapacity, ...]
_TILES_KEPT = 8


class Posts(NamedTuple):
    """Posts of this device's shard, to be encoded."""

    rows: Int[Array, " posts"]
    rng: UInt32[Array, " posts"]
    fetched: Fetched

    def encoded(
        self, method: Method, variables: Variables, store: Store, capacity: Words
    ) -> tuple[Parts, Words]:
        inputs, needed = gather(store, self.rows, capacity, self.fetched)
        parts = method.encode_parts(variables, inputs, self.rng)
        return tuple(x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x for x in parts), needed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Marks:
    """What the loss needs of negatives, beside their scores."""

    labels: Int[Array, "*posts"]  # as `Index` has them; -1 for padding
    log_q: Float[Array, "*posts"] | None
    distinct: bool = dataclasses.field(default=False, metadata={"static": True})


class Encoded(NamedTuple):
    """Negatives that this device holds, and need not encode."""

    posts: Float[Array, "posts width"]
    marks: Marks


class Pool(NamedTuple):
    """This device's part of the pool."""

    posts: Posts
    encoded: Parts  # with no rows, if the pool is streamed
    marks: Marks


class Profiled(NamedTuple):
    """Sets that are ready to meet negatives."""

    profiles: Profile
    owners: Int[Array, " sets"]
    rng: UInt32[Array, " sets"]
    positives: Float[Array, "sets positives"]  # scores


class Accumulator(NamedTuple):
    totals: Float[Array, "sets positives"]  # the objective's running values
    counts: Float[Array, "sets positives"]  # of negatives

    @classmethod
    def empty(cls, objective: Objective, sets: Profiled) -> "Accumulator":
        counts = jnp.zeros_like(sets.positives)
        return cls(jnp.full_like(counts, objective.init()), counts)

    def add(
        self,
        objective: Objective,
        sets: Profiled,
        negatives: Float[Array, "sets *each_positive negatives"],
        mask: Bool[Array, "sets *each_positive negatives"],
    ) -> "Accumulator":
        axes = (0, 0, *[0 if negatives.ndim == 3 else None] * 2)
        accumulate = jax.vmap(jax.vmap(objective.accumulate, axes))
        totals = accumulate(self.totals, sets.positives, negatives, mask)
        return Accumulator(totals, self.counts + mask.sum(axis=-1).reshape(len(mask), -1))


@dataclasses.dataclass(frozen=True, eq=False)
class SharedNegatives:
    method: Method
    objective: Objective
    sampler: Sampler
    placement: Placement
    fused: bool
    variables: Variables
    store: Store
    index: Index
    mine: Profiled
    reach: Float[Array, ""] | None  # see `Sampler.gradient_reach`

    @functools.cached_property
    def _everyone(self) -> Profiled:
        return jax.lax.all_gather(self.mine, AXIS, tiled=True)

    def __call__(
        self, ready: list[Encoded], pool: Pool, any_post: Float[Array, " width"], needed: Capacity
    ) -> tuple[Accumulator, Capacity]:
        """The totals of this device's sets, and `needed` with what these negatives need."""
        total = Accumulator.empty(self.objective, self._everyone)
        owned = self.index.counts[self._everyone.owners].sum()
        needed = needed._replace(owned=(owned,) * len(needed.owned))
        for negatives in ready:
            total = self._meet_in_tiles(total, negatives, any_post)
        if self.placement.drawn:
            return self._sample(self._merge(total), pool, any_post, needed)
        if self.placement.tiles:
            total, tile_words = self._stream(total, pool)
            needed = needed._replace(tile_words=tile_words)
        elif self.sampler.pool_size(self.index):
            total = self._meet(total, joined(pool.encoded), pool.marks)
        return self._merge(total), needed

    def _scores(
        self, method: Method, held: Any, posts: Float[Array, "posts width"], marks: Marks
    ) -> tuple[Float[Array, "sets posts"], Bool[Array, "sets posts"]]:
        """All sets against some posts, and which of those count: none of an owner's own do."""
        variables, sets = held
        scores = method.scores(variables, sets.profiles, posts, rng=sets.rng)
        capacity = sum(self.placement.capacity.owned)
        is_own = self.index.has(sets.owners, marks.labels, capacity, marks.distinct)
        return scores if marks.log_q is None else scores - marks.log_q, (
            marks.labels >= 0
        ) & ~is_own

    def _meet(
        self, total: Accumulator, posts: Float[Array, "posts width"], marks: Marks
    ) -> Accumulator:
        scores = self._scores(
            self.method, (self.variables, self._everyone), self._amplified(posts), marks
        )
        return total.add(self.objective, self._everyone, *scores)

    def _amplified(self, posts: Float[Array, "*posts width"]) -> Float[Array, "*posts width"]:
        """The same values, whose gradient also stands for that of the bank's, which have none."""
        if self.reach is None:
            return posts
        fixed = jax.lax.stop_gradient(posts)
        return fixed + self.reach * (posts - fixed)

    def _meet_in_tiles(self, total: Accumulator, some: Encoded, any_post: Array) -> Accumulator:
        count = ceil_div(len(some.posts), self.placement.tile)
        if count == 1:
            return self._meet(total, *some)
        spare = -len(some.posts) % count
        posts = jnp.vstack([some.posts, jnp.tile(any_post, (spare, 1))])
        marks = jax.tree.map(lambda x: jnp.pad(x, (0, spare), constant_values=-1), some.marks)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def one_tile(total: Accumulator, tile: Encoded) -> tuple[Accumulator, None]:
            return self._meet(total, *tile), None

        return jax.lax.scan(one_tile, total, _in_tiles(Encoded(posts, marks), count))[0]

    def _stream(self, total: Accumulator, pool: Pool) -> tuple[Accumulator, Words]:
        """Folds over the pool's tiles. The backward pass encodes each again, to keep none.

        A few tiles do keep their narrow activations, which spares most of that work.
        """
        count, capacity = self.placement.tiles, self.placement.capacity.tile_words
        policy = jax.checkpoint_policies.save_only_these_names(*[NARROW] * (count <= _TILES_KEPT))

        @functools.partial(jax.checkpoint, prevent_cse=False, policy=policy)
        def one_tile(total: Accumulator, tile: tuple[Posts, Marks]) -> tuple[Accumulator, Words]:
            encoded, needed = tile[0].encoded(self.method, self.variables, self.store, capacity)
            return self._meet(total, joined(encoded), tile[1]), needed

        total, needed = jax.lax.scan(one_tile, total, _in_tiles((pool.posts, pool.marks), count))
        return total, jax.tree.map(jnp.max, needed)

    def _sample(
        self, total: Accumulator, pool: Pool, any_post: Array, needed: Capacity
    ) -> tuple[Accumulator, Capacity]:
        """Adds the pool to the totals of this device's sets, as `draws.py` or `mining.py` says."""
        draws, tile_words = self._scan(pool)
        chosen = draws.chosen.ravel()
        if self.placement.tiles:
            posts = jax.tree.map(lambda x: x[chosen], pool.posts)
            posts = posts._replace(rows=jnp.where(chosen >= 0, posts.rows, -1))
            capacity = self.placement.capacity.drawn_words
            encoded, words = posts.encoded(self.method, self.variables, self.store, capacity)
            needed = needed._replace(tile_words=tile_words, drawn_words=words)
        else:
            encoded = tuple(part[chosen] for part in pool.encoded)

        def delivered(part: Array) -> Array:
            part = jnp.where(chosen[:, None] >= 0, part, 0).reshape(*draws.chosen.shape, -1)
            return jax.lax.psum_scatter(part, AXIS, tiled=True)

        profiles, owners, rng, _ = self.mine
        first = jax.lax.axis_index(AXIS) * len(owners)
        mine = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, len(owners)), draws)
        # A place with no negative gets any post, so that no metric meets a zero vector.
        queries = joined(tuple(map(delivered, encoded)))
        queries = jnp.where(mine.found[..., None], self._amplified(queries), any_post)
        scores = self.method.each("score", self.variables, profiles, queries, rng=rng)
        if isinstance(mine, Hardest):
            return total.add(self.objective, self.mine, scores, mine.found), needed
        totals = jnp.logaddexp(total.totals, mine.log_sum_exp(scores)[:, None])
        return Accumulator(totals, total.counts + mine.counts.sum(axis=1, keepdims=True)), needed

    def _scan(self, pool: Pool) -> tuple[Draws | Hardest, Words]:
        """Every set against the whole pool, forward only."""
        method, placement = self.method.for_scan(self.fused), self.placement
        variables, sets, pool = jax.lax.stop_gradient((self.variables, self._everyone, pool))
        count = ceil_div(len(pool.marks.labels), placement.tile)
        rng = fold_in(sets.rng, jax.lax.axis_index(AXIS))

        def one_tile(draws: Any, tile: Any) -> tuple[Any, Words]:
            (posts, marks, number), needed = tile, ()
            if placement.tiles:
                posts, needed = posts.encoded(
                    method, variables, self.store, placement.capacity.tile_words
                )
            scores = self._scores(method, (variables, sets), joined(posts), marks)
            return draws.add(*scores, number * len(marks.labels), rng), needed

        tiles = _in_tiles((pool.posts if placement.tiles else pool.encoded, pool.marks), count)
        draws = (Hardest if self.sampler.hard else Draws).empty(
            len(sets.owners), placement.drawn // self.sampler.batch_size
        )
        draws, needed = jax.lax.scan(one_tile, draws, (*tiles, jnp.arange(count)))
        return draws.over_devices(), jax.tree.map(jnp.max, needed)

    def _merge(self, total: Accumulator) -> Accumulator:
        """From all sets against this device's negatives to this device's sets against all."""
        if self.placement.devices == 1:
            return total
        parts = total.totals.reshape(self.placement.devices, -1, total.totals.shape[1])
        parts = jax.lax.all_to_all(parts, AXIS, 0, 0)
        totals = jax.vmap(jax.vmap(self.objective.merge, 1), 1)(parts)
        return Accumulator(totals, jax.lax.psum_scatter(total.counts, AXIS, tiled=True))


def _in_tiles(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), tree)
