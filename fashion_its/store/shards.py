"""Posts on the devices. Each holds a run of rows and gathers its batches from those alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int, Num, UInt16

from fashion_its.features.arrays import PostFeatures, Ragged, copied
from fashion_its.models.base import Batch, Words
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.precision import as_floats
from fashion_its.runtime.shapes import bucket, ceil_div, pad_rows
from fashion_its.storage.files import BFLOAT16

Stored = Num[Array, "*posts _"]  # see `as_stored`


class WordLists(NamedTuple):
    offsets: Int[Array, " posts_and_one"]
    ids: Int[Array, " tokens"]


class Store(NamedTuple):
    """Bfloat16 is kept as its bits: XLA's CPU backend would widen a whole table to index it."""

    dense: dict[str, Stored]
    words: dict[str, WordLists]
    word_table: UInt16[Array, "vocabulary width"] | None


STORE_SPECS = Store(meshes.SHARDED, meshes.SHARDED, meshes.REPLICATED)  # type: ignore[arg-type]


class WordCapacity(NamedTuple):
    """How many words of one text field a batch can hold or, as arrays, how many it needs."""

    tokens: Any
    distinct: Any


def as_stored(rows: Num[np.ndarray, "posts width"], keep_float32: bool) -> np.ndarray:
    """The bits of bfloat16, which halves the store, unless the features need their float32."""
    if rows.dtype == BFLOAT16:
        return rows.view(np.uint16)
    return rows if keep_float32 or rows.dtype == np.int8 else copied(rows, BFLOAT16).view(np.uint16)


def stored_types(features: PostFeatures, keep_float32: bool) -> dict[str, np.dtype]:
    return {name: as_stored(rows[:1], keep_float32).dtype for name, rows in features.dense.items()}


def build_store(
    features: PostFeatures, mesh: Mesh, with_dense: bool = True, keep_float32: bool = False
) -> Store:
    """Each host reads the rows of its own devices only."""
    size = ceil_div(len(features), mesh.size)
    edges = np.minimum(np.arange(mesh.size + 1) * size, len(features))

    def word_lists(lists: Ragged, start: int, stop: int) -> WordLists:
        offsets = lists.offsets[start : stop + 1]
        capacity = max(np.diff(lists.offsets[edges]).max(), 1)
        return WordLists(
            pad_rows((offsets - offsets[0]).astype(np.int32), size + 1, offsets[-1] - offsets[0]),
            pad_rows(lists.ids[offsets[0] : offsets[-1]], capacity),
        )

    def part(device: int) -> tuple[dict[str, np.ndarray], dict[str, WordLists]]:
        start, stop = edges[device : device + 2]
        dense = features.dense if with_dense else {}
        return (
            {
                name: pad_rows(as_stored(rows[start:stop], keep_float32), size)
                for name, rows in dense.items()
            },
            {
                field: word_lists(lists, int(start), int(stop))
                for field, lists in features.words.items()
            },
        )

    table = features.word_table
    bits = table.view(np.uint16) if features.words and table is not None else None
    dense, words = meshes.shard(mesh, part)
    return Store(dense, words, meshes.replicate(mesh, bits))


def select(chosen: Bool[Array, " items"], capacity: int) -> Int[Array, " capacity"]:
    """The places of the first `capacity` chosen items, and then len(chosen)."""
    slots = jnp.where(chosen, jnp.cumsum(chosen) - 1, capacity)
    return jnp.full(capacity, len(chosen)).at[slots].set(jnp.arange(len(chosen)), mode="drop")


def gather(
    store: Store,
    rows: Int[Array, " posts"],
    capacities: tuple[WordCapacity, ...],
    fetched: dict[str, Stored],
) -> tuple[Batch, tuple[WordCapacity, ...]]:
    """A batch of this device's rows (-1 for padding), and the capacity that each field needed.

    `fetched` holds the dense rows when those stay on the host.
    """
    real, rows = rows >= 0, jnp.maximum(rows, 0)
    dense = fetched or {name: _take(bits, rows) for name, bits in store.dense.items()}
    words, needed = {}, {}
    for (field, lists), capacity in zip(sorted(store.words.items()), capacities, strict=True):
        words[field], needed[field] = _pack_words(store.word_table, lists, rows, real, capacity)
    dense = {name: x if x.dtype == jnp.int8 else as_floats(x) for name, x in dense.items()}
    return Batch(real, dense, words), tuple(needed.values())


def _pack_words(
    table: Any,
    lists: WordLists,
    rows: Int[Array, " posts"],
    real: Bool[Array, " posts"],
    capacity: WordCapacity,
) -> tuple[Words, WordCapacity]:
    """Words lie end to end, so a long caption costs its own length and no one else's."""
    lengths = jnp.where(real, lists.offsets[rows + 1] - lists.offsets[rows], 0)
    ends = jnp.cumsum(lengths)
    place = jnp.arange(capacity.tokens)
    post = jnp.cumsum(jnp.zeros_like(place).at[ends].add(1, mode="drop"))
    ids = _take(lists.ids, place + _take(lists.offsets[rows] - (ends - lengths), post))
    # Distinct words without a sort: each word keeps the place of its first use.
    first_use = jnp.full(len(table), len(place)).at[ids].min(place)[ids]
    is_first = (place < ends[-1]) & (first_use == place)
    distinct = _take(ids, select(is_first, capacity.distinct))
    word = jnp.clip((jnp.cumsum(is_first) - 1)[first_use], 0, capacity.distinct - 1)
    post = jax.lax.optimization_barrier(post)  # Else a GPU sums it again for each column.
    words = Words(as_floats(_take(table, distinct)), word, post, distinct)
    return words, WordCapacity(ends[-1], is_first.sum())


def host_batch(
    features: PostFeatures,
    start: int,
    posts: int,
    tokens: dict[str, int],
    any_vocabulary: bool = False,
) -> Batch:
    """Consecutive posts as a batch on the host, padded to `posts` and each field's `tokens`."""
    start, stop = min(start, len(features)), min(start + posts, len(features))
    words = {}
    for field, lists in features.words.items():
        assert features.word_table is not None
        offsets, capacity = lists.offsets[start : stop + 1], tokens[field]
        distinct, word = np.unique(lists.ids[offsets[0] : offsets[-1]], return_inverse=True)
        post = np.repeat(np.arange(stop - start), np.diff(offsets))
        most = capacity if any_vocabulary else min(capacity, bucket(len(features.word_table), 256))
        words[field] = Words(
            pad_rows(features.word_table[distinct], most),
            pad_rows(word.astype(np.int32), capacity),
            pad_rows(post.astype(np.int32), capacity, posts),
            pad_rows(distinct.astype(np.int32), most),
        )
    dense = {name: pad_rows(rows[start:stop], posts) for name, rows in features.dense.items()}
    return Batch(pad_rows(np.ones(stop - start, bool), posts), dense, words)


def _take(array: Array, rows: Array) -> Array:
    return jnp.take(array, rows, axis=0, mode="clip")
