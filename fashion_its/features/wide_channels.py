"""Several views of a post side by side, at full width, for the `channels` encoder.

  hashed    the caption's hashed n-grams, whitened
  image     the photo's features, whitened
  idf       the same n-grams, weighted by how few owners use them
  sentence  a pretrained sentence vector, whitened
  words     the mean word vector, whitened; only if features.word_vectors is set

Whitening shrinks the directions in which one owner's posts vary, and so leaves those that tell
owners apart. Nothing here is trained by gradients, so rare words are not blurred away.
"""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import caption_ngrams, ngrams
from fashion_its.features.arrays import Fitted, LazyRows, PostFeatures, Rows, caption
from fashion_its.features.caption_ngrams import SKETCH_WIDTH
from fashion_its.features.channels import pretrained
from fashion_its.features.whitening import (
    Vectors,
    fit_whitening,
    l2_normalize,
    whitened,
    whole_owners,
)
from fashion_its.storage.files import BFLOAT16, blocks

_ORDER = ("hashed", "image", "idf", "sentence", "words")  # part of the workdir format


def fit(features: PostFeatures, rows: Rows) -> Fitted:
    features = features.take(whole_owners(features.table[rows]["owner"], rows))
    owners = features.table["owner"].rle_id().to_numpy().astype(np.int64)
    views = pretrained(features, "words")
    fitted: Fitted = {}
    if features.table.select((caption() != "").any()).item():
        views["hashed"], fitted["idf"] = _fit_ngrams(features.table, owners)
    return fitted | {name: fit_whitening(x, owners) for name, x in views.items()}


def widths(fitted: Fitted) -> tuple[int, ...]:
    return tuple(len(fitted["hashed" if n == "idf" else n]["mean"]) for n in _ORDER if n in fitted)


def transform(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    """Each post becomes its channels, each of length 1 or 0, and then the caption's traits."""
    width = sum(widths(fitted)) + caption_ngrams.TRAITS

    def compute(rows: Rows) -> Vectors:
        values = np.empty((len(rows), width), BFLOAT16)
        for part in blocks(len(rows), 8 * width):
            values[part] = _channels(features.take(rows[part]), fitted)
        return values

    return features.replace(dense={"channels": LazyRows((len(features), width), compute)}, words={})


def _channels(posts: PostFeatures, fitted: Fitted) -> Vectors:
    views = pretrained(posts, "words")
    if "hashed" in fitted:
        views["hashed"], views["idf"] = np.empty((2, len(posts), SKETCH_WIDTH), np.float32)
        idf = _squared_idf(**fitted["idf"])
        for rows, grams in caption_ngrams.of_posts(posts.table):
            views["hashed"][rows] = caption_ngrams.sketch(grams, len(rows))
            views["idf"][rows] = caption_ngrams.sketch(grams, len(rows), idf[grams.ids])
    parts = [
        l2_normalize(views[name] if name == "idf" else whitened(views[name], **fitted[name]))
        for name in _ORDER
        if name in views
    ]
    return np.hstack([*parts, caption_ngrams.traits(posts.table)])


def _fit_ngrams(table: pl.DataFrame, owners: Rows) -> tuple[Vectors, Fitted]:
    """The posts' hashed n-grams, and how many owners use each n-gram."""
    hashed, uses = np.empty((len(table), SKETCH_WIDTH), np.float32), []
    for rows, grams in caption_ngrams.of_posts(table):
        hashed[rows] = caption_ngrams.sketch(grams, len(rows))
        uses.append(ngrams.distinct(owners[rows[grams.rows]] << ngrams.BITS | grams.ids))
    users = np.bincount(ngrams.distinct(np.concatenate(uses)) % ngrams.BUCKETS)
    used = np.flatnonzero(users)
    counts = {"used": used, "users": users[used], "owners": owners[-1] + 1}
    return hashed, {name: np.asarray(values, np.int32) for name, values in counts.items()}


def _squared_idf(used: Rows, users: Rows, owners: np.ndarray) -> Float[np.ndarray, " buckets"]:
    """The squared inverse frequency of each n-gram, among owners rather than posts."""

    def weight(count: Rows | int) -> np.ndarray | np.floating:
        return (np.log((1 + owners) / (1 + count)) + 0.1) ** 2

    weights = np.full(ngrams.BUCKETS, weight(0), np.float32)
    weights[used] = weight(users)
    return weights
