"""Linear maps, fitted in closed form, under which an owner's posts lie close together."""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features.arrays import Fitted, Rows

Vectors = Float[np.ndarray, "posts _width"]
_FITTED_POSTS, _FITTED_POSTS_AN_OWNER = 30_000, 100
_SHRINKAGE = 0.4  # of the covariance within owners, towards a sphere of the same size
_OF_TOTAL = 1.0  # With few owners, their means span too few directions to choose by alone.


def whole_owners(owners: pl.Series, rows: Rows, most: int = _FITTED_POSTS) -> Rows:
    """Enough rows to fit on: the latest posts of evenly spaced owners, who lie side by side."""
    posts = pl.DataFrame({"owner": owners.rle_id(), "row": rows})
    posts = posts.group_by("owner", maintain_order=True).tail(_FITTED_POSTS_AN_OWNER)
    every = -(-len(posts) // most)
    return posts.filter(pl.col("owner") % every == 0)["row"].to_numpy()


def fit_whitening(vectors: Vectors, owners: Rows) -> Fitted:
    """Within-class covariance normalisation, with owners as the classes."""
    from scipy import linalg

    mean, within, _, _ = _scatter(vectors, owners)
    sphered = np.eye(len(mean)) + within / max(within.diagonal().mean(), 1e-9)
    matrix = linalg.lapack.dtrtri(linalg.cholesky(sphered))[0]
    return {"mean": mean, "matrix": matrix.astype(np.float32)}


def fit_discriminant(vectors: Vectors, owners: Rows, width: int) -> Fitted:
    """Linear discriminant analysis: the `width` whitened directions in which owners differ most."""
    from scipy import linalg

    mean, within, means, counts = _scatter(vectors, owners)
    between = (means - mean).T @ (means - mean) * counts.sum() / max(len(counts), 1)
    size, spread = len(mean), max(within.diagonal().mean(), 1e-9)
    _, matrix = linalg.eigh(
        ((between + _OF_TOTAL * (within + between)) / spread).astype(np.float32),
        (within / spread + _SHRINKAGE * np.eye(size)).astype(np.float32),
    )
    return {"mean": mean, "matrix": np.ascontiguousarray(matrix[:, -width:])}


def _scatter(vectors: Vectors, owners: Rows) -> tuple[np.ndarray, ...]:
    """The mean, the scatter within owners, and each owner's mean and count, of unit vectors."""
    from scipy import sparse

    present = vectors.any(axis=1)
    vectors = l2_normalize(vectors[present])
    _, owners, counts = np.unique(owners[present], return_inverse=True, return_counts=True)
    mean = vectors.sum(axis=0) / max(len(vectors), 1)
    shares = (1 / counts[owners]).astype(np.float32), (owners, np.arange(len(owners)))
    means = sparse.csr_array(shares, (len(counts), len(owners))) @ vectors
    vectors -= means[owners]
    return mean, (vectors.T @ vectors).astype(np.float64), means, counts


def centred(vectors: Vectors, mean: np.ndarray) -> Vectors:
    """Unit vectors less their mean. A post that lacks the channel stays zero."""
    return l2_normalize(vectors) - mean * vectors.any(axis=1, keepdims=True)


def whitened(vectors: Vectors, mean: np.ndarray, matrix: np.ndarray) -> Vectors:
    return centred(vectors, mean) @ matrix


def l2_normalize(vectors: Vectors) -> Vectors:
    lengths = np.sqrt(np.einsum("pw,pw->p", vectors, vectors))[:, None]
    return vectors / np.maximum(lengths, 1e-20)


def softmax(logits: Vectors) -> Vectors:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
