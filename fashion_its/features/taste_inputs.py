"""What the `taste` encoder is given of a post.

tokens    its words and pairs of words that other posts have too, and its id if owners share it
content   its pretrained vectors, centred
channels  the channels of `channels.py`, any `bridge.py`, and its traits, in one byte a value
"""

from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int8

from fashion_its.features import bridge, caption_ngrams, channels, hubness, ngrams
from fashion_its.features.arrays import (
    SHARED_FROM,
    Fitted,
    LazyRows,
    PostFeatures,
    Ragged,
    Rows,
    is_mostly_shared,
    thinned,
)
from fashion_its.features.identity import id_digests
from fashion_its.features.whitening import Vectors, centred, l2_normalize
from fashion_its.runtime.precision import TRAIT_RANGE, quantised
from fashion_its.storage.files import BFLOAT16, blocks

_COUNTED = {"capitals": r"\p{Lu}", "digits": r"\p{Nd}", "marks": r"\p{P}", "other": r"\p{Lo}"}
_MOST_WORDS, _COUNTED_POSTS, _CENTRED_POSTS = 1 << 17, 500_000, 8192
_NEW_ITEM = 0.4  # Its log popularity over the mean. With less, trained items crowd it out.
_HALF_TRUSTED_OWNERS = 50  # With this many, an item's own vector counts half as much as its words.


def fit(features: PostFeatures, rows: Rows) -> Fitted:
    """An item of several owners is among `features` once for each."""
    ids = features.table["post_id"][rows]
    distinct = rows[ids.is_first_distinct().to_numpy()]
    sample = features.take(thinned(distinct, _CENTRED_POSTS))
    dense, traits = channels.pretrained(sample), _traits(sample.table).astype(np.float32)
    of_bridge = bridge.fit(dense["image"], features.settings) if "image" in dense else {}
    fitted = {
        **_fit_channels(features, rows, room=channels.WIDTH - bridge.width(of_bridge)),
        "bridge": of_bridge,
        "words": _fit_words(features.table[thinned(distinct, _COUNTED_POSTS)]),
        "trait_range": np.stack([traits.min(axis=0), traits.max(axis=0)]),
        "means": {
            name: l2_normalize(vectors).sum(axis=0) / max(vectors.any(axis=1).sum(), 1)
            for name, vectors in dense.items()
        },
    }
    if len(distinct) < len(rows):
        popularity = _fit_popularity(ids)
        has_vector = popularity["owners"] > 1
        fitted |= {"popularity": popularity}
        fitted |= {"items": {name: values[has_vector] for name, values in popularity.items()}}
    return fitted


def refit(features: PostFeatures, rows: Rows, fitted: Fitted) -> Fitted:
    """The fit without the other rows' owners, in all that could give their posts away."""
    ids, changed = features.table["post_id"][rows], {}
    if "popularity" in fitted:
        changed["popularity"] = _fit_popularity(ids)
    if not is_mostly_shared(ids):  # Else the same items are in the fit, whoever is left out.
        changed |= _fit_channels(features, rows, like=fitted["channels"])
    return fitted | changed


def widths(fitted: Fitted) -> tuple[int, ...]:
    return channels.widths(fitted["channels"])


def facts(fitted: Fitted) -> dict[str, Any]:
    names = channels.names(fitted["channels"])
    owners = fitted["popularity"]["owners"].mean() if "popularity" in fitted else 1
    return {
        "photo_channel": names.index("image") if "image" in names else None,
        "bridge": bridge.width(fitted.get("bridge", {})),
        "shares_items": bool(owners > SHARED_FROM),
    }


def token_names(fitted: Fitted) -> np.ndarray:
    """A word's hash or an item's digest, for each row of the table but the spare one."""
    items = fitted.get("items", {}).get("ids", np.zeros(0, np.uint64))
    return np.concatenate([fitted["words"]["used"].astype(np.uint64), items])


def tokens(fitted: Fitted) -> int:
    return len(_token_table(fitted))


def transform(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    means, sizes = fitted.get("means", {}), widths(fitted)
    of_bridge = fitted.get("bridge", {})
    width = sum(sizes) + bridge.width(of_bridge) + fitted["trait_range"].shape[1] + len(sizes) + 1
    ids = id_digests(features.table) if "popularity" in fitted else None
    popularity = np.zeros(len(features)) if ids is None else _popularity(ids, fitted["popularity"])

    def frozen(rows: Rows) -> Int8[np.ndarray, "posts width"]:
        values = np.empty((len(rows), width), np.int8)
        for part in blocks(len(rows), 8 * width):
            posts = features.take(rows[part])
            # The metric's MLPs would give anything for, say, the first post without a photo.
            traits = _traits(posts.table).clip(*fitted["trait_range"])
            views = channels.transform(posts, fitted["channels"])
            hubs = hubness.transform(views, fitted["hubness"])
            traits = np.column_stack([traits, hubs, popularity[rows[part]]]).astype(np.float32)
            if of_bridge:
                views.append(
                    bridge.transform(posts.dense["image"][:].astype(np.float32), of_bridge)
                )
            values[part] = quantised(np.hstack([*views, traits / TRAIT_RANGE]))
        return values

    def content(rows: Rows) -> Vectors:
        dense = channels.pretrained(features.take(rows))
        parts = [l2_normalize(centred(dense[name], means[name])) for name in sorted(means)]
        return np.hstack(parts).astype(BFLOAT16)

    dense = {"channels": LazyRows((len(features), width), frozen)}
    if means:
        dense["content"] = LazyRows((len(features), sum(map(len, means.values()))), content)
    return features.replace(
        dense=dense,
        words={"tokens": _tokens(features.table, ids, fitted)},
        word_table=_token_table(fitted),
    )


def _fit_channels(features: PostFeatures, rows: Rows, **widths: Any) -> Fitted:
    of_channels = channels.fit(features, rows, **widths)
    return {"channels": of_channels, "hubness": hubness.fit(features, rows, of_channels)}


def _fit_words(table: pl.DataFrame) -> Fitted:
    ids = [grams.ids for _, grams in caption_ngrams.of_posts(table, ("phrases",))]
    used, posts = np.unique(np.concatenate(ids), return_counts=True)
    kept = np.sort(np.argsort(-posts, kind="stable")[: min((posts > 1).sum(), _MOST_WORDS)])
    weights = ngrams.idf(posts[kept], len(table))
    return {"used": used[kept].astype(np.int32), "weights": weights.astype(np.float32)}


def _fit_popularity(ids: pl.Series) -> Fitted:
    counts = ids.value_counts()
    digests = id_digests(counts)
    order = np.argsort(digests)
    return {"ids": digests[order], "owners": counts["count"].to_numpy().astype(np.int32)[order]}


def _popularity(ids: np.ndarray, fitted: Fitted) -> Float[np.ndarray, " posts"]:
    logs = np.log1p(fitted["owners"])
    return np.append(logs - logs.mean(), _NEW_ITEM)[ngrams.places(fitted["ids"], ids)]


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


def _traits(table: pl.DataFrame) -> Float[np.ndarray, "posts traits"]:
    """How much a post says, in what kind of characters, and whether it has a photo."""
    counts = {name: pl.col("title").str.count_matches(kind) for name, kind in _COUNTED.items()}
    logs = np.log1p(table.select(**counts).to_numpy()) - 1
    return np.column_stack([caption_ngrams.traits(table), logs, table["has_image"].to_numpy()])
