"""Each brand's strongest associations by their nearest photos, and its hits and misses."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Rows, thinned
from fashion_its.ranking import measures
from fashion_its.ranking.protocols import Trials
from fashion_its.reports.cards import Cards, shortened
from fashion_its.reports.rendering import render
from fashion_its.serving import evaluation
from fashion_its.store import splits
from fashion_its.store.timeline import timeline
from fashion_its.workdir.trained import Trained

MOST_BRANDS, MOST_SEARCHED_POSTS = 150, 20_000
TOP = 10  # The test posts that a brand ranks this high are its positives.
_ASSOCIATIONS, _NEIGHBOURS, _CASES = 3, 3, 3
_THUMBNAIL_SIDE = 160

Group = dict[str, Any]  # a heading, and posts with their ranks


def associations_page(model: Trained, features: PostFeatures) -> str:
    if model.config.protocol != splits.BRANDS:
        raise InputError(
            f"{model.workdir.path} was not trained for brands; train with --config=pcd, "
            "--config=brands, or any set model with --config.protocol=brands."
        )
    if features.interactions is not None:
        raise InputError(
            f"The page shows each brand's own posts, but the owners of {features.source} share "
            "theirs. Use `recommend --format=html` instead."
        )
    everyone, _ = evaluation.unseen_trials(model, features, model.config)
    shown = thinned(np.arange(len(everyone.owners)), MOST_BRANDS)
    trials = everyone.take(shown)
    searched, cards = _searched_posts(features), Cards(_THUMBNAIL_SIDE)
    has_associations = {"weights", "vectors"} <= set(model.variables["params"].get("metric", {}))
    find = _associations if has_associations else _nearest
    looks = dict(find(model, features, trials, searched, cards))
    brands = [
        _cases(brand, scores, trials.pool, cards) | {"looks": looks[brand]}
        for brand, scores in _scores(model, features, trials)
    ]
    return render(
        "associations.html",
        brands=sorted(brands, key=lambda brand: (-brand["ndcg"], brand["name"])),
        facts=everyone.facts,
        searched=len(searched),
        has_associations=has_associations,
        top=TOP,
        cards=cards,
    )


def _searched_posts(features: PostFeatures) -> pl.DataFrame:
    posts = timeline(features)
    if posts["has_image"].any():
        posts = posts.filter("has_image")
    posts = posts.unique("content", keep="first", maintain_order=True)
    return posts[thinned(np.arange(len(posts)), MOST_SEARCHED_POSTS)]


def _scores(
    model: Trained, features: PostFeatures, trials: Trials
) -> Iterator[tuple[str, np.ndarray]]:
    for which, block in evaluation.model_scores(model, features, trials):
        yield from zip(trials.owners.gather(which), block, strict=True)


def _associations(
    model: Trained, features: PostFeatures, trials: Trials, posts: pl.DataFrame, cards: Cards
) -> Iterator[tuple[str, list[Group]]]:
    """A weight is signed, so a brand with a negative one is drawn to the opposite direction."""
    learned = model.variables["params"]["metric"]
    encoded = model.scorer.encode(model.inputs(features).take(posts["at"].to_numpy()))
    encoded = model.method.vectors(encoded)
    encoded = encoded / np.maximum(np.linalg.norm(encoded, axis=1, keepdims=True), 1e-30)
    for brand in trials.owners:
        weights = learned["weights"][model.owners.index(brand)]
        groups = []
        for number in np.argsort(-np.abs(weights))[:_ASSOCIATIONS]:
            closeness = encoded @ (np.sign(weights[number]) * learned["vectors"][number])
            heading = f"Association {number}, weight {weights[number]:+.2f}"
            groups.append(_group(heading, posts, np.argsort(-closeness)[:_NEIGHBOURS], cards))
        yield brand, groups


def _nearest(
    model: Trained, features: PostFeatures, trials: Trials, posts: pl.DataFrame, cards: Cards
) -> Iterator[tuple[str, list[Group]]]:
    for brand, scores in _scores(model, features, dataclasses.replace(trials, pool=posts)):
        nearest = np.argsort(-scores)[: _ASSOCIATIONS * _NEIGHBOURS]
        yield brand, [_group("Nearest to the brand", posts, nearest, cards) | {"wide": True}]


def _cases(brand: str, scores: np.ndarray, pool: pl.DataFrame, cards: Cards) -> dict[str, Any]:
    own = (pool["owner"] == brand).to_numpy()
    order = np.lexsort((own, -scores))  # A tie goes against the brand.
    ranks = np.argsort(order) + 1
    top, rest = order[:TOP], order[TOP:]
    cases = {
        "True positives": top[own[top]],
        "False negatives": rest[own[rest]][::-1],
        "False positives": top[~own[top]],
    }
    return {
        "name": shortened(brand),
        "vertical": shortened(pool.filter(own)["vertical"][0] or ""),
        "ndcg": measures.ndcg(scores, own, TOP),
        "cases": [
            _group(f"{name}: {len(rows)}", pool, rows[:_CASES], cards, ranks)
            for name, rows in cases.items()
        ],
    }


def _group(
    heading: str, posts: pl.DataFrame, rows: Rows, cards: Cards, ranks: Rows | None = None
) -> Group:
    shown = [
        (cards(posts.row(row, named=True)), None if ranks is None else ranks[row])
        for row in rows.tolist()
    ]
    return {"heading": heading, "posts": shown, "wide": False}
