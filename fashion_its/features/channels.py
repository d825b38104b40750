"""Several narrow views of a post, fitted in closed form, side by side.

Dense views keep the directions that tell owners apart. Words and tags are weighted by their
rarity and hashed. Nothing here is trained by gradients, so rare words are not blurred away.
"""

from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import caption_ngrams, ngrams
from fashion_its.features.arrays import Fitted, PostFeatures, Rows, caption
from fashion_its.features.whitening import (
    Vectors,
    fit_discriminant,
    l2_normalize,
    whitened,
    whole_owners,
)
from fashion_its.runtime.shapes import bucket

WIDTH = 2280  # With 2 x 128 values of taste and the traits, a post is within 2,560 bytes.
# Each channel's share of the width, in their stored order. The first says most plainly what a post
# is, which the metric relies on.
_SHARES = {"words": 12, "image": 16, "tags": 6, "sentence": 8, "word_vectors": 6}
_SHARES |= {"spelling": 16, "marks": 8, "shape": 8}
_SKETCHED = {"shape": 1024, "spelling": 2048, "marks": 1024}  # widths before the projection
_WEIGHTED = ("words", "tags")
_MOST_FITTED_POSTS, _LEAST_SKETCH = 20_000, 256
_PLACES = 4  # of a weighted n-gram. With one, a short caption may equal an unrelated one.


def fit(
    features: PostFeatures, rows: Rows, like: Fitted | None = None, room: int = WIDTH
) -> Fitted:
    """They share `room` values. `like` is an earlier fit, whose widths this one then has."""
    sample = features.take(whole_owners(features.table["owner"][rows], rows, _MOST_FITTED_POSTS))
    owners = sample.table["owner"].rle_id().to_numpy().astype(np.int64)
    dense, fitted = pretrained(sample), {}
    most = bucket(len(sample), _LEAST_SKETCH)  # A few posts span no more, and are fitted quickly.
    sketches = {name: min(size, most) for name, size in _SKETCHED.items()}
    wanted = _allot(sample.table, dense, sketches, room)
    if like:
        wanted = {name: width(like[name]) for name in like}
        sketches = {name: len(like[name]["mean"]) for name in sketches if name in like}
    for name, size in wanted.items():
        if name in _WEIGHTED:
            fitted[name] = _fit_weights(sample.table, name, owners) | {"width": np.int32(size)}
        else:
            vectors = (
                dense[name] if name in dense else _sketched(sample.table, name, sketches[name])
            )
            fitted[name] = fit_discriminant(vectors, owners, size)
    return fitted


def _allot(
    table: pl.DataFrame, dense: dict[str, Vectors], sketches: dict[str, int], room: int
) -> dict[str, int]:
    """Divides the width among the channels that the posts have."""
    has_text, has_tags = table.select(
        (caption() != "").any(), (pl.col("hashtags").list.len() > 0).any()
    ).row(0)
    most = {name: vectors.shape[1] for name, vectors in dense.items()}
    most |= (sketches | {"words": WIDTH}) if has_text else {}
    most |= {"tags": WIDTH} if has_tags else {}
    total = sum(_SHARES[name] for name in most)
    return {name: min(room * _SHARES[name] // total // 8 * 8, most[name]) for name in most}


def width(channel: Fitted) -> int:
    return int(channel["width"]) if "width" in channel else channel["matrix"].shape[1]


def names(fitted: Fitted) -> list[str]:
    return [name for name in _SHARES if name in fitted]


def widths(fitted: Fitted) -> tuple[int, ...]:
    return tuple(width(fitted[name]) for name in names(fitted))


def transform(posts: PostFeatures, fitted: Fitted) -> list[Vectors]:
    """The posts' channels, each of length 1 or 0."""
    dense, parts = pretrained(posts), []
    for name in names(fitted):
        if name in _WEIGHTED:
            parts.append(_sketched(posts.table, name, width(fitted[name]), fitted[name]))
        else:
            size = len(fitted[name]["mean"])
            vectors = dense[name] if name in dense else _sketched(posts.table, name, size)
            parts.append(whitened(vectors, **fitted[name]))
    return [l2_normalize(part) for part in parts]


def pretrained(posts: PostFeatures, words: str = "word_vectors") -> dict[str, Vectors]:
    """The posts' dense features and, under the name `words`, the sum of their word vectors."""
    views = {name: values[:].astype(np.float32) for name, values in posts.dense.items()}
    for offsets, ids in posts.words.values():
        from scipy import sparse

        assert posts.word_table is not None
        used, columns = np.unique(ids, return_inverse=True)
        uses = sparse.csr_array(
            (np.ones(len(ids), np.float32), columns, offsets), (len(posts), len(used))
        )
        views[words] = views.get(words, 0) + uses @ posts.word_table[used].astype(np.float32)
    return views


def _sketched(table: pl.DataFrame, view: str, size: int, fitted: Fitted | None = None) -> Vectors:
    vectors = np.empty((len(table), size), np.float32)
    for rows, grams in caption_ngrams.of_posts(table, (view,)):
        weights: Any = 1.0
        if fitted:
            weights = np.repeat(_weights(grams.ids, fitted), _PLACES)
            grams = ngrams.rehashed(grams, _PLACES)
        vectors[rows] = caption_ngrams.sketch(grams, len(rows), weights, size)
    return vectors


def _fit_weights(table: pl.DataFrame, view: str, owners: Rows) -> Fitted:
    """An n-gram counts for more the fewer posts have it, and the fewer owners."""
    is_first = table["post_id"].is_first_distinct().to_numpy()
    by_posts, by_owners = [], []
    for rows, grams in caption_ngrams.of_posts(table, (view,)):
        by_posts.append(grams.ids[is_first[rows[grams.rows]]])
        by_owners.append(owners[rows[grams.rows]] << ngrams.BITS | grams.ids)
    used, posts = np.unique(np.concatenate(by_posts), return_counts=True)
    pairs = ngrams.distinct(np.concatenate(by_owners))
    users = np.unique(pairs % ngrams.BUCKETS, return_counts=True)[1]
    posts, users = np.append(posts, 0), np.append(users, 0)  # for any other n-gram
    weights = ngrams.idf(posts, int(is_first.sum())) * np.sqrt(
        ngrams.idf(users, int(owners[-1]) + 1) - 0.9
    )
    return {"used": used.astype(np.int32), "weights": weights.astype(np.float32)}


def _weights(ids: Rows, fitted: Fitted) -> Float[np.ndarray, " entries"]:
    return fitted["weights"][ngrams.places(fitted["used"], ids)]
