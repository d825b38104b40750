"""What a step trains on: a pure function of the seed and the step, computed on the device."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from fashion_its.runtime.rng import below, fold_in, permute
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

        places = jnp.arange(self.pool_size(index))
        drawn = negatives[0] + permute(places, negatives[1], fold_in(seed, _POOL, step))
        labels = index.owners if index.items is None else index.items
        pool, labels = (
            jnp.where(places < negatives[1], of[drawn], -1) for of in (index.negatives, labels)
        )
        own, rng = self._own_negatives(index, owners, keys), fold_in(seed, _DROPOUT, step)
        return BatchIndices(owners, history, positives, own, pool, labels, rng, ages, calibrating)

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

    def log_q(self, index: Index, labels: Int[Array, " posts"]) -> Float[Array, " posts"]:
        """logQ: how much likelier these posts are as negatives than in a uniform draw."""
        if self.source not in ("in_batch", "mixed"):
            return jnp.zeros(labels.shape)
        if index.rates is not None:
            as_positive = index.rates[labels]
        elif self.set_size and not self.by_post:
            count = index.counts[labels]
            as_positive = (count >= 2) * (len(index.rows) / len(index.anchors)) / count
        else:
            return jnp.zeros(labels.shape)
        from_batch, from_pool = self.batch_size * self.positives, self.pool_size(index)
        return jnp.log((from_pool + from_batch * as_positive) / (from_pool + from_batch) + 1e-30)
