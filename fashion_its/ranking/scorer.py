"""The one tiled scorer. Candidates are split over the devices, and owners go through in batches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, Num
from tqdm import tqdm

from fashion_its.errors import DivergedError
from fashion_its.features.arrays import PostFeatures, Ragged, Rows, scratch
from fashion_its.models.base import Batch, History, Profile
from fashion_its.models.method import Method, Variables, of_metric
from fashion_its.runtime import hosts, tables
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED
from fashion_its.runtime.platforms import on_cpu
from fashion_its.runtime.precision import as_floats, quantised
from fashion_its.runtime.shapes import bucket, ceil_div, pad_rows, round_up
from fashion_its.storage.files import RemoteRows
from fashion_its.store.shards import Stored, as_stored, host_batch

Encoded = Num[np.ndarray, "posts width"] | RemoteRows  # int8 if the encoder is `quantised`
_BLOCK_POSTS = 1 << 17  # that all devices together encode at once, and that a host then holds


class Tiling(NamedTuple):
    encoded: int  # posts that a device encodes at once
    history: int  # history posts, over all owners of a batch
    queries: int  # candidates that they meet at once

    def owners(self, set_size: int) -> int:
        return max(self.history // max(set_size, 4), 1)


def default_tiling() -> Tiling:
    """A CPU wants a tile's scores to stay in cache; an accelerator wants large products."""
    return Tiling(1024, 1280, 1024) if on_cpu() else Tiling(8192, 10_240, 65_536)


class Sets(NamedTuple):
    """Owners to rank for."""

    posts: Encoded
    members: Ragged  # each set's rows of `posts`
    owners: Int[np.ndarray, " sets"]  # numbers among the training owners
    ages: Float[np.ndarray, "members 2"] | None = None  # as `History` has them


class Candidates(NamedTuple):
    """Encoded posts, on the host and split over the devices."""

    posts: Encoded
    shards: Stored
    eligible: Bool[Array, " padded"]  # False for padding, and for posts that no one may be given


