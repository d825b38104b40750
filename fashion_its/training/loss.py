"""The loss of one batch, as one device computes its part of it.

Each device encodes the posts that it holds. Encoded sets travel to the device that profiles them.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fashion_its.models.base import History, Parts, joined
from fashion_its.models.method import Method, Variables, with_centre
from fashion_its.models.objectives import Objective
from fashion_its.runtime.mesh import AXIS
from fashion_its.runtime.rng import fold_in
from fashion_its.runtime.shapes import ceil_div
from fashion_its.runtime.tables import BANK
from fashion_its.store.index import Index
from fashion_its.store.sampler import BatchIndices, Sampler
from fashion_its.store.shards import Store
from fashion_its.training import memory
from fashion_its.training.negatives import (
    Accumulator,
    Encoded,
    Fetched,
    Marks,
    Pool,
    Posts,
    Profiled,
    SharedNegatives,
)
from fashion_its.training.placement import Capacity, Placement

_ANCHOR, _POOL, _PROFILE, _OTHER_SIDE = range(4)  # keep the random streams apart


class Aux(NamedTuple):
    negatives: Float[Array, ""]  # that counted for a positive, on average
    centre: Float[Array, " width"]
    needed: Capacity
    bank: Variables  # this device's part of the next step's, if there is one


class Sets(NamedTuple):
    """The rows of the batch that this device profiles, with their posts encoded."""

    history: History
    positives: Float[Array, "sets positives width"]
    is_positive: Bool[Array, "sets positives"]
    labels: Int[Array, "sets positives"]  # of the positives, as `Index` has them; -1 for padding
    own_negatives: Float[Array, "sets own width"]
    is_negative: Bool[Array, "sets own"]
    is_real: Bool[Array, " sets"]
    rows: Int[Array, "sets positives"]  # of the positives, in the store

    @property
    def flat(self) -> tuple[Float[Array, "posts width"], Int[Array, " posts"]]:
        """The positives and their labels."""
        return self.positives.reshape(self.labels.size, -1), self.labels.ravel()


@dataclasses.dataclass(frozen=True)
class Loss:
    method: Method
    objective: Objective
    sampler: Sampler
    placement: Placement
    fused: bool = False  # whether a sampled gradient's scan is the fused kernel

    def __call__(
        self,
        variables: Variables,
        store: Store,
        index: Index,
        batch: BatchIndices,
        fetched: Fetched,
    ) -> tuple[Float[Array, ""], Aux]:
        """This device's term of the loss; the terms of all devices add up to it."""
        # Encode. A pool that is larger than a tile waits, and is streamed below.
        anchors, pool = self.placement.local(batch, jax.lax.axis_index(AXIS))
        places = jnp.concatenate([fold_in(_ANCHOR, anchors.places), fold_in(_POOL, pool.places)])
        posts = Posts(
            jnp.concatenate([anchors.rows, pool.rows]), fold_in(batch.rng, places), fetched
        )
        count, capacity = len(anchors.rows), self.placement.capacity
        at_once = jax.tree.map(lambda x: x[:count], posts) if self.placement.tiles else posts
        encoded, words = at_once.encoded(self.method, variables, store, capacity.words)
        needed = jax.tree.map(lambda _: jnp.zeros((), jnp.int32), capacity)
        needed = needed._replace(anchors=anchors.needed, pool=pool.needed, words=words)

        # Profile, around the mean positive, where expanded distances lose the fewest digits.
        sets = self._sets(tuple(x[:count] for x in encoded), anchors.places, batch, index)
        weights = sets.is_positive / (batch.positives >= 0).sum()
        centre = jax.lax.stop_gradient((sets.positives * weights[..., None]).sum(axis=(0, 1)))
        centre = self.method.vectors(centre)
        variables = with_centre(variables, centre := jax.lax.psum(centre, AXIS))
        mine = self._profile(variables, sets)

        # Meet the negatives.
        if self.objective.candidates == "owners":
            total = self._other_owners(variables, mine, sets, index, batch.rng)
        elif self.sampler.source == "per_owner":
            total = self._own_negatives(variables, mine, sets)
        else:
            streamed = jax.tree.map(lambda x: x[count:], posts)
            marks = self._pool_marks(index, batch, pool.places)
            shared = Pool(streamed, tuple(x[count:] for x in encoded), marks)
            any_post = jax.lax.stop_gradient(sets.positives[0, 0])
            ready = self._positives_as_negatives(variables, index, batch, sets, any_post)
            plan = (self.method, self.objective, self.sampler, self.placement, self.fused)
            meet = SharedNegatives(
                *plan, variables, store, index, mine, self.sampler.gradient_reach(index, batch)
            )
            total, needed = meet(ready, shared, any_post, needed)

        # Reduce.
        counts = total.counts
        losses = jax.vmap(jax.vmap(self.objective.finish))(total.totals, mine.positives, counts)
        penalties = self.method.each("penalty", variables, sets.history, rng=mine.rng)
        bank = {}
        if BANK in variables:
            bank[BANK] = memory.updated(variables[BANK], self.sampler, batch, *sets.flat)
        aux = Aux((counts * weights).sum(), centre, needed, bank)
        return (losses * weights).sum() + (penalties * sets.is_real).sum(), aux

    def _sets(
        self, encoded: Parts, places: Int[Array, " anchors"], batch: BatchIndices, index: Index
    ) -> Sets:
        """Brings each encoded anchor to the device that profiles its row of the batch."""
        (size, slots), devices = batch.anchors.shape, self.placement.devices
        rows = jax.lax.axis_index(AXIS) * ceil_div(size, devices)
        rows += jnp.arange(ceil_div(size, devices))
        is_real, rows = rows < size, jnp.minimum(rows, size - 1)
        mask = batch.anchors[rows] >= 0
        cuts = [batch.history.shape[1], batch.history.shape[1] + batch.positives.shape[1]]

        def delivered(part: Array) -> list[Array]:
            if devices > 1 or len(part) != size * slots:
                blank = jnp.zeros((size * slots, part.shape[1]), part.dtype)
                part = blank.at[places].set(part, mode="drop")
            posts = part.reshape(size, slots, -1)
            if devices > 1:  # Rows that pad the batch repeat its last.
                posts = jnp.pad(posts, ((0, -size % devices), (0, 0), (0, 0)), mode="edge")
                posts = jax.lax.psum_scatter(posts, AXIS, tiled=True)
            # Padding looks like a post, so that no metric meets a zero vector.
            posts = jnp.where(mask[..., None], posts, jax.lax.stop_gradient(posts[:, :1]))
            return jnp.split(posts, cuts, axis=1)

        history, positives, negatives = map(joined, zip(*map(delivered, encoded), strict=True))
        in_history, is_positive, is_negative = jnp.split(mask, cuts, axis=1)
        rng = fold_in(batch.rng, _PROFILE, rows)
        ages: Any = () if batch.ages is None else jnp.unstack(batch.ages[rows], axis=2)
        histories = History(history, in_history, batch.owners[rows], rng, *ages)
        is_positive &= is_real[:, None]
        labels = histories.owner[:, None] if index.items is None else batch.positives[rows]
        labels = jnp.where(is_positive, labels, -1)
        return Sets(
            histories,
            positives,
            is_positive,
            labels,
            negatives,
            is_negative,
            is_real,
            batch.positives[rows],
        )

    def _profile(self, variables: Variables, sets: Sets) -> Profiled:
        profiles, rng = self.method.profiles(variables, sets.history), sets.history.rng
        assert rng is not None
        scores = self.method.each("exact_score", variables, profiles, sets.positives, rng=rng)
        return Profiled(profiles, sets.history.owner, rng, scores)

    def _pool_marks(self, index: Index, batch: BatchIndices, places: Int[Array, " held"]) -> Marks:
        rows, labels = (
            jnp.append(x, -1).at[places].get(mode="clip") for x in (batch.pool, batch.pool_labels)
        )
        log_q = None if self.sampler.hard else self.sampler.log_q(index, batch, rows, labels)
        return Marks(labels, log_q, distinct=self.sampler.weigher is None)

    def _positives_as_negatives(
        self, variables: Variables, index: Index, batch: BatchIndices, sets: Sets, any_post: Array
    ) -> list[Encoded]:
        """Those of this step and of the bank, if the sampler asks for them."""
        found = [(*sets.flat, sets.rows.ravel())] * self.sampler.has_in_batch
        if bank := variables.get(BANK):
            counts = bank["filled"] & self.sampler.may_meet(index, batch, bank["labels"])
            posts = jnp.where(counts[:, None], bank["encoded"], any_post)
            found.append((posts, jnp.where(counts, bank["labels"], -1), bank["rows"]))
        return [
            Encoded(posts, Marks(labels, self.sampler.log_q(index, batch, rows, labels)))
            for posts, labels, rows in found
        ]

    def _own_negatives(self, variables: Variables, mine: Profiled, sets: Sets) -> Accumulator:
        profiles = mine.profiles
        if not self.method.metric.uses_history:  # PCD drops other associations on this side.
            other_side = sets.history._replace(rng=fold_in(mine.rng, _OTHER_SIDE))
            profiles = self.method.profiles(variables, other_side)
        scores = self.method.each("score", variables, profiles, sets.own_negatives, rng=mine.rng)
        return Accumulator.empty(self.objective, mine).add(
            self.objective, mine, scores, sets.is_negative
        )

    def _other_owners(
        self, variables: Variables, mine: Profiled, sets: Sets, index: Index, rng: Array
    ) -> Accumulator:
        """Each positive's owner against the batch's other owners, or against every known brand."""
        width, known = sets.positives.shape[2], len(index.counts)
        if self.method.metric.uses_history:
            gathered = (mine.profiles, jnp.where(sets.is_real, mine.owners, -1), mine.rng)
            profiles, owners, rng = jax.lax.all_gather(gathered, AXIS, tiled=True)
        else:
            owners, nothing = jnp.arange(known), jnp.zeros((known, 0, width))
            rng = fold_in(rng, _OTHER_SIDE, owners)
            profiles = self.method.profiles(
                variables, History(nothing, nothing[..., 0] > 0, owners, rng)
            )
        scores = self.method.scores(variables, profiles, sets.positives.reshape(-1, width), rng=rng)
        mask = (owners >= 0) & ~index.has(owners, sets.labels.ravel()).T
        scores, mask = (x.reshape(*mine.positives.shape, -1) for x in (scores.T, mask))
        return Accumulator.empty(self.objective, mine).add(self.objective, mine, scores, mask)
