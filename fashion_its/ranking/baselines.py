"""Untrained methods that a model has to beat: TF-IDF, frozen photo features, and their sum.

They are computed exactly, with sparse products on the host, and judged by the same protocols.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import scipy.sparse
from jaxtyping import Float

from fashion_its.features.arrays import PostFeatures, Ragged, Rows, caption
from fashion_its.ranking import tf_idf
from fashion_its.ranking.protocols import Trials

_log = logging.getLogger(__name__)

# The cosines of some posts to the pool.
Cosines = Callable[[Rows], Float[np.ndarray, "rows pool"]]
_CELLS_AT_ONCE = 1 << 24
_MOST_PAIRS, _LEAST_HISTORY = 10**9, 100
SUM = "their sum"


def run_baselines(
    trials: Trials, features: PostFeatures, training_posts: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """Each baseline's measures by owner. Document frequencies come from `training_posts`."""
    trials, pool = _affordable(trials), trials.pool["at"].to_numpy()
    sources: dict[str, Cosines] = {}
    if features.table.select((caption() != "").any()).item():
        for name, grams in {"word": tf_idf.words, "character": tf_idf.characters}.items():
            model = tf_idf.TfIdf(grams, features.table, pool, training_posts)
            sources[f"{name} TF-IDF"] = functools.partial(_text_cosines, model)
    if "image" in features.dense:
        sources["photo"] = _photo_cosines(features, pool)
    results: dict[str, list[pl.DataFrame]] = {}
    for which in _owner_batches(trials):
        sets = trials.sets.take(which)
        rows, members = np.unique(sets.ids, return_inverse=True)
        sizes = np.diff(sets.offsets)
        shares = np.repeat(1 / sizes, sizes).astype(np.float32)
        averaging = scipy.sparse.csr_array((shares, members, sets.offsets))
        scores = {}
        for name, source in sources.items():
            cosines = source(rows)
            scores["photo mean" if name == "photo" else name] = averaging @ cosines
            if name == "photo":
                groups = np.split(members, sets.offsets[1:-1])
                scores["photo nearest"] = np.stack([cosines[group].max(axis=0) for group in groups])
        scores[SUM] = sum(scores.values())
        for name, block in scores.items():
            results.setdefault(name, []).append(trials.run([(which, block)]))
    return {name: pl.concat(parts).sort("owner") for name, parts in results.items()}


def _affordable(trials: Trials) -> Trials:
    """Every history post meets the whole pool, which for a million of them would take hours."""
    most = max(_MOST_PAIRS // (len(trials.owners) * len(trials.pool)), _LEAST_HISTORY)
    offsets, ids = trials.sets
    sizes = np.diff(offsets)
    if sizes.max() <= most:
        return trials
    _log.warning("The baselines read only the latest %d posts of each history.", most)
    latest = np.repeat(offsets[1:], sizes) - np.arange(len(ids)) <= most
    sets = Ragged.from_lengths(sizes.clip(0, most), ids[latest])
    return dataclasses.replace(trials, sets=sets, ages=trials.ages[latest])


def _owner_batches(trials: Trials) -> Iterator[Rows]:
    """The sets of a few whole owners at a time."""
    ends = np.cumsum(trials.owners.rle().struct.field("len").to_numpy(), dtype=np.int64)
    group = trials.sets.offsets[ends] * len(trials.pool) // _CELLS_AT_ONCE
    yield from np.split(np.arange(ends[-1]), ends[np.flatnonzero(np.diff(group))])


def _text_cosines(model: tf_idf.TfIdf, rows: Rows) -> Float[np.ndarray, "rows pool"]:
    return model.to_pool(model.vectors(rows))


def _photo_cosines(features: PostFeatures, pool: Rows) -> Cosines:
    def vectors(rows: Rows) -> np.ndarray:
        images = features.dense["image"][rows].astype(np.float32)
        return images / np.maximum(np.linalg.norm(images, axis=1, keepdims=True), 1e-30)

    candidates = vectors(pool)
    return lambda rows: vectors(rows) @ candidates.T
