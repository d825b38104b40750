"""How near a post is to owners at large, in each channel.

Some posts are near everyone's, such as a lone heart or a plain white shirt. Their nearness to one
owner says little, and a metric that knows which they are can discount it.
"""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import channels
from fashion_its.features.arrays import Fitted, PostFeatures, Rows, thinned
from fashion_its.features.whitening import Vectors, l2_normalize

_MOST_OWNERS, _POSTS_AN_OWNER, _NEIGHBOURS = 256, 10, 5


def fit(features: PostFeatures, rows: Rows, of_channels: Fitted) -> Fitted:
    """Keeps the mean direction of some owners' latest posts. Owners' rows lie side by side."""
    posts = pl.DataFrame({"owner": features.table["owner"][rows].rle_id(), "row": rows})
    chosen = thinned(np.arange(posts["owner"].n_unique()), _MOST_OWNERS)
    posts = posts.filter(pl.col("owner").is_in(chosen))
    posts = posts.group_by("owner", maintain_order=True).tail(_POSTS_AN_OWNER)
    views = channels.transform(features.take(posts["row"].to_numpy()), of_channels)
    starts = np.flatnonzero(posts["owner"].is_first_distinct())
    owners = np.hstack([l2_normalize(np.add.reduceat(view, starts)) for view in views])
    nearness = _nearness(views, owners := owners.astype(np.float16))
    return {"owners": owners, "mean": nearness.mean(axis=0), "spread": nearness.std(axis=0) + 0.01}


def transform(views: list[Vectors], fitted: Fitted) -> Float[np.ndarray, "posts channels"]:
    return ((_nearness(views, fitted["owners"]) - fitted["mean"]) / fitted["spread"]).clip(-3, 3)


def _nearness(
    views: list[Vectors], owners: Float[np.ndarray, "owners width"]
) -> Float[np.ndarray, "posts channels"]:
    """The mean cosine to the nearest few owners but the first, who may be the post's own."""
    parts = np.split(owners.astype(np.float32), np.cumsum([v.shape[1] for v in views]), axis=1)
    highest = (np.sort(view @ part.T)[:, ::-1] for view, part in zip(views, parts, strict=False))
    first = min(len(owners) - 1, 1)
    return np.column_stack([x[:, first : first + _NEIGHBOURS].mean(axis=1) for x in highest])
