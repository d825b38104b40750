"""Each owner's history, its recommendations, and which posts led to each (Fig. 7)."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fashion_its.reports.cards import Card, Cards, shortened
from fashion_its.reports.rendering import render
from fashion_its.serving.requests import RESULT_COLUMNS

MOST_OWNERS, MOST_HISTORY, MOST_RECOMMENDATIONS = 40, 12, 20
_SOURCES, _LEAST_SHARE = 3, 0.005
_THUMBNAIL_SIDE, _MOST_FACTS = 240, 8


class Source(NamedTuple):
    """A history post."""

    number: int  # its place in the whole history, from 1
    hue: int  # which marks it wherever it appears
    card: Card


class Recommendation(NamedTuple):
    rank: int
    score: float
    card: Card
    shares: list[tuple[Source, float]]  # of the history posts that are shown, largest first
    facts: dict[str, str]  # the catalogue's own columns


def gallery_page(history: pl.DataFrame, table: pl.DataFrame) -> str:
    """`table` is from `Recommender.recommend(..., explain=True)`, for these `Histories.posts`."""
    owners = table["owner"].unique(maintain_order=True)
    cards = Cards(_THUMBNAIL_SIDE)
    sections = [
        _section(history.filter(owner=owner).sort("position"), table.filter(owner=owner), cards)
        for owner in owners[:MOST_OWNERS]
    ]
    return render(
        "gallery.html",
        sections=sections,
        owners=len(owners),
        unserved=len(set(history["owner"]) - set(owners)),
        explained=any(section["explained"] for section in sections),
        sources=_SOURCES,
        cards=cards,
    )


def _section(posts: pl.DataFrame, found: pl.DataFrame, cards: Cards) -> dict[str, Any]:
    shown = found.head(MOST_RECOMMENDATIONS)
    posts = posts.filter(pl.col("post_id").is_in(found["history"][0].implode()))  # those it read
    shares = np.array([each or [0] * len(posts) for each in shown["shares"].to_list()], float)
    # The posts that count most for some recommendation; among equals, the latest.
    places = np.sort(np.argsort(shares.max(axis=0), kind="stable")[-MOST_HISTORY:]).tolist()
    sources = [
        Source(place + 1, (215 + 150 * order) % 360, cards(posts.row(place, named=True)))
        for order, place in enumerate(places)
    ]
    recommendations = []
    for post, own in zip(shown.iter_rows(named=True), shares[:, places], strict=True):
        leading = [(sources[i], own[i]) for i in np.argsort(-own) if own[i] >= _LEAST_SHARE]
        own_columns = (
            name for name in post if name not in RESULT_COLUMNS and post[name] is not None
        )
        facts = {
            shortened(name): str(post[name]) for name in itertools.islice(own_columns, _MOST_FACTS)
        }
        recommendations.append(
            Recommendation(post["rank"], post["score"], cards(post), leading, facts)
        )
    tags = {shortened(tag) for tag in posts["hashtags"].explode(empty_as_null=False).drop_nulls()}
    return {
        "owner": shortened(found["owner"][0]),
        "popular": "basis" in found and found["basis"][0] == "popular",
        "posts": len(posts),
        "found": len(found),
        "history": sources,
        "recommendations": recommendations,
        "explained": shares.any(),
        "hashtags": tags,
    }
