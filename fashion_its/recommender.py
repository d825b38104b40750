"""Recommendations from a trained workdir."""

import dataclasses
import logging
import os
from typing import Any

import numpy as np
import polars as pl

from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Ragged
from fashion_its.posts import TableOptions
from fashion_its.ranking.protocols import owner_numbers
from fashion_its.ranking.scorer import Candidates, Sets, require_finite
from fashion_its.ranking.top_k import top_k
from fashion_its.runtime import files
from fashion_its.runtime.caches import cache_dir, enable_compile_cache, fingerprint
from fashion_its.training import recipe
from fashion_its.training.workdir import POST_COLUMNS, Trained

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Encoded posts, on the devices. `Recommender.catalogue` makes one."""

    posts: pl.DataFrame
    candidates: Candidates
    key: str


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
            options = recipe.table_options(self.model.config)
        return self.model.features(posts, options, need_owner)

    def catalogue(self, posts: Source | None = None) -> Catalogue:
        """Encodes a catalogue, or finds it in the cache. The result can be given as `catalog`."""
        if isinstance(posts, Catalogue):
            return posts
        model = self.model
        if posts is None:
            table, key, path = model.posts, "training", model.catalogue_path
        else:
            features = self.features(posts, need_owner=False)
            table = features.table.select(POST_COLUMNS)
            key = fingerprint(model.digest, features.content_digest(), vars(features.settings))
            path = cache_dir("catalogues") / f"{key}.npy"
        if self._last is None or self._last.key != key:
            encoded = model.encoded(
                path, lambda: model.inputs(model.training_features() if posts is None else features)
            )
            return self._remember(Catalogue(table, model.scorer.place(encoded), key))
        return dataclasses.replace(self._last, posts=table)

    def _remember(self, catalogue: Catalogue) -> Catalogue:
        self._last = catalogue
        return catalogue

    def recommend_table(
        self, history: PostFeatures, catalogue: Catalogue, top: int, explain: bool = False
    ) -> pl.DataFrame:
        _require_top(top)
        groups, sets = self._sets(history)
        banned = _already_seen(history.table, groups["owner"], catalogue.posts)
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
            groups = _by_owner(self.model.posts.with_columns(position=pl.int_range(pl.len())))
            groups, sets = self._served(groups, self.catalogue().candidates.posts)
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
        return pl.DataFrame(
            {
                "post_id": posts.posts["post_id"].gather(post),
                "rank": rank + 1,
                "owner": groups["owner"].gather(owners.T.ravel()),
                "score": best.T.ravel(),
            }
        )

    def _sets(self, history: PostFeatures) -> tuple[pl.DataFrame, Sets]:
        encoded = np.zeros((0, 1), np.float32)
        if self.model.method.metric.uses_history:
            encoded = self.model.scorer.encode(self.model.inputs(history))
        return self._served(_by_owner(history.table), encoded)

    def _served(self, groups: pl.DataFrame, encoded: np.ndarray) -> tuple[pl.DataFrame, Sets]:
        """The owners that the model can serve, and their sets."""
        uses_history = self.model.method.metric.uses_history
        known = groups["owner"].is_in(self.model.owners)
        if not uses_history and not known.all():
            strangers = groups["owner"].filter(~known)
            message = (
                f"This model has a vector for each brand that it was trained on, and none for "
                f"{', '.join(strangers[:10])}{' and others' * (len(strangers) > 10)}. A set model "
                "serves any brand: train with --config=default --config.protocol=brands."
            )
            if not known.any():
                raise InputError(message)
            _log.warning(message)
            groups = groups.filter(known)
        rows = groups["at"] if uses_history else groups["at"].list.head(0)
        return groups, Sets(
            encoded, _ragged(rows), owner_numbers(groups["owner"], self.model.owners)
        )


def _by_owner(posts: pl.DataFrame) -> pl.DataFrame:
    ordered = posts.with_columns(at=pl.int_range(pl.len())).sort("position")
    return ordered.group_by("owner", maintain_order=True).agg("at", "post_id")


def _already_seen(history: pl.DataFrame, owners: pl.Series, catalogue: pl.DataFrame) -> Ragged:
    """For each owner, the catalogue's rows that are in its history, by id or by equal content."""
    matches = [
        catalogue.lazy()
        .select(key, at=pl.int_range(pl.len()))
        .filter(pl.col(key).is_in(history[key].implode()))
        .join(history.lazy().select("owner", key).unique(), on=key)
        .select("owner", "at")
        for key in ("post_id", "content")
    ]
    rows = pl.concat(matches).unique().group_by("owner").agg("at").collect()
    return _ragged(
        owners.to_frame().join(rows, on="owner", how="left", maintain_order="left")["at"]
    )


def _ragged(lists: pl.Series) -> Ragged:
    flat = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy()
    return Ragged.from_lengths(lists.list.len().fill_null(0).to_numpy(), flat)


def _require_top(top: int) -> None:
    if top < 1:
        raise InputError(f"top is {top}; ask for 1 or more.")


def _like(table: pl.DataFrame, *given: Source) -> Any:
    return table if any(isinstance(one, pl.DataFrame) for one in given) else table.to_pandas()
