"""From histories, a catalogue and what is asked, to the table of recommendations."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import Ragged
from fashion_its.ranking.groups import Groups, first_of_each
from fashion_its.ranking.protocols import rows_by_owner
from fashion_its.ranking.scorer import Candidates, Sets
from fashion_its.ranking.top_k import Top, top_k
from fashion_its.serving import histories, styles
from fashion_its.serving.catalogue import Items
from fashion_its.serving.columns import Where, parsed
from fashion_its.serving.exclusions import excluded
from fashion_its.serving.histories import Histories
from fashion_its.serving.popular import popularity
from fashion_its.store.splits import BRANDS
from fashion_its.workdir.trained import Trained

EXPLAINED = ("hashtags", "history", "shares")
RESULT_COLUMNS = ("owner", "rank", "post_id", "score", "title", "image", "basis", *EXPLAINED)


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """The options of `Recommender.recommend`."""

    top: int = 10
    explain: bool = False
    where: Where | None = None
    one_per: str | None = None
    exclude: pl.DataFrame | None = None  # `post_id`, and an `owner` or null for everyone
    diverse: bool = False
    popular: bool = False

    def __post_init__(self) -> None:
        require_top(self.top)

    @functools.cached_property
    def named_columns(self) -> list[str]:
        filtered = [] if self.where is None else parsed(self.where).meta.root_names()
        return [*filtered, *filter(None, [self.one_per])]


def require_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top is {top}; ask for 1 or more.")


def recommendations(
    model: Trained,
    history: Histories,
    owners: pl.Series,
    items: Items,
    request: Request,
    known: Callable[[], Histories],
) -> pl.DataFrame:
    """`owners` are all who ask, with posts or without. `known` gives the training owners' posts."""
    candidates, groups = _open(items, request), _groups(items, request)
    bans = _bans(model, history, owners, items, request)
    tables, unserved = [], owners.to_frame("owner")
    if not request.popular or histories.is_served(model, history).any():
        served, sets = histories.sets_of(model, history, quietly=request.popular)
        found = _ranked(
            model, sets, candidates, rows_by_owner(served["owner"], bans), groups, request
        )
        tables.append(_table(served, found, items, request, "history"))
        unserved = unserved.join(served, "owner", "anti", maintain_order="left")
    if request.popular and len(unserved):
        banned = rows_by_owner(unserved["owner"], bans)
        found = _most_popular(
            popularity(model, items, known), candidates, banned, groups, request.top
        )
        unserved = unserved.with_columns(post_id=pl.lit([], pl.List(pl.String)))
        tables.append(_table(unserved, found, items, request, "popular"))
    return pl.concat(tables)


def _open(items: Items, request: Request) -> Candidates:
    eligible = items.candidates.eligible
    if request.where is not None:
        eligible = eligible & items.columns.matching(request.where)
    if request.exclude is not None:
        ids = request.exclude.filter(pl.col("owner").is_null())["post_id"]
        eligible = eligible & ~items.posts["post_id"].is_in(ids.implode()).to_numpy()
    return items.candidates._replace(eligible=eligible)


def _groups(items: Items, request: Request) -> Groups:
    return np.stack(
        [items.equals, *([items.columns.groups(request.one_per)] if request.one_per else [])]
    )


def _bans(
    model: Trained, history: Histories, owners: pl.Series, items: Items, request: Request
) -> pl.DataFrame:
    # A brand's other posts are what its protocol asks to find.
    own = model.posts.filter("trained") if model.config.protocol == BRANDS else None
    pairs = excluded(history.posts, owners, items.posts, own, model.description.is_shared)
    if request.exclude is not None:
        listed = items.posts.select("post_id", at=pl.int_range(pl.len()))
        pairs = pl.concat(
            [pairs, request.exclude.drop_nulls().join(listed, "post_id").select("owner", "at")]
        )
    return pairs


def _ranked(
    model: Trained,
    sets: Sets,
    candidates: Candidates,
    banned: Ragged,
    groups: Groups,
    request: Request,
) -> Top:
    plan = (request.top, request.explain, groups)
    if not (request.diverse and model.method.metric.uses_history):
        return top_k(model.scorer, sets, candidates, banned, *plan)
    sets, own = styles.by_style(model.method, sets, request.top)
    banned = banned.take(np.repeat(np.arange(len(own)), [len(each) for each in own]))
    return styles.dealt(top_k(model.scorer, sets, candidates, banned, *plan), own, groups)


def _most_popular(
    scores: np.ndarray, candidates: Candidates, banned: Ragged, groups: Groups, top: int
) -> Top:
    order = np.argsort(-scores, kind="stable")
    order, count = order[candidates.eligible[order]], len(banned.offsets) - 1
    posts = np.full((count, min(top, len(scores))), -1)
    for own, bans in zip(posts, np.split(banned.ids, banned.offsets[1:-1]), strict=True):
        rows = order[~np.isin(order, bans)] if len(bans) else order
        rows = rows[first_of_each(rows, groups, top)]
        own[: len(rows)] = rows
    return Top(posts, scores[posts].astype(np.float32), [None] * count)


def _table(
    owners: pl.DataFrame, found: Top, items: Items, request: Request, basis: str
) -> pl.DataFrame:
    """`owners` has each `owner`, and the `post_id`s of its history."""
    owner, rank = np.nonzero(found.posts >= 0)
    rows = found.posts[owner, rank]
    chosen = items.posts[rows]
    table = pl.DataFrame(
        {
            "owner": owners["owner"].gather(owner),
            "rank": rank + 1,
            "post_id": chosen["post_id"],
            "score": found.scores[owner, rank],
            "title": chosen["title"],
            "image": chosen["image"],
        }
    )
    for column in items.columns.at(rows, request.named_columns):
        name = column.name
        while name in RESULT_COLUMNS or name in table:
            name = f"catalog_{name}"
        table = table.hstack([column.alias(name)])
    if request.popular:
        table = table.with_columns(basis=pl.lit(basis))
    if not request.explain:
        return table
    shares: list[list[float]] = [
        [] if (each := found.shares[o]) is None else each[:, r].tolist()
        for o, r in zip(owner, rank, strict=True)
    ]
    return table.with_columns(
        hashtags=chosen["hashtags"],
        history=owners["post_id"].gather(owner),
        shares=pl.Series(shares, dtype=pl.List(pl.Float32)),
    )
