"""Recommendations from a trained workdir."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from fashion_its.datasets.items import catalogue_options, read_interactions
from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Rows
from fashion_its.posts import Needs, TableOptions
from fashion_its.ranking.protocols import rows_by_owner
from fashion_its.ranking.scorer import Candidates, Encoded, require_finite
from fashion_its.ranking.top_k import top_k
from fashion_its.serving import histories
from fashion_its.serving.exclusions import excluded
from fashion_its.serving.histories import Histories
from fashion_its.storage import files
from fashion_its.storage.caches import cache_entry, enable_compile_cache
from fashion_its.store.splits import BRANDS
from fashion_its.workdir.folder import POST_COLUMNS
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Encoded posts, on the devices. `Recommender.catalogue` makes one."""

    posts: pl.DataFrame
    candidates: Candidates
    key: str
    unreadable: Rows = dataclasses.field(default_factory=lambda: np.zeros(0, int))


class Recommender:
    """`Recommender.load(workdir).recommend(history, catalog, top=10)`.

    Posts are given as a path (a table or a prepared folder) or as a pandas or polars data frame.
    """

    def __init__(self, model: Trained, table: TableOptions | None = None) -> None:
        self.model = model
        # The training table's filters and layout say nothing about other tables.
        self._options = table or TableOptions()
        self._last: Catalogue | None = None

    @classmethod
    def load(cls, workdir: files.Location, table: TableOptions | None = None) -> "Recommender":
        """`table` says how to read files that cannot speak for themselves (docs/tables.md)."""
        enable_compile_cache()
        return cls(Trained(workdir), table)

    def recommend(
        self, history: Source, catalog: Source | None = None, top: int = 10, explain: bool = False
    ) -> Any:
        """The best posts for each owner in `history`: owner, rank, post_id, score, title, image.

        The result is a polars data frame if a polars one was given, and a pandas one otherwise.
        `explain` adds each history post's share in each recommendation.
        """
        features, catalogue = self.features(history), self.catalogue(catalog)
        table = self.recommend_table(self.histories(features, catalogue), catalogue, top, explain)
        return _like(table, history, catalog)

    def owners_for(self, posts: Source, history: Source | None = None, top: int = 10) -> Any:
        """The reverse: for each post, the owners that it fits. post_id, rank, owner, score.

        The owners are those of `history`, by default the training data's.
        """
        owners = None if history is None else self.features(history)
        return _like(self.owners_table(self.catalogue(posts), owners, top), posts, history)

    def features(self, posts: Source, needs: Needs = Needs.OWNER_AND_EITHER) -> PostFeatures:
        options = self._options
        trained_on, place = self.model.description, None
        if isinstance(posts, str | os.PathLike):
            place = str(files.locate(posts))
        if place == trained_on.data and trained_on.items and needs != Needs.CONTENT:
            needs = Needs.OWNER_AND_ID
        if place and options == TableOptions():
            own = self.model.training_options
            options = {trained_on.data: own, trained_on.items: catalogue_options(own)}.get(
                place, options
            )
        return self.model.features(posts, options, needs)

    def interactions(self, source: Source) -> pl.DataFrame:
        """The `owner` and `post_id` of each row."""
        return read_interactions(source, self._options).interactions  # type: ignore[return-value]

    def histories(self, features: PostFeatures, catalogue: Catalogue) -> Histories:
        listing = (catalogue.posts, lambda: catalogue.candidates.posts)
        return histories.of_features(self.model, features, listing)

    def catalogue(self, posts: Source | None = None) -> Catalogue:
        """Encodes a catalogue, or finds it in the cache. The result can be given as `catalog`."""
        if isinstance(posts, Catalogue):
            return posts
        model = self.model
        if posts is None:
            table, key, source = model.posts, "training", "the training data"
            encode: Callable[[], Encoded] = model.encoded_posts
        else:
            features = self.features(posts, Needs.CONTENT)
            table, source = features.table.select(POST_COLUMNS), features.source
            key = model.encoding_key(table, features.notes.get("stamp"))
            path = cache_entry("catalogues", f"{key}.npy")
            encode = functools.partial(model.encoded, path, lambda: model.inputs(features))
        if self._last is None or self._last.key != key:
            readable = model.readable(table).to_numpy()
            if not readable.any():
                raise InputError(f"No post of {source} can be ranked. {model.reads}")
            placed = model.scorer.place(encode(), readable)
            self._last = Catalogue(table, placed, key, np.flatnonzero(~readable))
        if count := len(self._last.unreadable):
            _log.warning(f"Left out of {source}: {count:,} (nothing that the model reads)")
        return dataclasses.replace(self._last, posts=table)

    def recommend_table(
        self, history: Histories, catalogue: Catalogue, top: int, explain: bool = False
    ) -> pl.DataFrame:
        _require_top(top)
        groups, sets = histories.sets_of(self.model, history)
        # A brand's other posts are what its protocol asks to find.
        is_brand = self.model.config.protocol == BRANDS
        own = self.model.posts.filter("trained") if is_brand else None
        by_id = self.model.description.is_shared
        banned = rows_by_owner(
            groups["owner"], excluded(history.posts, catalogue.posts, own, by_id)
        )
        found = top_k(self.model.scorer, sets, catalogue.candidates, banned, top, explain)
        owner, rank = np.nonzero(found.posts >= 0)
        chosen = catalogue.posts[found.posts[owner, rank]]
        table = pl.DataFrame(
            {
                "owner": groups["owner"].gather(owner),
                "rank": rank + 1,
                "post_id": chosen["post_id"],
                "score": found.scores[owner, rank],
                "title": chosen["title"],
                "image": chosen["image"],
            }
        )
        if not explain:
            return table
        shares: list[list[float]] = [
            [] if (each := found.shares[o]) is None else each[:, r].tolist()
            for o, r in zip(owner, rank, strict=True)
        ]
        return table.with_columns(
            hashtags=chosen["hashtags"],
            history=groups["post_id"].gather(owner),
            shares=pl.Series(shares, dtype=pl.List(pl.Float32)),
        )

    def owners_table(
        self, posts: Catalogue, history: PostFeatures | None, top: int
    ) -> pl.DataFrame:
        _require_top(top)
        known = (
            histories.of_training_data(self.model)
            if history is None
            else self.histories(history, posts)
        )
        groups, sets = histories.sets_of(self.model, known)
        best = np.zeros((0, len(posts.posts)), np.float32)
        owners = np.zeros(best.shape, int)
        for which, scores in self.model.scorer.scores(sets, posts.candidates.posts):
            require_finite(scores)
            best = np.vstack([best, scores])
            owners = np.vstack([owners, np.broadcast_to(which[:, None], scores.shape)])
            order = np.lexsort((owners, -best), axis=0)[:top]
            best, owners = np.take_along_axis(best, order, 0), np.take_along_axis(owners, order, 0)
        post, rank = np.indices(best.T.shape).reshape(2, -1)
        table = pl.DataFrame(
            {
                "post_id": posts.posts["post_id"].gather(post),
                "rank": rank + 1,
                "owner": groups["owner"].gather(owners.T.ravel()),
                "score": best.T.ravel(),
            }
        )
        return table.filter(~np.isin(post, posts.unreadable))


def _require_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top is {top}; ask for 1 or more.")


def _like(table: pl.DataFrame, *given: Source) -> Any:
    return table if any(isinstance(one, pl.DataFrame) for one in given) else table.to_pandas()
