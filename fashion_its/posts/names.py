"""Owners' names and posts' ids: always text, and never confused with one another."""

import hashlib

import polars as pl

from fashion_its.posts.cells import BATCH_ROWS, Cells
from fashion_its.posts.checks import refuse_rows
from fashion_its.posts.columns import TEXT, VECTORS
from fashion_its.posts.photo_paths import file_size
from fashion_its.posts.schema import Needs
from fashion_its.posts.text import single_spaced, trimmed


def tidy_name(cell: pl.Expr) -> pl.Expr:
    return trimmed(single_spaced(cell)).str.normalize("NFC")


def check_names(posts: pl.DataFrame, needs: Needs) -> None:
    if needs.owner:
        refuse_rows(posts, pl.col("owner").is_null(), "the owner is empty. Give every post one.")
    if needs in (Needs.OWNER_AND_ID, Needs.ID):
        refuse_rows(posts, pl.col("post_id").is_null(), "the post_id is empty. Name an item.")
    for name in ("owner", "post_id"):
        refuse_rows(
            posts,
            pl.col(name).str.contains(r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$"),
            f"the {name} {{{name}}} was rounded as a number, and has lost digits. Export the "
            "column again as text.",
        )


def fill_post_ids(posts: pl.DataFrame, source: Cells) -> pl.Series:
    """Where an id is missing: a digest of the source's content, and the post's place in it."""
    if not posts["post_id"].has_nulls():
        return posts["post_id"]
    digest = hashlib.sha256()
    # Finding a table's dates or photos by their values must not change the ids of its posts.
    has_text = (source.origins.keys() - source.inferred) & {*TEXT, *VECTORS}
    found = source.inferred & ({"time", "image"} if has_text else {"time"})
    # Nor must the place of the cache, to which embedded photos are written.
    portable = pl.col("^image$").str.replace("^/.*/embedded/([0-9a-f]{64})", "$1")
    for part in source.table.drop("file", *found).with_columns(portable).iter_slices(BATCH_ROWS):
        digest.update(part.write_csv(include_header=False).encode())
    # Two folders may hold the same list of 1.jpg, 2.jpg... beside different photos.
    digest.update(repr([file_size(path) for path in posts["image"].drop_nulls()]).encode())
    for vectors in (source.image_features, source.text_features):
        if vectors is not None:
            digest.update(vectors.data)
    row = pl.col("row")
    # The looks of a Lookbook user share that user's row.
    nth = pl.when(row.is_duplicated()).then("." + row.cum_count().over(row).cast(pl.String))
    place = pl.coalesce("place", pl.concat_str(row, nth, ignore_nulls=True))
    return posts.select(
        pl.col("post_id").fill_null(f"{digest.hexdigest()[:12]}:" + place)
    ).to_series()
