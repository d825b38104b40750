"""Untrained methods that a model has to beat: TF-IDF, frozen photo features, and their sum.

They are computed exactly, with sparse products on the host, and judged by the same protocols.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import scipy.sparse
from jaxtyping import Float

from fashion_its.features import ngrams
from fashion_its.features.arrays import PostFeatures, Ragged, Rows, caption, thinned
from fashion_its.features.words import split_words
from fashion_its.ranking.protocols import Trials

_log = logging.getLogger(__name__)

# The cosines of some posts to the pool.
Cosines = Callable[[Rows], Float[np.ndarray, "rows pool"]]
_FITTED_POSTS = 100_000
_TEXTS_AT_ONCE = 10_000
_CELLS_AT_ONCE = 1 << 24
_MOST_PAIRS, _LEAST_HISTORY = 10**9, 100
SUM = "their sum"


def run_baselines(
    trials: Trials, features: PostFeatures, training_posts: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """Each baseline's measures by owner. Document frequencies come from `training_posts`."""
    trials, pool = _affordable(trials), trials.pool["at"].to_numpy()
    texts = features.table.select(caption()).to_series()
    sources: dict[str, Cosines] = {}
    if (texts != "").any():
        fitted = training_posts[thinned(np.arange(len(training_posts)), _FITTED_POSTS)]
        fitted_texts = fitted.select(caption()).to_series()
        sources["word TF-IDF"] = _tf_idf(_words, texts, pool, fitted_texts)
        sources["character TF-IDF"] = _tf_idf(_characters, texts, pool, fitted_texts)
    if "image" in features.dense:
        sources["photo"] = _photo_cosines(features, pool)
    results: dict[str, list[pl.DataFrame]] = {}
    for which in _owner_batches(trials):
        sets = trials.sets.take(which)
        rows, members = np.unique(sets.ids, return_inverse=True)
        sizes = np.diff(sets.offsets)
        averaging = scipy.sparse.csr_array((np.repeat(1 / sizes, sizes), members, sets.offsets))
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
    return dataclasses.replace(trials, sets=Ragged.from_lengths(sizes.clip(0, most), ids[latest]))


def _owner_batches(trials: Trials) -> Iterator[Rows]:
    """The sets of a few whole owners at a time."""
    ends = np.cumsum(trials.owners.rle().struct.field("len").to_numpy(), dtype=np.int64)
    group = trials.sets.offsets[ends] * len(trials.pool) // _CELLS_AT_ONCE
    yield from np.split(np.arange(ends[-1]), ends[np.flatnonzero(np.diff(group))])


def _words(texts: pl.Series) -> ngrams.Grams:
    return ngrams.count(ngrams.word_keys(split_words(texts), salt=0))


def _characters(texts: pl.Series) -> ngrams.Grams:
    return ngrams.count(ngrams.character_keys(texts.str.to_lowercase(), longest=5, salt=0))


def _tf_idf(
    grams_of: Callable[[pl.Series], ngrams.Grams], texts: pl.Series, pool: Rows, fitted: pl.Series
) -> Cosines:
    """Sublinear term frequency times smoothed inverse document frequency."""
    documents = np.zeros(ngrams.BUCKETS)
    for start in range(0, len(fitted), _TEXTS_AT_ONCE):
        ids = grams_of(fitted.slice(start, _TEXTS_AT_ONCE)).ids
        documents += np.bincount(ids, minlength=ngrams.BUCKETS)
    idf = np.log((1 + len(fitted)) / (1 + documents)) + 1

    def vectors(posts: Rows) -> scipy.sparse.csr_array:
        rows, ids, counts = grams_of(texts.gather(posts))
        values = (1 + np.log(counts)) * idf[ids]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return scipy.sparse.csr_array((values, (rows, ids)), (len(posts), ngrams.BUCKETS))

    candidates = vectors(pool).T.tocsr()
    return lambda rows: (vectors(rows) @ candidates).toarray()


def _photo_cosines(features: PostFeatures, pool: Rows) -> Cosines:
    def vectors(rows: Rows) -> np.ndarray:
        images = features.dense["image"][rows].astype(np.float32)
        return images / np.maximum(np.linalg.norm(images, axis=1, keepdims=True), 1e-30)

    candidates = vectors(pool)
    return lambda rows: vectors(rows) @ candidates.T
