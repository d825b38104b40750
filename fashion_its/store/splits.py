"""Which posts are trained on, watched and tested. No split depends on the run's seed."""

import dataclasses
import hashlib

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, caption
from fashion_its.features.identity import digests
from fashion_its.store.timeline import order_of, timeline

ITEM_TO_SET, BRANDS = "item_to_set", "brands"
TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
MOST_VALIDATION_OWNERS = 1000
BRAND_TEST_POSTS = 10
BRAND_LEAST_POSTS = 20
BRAND_VALIDATION_POSTS = 5
MOST_HELD_OUT_ITEMS = {"test": 2000, "validation": 3000}  # one an owner
HELD_OUT_ITEMS_SHARE = 0.05  # of the interactions, at most, for each of the two
_CALIBRATION_POSTS = 10_000


@dataclasses.dataclass(frozen=True)
class Folds:
    """Cross-validation: the owners are dealt into `count` hands, and hand `index` is the test."""

    count: int = 0
    index: int = 0


def split_posts(
    features: PostFeatures,
    protocol: str,
    validate: bool,
    folds: Folds | None = None,
    reads_text: bool = True,
    hold_out: bool = True,
) -> pl.DataFrame:
    """The timeline with a `part` (train, validation or test) and `trained` for each post."""
    posts = timeline(features)
    if not hold_out:
        posts = posts.with_columns(part=pl.lit("train"), trained=True)
    elif features.interactions is not None:
        posts = split_by_item(posts, bool(order_of(features)), validate, folds or Folds())
    elif protocol == BRANDS:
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
    """The timeline with a stored split: of the rows of `features`, or of their interactions."""
    posts, split = timeline(features), split.select("part", "trained")
    return posts.hstack(split[posts["at"]] if features.interactions is None else split)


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


def split_by_item(posts: pl.DataFrame, ordered: bool, validate: bool, folds: Folds) -> pl.DataFrame:
    """Some owners each give up one item. Those marked `split=test` are not trained on at all."""
    eligible = posts.filter(pl.col("posts") >= 2)["owner"]
    is_new = pl.col("split").eq_missing("test") & (not folds.count)

    def some(owners: pl.Series, part: str, share: float) -> pl.Expr:
        names = _shuffled(owners, part)
        most = min(MOST_HELD_OUT_ITEMS[part], HELD_OUT_ITEMS_SHARE * len(posts), share * len(names))
        return pl.col("owner").is_in(names[: int(most)])

    is_marked = folds.count or posts["split"].is_not_null().any()
    is_test = mark_test_owners(posts, folds) if is_marked else some(eligible, "test", 0.4)
    others = posts.filter(~is_test, pl.col("posts") >= 2)["owner"]
    posts = posts.with_columns(given_up=one_of_each(posts, ordered))
    is_watched = some(others, "validation", validate) & pl.col("given_up")
    posts = posts.with_columns(part=_part(is_test & pl.col("given_up"), is_watched))
    return posts.with_columns(trained=(pl.col("part") == "train") & ~is_new).drop("given_up")


def one_of_each(posts: pl.DataFrame, ordered: bool) -> pl.Series:
    """Marks each owner's latest post or, if they are in no order, one that the names decide."""
    lots = -pl.col("age").cast(pl.Int64)
    if not ordered:
        names = posts.select(pl.col("owner") + "\0" + pl.col("post_id")).to_series()
        lots = pl.col("lot")
        posts = posts.with_columns(lot=digests(name.encode() for name in names.to_list()))
    return posts.select((lots == lots.max().over("owner")) & (pl.col("posts") >= 2)).to_series()


def calibration_owners(trained: pl.DataFrame, most: float) -> pl.Series:
    """Marks the posts of a few whole owners, at most this share, if both groups can have sets."""
    owners = _shuffled(trained.filter(pl.len().over("owner") >= 2)["owner"], "half")
    share = np.clip(_CALIBRATION_POSTS / len(trained), 1 / 32, most)
    return trained["owner"].is_in(owners[: max(round(share * len(owners)), 2) * (len(owners) >= 4)])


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
