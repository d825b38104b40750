"""The one tiled scorer. Candidates are split over the devices, and owners go through in batches."""

import contextlib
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
from fashion_its.models.base import Batch, History, Profile, declares
from fashion_its.models.method import Method, Variables, of_metric
from fashion_its.runtime import hosts, tables
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED
from fashion_its.runtime.platforms import on_cpu, one_blas_thread
from fashion_its.runtime.precision import as_floats, quantised
from fashion_its.runtime.shapes import bucket, ceil_div, pad_rows, round_up
from fashion_its.storage.files import RemoteRows
from fashion_its.store.shards import Stored, as_stored, host_batch

Encoded = Num[np.ndarray, "posts width"] | RemoteRows  # int8 if the encoder is `quantised`
_BLOCK_POSTS = 1 << 17  # that all devices together encode at once, and that a host then holds
# A request runs in these few shapes, so that all of them can be compiled beforehand.
REQUEST_SETS, REQUEST_SET_SIZES = 8, (10, 32, 100)
_REQUEST_POSTS, _REQUEST_BLOCK, _REQUEST_TOKENS = 128, 16, (512, 4096, 32_768)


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
    eligible: Bool[np.ndarray, " posts"]  # False for those that no one may be given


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

    def encode_blocks(
        self, features: PostFeatures, least_tokens: int = 0
    ) -> Iterator[Num[np.ndarray, "_ _"]]:
        """Encodes posts in order, in one compiled shape. `features` are the encoder's inputs."""
        is_request = len(features) <= _REQUEST_POSTS
        most = min(self.tiling.encoded, max(_BLOCK_POSTS // self.mesh.size, 16))
        size = min(bucket(ceil_div(len(features), self.mesh.size), 16), most)
        size = _REQUEST_BLOCK if is_request else size
        edges = np.minimum(np.arange(0, len(features) + size, size), len(features))
        tokens = {
            field: bucket(np.diff(lists.offsets[edges]).max(initial=0), 256)
            for field, lists in features.words.items()
        }
        if is_request:
            tokens = dict.fromkeys(
                tokens, _first_that_holds(_REQUEST_TOKENS, max([least_tokens, *tokens.values()]))
            )

        def start_block(first: int) -> Array:
            def part(device: int) -> Batch:
                return host_batch(features, first + device * size, size, tokens, is_request)

            with one_blas_thread() if is_request else contextlib.nullcontext():
                batch = meshes.shard(self.mesh, part)
            return _encode(self.method, self.mesh, self._sharded, self._all, batch)

        starts = range(0, len(features), size * self.mesh.size)
        running = start_block(0)
        for first in tqdm(starts, "Encoding", leave=False, delay=2, disable=not hosts.is_first()):
            done, following = running, first + starts.step
            if following < len(features):  # The host prepares a block while the last one runs.
                running = start_block(following)
            yield tables.to_host(done, done)[: len(features) - first]

    def warm_up_encoder(self, post: PostFeatures) -> None:
        for tokens in _REQUEST_TOKENS:
            next(self.encode_blocks(post, tokens))

    def encoded_like(self, features: PostFeatures) -> tuple[int, np.dtype]:
        """The width and type of these posts' encodings."""
        batch = host_batch(
            features,
            len(features),
            self.mesh.size,
            dict.fromkeys(features.words, self.mesh.size),
            True,
        )
        shape = _encode.eval_shape(self.method, self.mesh, self._sharded, self._all, batch)
        return shape.shape[1], shape.dtype

    def encode(self, features: PostFeatures) -> Num[np.ndarray, "posts width"]:
        encoded, done = np.zeros((0, 1), np.float32), 0
        for block in self.encode_blocks(features):
            if not done:
                encoded = scratch(len(features), block.shape[1], block.dtype)
            encoded[done : done + len(block)] = block
            done += len(block)
        return encoded

    def place(
        self, posts: Encoded, eligible: Bool[np.ndarray, " posts"] | None = None, room: int = 0
    ) -> Candidates:
        """Catalogues of about one size share their compiled shapes. It has `room` rows or more."""
        size = ceil_div(max(len(posts), room), self.mesh.size)
        if size < self.tiling.queries:
            size = min(bucket(size, 64), self.tiling.queries)
        size = round_up(size, max(bucket(size) // 64, 1))

        def part(device: int) -> np.ndarray:
            return as_stored(
                pad_rows(posts[device * size : (device + 1) * size], size), keep_float32=True
            )

        mask = np.ones(len(posts), bool) if eligible is None else eligible
        return Candidates(posts, meshes.shard(self.mesh, part), mask)

    def profiles(self, sets: Sets, singly: bool = False) -> Iterator[tuple[Rows, Profile]]:
        for which, padded, size in self._singles(sets) if singly else self._batches(sets):
            histories = meshes.replicate(self.mesh, _histories(sets, padded, size))
            yield which, call(self.method, "profile", self.variables, histories)

    def _singles(self, sets: Sets) -> Iterator[tuple[Rows, Rows, int]]:
        for number, size in enumerate(np.diff(sets.members.offsets)):
            which = np.array([number])
            yield which, which, _first_that_holds(REQUEST_SET_SIZES, int(size))

    def _batches(self, sets: Sets) -> Iterator[tuple[Rows, Rows, int]]:
        """Sets of similar size, the same with the last repeated to fill a batch, and their size."""
        sizes = np.diff(sets.members.offsets)
        classes = np.ceil(np.log2(np.maximum(sizes, 16)))
        for size_class in np.unique(classes):
            chosen = np.flatnonzero(classes == size_class)
            size = _rounded(sizes[chosen].max())
            batch = min(bucket(len(chosen)), self.tiling.owners(size))
            for start in range(0, len(chosen), batch):
                which = chosen[start : start + batch]
                yield which, pad_rows(which, batch, int(which[-1])), size

    def scores(
        self, sets: Sets, pool: Encoded
    ) -> Iterator[tuple[Rows, Float[np.ndarray, "sets pool"]]]:
        """Every set's score for every post of the pool, a batch of sets at a time."""
        shards = self.place(pool).shards
        for which, profiles in self.profiles(sets):
            block = all_scores(
                self.method, self.mesh, self.tiling.queries, self.variables, profiles, shards
            )
            yield which, np.asarray(block)[: len(which), : len(pool)]


def _rounded(size: int | np.integer) -> int:
    return round_up(max(int(size), 1), max(bucket(size) // 8, 1))


def _first_that_holds(sizes: tuple[int, ...], size: int) -> int:
    return next((each for each in sizes if each >= size), _rounded(size))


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

    def stored(self, count: int | None = None) -> Stored:
        return jax.lax.dynamic_slice_in_dim(self.shard, self.start, count or self.size)

    def read(self, count: int | None = None) -> Float[Array, "count width"]:
        return as_floats(self.stored(count))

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


@functools.partial(jax.jit, static_argnums=(0, 1, 2), static_argnames="rough")
def all_scores(
    method: Method,
    mesh: Mesh,
    size: int,
    variables: Variables,
    profiles: Profile,
    shards: Array,
    rough: bool = False,
) -> Float[Array, "owners padded"]:
    """`rough` scores are only for a shortlist."""
    are_bytes = shards.dtype == jnp.int8 and declares(method.metric, "reads_bytes")
    as_bytes = rough and on_cpu() and are_bytes

    def on_device(variables: Variables, profiles: Profile, shard: Array) -> Array:
        def keep(table: Array, tile: Tile) -> Array:
            scores = method.scores(variables, profiles, tile.stored() if as_bytes else tile.read())
            return jax.lax.dynamic_update_slice_in_dim(table, scores, tile.start, axis=1)

        table = jnp.zeros((len(jax.tree.leaves(profiles)[0]), len(shard)))
        table = fold_tiles(keep, table, shard, size)
        return jax.lax.all_gather(table, AXIS, axis=1, tiled=True)

    return meshes.shard_map(on_device, mesh, (REPLICATED, REPLICATED, SHARDED), REPLICATED)(
        variables, profiles, shards
    )
