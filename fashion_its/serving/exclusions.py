"""The posts of a catalogue that an owner has already, and so is not recommended."""

import numpy as np
import polars as pl

from fashion_its.features.identity import agree

_COMPARED = ("post_id", "content", "title", "hashtags", "photo", "has_image", "text_vector")


def excluded(
    history: pl.DataFrame,
    owners: pl.Series,
    catalogue: pl.DataFrame,
    own: pl.DataFrame | None,
    by_id: bool,
) -> pl.DataFrame:
    """Pairs of an `owner` and a row of the catalogue, `at`.

    Of the rows that name the owner, all are listed, or only those among `own` if that is given.
    An equal id is enough if items are known `by_id`; otherwise the content must agree.
    """
    history = history.select("owner", *_COMPARED)

    def sharing(key: str, values: pl.Series) -> pl.LazyFrame:
        rows = np.flatnonzero(catalogue[key].is_in(values.implode()).fill_null(False).to_numpy())
        return catalogue.select("owner", *_COMPARED)[rows].with_columns(at=rows).lazy()

    same_id = sharing("post_id", history["post_id"]).select("at", *_COMPARED)
    same_id = history.lazy().join(same_id, on="post_id", suffix="_listed")
    same_id = same_id.filter(by_id | agree("_listed"))
    # Many products may be called "Black dress", so a text stands for a post only if it is unique.
    copies = sharing("content", history["content"]).filter(
        pl.col("has_image") | pl.col("content").is_unique()
    )
    copies = history.lazy().join(copies.select("at", "content"), on="content")
    owned = sharing("owner", owners)
    if own is not None:
        owned = owned.join(own.lazy(), on=("owner", "content"), how="semi")
    pairs = pl.concat(found.select("owner", "at") for found in (same_id, copies, owned))
    return pairs.unique().collect()
