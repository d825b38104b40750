"""Posts on the devices. Each holds a run of rows and gathers its batches from those alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, UInt16

from fashion_its.features.arrays import PostFeatures, Ragged, copied
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.shapes import bucket, ceil_div, pad_rows
from fashion_its.storage.files import BFLOAT16

Counts = dict[str, Int[Array, ""]]
Stored = UInt16[Array, "posts width"] | Float[Array, "posts width"]  # see `as_stored`


class WordLists(NamedTuple):
    offsets: Int[Array, " posts_and_one"]
    ids: Int[Array, " tokens"]


class Store(NamedTuple):
    """Bfloat16 is kept as its bits: XLA's CPU backend would widen a whole table to index it."""

    dense: dict[str, Stored]
    words: dict[str, WordLists]
    word_table: UInt16[Array, "vocabulary width"] | None


STORE_LAYOUT = Store(meshes.SPLIT, meshes.SPLIT, meshes.WHOLE)  # type: ignore[arg-type]


class Words(NamedTuple):
    """One text field of a batch: its distinct words, and where each is used."""

    vectors: Float[Array, "distinct width"]
    word: Int[Array, " tokens"]  # a row of `vectors`
    post: Int[Array, " tokens"]  # ascending; past the last post for padding


class Batch(NamedTuple):
    """What an encoder sees. A missing photo is a row of zeros."""

    real: Bool[Array, " posts"]
    dense: dict[str, Float[Array, "posts width"]]
    words: dict[str, Words]


def rows_per_device(posts: int, devices: int) -> int:
    return ceil_div(posts, devices)


def as_stored(rows: Float[np.ndarray, "posts width"], keep_float32: bool) -> np.ndarray:
    """The bits of bfloat16, which halves the store, unless the features need their float32."""
    if rows.dtype == BFLOAT16:
        return rows.view(np.uint16)
    return rows if keep_float32 else copied(rows, BFLOAT16).view(np.uint16)


def build_store(
    features: PostFeatures, mesh: Mesh, with_dense: bool = True, keep_float32: bool = False
) -> Store:
    """Each host reads the rows of its own devices only."""
    size = rows_per_device(len(features), mesh.size)
    edges = np.minimum(np.arange(mesh.size + 1) * size, len(features))

    def word_lists(lists: Ragged, start: int, stop: int) -> WordLists:
        offsets = lists.offsets[start : stop + 1]
        room = max(np.diff(lists.offsets[edges]).max(), 1)
        return WordLists(
            pad_rows((offsets - offsets[0]).astype(np.int32), size + 1, offsets[-1] - offsets[0]),
            pad_rows(lists.ids[offsets[0] : offsets[-1]], room),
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
    dense, words = meshes.split(mesh, part)
    return Store(dense, words, meshes.replicate(mesh, bits))


def select(chosen: Bool[Array, " items"], room: int) -> Int[Array, " room"]:
    """The places of the first `room` chosen items, and then len(chosen)."""
    slots = jnp.where(chosen, jnp.cumsum(chosen) - 1, room)
    return jnp.full(room, len(chosen)).at[slots].set(jnp.arange(len(chosen)), mode="drop")


def gather(
    store: Store,
    rows: Int[Array, " posts"],
    room: dict[str, int],
    fetched: dict[str, Stored] | None = None,
) -> tuple[Batch, Counts]:
    """A batch of this device's rows (-1 for padding), and the room that its words needed.

    Words are packed end to end, so a long caption costs its own length and no one else's.
    `fetched` holds the dense rows when those stay on the host.
    """
    real, rows = rows >= 0, jnp.maximum(rows, 0)
    dense = fetched or {name: _take(bits, rows) for name, bits in store.dense.items()}
    words: dict[str, Words] = {}
    needed: Counts = {}
    for field, lists in store.words.items():
        assert store.word_table is not None
        tokens, distinct = f"{field}/tokens", f"{field}/distinct"
        lengths = jnp.where(real, lists.offsets[rows + 1] - lists.offsets[rows], 0)
        ends = jnp.cumsum(lengths)
        place = jnp.arange(room[tokens])
        post = jnp.cumsum(jnp.zeros_like(place).at[ends].add(1, mode="drop"))
        used = place < ends[-1]
        ids = _take(lists.ids, place + _take(lists.offsets[rows] - (ends - lengths), post))
        # Distinct words without a sort: each word keeps the place of its first use.
        first_use = jnp.full(len(store.word_table), len(place)).at[ids].min(place)[ids]
        is_first = used & (first_use == place)
        vectors = _take(store.word_table, _take(ids, select(is_first, room[distinct])))
        word = jnp.clip((jnp.cumsum(is_first) - 1)[first_use], 0, room[distinct] - 1)
        words[field] = Words(as_floats(vectors), word, post)
        needed |= {tokens: ends[-1], distinct: is_first.sum()}
    return Batch(real, {name: as_floats(bits) for name, bits in dense.items()}, words), needed


def host_batch(features: PostFeatures, start: int, posts: int, tokens: dict[str, int]) -> Batch:
    """Consecutive posts as a batch on the host, padded to `posts` and each field's `tokens`."""
    start, stop = min(start, len(features)), min(start + posts, len(features))
    words = {}
    for field, lists in features.words.items():
        assert features.word_table is not None
        offsets, room = lists.offsets[start : stop + 1], tokens[field]
        distinct, word = np.unique(lists.ids[offsets[0] : offsets[-1]], return_inverse=True)
        post = np.repeat(np.arange(stop - start), np.diff(offsets))
        words[field] = Words(
            pad_rows(
                features.word_table[distinct], min(room, bucket(len(features.word_table), 256))
            ),
            pad_rows(word.astype(np.int32), room),
            pad_rows(post.astype(np.int32), room, posts),
        )
    dense = {name: pad_rows(rows[start:stop], posts) for name, rows in features.dense.items()}
    return Batch(pad_rows(np.ones(stop - start, bool), posts), dense, words)


def _take(array: Array, rows: Array) -> Array:
    return jnp.take(array, rows, axis=0, mode="clip")


def as_floats(rows: Stored) -> Float[Array, "posts width"]:
    return jax.lax.bitcast_convert_type(rows, jnp.bfloat16) if rows.dtype == jnp.uint16 else rows
