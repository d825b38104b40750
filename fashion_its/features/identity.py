"""What tells posts, and whole tables of them, apart: digests of what they hold."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Int8, UInt64

from fashion_its.features.arrays import (
    GIVEN,
    LazyRows,
    PostFeatures,
    caption,
    dtype_of,
    is_empty,
)
from fashion_its.storage.files import BFLOAT16, blocks

Digests = UInt64[np.ndarray, " items"]


def digests(items: Iterable[Any]) -> Digests:
    return np.frombuffer(b"".join(hashlib.sha256(item).digest()[:8] for item in items), "<u8")


def id_digests(table: pl.DataFrame) -> Digests:
    return digests(name.encode() for name in table["post_id"].to_list())


def with_digits(keys: Digests, digits: Int8[np.ndarray, "items digits"]) -> Digests:
    """Keys that also tell posts apart by the columns that a plug-in reads."""
    if not digits.size:
        return keys
    return digests(np.hstack([np.ascontiguousarray(keys)[:, None].view(np.int8), digits]))


def content_digests(table: pl.DataFrame, version: int = 2) -> Digests:
    """Format version 1 took a tag within a title for one of the hashtags."""
    text = pl.col("title") + "\1" + pl.col("hashtags").list.join("\1")
    whole = (caption() if version == 1 else text) + "\0" + pl.col("photo").cast(pl.String)
    if version > 1 and table["text_vector"].max():
        vector = pl.col("text_vector")
        whole += pl.when(vector != 0).then("\0" + vector.cast(pl.String)).otherwise(pl.lit(""))
    return digests(text.encode() for text in table.select(whole).to_series())


def with_content(features: PostFeatures, version: int = 2) -> PostFeatures:
    content = content_digests(features.table, version)
    return features.replace(table=features.table.with_columns(content=content))


def is_rounded(features: PostFeatures) -> bool:
    """Whether these are given features in bfloat16, as format version 1 stored them."""
    return features.settings.image == GIVEN and dtype_of(features.dense["image"]) == BFLOAT16


def rounded(features: PostFeatures) -> PostFeatures:
    """The posts with any given features in bfloat16, for models that were trained on such."""
    if features.settings.image != GIVEN or is_rounded(features):
        return features
    exact = features.dense["image"]
    images = LazyRows(exact.shape, lambda rows: exact[rows].astype(BFLOAT16))
    parts = blocks(len(exact), 8 * exact.shape[1])
    photo = np.concatenate([digests(exact[p].astype(BFLOAT16).view(np.uint8)) for p in parts])
    table = features.table.with_columns(photo=photo * (features.column("photo") != 0))
    return with_content(features.replace(table=table, dense=features.dense | {"image": images}))


def as_version_1(features: PostFeatures) -> PostFeatures:
    """The posts as the workdirs and studies of format version 1 know them."""
    return with_content(rounded(features), version=1)


def data_digest(features: PostFeatures) -> str:
    """Identifies posts by what training sees of them, in whatever order or place they are."""
    if features.interactions is None:
        table = features.table.sort("owner", "position")
        facts = [table.select("owner", "split", "held_out", "greyscale")]
    else:
        table, owned = features.table.sort("post_id"), features.interactions
        facts = [table.select("post_id", "greyscale"), owned.sort("owner", maintain_order=True)]
    digest = hashlib.sha256(table["content"].to_numpy().tobytes())
    for part in (part for fact in facts for part in fact.iter_slices(100_000)):
        digest.update(part.write_csv().encode())
    return digest.hexdigest()[:24]


def rows_digest(table: pl.DataFrame) -> str:
    """Changes with what any row holds, and with the rows' order."""
    titles = table["title"].str.len_bytes().to_numpy()  # Version 1's `content` needs them.
    return hashlib.sha256(table["content"].to_numpy().tobytes() + titles.tobytes()).hexdigest()[:24]


def agree(other: str) -> pl.Expr:
    """Whether two joined posts are equal in all that both have. `other` is the second's suffix.

    They must both have something, unless the first is a bare id.
    """
    title, hashtags, photo = (
        pl.col(n) == pl.col(n + other) for n in ("title", "hashtags", "photo")
    )
    have_titles = (pl.col("title") != "") & (pl.col(f"title{other}") != "")
    have_hashtags = (pl.col("hashtags").list.len() > 0) & (
        pl.col(f"hashtags{other}").list.len() > 0
    )
    have_photos = pl.col("has_image") & pl.col(f"has_image{other}")
    compared = [  # Null where either lacks the part, or its digest is not known.
        pl.when(have_titles).then(title),
        pl.when(have_hashtags).then(hashtags),
        pl.when(have_photos).then(photo),
    ]
    same_content = pl.col("content") == pl.col(f"content{other}")
    return same_content | pl.min_horizontal(compared).fill_null(is_empty())
