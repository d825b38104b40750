"""Each owner's posts from oldest to newest, whether or not owners share them."""

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features.arrays import PostFeatures

Ages = Float[np.ndarray, "posts 2"]


def timeline(features: PostFeatures) -> pl.DataFrame:
    """Posts by owner and time, with `at` (the row in `features`) and `age` (0 for the latest)."""
    return renumber(in_order(features.table, features.interactions))


def in_order(table: pl.DataFrame, interactions: pl.DataFrame | None) -> pl.DataFrame:
    """A shared item stands once for each owner, and without its content."""
    table = table.with_columns(at=pl.int_range(pl.len()))
    if interactions is not None:
        items = table.select("post_id", "at", pl.col("^greyscale$"))
        table = interactions.with_columns(position=pl.int_range(pl.len())).join(items, "post_id")
    return table.sort("owner", "position")


def renumber(posts: pl.DataFrame) -> pl.DataFrame:
    return posts.with_columns(
        age=pl.int_range(pl.len()).reverse().over("owner"), posts=pl.len().over("owner")
    )


def order_of(features: PostFeatures) -> str:
    """`times`, `rows` or none. Posts are in the order of their rows, but purchases need not be."""
    posts = features.table if features.interactions is None else features.interactions
    if posts["time"].n_unique() > 1:
        return "times"
    return "rows" if features.interactions is None else ""


def ages(posts: pl.DataFrame) -> Ages:
    """For these posts of a timeline: how many of them are their owner's later ones, and how many
    days later its latest is. A post with no time is as old as the oldest.
    """
    time = pl.col("time").fill_null(strategy="backward").over("owner")
    posts = posts.select("owner", time)
    days = (pl.col("time").max().over("owner") - pl.col("time")).dt.total_seconds() / 86_400
    later = pl.int_range(pl.len()).reverse().over("owner")
    return posts.select(later.alias("later"), days.fill_null(0)).to_numpy().astype(np.float32)


def as_trained(known: Ages, order: str) -> Ages | None:
    """No more of the ages than a model whose training data had this `order_of` knows of."""
    return known * np.array([1, order == "times"], np.float32) if order else None


def flattened(features: PostFeatures, posts: pl.DataFrame) -> tuple[PostFeatures, np.ndarray]:
    """Features with a row and an owner for each of these posts of a timeline, and those rows."""
    rows = posts["at"].to_numpy()
    if features.interactions is None:
        return features, rows
    flat = features.take(rows)
    table = flat.table.with_columns(posts["owner"])
    return flat.replace(table=table, interactions=None), np.arange(len(rows))
