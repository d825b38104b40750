"""Recommendations from a trained workdir."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Ragged, Rows
from fashion_its.posts import TableOptions
from fashion_its.ranking.protocols import owner_numbers
from fashion_its.ranking.scorer import Candidates, Encoded, Sets, require_finite
from fashion_its.ranking.top_k import top_k
from fashion_its.serving.exclusions import excluded_rows
from fashion_its.storage import files
from fashion_its.storage.caches import cache_entry, enable_compile_cache
from fashion_its.store.splits import BRANDS
from fashion_its.workdir.folder import POST_COLUMNS
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)
_MOST_NAMED = 20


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
        table = self.recommend_table(self.features(history), self.catalogue(catalog), top, explain)
        return _like(table, history, catalog)

    def owners_for(self, posts: Source, history: Source | None = None, top: int = 10) -> Any:
        """The reverse: for each post, the owners that it fits. post_id, rank, owner, score.

        The owners are those of `history`, by default the training data's.
        """
        owners = None if history is None else self.features(history)
        return _like(self.owners_table(self.catalogue(posts), owners, top), posts, history)

    def features(self, posts: Source, need_owner: bool = True) -> PostFeatures:
        options = self._options
        is_training_data = isinstance(posts, str | os.PathLike) and (
            str(files.locate(posts)) == self.model.description.data
        )
        if is_training_data and options == TableOptions():
            options = self.model.training_options
        return self.model.features(posts, options, need_owner)

    def catalogue(self, posts: Source | None = None) -> Catalogue:
        """Encodes a catalogue, or finds it in the cache. The result can be given as `catalog`."""
        if isinstance(posts, Catalogue):
            return posts
        model = self.model
        if posts is None:
            table, key, source = model.posts, "training", "the training data"
            encode: Callable[[], Encoded] = model.encoded_posts
        else:
            features = self.features(posts, need_owner=False)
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
        self, history: PostFeatures, catalogue: Catalogue, top: int, explain: bool = False
    ) -> pl.DataFrame:
        _require_top(top)
        groups, sets = self._sets(history)
        # A brand's other posts are what its protocol asks to find.
        is_brand = self.model.config.protocol == BRANDS
        own = self.model.posts.filter("trained") if is_brand else None
        banned = _ragged(excluded_rows(groups["owner"], history.table, catalogue.posts, own))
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
        if history is None:
            known = self.model.posts.with_columns(position=pl.int_range(pl.len()))
            groups, sets = self._served(known, self.catalogue().candidates.posts)
        else:
            groups, sets = self._sets(history)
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

    def _sets(self, history: PostFeatures) -> tuple[pl.DataFrame, Sets]:
        encoded = np.zeros((0, 1), np.float32)
        if self.model.method.metric.uses_history:
            encoded = self.model.scorer.encode(self.model.inputs(history))
        return self._served(history.table, encoded)

    def _served(self, posts: pl.DataFrame, encoded: Encoded) -> tuple[pl.DataFrame, Sets]:
        """The owners that the model can serve, and their sets."""
        model, uses_history = self.model, self.model.method.metric.uses_history
        posts = posts.with_columns(at=pl.int_range(pl.len()))
        if uses_history:
            served = model.readable(posts)
            problem = "No post of {} can be read, so nothing is recommended. " + model.reads
        else:
            served = posts["owner"].is_in(model.owners)
            problem = (
                "This model has a vector for each brand that it was trained on, and none for {}. "
                "A set model serves any brand: train with --config=default "
                "--config.protocol=brands."
            )
        posts = posts.with_columns(served=served).sort("position")
        has_any = pl.col("served").any().over("owner")
        if len(others := posts.filter(~has_any)["owner"].unique(maintain_order=True)):
            more = f" and {len(others) - _MOST_NAMED:,} more" * (len(others) > _MOST_NAMED)
            message = problem.format(", ".join(map(repr, others[:_MOST_NAMED])) + more)
            if not served.any():
                raise InputError(message)
            _log.warning(message)
        # The models of format version 1 keep their scores, in which unreadable posts count.
        posts = posts.filter(has_any if model.description.begun_under == 1 else "served")
        groups = posts.group_by("owner", maintain_order=True).agg("at", "post_id")
        rows = groups["at"] if uses_history else groups["at"].list.head(0)
        return groups, Sets(encoded, _ragged(rows), owner_numbers(groups["owner"], model.owners))


def _ragged(lists: pl.Series) -> Ragged:
    flat = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy()
    return Ragged.from_lengths(lists.list.len().fill_null(0).to_numpy(), flat)


def _require_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top is {top}; ask for 1 or more.")


def _like(table: pl.DataFrame, *given: Source) -> Any:
    return table if any(isinstance(one, pl.DataFrame) for one in given) else table.to_pandas()
