"""What the `tokens` and `taste` encoders learn a post's taste from.

tokens    its words and pairs of words that other posts have too, and its id if owners share it
content   its pretrained vectors, centred
"""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import caption_ngrams, channels, ngrams
from fashion_its.features.arrays import Fitted, LazyRows, PostFeatures, Ragged, Rows, thinned
from fashion_its.features.identity import id_digests
from fashion_its.features.whitening import Vectors, centred, l2_normalize
from fashion_its.storage.files import BFLOAT16

_MOST_WORDS, _COUNTED_POSTS, _CENTRED_POSTS = 1 << 17, 500_000, 8192
_HALF_TRUSTED_OWNERS = 50  # With this many, an item's own vector counts half as much as its words.


def fit(features: PostFeatures, rows: Rows) -> Fitted:
    """An item of several owners is among `features` once for each."""
    distinct = _distinct(features, rows)
    fitted = {
        "words": _fit_words(features.table[thinned(distinct, _COUNTED_POSTS)]),
        "means": {
            name: l2_normalize(vectors).sum(axis=0) / max(vectors.any(axis=1).sum(), 1)
            for name, vectors in channels.pretrained(sample(features, rows)).items()
        },
    }
    if len(distinct) < len(rows):
        popularity = fit_popularity(features.table["post_id"][rows])
        has_vector = popularity["owners"] > 1
        fitted |= {"popularity": popularity}
        fitted |= {"items": {name: values[has_vector] for name, values in popularity.items()}}
    return fitted


def sample(features: PostFeatures, rows: Rows) -> PostFeatures:
    """Enough distinct posts to find their centre."""
    return features.take(thinned(_distinct(features, rows), _CENTRED_POSTS))


def _distinct(features: PostFeatures, rows: Rows) -> Rows:
    return rows[features.table["post_id"][rows].is_first_distinct().to_numpy()]


def transform(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    means = fitted.get("means", {})
    ids = id_digests(features.table) if "popularity" in fitted else None

    def content(rows: Rows) -> Vectors:
        dense = channels.pretrained(features.take(rows))
        parts = [l2_normalize(centred(dense[name], means[name])) for name in sorted(means)]
        return np.hstack(parts).astype(BFLOAT16)

    width = sum(map(len, means.values()))
    return features.replace(
        dense={"content": LazyRows((len(features), width), content)} if means else {},
        words={"tokens": _tokens(features.table, ids, fitted)},
        word_table=_token_table(fitted),
    )


def token_names(fitted: Fitted) -> np.ndarray:
    """A word's hash or an item's digest, for each row of the table but the spare one."""
    items = fitted.get("items", {}).get("ids", np.zeros(0, np.uint64))
    return np.concatenate([fitted["words"]["used"].astype(np.uint64), items])


def tokens(fitted: Fitted) -> int:
    return len(_token_table(fitted))


def _fit_words(table: pl.DataFrame) -> Fitted:
    ids = [grams.ids for _, grams in caption_ngrams.of_posts(table, ("phrases",))]
    used, posts = np.unique(np.concatenate(ids), return_counts=True)
    kept = np.sort(np.argsort(-posts, kind="stable")[: min((posts > 1).sum(), _MOST_WORDS)])
    weights = ngrams.idf(posts[kept], len(table))
    return {"used": used[kept].astype(np.int32), "weights": weights.astype(np.float32)}


def fit_popularity(ids: pl.Series) -> Fitted:
    counts = ids.value_counts()
    digests = id_digests(counts)
    order = np.argsort(digests)
    return {"ids": digests[order], "owners": counts["count"].to_numpy().astype(np.int32)[order]}


def _token_table(fitted: Fitted) -> Float[np.ndarray, "tokens 2"]:
    """Each token's weight as a word, and as an item. A spare row keeps the table from emptiness."""
    words, owners = fitted["words"]["weights"], fitted.get("items", {}).get("owners", np.zeros(0))
    table = np.zeros((len(words) + len(owners) + 1, 2), BFLOAT16)
    table[: len(words), 0] = words
    table[len(words) : -1, 1] = owners / (owners + _HALF_TRUSTED_OWNERS)
    return table


def _tokens(table: pl.DataFrame, ids: np.ndarray | None, fitted: Fitted) -> Ragged:
    used, posts, numbers = fitted["words"]["used"], [], []
    for rows, grams in caption_ngrams.of_posts(table, ("phrases",)):
        found = ngrams.places(used, grams.ids)
        posts.append(rows[grams.rows[found >= 0]])
        numbers.append(found[found >= 0])
    if ids is not None:
        found = ngrams.places(fitted["items"]["ids"], ids)
        posts.append(np.flatnonzero(found >= 0))
        numbers.append(len(used) + found[found >= 0])
    post = np.concatenate(posts)
    ordered = np.concatenate(numbers)[np.argsort(post, kind="stable")]
    return Ragged.from_lengths(np.bincount(post, minlength=len(table)), ordered)
