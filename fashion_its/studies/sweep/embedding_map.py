"""Where a model puts some test posts, in two dimensions (Fig. 6)."""

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy.spatial.distance import pdist, squareform
from scipy.special import entr, softmax

from fashion_its.features.arrays import PostFeatures
from fashion_its.workdir.trained import Trained

_OWNERS, _POSTS_AN_OWNER = 10, 30
_STEPS, _EXAGGERATED_STEPS = 400, 100

Pairs = Float[np.ndarray, "points points"]


def embedding_map(model: Trained, features: PostFeatures) -> dict[str, list]:
    """The test posts of the owners who have most, which are the same for all variants."""
    posts = model.posts.with_row_index("at").filter(part="test")
    owners = posts.group_by("owner").len().sort(-pl.col("len").cast(int), "owner")["owner"]
    posts = posts.filter(pl.col("owner").is_in(owners[:_OWNERS].implode()))
    posts = posts.group_by("owner", maintain_order=True).head(_POSTS_AN_OWNER)
    encoded = model.scorer.encode(model.inputs(features).take(posts["at"].cast(int).to_numpy()))
    x, y = t_sne(encoded.astype(np.float64)).round(3).T.tolist()
    return {"owner": posts["owner"].to_list(), "x": x, "y": y}


def t_sne(
    points: Float[np.ndarray, "points width"], perplexity: float = 15
) -> Float[np.ndarray, "points 2"]:
    """Exact t-SNE, for a few hundred points."""
    if len(points) < 3:
        return np.eye(len(points), 2)
    wanted = _affinities(squareform(pdist(points, "sqeuclidean")), min(perplexity, len(points) / 3))
    places = 1e-4 * np.random.default_rng(0).standard_normal((len(points), 2))
    velocity, rate = np.zeros_like(places), len(points) / 12
    for step in range(_STEPS):
        kernel = squareform(1 / (1 + pdist(places, "sqeuclidean")))
        exaggeration = 4 if step < _EXAGGERATED_STEPS else 1
        pull = (exaggeration * wanted - kernel / kernel.sum()) * kernel
        gradient = 4 * (pull.sum(axis=1, keepdims=True) * places - pull @ places)
        velocity = 0.8 * velocity - rate * gradient
        places = places + velocity
    return places


def _affinities(distances: Pairs, perplexity: float) -> Pairs:
    """Bisects each point's bandwidth until it has `perplexity` neighbours in effect."""
    logits = -distances / (distances.mean() or 1)
    np.fill_diagonal(logits, -np.inf)
    log_sharpness = np.zeros((len(distances), 1))
    for stride in 8 / 2 ** np.arange(20):
        shares = softmax(np.exp(log_sharpness) * logits, axis=1)
        too_even = entr(shares).sum(axis=1, keepdims=True) > np.log(perplexity)
        log_sharpness += np.where(too_even, stride, -stride)
    return (shares + shares.T) / (2 * len(shares))
