"""Which posts are trained on, watched and tested. No split depends on the run's seed."""

import dataclasses
import hashlib

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, caption

ITEM_TO_SET, BRANDS = "item_to_set", "brands"
TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
MOST_VALIDATION_OWNERS = 1000
BRAND_TEST_POSTS = 10
BRAND_LEAST_POSTS = 20
BRAND_VALIDATION_POSTS = 5


@dataclasses.dataclass(frozen=True)
class Folds:
    """Cross-validation: the owners are dealt into `count` hands, and hand `index` is the test."""

    count: int = 0
    index: int = 0


def timeline(features: PostFeatures) -> pl.DataFrame:
    """Posts by owner and time, with `at` (the row in `features`) and `age` (0 for the latest)."""
    table = features.table.drop("time", "feature_row").with_columns(at=pl.int_range(pl.len()))
    return renumber(table.sort("owner", "position"))


def renumber(posts: pl.DataFrame) -> pl.DataFrame:
    return posts.with_columns(
        age=pl.int_range(pl.len()).reverse().over("owner"), posts=pl.len().over("owner")
    )


def split_posts(
    features: PostFeatures,
    protocol: str,
    validate: bool,
    folds: Folds | None = None,
    reads_text: bool = True,
) -> pl.DataFrame:
    """The timeline with a `part` (train, validation or test) and `trained` for each post."""
    posts = timeline(features)
    if protocol == BRANDS:
        posts = _split_by_post(posts, validate, reads_text)
    else:
        posts = _split_by_owner(posts, validate, folds or Folds())
    posts = posts.with_columns(trained=pl.col("trained") & ~pl.col("greyscale"))
    sizes = posts.filter("trained")["owner"].value_counts()["count"]
    if len(sizes) < 2 or (sizes < 2).all():
        raise InputError(
            f"{features.source} has too few owners to train on: {len(sizes)} of its "
            f"{posts['owner'].n_unique()} have posts left once the test and validation posts are "
            "held out. Training needs 2 such owners, one of them with 2 such posts."
        )
    return posts


def with_split(features: PostFeatures, split: pl.DataFrame) -> pl.DataFrame:
    """The timeline with a stored split, whose rows are in the order of `features`."""
    posts = timeline(features)
    return posts.hstack(split.select("part", "trained")[posts["at"]])


def _shuffled(owners: pl.Series, salt: str) -> list[str]:
    """Owners in an order that depends on their names alone."""
    return sorted(
        owners.unique(), key=lambda name: hashlib.sha256(f"{salt}{name}".encode()).digest()
    )


def mark_test_owners(posts: pl.DataFrame, folds: Folds) -> pl.Expr:
    if folds.count:
        test = _shuffled(posts["owner"], "fold")[folds.index :: folds.count]
    elif posts["split"].is_not_null().any():
        return pl.col("split").eq_missing("test")
    else:
        owners = _shuffled(posts["owner"], "test")
        test = owners[: round(TEST_SHARE * len(owners))]
    return pl.col("owner").is_in(test)


def _split_by_owner(posts: pl.DataFrame, validate: bool, folds: Folds) -> pl.DataFrame:
    is_test = mark_test_owners(posts, folds)
    eligible = _shuffled(posts.filter(~is_test, pl.col("posts") >= 2)["owner"], "validation")
    wanted = np.clip(round(VALIDATION_SHARE * len(eligible)), 2, MOST_VALIDATION_OWNERS)
    validation = eligible[: wanted if validate and len(eligible) >= 6 else 0]
    posts = posts.with_columns(part=_part(is_test, pl.col("owner").is_in(validation)))
    # Every owner's latest post is in the pool of candidates.
    return posts.with_columns(trained=(pl.col("part") == "train") & (pl.col("age") > 0))


def halves(trained: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame] | None:
    """The training posts in two groups of whole owners, if each can have a few sets."""
    owners = _shuffled(trained.filter(pl.len().over("owner") >= 2)["owner"], "half")
    second = pl.col("owner").is_in(owners[::2])
    return (trained.filter(~second), trained.filter(second)) if len(owners) >= 8 else None


def is_brand_test_post(posts: pl.DataFrame) -> pl.Expr:
    if posts["held_out"].any():
        return pl.col("held_out")
    return (pl.col("posts") >= BRAND_LEAST_POSTS) & (pl.col("age") < BRAND_TEST_POSTS)


def _split_by_post(posts: pl.DataFrame, validate: bool, reads_text: bool) -> pl.DataFrame:
    is_test = is_brand_test_post(posts) | pl.col("split").eq_missing("test")
    left = (~is_test).sum().over("owner")
    newer = (~is_test).cum_sum(reverse=True).over("owner")
    watched = (left // 10).clip(0, BRAND_VALIDATION_POSTS if validate else 0)
    posts = posts.with_columns(part=_part(is_test, newer <= watched))
    return posts.with_columns(trained=~repeats(pl.col("part") != "train", reads_text))


def repeats(held_out: pl.Expr, in_text: bool = True) -> pl.Expr:
    """Whether a post is held out, or has the text or the photo of one of its owner's that is.

    A text or photo that is on most of an owner's posts is its signature, and gives no post away.
    """
    found = held_out.any().over("owner", "content")
    parts = [(pl.col("photo"), pl.col("has_image")), (caption(), (caption() != "") & in_text)]
    for part, is_there in parts:
        is_signature = 2 * pl.len().over("owner", part) > pl.col("posts")
        found |= is_there & ~is_signature & held_out.any().over("owner", part)
    return found


def _part(is_test: pl.Expr, is_validation: pl.Expr) -> pl.Expr:
    return (
        pl.when(is_test)
        .then(pl.lit("test"))
        .when(is_validation)
        .then(pl.lit("validation"))
        .otherwise(pl.lit("train"))
    )


def describe(posts: pl.DataFrame) -> str:
    """One line on how the posts were divided."""
    parts = []
    for name, chosen in {
        "Training on": pl.col("trained"),
        "validating on": pl.col("part") == "validation",
        "testing on": pl.col("part") == "test",
    }.items():
        some = posts.filter(chosen)
        parts.append(f"{name} {len(some):,} posts of {some['owner'].n_unique():,} owners")
    held = posts.filter(pl.col("part") == "train", ~pl.col("trained"))
    sizes = posts.filter(pl.col("part") == "train").group_by("owner").agg(pl.col("trained").sum())
    return (
        f"{', '.join(parts)}. Held back from training: {len(held):,} posts that are candidates "
        f"in a test, copies of such, or greyscale ({held['greyscale'].sum():,}). "
        f"Training owners with under 2 posts, who give no set: {(sizes['trained'] < 2).sum():,}."
    )