@dataclasses.dataclass
class Scorer:
    method: Method
    variables: Variables
    mesh: Mesh
    tiling: Tiling = dataclasses.field(default_factory=default_tiling)
    tables: str = "auto"  # as in `train.tables`
    may_fuse: bool = True

    def __post_init__(self) -> None:
        self._sharded = tables.should_shard(self.variables, self.tables, self.mesh.size)
        self._all = tables.place(self.mesh, self.variables, self._sharded)
        self.variables = of_metric(self._all)

    def encode_blocks(self, features: PostFeatures) -> Iterator[Num[np.ndarray, "_ _"]]:
        """Encodes posts in order, in one compiled shape. `features` are the encoder's inputs."""
        most = min(self.tiling.encoded, max(_BLOCK_POSTS // self.mesh.size, 16))
        size = min(bucket(ceil_div(len(features), self.mesh.size), 16), most)
        edges = np.minimum(np.arange(0, len(features) + size, size), len(features))
        tokens = {
            field: bucket(np.diff(lists.offsets[edges]).max(initial=0), 256)
            for field, lists in features.words.items()
        }

        def start_block(first: int) -> Array:
            batch = meshes.shard(
                self.mesh, lambda device: host_batch(features, first + device * size, size, tokens)
            )
            return _encode(self.method, self.mesh, self._sharded, self._all, batch)

        starts = range(0, len(features), size * self.mesh.size)
        running = start_block(0)
        for first in tqdm(starts, "Encoding", leave=False, delay=2, disable=not hosts.is_first()):
            done, following = running, first + starts.step
            if following < len(features):  # The host prepares a block while the last one runs.
                running = start_block(following)
            yield tables.to_host(done, done)[: len(features) - first]

    def encode(self, features: PostFeatures) -> Num[np.ndarray, "posts width"]:
        encoded, done = np.zeros((0, 1), np.float32), 0
        for block in self.encode_blocks(features):
            if not done:
                encoded = scratch(len(features), block.shape[1], block.dtype)
            encoded[done : done + len(block)] = block
            done += len(block)
        return encoded

    def place(
        self, posts: Encoded, eligible: Bool[np.ndarray, " posts"] | None = None
    ) -> Candidates:
        size = ceil_div(len(posts), self.mesh.size)
        if size < self.tiling.queries:  # Small catalogues share a few compiled shapes.
            size = min(bucket(size, 64), self.tiling.queries)

        mask = np.ones(len(posts), bool) if eligible is None else eligible

        def part(device: int) -> tuple[np.ndarray, np.ndarray]:
            rows = slice(device * size, (device + 1) * size)
            stored = as_stored(pad_rows(posts[rows], size), keep_float32=True)
            return stored, pad_rows(mask[rows], size)

        return Candidates(posts, *meshes.shard(self.mesh, part))

    def profiles(self, sets: Sets) -> Iterator[tuple[Rows, Profile]]:
        """Batches of sets of similar size, with their profiles; a short batch repeats its last."""
        sizes = np.diff(sets.members.offsets)
        classes = np.ceil(np.log2(np.maximum(sizes, 16)))
        for size_class in np.unique(classes):
            chosen = np.flatnonzero(classes == size_class)
            largest = max(int(sizes[chosen].max()), 1)
            size = round_up(largest, max(bucket(largest) // 8, 1))
            batch = min(bucket(len(chosen)), self.tiling.owners(size))
            for start in range(0, len(chosen), batch):
                which = chosen[start : start + batch]
                padded = pad_rows(which, batch, int(which[-1]))
                histories = meshes.replicate(self.mesh, _histories(sets, padded, size))
                yield which, call(self.method, "profile", self.variables, histories)

    def scores(
        self, sets: Sets, pool: Encoded
    ) -> Iterator[tuple[Rows, Float[np.ndarray, "sets pool"]]]:
        """Every set's score for every post of the pool, a batch of sets at a time."""
        shards = self.place(pool).shards
        for which, profiles in self.profiles(sets):
            block = _all_scores(
                self.method, self.mesh, self.tiling.queries, self.variables, profiles, shards
            )
            yield which, np.asarray(block)[: len(which), : len(pool)]


def _histories(sets: Sets, which: Rows, size: int) -> History:
    offsets, ids = sets.members
    places = offsets[which, None] + np.arange(size)
    mask = places < offsets[which + 1, None]
    places = np.where(mask, places, offsets[which, None])
    rows = ids[places] if len(ids) else places * 0
    ages: Any = np.unstack(sets.ages[places], axis=2) if sets.ages is not None and len(ids) else ()
    posts: Any = sets.posts[rows] if len(sets.posts) else np.zeros((*rows.shape, 1), np.float32)
    return History(posts, mask, sets.owners[which].astype(np.int32), None, *ages)


def require_finite(scores: np.ndarray) -> None:
    if not np.isfinite(scores).all():
        raise DivergedError(
            "The model gives NaN or infinite scores, which cannot be ranked. "
            "Check the metric with `fashion-its check`, or train with a lower learning rate."
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def call(method: Method, name: str, variables: Variables, *arguments: Any) -> Any:
    """One of the metric's functions for a batch of owners."""
    return method.each(name, variables, *jax.tree.map(as_floats, arguments))


class Tile(NamedTuple):
    """Some consecutive rows of one device's candidates. Reading them late spares a copy."""

    shard: Stored
    start: Int[Array, ""]
    size: int
    fresh: Int[Array, ""]  # The last tile is moved back to fit; its rows are new from here on.

    @property
    def rows(self) -> Int[Array, " size"]:
        """Their numbers in the whole catalogue."""
        return jax.lax.axis_index(AXIS) * len(self.shard) + self.start + jnp.arange(self.size)

    def read(self, count: int | None = None) -> Float[Array, "count width"]:
        return as_floats(jax.lax.dynamic_slice_in_dim(self.shard, self.start, count or self.size))

    def pick(self, places: Int[Array, "*places"]) -> Float[Array, "*places width"]:
        return as_floats(self.shard[self.start + places])


def fold_tiles(fold: Callable[[Any, Tile], Any], state: Any, shard: Stored, size: int) -> Any:
    size = min(size, len(shard))

    def body(number: Array, state: Any) -> Any:
        start = jnp.minimum(number * size, len(shard) - size)
        return fold(state, Tile(shard, start, size, number * size))

    return jax.lax.fori_loop(0, ceil_div(len(shard), size), body, state)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _encode(method: Method, mesh: Mesh, sharded: bool, variables: Variables, batch: Batch) -> Array:
    def on_device(variables: Variables, batch: Batch) -> Array:
        posts = method.encode(variables, batch)
        return quantised(posts) if method.encoder.quantised else posts

    specs = (tables.specs(variables, sharded), SHARDED)
    return meshes.shard_map(on_device, mesh, specs, SHARDED)(variables, batch)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _all_scores(
    method: Method, mesh: Mesh, size: int, variables: Variables, profiles: Profile, shards: Array
) -> Float[Array, "owners padded"]:
    def on_device(variables: Variables, profiles: Profile, shard: Array) -> Array:
        def keep(table: Array, tile: Tile) -> Array:
            scores = method.scores(variables, profiles, tile.read())
            return jax.lax.dynamic_update_slice_in_dim(table, scores, tile.start, axis=1)

        table = jnp.zeros((len(jax.tree.leaves(profiles)[0]), len(shard)))
        table = fold_tiles(keep, table, shard, size)
        return jax.lax.all_gather(table, AXIS, axis=1, tiled=True)

    return meshes.shard_map(on_device, mesh, (REPLICATED, REPLICATED, SHARDED), REPLICATED)(
        variables, profiles, shards
    )
