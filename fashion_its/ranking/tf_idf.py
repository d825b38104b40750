"""Exact TF-IDF vectors, and their products with a pool of posts."""

from collections.abc import Callable

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy.sparse import csr_array

from fashion_its.features import ngrams
from fashion_its.features.arrays import Rows, caption, thinned
from fashion_its.features.words import split_words

Grams = Callable[[pl.Series], ngrams.Grams]
_FITTED_POSTS, _TEXTS_AT_ONCE = 100_000, 10_000
_COMMON = 1 / 32  # N-grams that are in more of the pool are multiplied faster as dense columns.


def words(texts: pl.Series, longest: int = 1) -> ngrams.Grams:
    return ngrams.count(ngrams.word_keys(split_words(texts), 0, longest))


def characters(texts: pl.Series) -> ngrams.Grams:
    return ngrams.count(ngrams.character_keys(texts.str.to_lowercase(), longest=5, salt=0))


class TfIdf:
    """Sublinear term frequency times smoothed inverse document frequency, at length 1."""

    def __init__(
        self, grams: Grams, posts: pl.DataFrame, pool: Rows, trained: pl.DataFrame
    ) -> None:
        self._grams, self._texts = grams, posts.select(caption()).to_series()
        fitted = trained[thinned(np.arange(len(trained)), _FITTED_POSTS)].select(caption())
        documents = np.zeros(ngrams.BUCKETS)
        for some in fitted.iter_slices(_TEXTS_AT_ONCE):
            documents += np.bincount(grams(some.to_series()).ids, minlength=ngrams.BUCKETS)
        self._idf = ngrams.idf(documents, len(fitted))
        candidates = self.vectors(pool)
        uses = np.bincount(candidates.indices, minlength=ngrams.BUCKETS)
        common, rare = np.flatnonzero(uses > _COMMON * len(pool)), np.flatnonzero(uses)
        rare = np.setdiff1d(rare, common, assume_unique=True)
        used = np.concatenate([common, rare])
        ones = np.ones(len(used)), (used, np.arange(len(used)))
        self._columns = csr_array(ones, (ngrams.BUCKETS, len(used)))  # the pool's, commonest first
        candidates = (candidates @ self._columns).T.tocsr()
        self._dense, self._sparse = candidates[: len(common)].toarray(), candidates[len(common) :]

    def vectors(self, posts: Rows) -> csr_array:
        rows, ids, counts = self._grams(self._texts.gather(posts))
        values = (1 + np.log(counts)) * self._idf[ids]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        offsets = np.searchsorted(rows, np.arange(len(posts) + 1))
        return csr_array((values, ids, offsets), (len(posts), ngrams.BUCKETS))

    def to_pool(self, vectors: csr_array) -> Float[np.ndarray, "rows pool"]:
        """Rounding to float32 makes equal posts tie, whatever order their sums were taken in."""
        vectors, common = vectors @ self._columns, len(self._dense)
        products = (vectors[:, common:] @ self._sparse).toarray()
        products += vectors[:, :common].toarray() @ self._dense
        return products.astype(np.float32)
