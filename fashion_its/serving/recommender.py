"""Recommendations from a trained workdir."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fashion_its.datasets.items import catalogue_options, read_interactions
from fashion_its.datasets.sources import Source, is_named, is_table
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Ragged
from fashion_its.posts import Needs, TableOptions, own_columns, read_posts
from fashion_its.posts.checks import quoted
from fashion_its.posts.collect import ONLY_OWNER
from fashion_its.posts.formats import lists
from fashion_its.ranking.scorer import REQUEST_SET_SIZES, require_finite
from fashion_its.ranking.top_k import top_k
from fashion_its.serving import histories, vectors
from fashion_its.serving.catalogue import Catalogue, Items, listing, warn_of_unreadable
from fashion_its.serving.columns import Where
from fashion_its.serving.histories import Histories
from fashion_its.serving.requests import Request, recommendations, require_top
from fashion_its.storage import caches, files
from fashion_its.workdir.folder import POST_COLUMNS
from fashion_its.workdir.trained import Trained


class Recommender:
    """`Recommender.load(workdir).recommend(history, catalog, top=10)`.

    Posts are a path (a table or a prepared folder), a pandas or polars data frame, or a list of
    dicts, ids or photos. A result is a polars frame if one was given, and a pandas one otherwise.
    """

    def __init__(self, model: Trained, table: TableOptions | None = None) -> None:
        self.model = model
        # The training table's filters and layout say nothing about other tables.
        self._options = table or TableOptions()
        self._last: tuple[str, Items] | None = None

    @classmethod
    def load(cls, workdir: files.Location, table: TableOptions | None = None) -> "Recommender":
        """`table` says how to read files that cannot speak for themselves (docs/tables.md)."""
        caches.enable_compile_cache()
        return cls(Trained(workdir), table)

    def recommend(
        self,
        history: Source = None,
        catalog: Source = None,
        top: int = 10,
        explain: bool = False,
        *,
        owner: str | None = None,
        where: Where | None = None,
        one_per: str | None = None,
        exclude: Source = None,
        diverse: bool = False,
        popular: bool = False,
    ) -> Any:
        """The best posts for each owner: owner, rank, post_id, score, title, image, and then the
        catalogue's own columns. docs/serving.md has more on each of these.

        explain  adds each history post's share in each recommendation
        owner    names the one owner to serve; with no history, it is one of the training data
        where    keeps the items for which a SQL or polars expression is true
        one_per  keeps the best item for each value of a column
        exclude  leaves these ids out
        diverse  covers each of a history's styles
        popular  gives popular items to an owner with no posts, and adds the column `basis`
        """
        request = Request(top, explain, where, one_per, self.exclusions(exclude), diverse, popular)
        items = self.items_for(catalog, request)
        with caches.private():
            table = self.answer(history, owner, items, request)[1]
        return _like(table, history, catalog)

    def owners_for(self, posts: Source, history: Source = None, top: int = 10) -> Any:
        """The reverse: for each post, the owners that it fits. post_id, rank, owner, score.

        The owners are those of `history`, by default the training data's.
        """
        return _like(self.owners_table(self.catalogue(posts).items, history, top), posts, history)

    def catalogue(self, posts: Source = None) -> Catalogue:
        """Encodes a catalogue, or finds it in the cache. The result can be given as `catalog`."""
        model = self.model
        if isinstance(posts, Catalogue):
            if not model.encodes_like(posts.model):
                raise InputError(
                    "This Catalogue was encoded by another model; make it again with this one."
                )
            return posts
        if posts is None:
            items, source = self._default_items, "the training data"
        else:
            features = self.features(posts, Needs.CONTENT)
            table, source = listing(features.table), features.source
            key, last = model.encoding_key(features.table, features.notes.get("stamp")), self._last
            if last and last[0] == key:
                items = Items(table, last[1].candidates)
            else:
                items = Items.placed(model, table, lambda: model.encode_items(features), source)
            self._last = key, items
        warn_of_unreadable(items.candidates.eligible, source)
        return Catalogue(model, items, self.features)

    def warm_up(self, catalog: Source = None) -> Catalogue:
        """Loads and compiles all that a request for one owner with up to 100 posts needs."""
        catalogue = self.catalogue(catalog)
        self.model.warm_up_features()
        with caches.private():
            post = self.features([{"owner": ONLY_OWNER, "post_id": ONLY_OWNER}])
        self.model.scorer.warm_up_encoder(self.model.inputs(post))
        catalogue.warm_up = self._warm_up_ranking
        self._warm_up_ranking(catalogue.items)
        return catalogue

    def embed(self, posts: Source = None) -> Any:
        """`post_id` and `vector` for each item, by default of the training data."""
        return _like(pl.concat(vectors.of_items(self.model, self.catalogue(posts).items)), posts)

    def embed_owners(self, history: Source, catalog: Source = None) -> Any:
        """`owner` and a `vector` with which to search those of `embed`."""
        return _like(self.owner_vectors(history, catalog), history)

    # The rest is for the commands, which need polars frames and the steps between.

    def features(self, posts: Source, needs: Needs = Needs.OWNER_AND_EITHER) -> PostFeatures:
        model, options = self.model, self._options
        place = str(files.locate(posts)) if is_named(posts) else None
        if place == model.data and model.description.items and needs.owner:
            needs = Needs.OWNER_AND_ID
        if place and options == TableOptions():
            own = model.training_options
            options = {model.data: own, model.description.items: catalogue_options(own)}.get(
                place, options
            )
        return model.features(posts, options, needs)

    def interactions(self, source: Source) -> pl.DataFrame:
        """The `owner` and `post_id` of each row."""
        return read_interactions(source, self._options).interactions  # type: ignore[return-value]

    def exclusions(self, source: Source) -> pl.DataFrame | None:
        """Only a column called `owner` limits a row to one owner: a product's brand must not."""
        if isinstance(source, Iterable) and not (is_named(source) or hasattr(source, "columns")):
            source = list(source) or None
        if source is None:
            return None
        options = TableOptions(f"owner=owner,{self._options.columns}", self._options.encoding)
        with caches.private():
            return read_posts(source, options, Needs.ID).table.select("owner", "post_id")

    def histories(self, history: Source, items: Items, owner: str | None = None) -> Histories:
        if isinstance(history, list | tuple):
            history = lists.with_owner(history, owner, self._options.columns)
        with caches.private():
            found = histories.of_features(self.model, self.features(history), items.listed)
        return found if owner is None else found.of([owner])

    @functools.cached_property
    def known(self) -> Histories:
        return histories.of_training_data(self.model)

    def items_for(self, catalog: Source, request: Request) -> Items:
        items = self.catalogue(catalog).items
        is_short = not all(map(items.columns.has, request.named_columns))
        return self._default_items_with_columns if catalog is None and is_short else items

    def answer(
        self, history: Source, owner: str | None, items: Items, request: Request
    ) -> tuple[Histories, pl.DataFrame]:
        """The histories as they were read, and the recommendations."""
        if owner is None and self._is_a_name(history):
            history, owner = None, history
        owner = None if owner is None else str(owner)
        if history is None and owner in self._known_owners:
            found = self.known.of([str(owner)])
        elif history is None or (
            hasattr(history, "__len__") and not is_named(history) and not len(history)
        ):
            found = histories.empty(self.model)
        else:
            found = self.histories(history, items, owner)
        owners = found.timeline["owner"].unique(maintain_order=True)
        if owners.is_empty():
            if not request.popular:
                raise InputError(
                    f"There are no posts{f' of {quoted(owner)}' * bool(owner)} to recommend from. "
                    "Give a history or a known owner, or ask for popular items with --popular."
                )
            owners = pl.Series([owner or ONLY_OWNER])
        return found, recommendations(self.model, found, owners, items, request, lambda: self.known)

    def owner_vectors(self, history: Source, catalog: Source = None) -> pl.DataFrame:
        found = self.histories(history, self.catalogue(catalog).items)
        owners, sets = histories.sets_of(self.model, found)
        return vectors.of_owners(self.model, owners["owner"], sets)

    def owners_table(self, posts: Items, history: Source, top: int) -> pl.DataFrame:
        require_top(top)
        known = self.known if history is None else self.histories(history, posts)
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
        return table.filter(posts.candidates.eligible[post])

    @functools.cached_property
    def _default_items(self) -> Items:
        model = self.model
        return Items.placed(model, listing(model.posts), model.encoded_posts, "the training data")

    @functools.cached_property
    def _default_items_with_columns(self) -> Items:
        """A workdir does not keep the other columns of --data, so they are read from there."""
        items, model = self._default_items, self.model
        place = model.description.items or model.data
        if not (is_table(place) and files.locate(place).exists()):
            return items
        table = read_posts(place, catalogue_options(model.training_options), Needs.CONTENT).table
        own = table.select("post_id", *own_columns.groups_in(table))
        posts = items.posts.select(POST_COLUMNS).join(own, "post_id", "left", maintain_order="left")
        return Items(posts, items.candidates)

    @functools.cached_property
    def _known_owners(self) -> set[str]:
        return set(self.model.owned["owner"].unique())

    def _is_a_name(self, history: Source) -> bool:
        if isinstance(history, int):
            return True
        return (
            isinstance(history, str)
            and history in self._known_owners
            and not Path(history).exists()
        )

    def _warm_up_ranking(self, items: Items) -> None:
        nothing = Ragged.from_lengths(np.zeros(1, int), np.zeros(0))
        for size in REQUEST_SET_SIZES:
            members = Ragged.from_lengths(np.array([size]), np.zeros(size))
            owner, ages = pl.Series(self.model.owners[:1]), np.zeros((size, 2), np.float32)
            sets = histories.as_sets(self.model, items.candidates.posts[:1], members, owner, ages)
            top_k(self.model.scorer, sets, items.candidates, nothing, 1, explain=True)


def _like(table: pl.DataFrame, *given: Source) -> Any:
    return table if any(isinstance(one, pl.DataFrame) for one in given) else table.to_pandas()
