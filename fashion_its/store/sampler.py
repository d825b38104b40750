"""What a step trains on: a pure function of the seed and the step, computed on the device."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.models.samplers import NegativeSampler
from fashion_its.runtime.rng import below, choices, fold_in, permute
from fashion_its.store.index import Index

_ORDER, _SET, _SET_SIZE, _OWN, _POOL, _DROPOUT, _LATEST = range(7)

Span = tuple[Any, Any]  # a start and a length
Column = Int[Array, "batch 1"]
Keys = UInt32[Array, "batch 1"]


class BatchIndices(NamedTuple):
    """One step's posts, as rows of the store. Padding is -1."""

    owners: Int[Array, " batch"]
    history: Int[Array, "batch set_size"]
    positives: Int[Array, "batch positives"]
    own_negatives: Int[Array, "batch own"]
    pool: Int[Array, " pool"]
    pool_labels: Int[Array, " pool"]  # see `Index`
    rng: UInt32[Array, ""]
    ages: Float[Array, "batch set_size 2"] | None  # in posts and in days, as `History` has them
    calibrating: Bool[Array, ""]
    step: Int[Array, ""]
    # How much likelier each of the index's negatives was than in a uniform pool, if any was.
    pool_rates: Float[Array, " negatives"] | None

    @property
    def anchors(self) -> Int[Array, "batch slots"]:
        """The posts that belong to one row of the batch, as the pool's do not."""
        return jnp.concatenate([self.history, self.positives, self.own_negatives], axis=1)


class Calibration(NamedTuple):
    """The last owners of the index are drawn at every `period`-th step, and only then."""

    period: int
    anchors: int  # of the other owners, which come first
    posts: int


