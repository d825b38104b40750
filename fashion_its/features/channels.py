"""The default encoder: several views of a post side by side, each fitted in closed form.

  habits    every mark of the caption, whitened
  rare      its marks, weighted by how few owners use them
  sentence  a pretrained sentence vector, whitened
  image     the photo's features, whitened
  words     the mean word vector, whitened; only if features.word_vectors is set

Whitening shrinks the directions in which one owner's posts vary, and so leaves those that tell
owners apart. Nothing here is trained by gradients, so rare words are not blurred away.
"""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import polars as pl
from jaxtyping import Array, Float, UInt32

from fashion_its.features import marks, ngrams
from fashion_its.features.arrays import LazyRows, PostFeatures, Rows, caption
from fashion_its.models.base import Encoder, Statistics
from fashion_its.storage.files import BFLOAT16, blocks
from fashion_its.store.shards import Batch

Vectors = Float[np.ndarray, "posts width"]
_FITTED_POSTS, _FITTED_POSTS_AN_OWNER = 30_000, 100
_SHRINKAGE = 1.0  # of the covariance towards a sphere of the same size


class Channels(Encoder):
    """An encoded post is its channels, each of length 1 or 0, and then the caption's traits."""

    cross_fitted: ClassVar[bool] = True

    def __call__(
        self, batch: Batch, noise: UInt32[Array, " posts"] | None = None
    ) -> Float[Array, "posts width"]:
        return jnp.asarray(batch.dense["channels"])

    @nn.nowrap
    def fit_inputs(self, features: PostFeatures, rows: Rows) -> Statistics:
        features = features.take(_whole_owners(features.table[rows]["owner"], rows))
        owners = features.table["owner"].rle_id().to_numpy().astype(np.int64)
        views = _pretrained(features)
        fitted: Statistics = {}
        if features.table.select((caption() != "").any()).item():
            views["habits"], fitted["rare"] = _fit_marks(features.table, owners)
        return fitted | {name: _fit_whitening(_unit(x), owners) for name, x in views.items()}

    @nn.nowrap
    def channels(self, fitted: Statistics) -> tuple[int, ...]:
        return tuple(len(fitted["habits" if n == "rare" else n]["mean"]) for n in sorted(fitted))

    @nn.nowrap
    def inputs(self, features: PostFeatures, fitted: Statistics) -> PostFeatures:
        width = sum(self.channels(fitted)) + marks.TRAITS

        def compute(rows: Rows) -> Vectors:
            values = np.empty((len(rows), width), BFLOAT16)
            for part in blocks(len(rows), 8 * width):
                values[part] = _encode(features.take(rows[part]), fitted)
            return values

        channels = LazyRows((len(features), width), compute)
        return features.replace(dense={"channels": channels}, words={})


def _encode(posts: PostFeatures, fitted: Statistics) -> Vectors:
    views = _pretrained(posts)
    if "habits" in fitted:
        habits, rare = np.empty((2, len(posts), marks.SKETCH_WIDTH), np.float32)
        rarity = _rarity(**fitted["rare"])
        for rows, grams in marks.marks(posts.table):
            habits[rows] = marks.sketch(grams, len(rows))
            rare[rows] = marks.sketch(grams, len(rows), rarity[grams.ids])
        views |= {"habits": habits, "rare": rare}
    parts = [
        _unit(x if n == "rare" else _whitened(x, **fitted[n])) for n, x in sorted(views.items())
    ]
    return np.hstack([*parts, marks.traits(posts.table)])


def _pretrained(posts: PostFeatures) -> dict[str, Vectors]:
    views = {name: values[:].astype(np.float32) for name, values in posts.dense.items()}
    for offsets, ids in posts.words.values():
        from scipy import sparse

        assert posts.word_table is not None
        used, columns = np.unique(ids, return_inverse=True)
        uses = sparse.csr_array(
            (np.ones(len(ids), np.float32), columns, offsets), (len(posts), len(used))
        )
        views["words"] = views.get("words", 0) + uses @ posts.word_table[used].astype(np.float32)
    return views


def _whole_owners(owners: pl.Series, rows: Rows) -> Rows:
    """Enough rows to fit on: the latest posts of evenly spaced owners, who lie side by side."""
    posts = pl.DataFrame({"owner": owners.rle_id(), "row": rows})
    posts = posts.group_by("owner", maintain_order=True).tail(_FITTED_POSTS_AN_OWNER)
    every = -(-len(posts) // _FITTED_POSTS)
    return posts.filter(pl.col("owner") % every == 0)["row"].to_numpy()


def _fit_marks(table: pl.DataFrame, owners: Rows) -> tuple[Vectors, Statistics]:
    """The posts' habits, and how many owners use each mark."""
    habits, uses = np.empty((len(table), marks.SKETCH_WIDTH), np.float32), []
    for rows, grams in marks.marks(table):
        habits[rows] = marks.sketch(grams, len(rows))
        uses.append(ngrams.distinct(owners[rows[grams.rows]] << ngrams.BITS | grams.ids))
    users = np.bincount(ngrams.distinct(np.concatenate(uses)) % ngrams.BUCKETS)
    used = np.flatnonzero(users)
    counts = {"used": used, "users": users[used], "owners": owners[-1] + 1}
    return habits, {name: np.asarray(values, np.int32) for name, values in counts.items()}


def _rarity(used: Rows, users: Rows, owners: np.ndarray) -> Float[np.ndarray, " buckets"]:
    """The squared inverse frequency of each mark, among owners rather than posts."""

    def weight(count: Rows | int) -> np.ndarray:
        return (np.log((1 + owners) / (1 + count)) + 0.1) ** 2

    rarity = np.full(ngrams.BUCKETS, weight(0), np.float32)
    rarity[used] = weight(users)
    return rarity


def _fit_whitening(vectors: Vectors, owners: Rows) -> Statistics:
    """Within-class covariance normalisation, with owners as the classes."""
    from scipy import linalg, sparse

    present = vectors.any(axis=1)
    vectors, owners = vectors[present], np.unique(owners[present], return_inverse=True)[1]
    mean, scatter = vectors.sum(axis=0) / max(len(vectors), 1), np.eye(vectors.shape[1])
    if len(vectors):
        shares = (1 / np.bincount(owners)[owners]).astype(np.float32)
        means = sparse.csr_array((shares, (owners, np.arange(len(owners))))) @ vectors
        vectors -= means[owners]
        within = (vectors.T @ vectors).astype(np.float64)
        scatter = _SHRINKAGE * scatter + within / max(within.diagonal().mean(), 1e-9)
    matrix = linalg.lapack.dtrtri(linalg.cholesky(scatter))[0]
    return {"mean": mean, "matrix": matrix.astype(np.float32)}


def _whitened(vectors: Vectors, mean: np.ndarray, matrix: np.ndarray) -> Vectors:
    """A post that lacks the channel stays zero."""
    return (_unit(vectors) - mean * vectors.any(axis=1, keepdims=True)) @ matrix


def _unit(vectors: Vectors) -> Vectors:
    lengths = np.sqrt(np.einsum("pw,pw->p", vectors, vectors))[:, None]
    return vectors / np.maximum(lengths, 1e-20)
