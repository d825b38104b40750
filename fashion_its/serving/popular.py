"""What to show an owner who has no posts."""

from collections.abc import Callable

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features.arrays import thinned
from fashion_its.serving import histories
from fashion_its.serving.catalogue import Items
from fashion_its.serving.histories import Histories
from fashion_its.workdir.trained import Trained

_ASKED_OWNERS = 128


def popularity(
    model: Trained, items: Items, known: Callable[[], Histories]
) -> Float[np.ndarray, " posts"]:
    """How many training owners have each item. If none has any, its mean score for some of them."""
    if "popularity" not in items.notes:
        counts = np.zeros(len(items.posts), np.float32)
        if model.interactions is not None:
            owners = model.interactions["post_id"].value_counts()
            listed = items.posts.select("post_id").join(
                owners, "post_id", "left", maintain_order="left"
            )
            counts = listed["count"].fill_null(0).to_numpy().astype(np.float32)
        items.notes["popularity"] = counts if counts.any() else _mean_scores(model, items, known())
    return items.notes["popularity"]


def _mean_scores(model: Trained, items: Items, known: Histories) -> Float[np.ndarray, " posts"]:
    asked = pl.Series(model.owners).gather(thinned(np.arange(len(model.owners)), _ASKED_OWNERS))
    _, sets = histories.sets_of(model, known.of(asked.to_list()))
    blocks = model.scorer.scores(sets, items.candidates.posts)
    return np.sum([block.sum(axis=0) for _, block in blocks], axis=0) / len(sets.owners)
