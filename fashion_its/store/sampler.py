"""What a step trains on: a pure function of the seed and the step, computed on the device."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import polars as pl
from jaxtyping import Array, Float, Int, UInt32

from fashion_its.runtime.rng import below, fold_in, permute

_ORDER, _SET, _SET_SIZE, _OWN, _POOL, _DROPOUT = range(6)


class Index(NamedTuple):
    """The training posts, owner by owner. Nothing outside it can be drawn."""

    rows: Int[Array, " posts"]  # in the store
    owners: Int[Array, " posts"]
    starts: Int[Array, " owners"]
    counts: Int[Array, " owners"]
    anchors: Int[Array, " anchors"]  # the owners with posts enough for a set and a positive


def build_index(trained: pl.DataFrame) -> tuple[Index, list[str]]:
    """The index of a timeline's posts, and the names of the owners that it numbers."""
    groups = trained["owner"].rle().struct.unnest()
    counts = groups["len"].to_numpy().astype(np.int64)
    arrays = (
        trained["at"].to_numpy(),
        np.repeat(np.arange(len(counts)), counts),
        np.cumsum(counts) - counts,
        counts,
        np.flatnonzero(counts >= 2),
    )
    return Index._make(array.astype(np.int32) for array in arrays), groups["value"].to_list()


class BatchIndices(NamedTuple):
    """One step's posts, as rows of the store. Padding is -1."""

    owners: Int[Array, " batch"]
    history: Int[Array, "batch set_size"]
    positives: Int[Array, "batch positives"]
    own_negatives: Int[Array, "batch own"]
    pool: Int[Array, " pool"]
    pool_owners: Int[Array, " pool"]
    rng: UInt32[Array, ""]

    @property
    def anchors(self) -> Int[Array, "batch slots"]:
        """The posts that belong to one row of the batch, as the pool's do not."""
        return jnp.concatenate([self.history, self.positives, self.own_negatives], axis=1)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws by owner, or by post when `set_size` is 0. An epoch visits each of them once."""

    batch_size: int
    set_size: int
    negatives: int
    source: str = "shared"
    positives: int = 1
    least_set_size: int = 0  # each set's size is drawn from here to `set_size`; 0 fixes it

    def pool_size(self, index: Index) -> int:
        return min(self.negatives, len(index.rows)) if self.source in ("shared", "mixed") else 0

    def epoch_size(self, index: Index) -> int:
        return len(index.anchors if self.set_size else index.rows)

    def posts_a_step(self, index: Index) -> int:
        own = min(self.negatives, len(index.rows)) if self.source == "per_owner" else 0
        return self.batch_size * (self.set_size + self.positives + own) + self.pool_size(index)

    def sample(self, index: Index, seed: UInt32[Array, ""], step: Int[Array, ""]) -> BatchIndices:
        size = self.epoch_size(index)
        turn = step.astype(jnp.uint32) * self.batch_size + jnp.arange(
            self.batch_size, dtype="uint32"
        )
        chosen = permute(turn % size, size, fold_in(seed, _ORDER, turn // size))
        keys = fold_in(seed, step, jnp.arange(self.batch_size))
        if self.set_size:
            owners = index.anchors[chosen]
            history, positives = self._sets(index, owners, keys)
        else:
            owners, positives = index.owners[chosen], index.rows[chosen][:, None]
            history = positives[:, :0]
            keys = fold_in(seed, chosen)  # A post keeps its negatives: a fixed list of triples.
        pool = permute(
            jnp.arange(self.pool_size(index)), len(index.rows), fold_in(seed, _POOL, step)
        )
        own = self._own_negatives(index, owners, keys)
        rng = fold_in(seed, _DROPOUT, step)
        return BatchIndices(
            owners, history, positives, own, index.rows[pool], index.owners[pool], rng
        )

    def _sets(
        self, index: Index, owners: Int[Array, " batch"], keys: UInt32[Array, " batch"]
    ) -> tuple[Int[Array, "batch set_size"], Int[Array, "batch positives"]]:
        """Deals each owner's shuffled posts to the positives first, then to the set."""
        count, keys = index.counts[owners][:, None], keys[:, None]
        least = min(self.least_set_size or self.set_size, self.set_size)
        size = least + below(fold_in(keys, _SET_SIZE), self.set_size - least + 1)
        positives = jnp.clip(count - size, 1, self.positives)
        first, rest = jnp.arange(self.positives), jnp.arange(self.set_size)
        places = jnp.concatenate(
            [jnp.broadcast_to(first, (len(owners), len(first))), positives + rest], 1
        )
        real = jnp.concatenate([first < positives, rest < size], axis=1) & (places < count)
        drawn = permute(jnp.where(real, places, 0), count, fold_in(keys, _SET))
        rows = jnp.where(real, index.rows[index.starts[owners][:, None] + drawn], -1)
        return rows[:, self.positives :], rows[:, : self.positives]

    def _own_negatives(
        self, index: Index, owners: Int[Array, " batch"], keys: UInt32[Array, " batch"]
    ) -> Int[Array, "batch own"]:
        """For each owner, distinct posts of the others."""
        if self.source != "per_owner":
            return jnp.zeros((len(owners), 0), jnp.int32)
        start, count = index.starts[owners][:, None], index.counts[owners][:, None]
        others = len(index.rows) - count
        places = jnp.arange(min(self.negatives, len(index.rows)))
        drawn = permute(jnp.where(places < others, places, 0), others, fold_in(keys[:, None], _OWN))
        return jnp.where(places < others, index.rows[drawn + count * (drawn >= start)], -1)

    def log_q(self, index: Index, owners: Int[Array, " posts"]) -> Float[Array, " posts"]:
        """logQ: how much likelier these owners' posts are as negatives than in a uniform draw."""
        if self.source not in ("in_batch", "mixed") or not self.set_size:
            return jnp.zeros(owners.shape)
        count = index.counts[owners]
        from_batch, from_pool = self.batch_size * self.positives, self.pool_size(index)
        as_positive = (count >= 2) * (len(index.rows) / len(index.anchors)) / count
        return jnp.log((from_pool + from_batch * as_positive) / (from_pool + from_batch) + 1e-30)
