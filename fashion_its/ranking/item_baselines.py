"""Untrained methods for shared items: popularity, TF-IDF, and a blend with co-purchases."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy.sparse import csr_array, diags_array

from fashion_its.features.arrays import Rows
from fashion_its.ranking import tf_idf
from fashion_its.ranking.protocols import Trials

Scores = Float[np.ndarray, "sets pool"]
BLEND = "blend"
_CELLS_AT_ONCE = 1 << 22
_POPULARITY_POWER, _CO_PURCHASE_WEIGHT = 0.25, 5.0


def item_baselines(
    trials: Trials, posts: pl.DataFrame, trained: pl.DataFrame, interactions: pl.DataFrame
) -> dict[str, Callable[[], pl.DataFrame]]:
    """For each baseline, a function that gives its measures by owner.

    `posts` has the rows that the trials name, the pool's first. Word frequencies come from the
    `trained` posts, and popularity and co-purchases from the training `interactions`.
    """
    size, (offsets, members) = len(trials.pool), trials.sets
    histories = csr_array(
        (np.ones(len(members)), members, offsets), (len(trials.owners), len(posts))
    )
    bought = _incidence(interactions, posts)
    owners = bought.sum(axis=0)
    # An item or an owner that is in many pairs says less about each of them.
    damped = diags_array(bought.sum(axis=1).clip(1) ** -0.25) @ bought
    damped = (damped @ diags_array(owners.clip(1) ** -0.5)).tocsr()
    by_item, to_pool = damped.T.tocsr(), damped[:, :size]

    @functools.cache
    def texts() -> tuple[tf_idf.TfIdf, csr_array]:
        model = tf_idf.TfIdf(
            functools.partial(tf_idf.words, longest=2), posts, np.arange(size), trained
        )
        return model, model.vectors(np.arange(len(posts)))

    def popularity(which: Rows) -> Scores:
        return np.tile(owners[:size].astype(np.float32), (len(which), 1))

    def cosines(which: Rows) -> Scores:
        model, vectors = texts()
        sums = histories[which] @ vectors
        lengths = np.sqrt(sums.power(2).sum(axis=1), dtype=np.float32)
        return model.to_pool(sums) / lengths.clip(1e-9)[:, None]

    def blend(which: Rows) -> Scores:
        scores = cosines(which) * np.float32((1 + owners[:size]) ** _POPULARITY_POWER)
        together = _CO_PURCHASE_WEIGHT * (histories[which] @ by_item) @ to_pool
        return scores + together.astype(np.float32).toarray()

    def blocks(score: Callable[[Rows], Scores]) -> Iterator[tuple[Rows, Scores]]:
        sets, step = np.arange(len(trials.owners)), max(_CELLS_AT_ONCE // size, 1)
        return ((which, score(which)) for which in np.split(sets, sets[step::step]))

    methods = {"popularity": popularity, "word TF-IDF": cosines, BLEND: blend}
    return {name: functools.partial(trials.run, blocks(score)) for name, score in methods.items()}


def _incidence(interactions: pl.DataFrame, posts: pl.DataFrame) -> csr_array:
    """Training owners x posts."""
    pairs = interactions.join(posts.select("post_id").with_row_index("at"), "post_id")
    owners = pairs["owner"].rank("dense").to_numpy()
    shape = (int(owners.max(initial=0)) + 1, len(posts))
    return csr_array((np.ones(len(pairs)), (owners, pairs["at"].to_numpy())), shape)
