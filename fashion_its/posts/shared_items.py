"""Items that several owners have: one row of content for each, and who has which."""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.posts.cells import Cells
from fashion_its.posts.checks import refuse_rows
from fashion_its.posts.columns import VECTORS
from fashion_its.posts.schema import INTERACTIONS

_ID = pl.col("post_id")
_CELLS = {  # null where a row leaves it blank
    "title": pl.when(pl.col("title") != "").then("title"),
    "hashtags": pl.when(pl.col("hashtags").list.len() > 0).then("hashtags"),
    "image": pl.col("image"),
    **{row: pl.col(row) for row in VECTORS.values()},
}
_VECTORS_AT_ONCE = 4096


def merge_repeats(posts: pl.DataFrame, cells: Cells) -> pl.DataFrame:
    """Gives all rows of a post_id the content that any of them states, and each owner its last."""
    if posts["post_id"].is_unique().all():
        return posts
    posts = posts.with_row_index("place").sort("file", "row")
    for name, cell in _CELLS.items():
        stating = posts.select(
            "file", "row", _ID, cell, source=pl.when(cell.is_not_null()).then(pl.row_index())
        )
        source = stating.select(pl.col("source").min().over(_ID)).to_series()
        stated = stating[name].gather(source)
        differs = (stating[name] != stated).fill_null(False)
        role = next((role for role, row in VECTORS.items() if row == name), name)
        if role in VECTORS and (vectors := getattr(cells, role)) is not None:
            differs = _vectors_differ(vectors, differs, stating[name], stated)
        refuse_rows(
            stating.with_columns(first=stating["row"].gather(source)),
            differs,
            "the post_id {post_id} is a duplicate of row {first}, but the two differ in their "
            f"{role}. Give each post its own, or ignore "
            "the column with --config.table.columns=post_id=",
        )
        posts = posts.with_columns(pl.coalesce(stated, name))
    return posts.sort("place").drop("place").filter(pl.struct("owner", _ID).is_last_distinct())


def _vectors_differ(
    vectors: Float[np.ndarray, "rows width"], compared: pl.Series, own: pl.Series, stated: pl.Series
) -> pl.Series:
    differs, places = np.zeros(len(compared), bool), compared.arg_true().to_numpy()
    for start in range(0, len(places), _VECTORS_AT_ONCE):
        some = places[start : start + _VECTORS_AT_ONCE]
        differs[some] = (vectors[own[some].to_numpy()] != vectors[stated[some].to_numpy()]).any(1)
    return pl.Series(differs)


def interactions_of(posts: pl.DataFrame) -> pl.DataFrame:
    return posts.drop_nulls("owner").select(INTERACTIONS.names())


def as_items(posts: pl.DataFrame) -> pl.DataFrame:
    """Each post once, without what belongs to its owners."""
    blank = {name: pl.lit(None, kind) for name, kind in INTERACTIONS.items() if name != "post_id"}
    return posts.filter(_ID.is_first_distinct()).with_columns(**blank)
