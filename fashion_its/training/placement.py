"""Which device encodes which post of a batch: the one that holds it, so features never travel."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fashion_its.features.arrays import PostFeatures, Ragged, Rows
from fashion_its.runtime.shapes import ceil_div, round_up
from fashion_its.store.index import Index
from fashion_its.store.sampler import BatchIndices, Sampler
from fashion_its.store.shards import WordCapacity, select

_TRIAL_STEPS, _TRIAL_DEVICES, _DEVIATIONS = 24, 4, 5
_SPARE_DRAWN, _ALIGNED, _SCANNED_TILES = 1.25, 128, 4


class Capacity(NamedTuple):
    """How much one device can hold in a step or, as arrays, how much it needs."""

    anchors: Any
    pool: Any
    words: tuple[WordCapacity, ...]  # for each text field, of the posts that are encoded at once
    tile_words: tuple[WordCapacity, ...]  # and of a tile, if the pool is streamed
    drawn_words: tuple[WordCapacity, ...] = ()  # and of the negatives that a gradient is drawn from
    owned: tuple[Any, ...] = ()  # items of the batch's owners, where owners share them


class LocalIndices(NamedTuple):
    """Those of some posts that one device holds. Padding has the row -1."""

    places: Int[Array, " capacity"]  # among all those posts
    rows: Int[Array, " capacity"]  # of the device's shard
    needed: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Placement:
    """The static sizes of a step.

    How many posts and words land on a device varies from step to step, so each has a capacity
    that nearly always suffices. A step that needs more is not applied: the loop grows the capacity
    and repeats it, and nothing is ever cut off.
    """

    devices: int
    rows_per_device: int
    tile: int
    capacity: Capacity
    drawn: int = 0  # negatives that a scan picks for a step's gradient; 0 if all have one
    accelerated: bool = False  # on GPUs or TPUs
    shards_tables: bool = False

    @property
    def tiles(self) -> int:
        """How many tiles the pool is streamed in; 0 if it is encoded along with the anchors."""
        pool = self.capacity.pool
        return ceil_div(pool, self.tile) if pool > max(self.tile, self.drawn) else 0

    @property
    def sizes(self) -> list[int]:
        return [self.devices, self.tile, *jax.tree.leaves(self.capacity)]

    def resumed(self, sizes: list[int]) -> "Placement":
        """With a stored run's capacity if that is for these devices, as sums round by padding."""
        if sizes[:2] != self.sizes[:2] or len(sizes) != len(self.sizes):
            return self
        return self.with_capacity(jax.tree.unflatten(jax.tree.structure(self.capacity), sizes[2:]))

    def local(self, batch: BatchIndices, device: Int[Array, ""]) -> tuple[LocalIndices, ...]:
        """The anchors and the pool that `device` holds."""

        def held(rows: Array, capacity: int) -> LocalIndices:
            if self.devices == 1 and capacity >= len(rows):
                padded = jnp.pad(rows, (0, capacity - len(rows)), constant_values=-1)
                return LocalIndices(jnp.arange(capacity), padded, jnp.zeros((), jnp.int32))
            mine = (rows >= 0) & (rows // self.rows_per_device == device)
            places, local = select(mine, capacity), rows - device * self.rows_per_device
            return LocalIndices(
                places, local.at[places].get(mode="fill", fill_value=-1), mine.sum()
            )

        anchors, pool = batch.anchors.ravel(), batch.pool
        return held(anchors, self.capacity.anchors), held(pool, self.capacity.pool)

    def fits(self, needed: Capacity) -> Any:
        """For arrays of JAX or of NumPy."""
        return jax.tree.reduce(operator.and_, jax.tree.map(operator.le, needed, self.capacity))

    def grown(self, needed: Capacity) -> "Placement":
        def grow(now: int, need: Any) -> int:
            return round_up(int(need * 1.2), 8) if need > now else now

        capacity = jax.tree.map(grow, self.capacity, needed)
        if self.with_capacity(capacity).tiles and not self.tiles:  # It has just outgrown one tile.
            drawn_words = capacity.words if self.drawn else ()
            capacity = capacity._replace(tile_words=capacity.words, drawn_words=drawn_words)
        return self.with_capacity(capacity)

    def with_capacity(self, capacity: Capacity) -> "Placement":
        if self.accelerated:  # Its compiler would pad each product's operands itself.
            words = jax.tree.map(lambda size: round_up(size, _ALIGNED), capacity.words)
            spare = (
                -(capacity.anchors + capacity.pool)
                % _ALIGNED
                * (0 < capacity.pool <= self.tile - _ALIGNED)
            )
            capacity = capacity._replace(words=words, pool=capacity.pool + spare)
        equal_tiles = round_up(capacity.pool, max(ceil_div(capacity.pool, self.tile), 1))
        return dataclasses.replace(self, capacity=capacity._replace(pool=equal_tiles))


def fit_placement(
    features: PostFeatures,
    sampler: Sampler,
    index: Index,
    devices: int,
    tile: int,
    draws: int,
    accelerated: bool,
) -> Placement:
    """Sizes each capacity from trial batches, five standard deviations above the mean need."""
    size = ceil_div(len(features), devices)
    trials = jax.device_get(_trial_batches(sampler, index))
    all_anchors = np.concatenate([trials.history, trials.positives, trials.own_negatives], axis=2)

    def held(steps: np.ndarray) -> list[Rows]:
        tried = range(min(devices, _TRIAL_DEVICES))
        return [rows[(rows >= 0) & (rows // size == device)] for rows in steps for device in tried]

    def words(batches: list[Rows]) -> tuple[WordCapacity, ...]:
        fields, table = sorted(features.words), features.word_table
        return tuple(_words(features.words[f], batches, len(table)) for f in fields)  # type: ignore[arg-type]

    anchors, pools = held(all_anchors.reshape(_TRIAL_STEPS, -1)), held(trials.pool)
    capacity = Capacity(
        anchors=min(_enough([len(rows) for rows in anchors]), all_anchors[0].size),
        pool=min(_enough([len(rows) for rows in pools]), trials.pool.shape[1]),
        words=words([np.concatenate(both) for both in zip(anchors, pools, strict=True)]),
        tile_words=(WordCapacity(0, 0),) * len(features.words),
        drawn_words=(WordCapacity(0, 0),) * len(features.words) * bool(draws),
    )
    if index.items is not None and sampler.source != "per_owner":
        owners = np.pad(trials.owners, ((0, 0), (0, -sampler.batch_size % devices)), "edge")
        capacity = capacity._replace(owned=(_enough(index.counts[owners].sum(axis=1).tolist()),))
    if draws and accelerated:  # Sets are laid out anew for each tile, and a scan keeps nothing.
        tile *= _SCANNED_TILES
    placement = Placement(devices, size, tile, capacity, draws * sampler.batch_size, accelerated)
    if placement.tiles:
        first_tiles = [rows[: ceil_div(capacity.pool, placement.tiles)] for rows in pools]
        capacity = capacity._replace(words=words(anchors), tile_words=words(first_tiles))
        if draws:  # A model comes to draw posts of some kinds, which may be longer than others.
            share = int(_SPARE_DRAWN * placement.drawn / devices) + 8
            capacity = capacity._replace(drawn_words=words([np.resize(x, share) for x in pools]))
    return placement.with_capacity(capacity)


@functools.partial(jax.jit, static_argnums=0)
def _trial_batches(sampler: Sampler, index: Index) -> BatchIndices:
    def batch(step: Array) -> BatchIndices:
        return sampler.sample(index, jnp.uint32(0), step)._replace(pool_rates=None)

    return jax.lax.map(batch, jnp.arange(_TRIAL_STEPS))


def _words(lists: Ragged, batches: list[Rows], vocabulary: int) -> WordCapacity:
    ids = [lists.take(rows).ids for rows in batches]
    distinct = _enough([len(np.unique(some)) for some in ids])
    return WordCapacity(_enough([len(some) for some in ids]), min(distinct, vocabulary))


def _enough(needs: list[int]) -> int:
    return round_up(int(max(np.mean(needs) + _DEVIATIONS * np.std(needs), *needs, 1)), 8)
