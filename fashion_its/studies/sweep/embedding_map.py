"""Where a model puts some test posts, in two dimensions (Fig. 6)."""

import numpy as np
import polars as pl
from jaxtyping import Float
from sklearn.manifold import TSNE

from fashion_its.features.arrays import PostFeatures
from fashion_its.workdir.trained import Trained

_OWNERS, _POSTS_AN_OWNER = 10, 30
_PERPLEXITY = 15


def embedding_map(model: Trained, features: PostFeatures) -> dict[str, list]:
    """The test posts of the owners who have most, which are the same for all variants."""
    posts = model.posts.with_row_index("at")
    if model.interactions is None:
        posts = posts.filter(part="test")
    else:
        tested = model.interactions.filter((pl.col("part") == "test").any().over("owner"))
        posts = tested.join(posts.select("post_id", "at"), "post_id", maintain_order="left")
    owners = posts.group_by("owner").len().sort(-pl.col("len").cast(int), "owner")["owner"]
    posts = posts.filter(pl.col("owner").is_in(owners[:_OWNERS].implode()))
    posts = posts.group_by("owner", maintain_order=True).head(_POSTS_AN_OWNER)
    encoded = model.scorer.encode(model.inputs(features).take(posts["at"].cast(int).to_numpy()))
    x, y = (
        _t_sne(model.method.vectors(encoded).astype(np.float32)).astype(float).round(3).T.tolist()
    )
    return {"owner": posts["owner"].to_list(), "x": x, "y": y}


def _t_sne(points: Float[np.ndarray, "points width"]) -> Float[np.ndarray, "points 2"]:
    if len(points) < 3:
        return np.eye(len(points), 2)
    perplexity = min(_PERPLEXITY, len(points) / 3)
    return TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(points)
