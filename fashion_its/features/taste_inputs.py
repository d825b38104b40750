"""What the `taste` encoder is given of a post, beside what `token_inputs.py` gives.

channels  the channels of `channels.py`, any `bridge.py`, and its traits, in one byte a value
"""

from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int8

from fashion_its.features import bridge, caption_ngrams, channels, hubness, ngrams, token_inputs
from fashion_its.features.arrays import (
    SHARED_FROM,
    Fitted,
    LazyRows,
    PostFeatures,
    Rows,
    is_mostly_shared,
)
from fashion_its.features.identity import id_digests
from fashion_its.runtime.precision import TRAIT_RANGE, quantised
from fashion_its.storage.files import blocks

_COUNTED = {"capitals": r"\p{Lu}", "digits": r"\p{Nd}", "marks": r"\p{P}", "other": r"\p{Lo}"}
_NEW_ITEM = 0.4  # Its log popularity over the mean. With less, trained items crowd it out.


def fit(features: PostFeatures, rows: Rows) -> Fitted:
    """An item of several owners is among `features` once for each."""
    sample = token_inputs.sample(features, rows)
    dense, traits = channels.pretrained(sample), _traits(sample.table).astype(np.float32)
    of_bridge = bridge.fit(dense["image"], features.settings) if "image" in dense else {}
    return {
        **token_inputs.fit(features, rows),
        **_fit_channels(features, rows, room=channels.WIDTH - bridge.width(of_bridge)),
        "bridge": of_bridge,
        "trait_range": np.stack([traits.min(axis=0), traits.max(axis=0)]),
    }


def refit(features: PostFeatures, rows: Rows, fitted: Fitted) -> Fitted:
    """The fit without the other rows' owners, in all that could give their posts away."""
    ids, changed = features.table["post_id"][rows], {}
    if "popularity" in fitted:
        changed["popularity"] = token_inputs.fit_popularity(ids)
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


def transform(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    sizes, of_bridge = widths(fitted), fitted.get("bridge", {})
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

    inputs = token_inputs.transform(features, fitted)
    return inputs.replace(
        dense={"channels": LazyRows((len(features), width), frozen)} | inputs.dense
    )


def _fit_channels(features: PostFeatures, rows: Rows, **widths: Any) -> Fitted:
    of_channels = channels.fit(features, rows, **widths)
    return {"channels": of_channels, "hubness": hubness.fit(features, rows, of_channels)}


def _popularity(ids: np.ndarray, fitted: Fitted) -> Float[np.ndarray, " posts"]:
    logs = np.log1p(fitted["owners"])
    return np.append(logs - logs.mean(), _NEW_ITEM)[ngrams.places(fitted["ids"], ids)]


def _traits(table: pl.DataFrame) -> Float[np.ndarray, "posts traits"]:
    """How much a post says, in what kind of characters, and whether it has a photo."""
    counts = {name: pl.col("title").str.count_matches(kind) for name, kind in _COUNTED.items()}
    logs = np.log1p(table.select(**counts).to_numpy()) - 1
    return np.column_stack([caption_ngrams.traits(table), logs, table["has_image"].to_numpy()])