@dataclasses.dataclass(frozen=True)
class Sampler:
    """An epoch visits each anchor of the index once or, when `set_size` is 0, each post."""

    batch_size: int
    set_size: int
    negatives: int
    source: str = "shared"
    positives: int = 1
    least_set_size: int = 0  # each set's size is drawn from here to `set_size`; 0 fixes it
    by_post: bool = False  # whether the anchors are posts, rather than owners
    calibration: Calibration | None = None
    weigher: NegativeSampler | None = None  # of the pool's posts; None draws distinct ones evenly
    logq: bool = True
    hard: int = 0  # If set, a set's loss has only this many of the pool: those that score highest.
    memory_steps: int = 0  # whose positives are negatives too

    @property
    def has_in_batch(self) -> bool:
        return self.source in ("in_batch", "mixed")

    def pool_size(self, index: Index) -> int:
        has_pool = self.source in ("shared", "mixed")
        return min(self.negatives, len(index.negatives)) * has_pool

    def epoch_size(self, index: Index) -> int:
        return len(index.anchors if self.set_size else index.rows)

    def posts_a_step(self, index: Index) -> int:
        own = min(self.negatives, len(index.negatives)) if self.source == "per_owner" else 0
        return self.batch_size * (self.set_size + self.positives + own) + self.pool_size(index)

    def sample(self, index: Index, seed: UInt32[Array, ""], step: Int[Array, ""]) -> BatchIndices:
        calibrating, own_step, anchors, negatives = self._share(index, step)
        turn = own_step.astype(jnp.uint32) * self.batch_size
        turn += jnp.arange(self.batch_size, dtype="uint32")
        epoch, place = jnp.divmod(turn, jnp.uint32(anchors[1]))
        chosen = anchors[0] + permute(place, anchors[1], fold_in(seed, _ORDER, epoch))
        keys, ages = fold_in(seed, step, jnp.arange(self.batch_size)), None
        if self.set_size:
            owners, history, positives, ages = self._sets(index, index.anchors[chosen], keys)
        else:
            owners, positives = index.owners[chosen], index.rows[chosen][:, None]
            history = positives[:, :0]
            keys = fold_in(seed, chosen)  # A post keeps its negatives: a fixed list of triples.

        pool, labels, rates = self._pool(index, negatives, positives, fold_in(seed, _POOL, step))
        own, rng = self._own_negatives(index, owners, keys), fold_in(seed, _DROPOUT, step)
        return BatchIndices(
            owners, history, positives, own, pool, labels, rng, ages, calibrating, step, rates
        )

    def _pool(
        self, index: Index, span: Span, positives: Array, key: UInt32[Array, ""]
    ) -> tuple[Array, Array, Array | None]:
        """Its rows and labels, and the rates at which posts were drawn."""
        places, rates = jnp.arange(self.pool_size(index)), None
        if self.weigher is None:
            drawn = span[0] + permute(places, span[1], key)
        else:
            assert index.described is not None and index.places is not None
            wanted = {n: x[index.places[positives[:, 0]]] for n, x in index.described.items()}
            numbers = jnp.arange(len(index.negatives)) - span[0]
            weights = self.weigher.weights(index.described, wanted)
            drawn, shares = choices(weights, (numbers >= 0) & (numbers < span[1]), len(places), key)
            rates = shares * span[1]
        labels = index.owners if index.items is None else index.items
        rows, labels = (
            jnp.where(places < span[1], x[drawn], -1) for x in (index.negatives, labels)
        )
        return rows, labels, rates

    def _share(self, index: Index, step: Array) -> tuple[Array, Array, Span, Span]:
        """Whether a step calibrates, its number among those like it, and what it draws from."""
        anchors, negatives = (0, self.epoch_size(index)), (0, len(index.negatives))
        if not self.calibration:
            return jnp.bool_(False), step, anchors, negatives
        period, first_anchor, first_post = self.calibration
        calibrating = step % period == period - 1

        def part(cut: int, size: int) -> Span:
            return cut * calibrating, jnp.where(calibrating, size - cut, cut)

        if index.items is None:  # Else the metric would learn to tell the two groups' posts apart.
            negatives = part(first_post, negatives[1])
        own_step = jnp.where(calibrating, step // period, step - step // period)
        return calibrating, own_step, part(first_anchor, anchors[1]), negatives

    def _sets(
        self, index: Index, anchors: Int[Array, " batch"], keys: UInt32[Array, " batch"]
    ) -> tuple[Array, Array, Array, Array | None]:
        """The owners, the rows of their sets and of their positives, and the sets' ages."""
        owners = index.owners[anchors] if self.by_post else anchors
        start, count, keys = index.starts[owners, None], index.counts[owners, None], keys[:, None]
        least = min(self.least_set_size or self.set_size, self.set_size)
        size = least + below(fold_in(keys, _SET_SIZE), self.set_size - least + 1)
        if not self.by_post:
            history, positives = self._dealt(count, size, keys)
            latest = history.max(axis=1, keepdims=True)
        else:
            place = anchors[:, None] - start
            draw = self._around if index.days is None else self._before
            (history, positives), latest = draw(place, count, size, keys), place - 1
        ages = None
        if index.days is not None:
            days = index.days[start + history] - index.days[start + latest]
            ages = jnp.stack([latest - history, days], axis=2) * (history >= 0)[..., None]
        rows = (jnp.where(p >= 0, index.rows[start + p], -1) for p in (history, positives))
        return owners, next(rows), next(rows), ages

    # These three give places among an owner's posts, with -1 for padding.

    def _dealt(self, count: Column, size: Column, keys: Keys) -> tuple[Array, Array]:
        """Deals an owner's shuffled posts to the positives first, then to the set."""
        positives = jnp.clip(count - size, 1, self.positives)
        first, rest = jnp.arange(self.positives), jnp.arange(self.set_size)
        places = jnp.hstack([jnp.broadcast_to(first, (len(count), len(first))), positives + rest])
        real = jnp.hstack([first < positives, rest < size]) & (places < count)
        drawn = jnp.where(real, permute(jnp.where(real, places, 0), count, fold_in(keys, _SET)), -1)
        return drawn[:, self.positives :], drawn[:, : self.positives]

    def _around(
        self, place: Column, count: Column, size: Column, keys: Keys
    ) -> tuple[Array, Array]:
        """Deals as above, but with the post at `place` as the first positive."""
        history, positives = self._dealt(count, size, keys)
        first = positives[:, :1]

        def swapped(places: Array) -> Array:
            return jnp.where(places == first, place, jnp.where(places == place, first, places))

        return swapped(history), swapped(positives)

    def _before(
        self, place: Column, count: Column, size: Column, keys: Keys
    ) -> tuple[Array, Array]:
        """The posts from `place` on follow a set of the few just before it, and of older ones."""
        slots, later = jnp.arange(self.set_size), place + jnp.arange(self.positives)
        latest = jnp.minimum(below(fold_in(keys, _LATEST), size + 1), place)
        is_older = (slots >= latest) & (slots < place)
        older = permute(jnp.where(is_older, slots - latest, 0), place - latest, fold_in(keys, _SET))
        history = jnp.where(is_older, older, place - 1 - slots)
        real = slots < jnp.minimum(size, place)
        return jnp.where(real, history, -1), jnp.where(later < count, later, -1)

    def _own_negatives(
        self, index: Index, owners: Int[Array, " batch"], keys: UInt32[Array, " batch"]
    ) -> Int[Array, "batch own"]:
        """For each owner, distinct posts that are not its own."""
        if self.source != "per_owner":
            return jnp.zeros((len(owners), 0), jnp.int32)
        places = jnp.arange(min(self.negatives, len(index.negatives)))
        keys = fold_in(keys[:, None], _OWN)
        if index.items is not None:
            drawn = index.items[permute(places, len(index.items), keys)]
            return jnp.where(jax.vmap(index.has)(owners[:, None], drawn)[:, 0], -1, drawn)
        start, count = index.starts[owners][:, None], index.counts[owners][:, None]
        others = len(index.rows) - count
        drawn = permute(jnp.where(places < others, places, 0), others, keys)
        return jnp.where(places < others, index.rows[drawn + count * (drawn >= start)], -1)

    def may_meet(
        self, index: Index, batch: BatchIndices, labels: Int[Array, " posts"]
    ) -> Bool[Array, " posts"]:
        """Whether posts of earlier steps are among those that this step draws negatives from."""
        if not self.calibration or index.items is not None:
            return jnp.ones(len(labels), bool)
        return (index.starts[labels] >= self.calibration.posts) == batch.calibrating

    def gradient_reach(self, index: Index, batch: BatchIndices) -> Float[Array, ""] | None:
        """With a bank: all of a set's negatives, over those that this step encodes.

        A remembered post cannot be pushed away. Unless the others are pushed that much harder, the
        positives' pull wins, and all posts drift together.
        """
        if not self.memory_steps:
            return None
        positives = self.batch_size * self.positives
        fresh = self.has_in_batch * positives + (self.hard or self.pool_size(index))
        return 1 + jnp.minimum(batch.step, self.memory_steps) * positives / fresh

    def log_q(
        self,
        index: Index,
        batch: BatchIndices,
        rows: Int[Array, " posts"],
        labels: Int[Array, " posts"],
    ) -> Float[Array, " posts"] | None:
        """logQ: how much likelier these posts are as negatives than in a uniform draw, or None."""
        as_positive, in_pool = self._positive_rates(index, labels), None
        if batch.pool_rates is not None and index.places is not None:
            in_pool = batch.pool_rates[index.places[rows]]
        if not self.logq or (as_positive is None and in_pool is None):
            return None
        steps = self.has_in_batch + jnp.minimum(batch.step, self.memory_steps)
        from_batches = steps * self.batch_size * self.positives
        from_pool = 0 if self.hard else self.pool_size(index)  # Mined posts are no sample of it.
        uses = from_batches * (1.0 if as_positive is None else as_positive)
        uses += from_pool * (1.0 if in_pool is None else in_pool)
        return jnp.log(uses / jnp.maximum(from_batches + from_pool, 1) + 1e-30)

    def _positive_rates(
        self, index: Index, labels: Int[Array, " posts"]
    ) -> Float[Array, " posts"] | None:
        """Over the mean post's. None if they are equal, or if no positive serves as a negative."""
        if not (self.has_in_batch or self.memory_steps):
            return None
        if index.rates is not None:
            return index.rates[labels]
        if self.set_size and not self.by_post:
            count = index.counts[labels]
            return (count >= 2) * (len(index.rows) / len(index.anchors)) / count
        return None
