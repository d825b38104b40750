"""The items to recommend from, encoded and on the devices, and changes to them."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import polars as pl

from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.features import column_values
from fashion_its.features.arrays import HAS_PART, PostFeatures, Rows, is_empty
from fashion_its.posts import Needs, own_columns
from fashion_its.posts.checks import quoted
from fashion_its.ranking.scorer import Candidates, Encoded
from fashion_its.runtime.columns import DIGITS
from fashion_its.runtime.precision import as_floats
from fashion_its.serving.columns import OwnColumns, group_numbers
from fashion_its.serving.histories import Listing
from fashion_its.workdir.folder import POST_COLUMNS
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Items:
    """A catalogue at one moment. A request goes on with these, whatever is changed meanwhile."""

    posts: pl.DataFrame  # has POST_COLUMNS and any own columns
    candidates: Candidates
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # what requests have worked out

    @classmethod
    def placed(
        cls,
        model: Trained,
        posts: pl.DataFrame,
        encode: Callable[[], Encoded],
        source: str,
        room: int = 0,
    ) -> "Items":
        readable = model.readable(posts).to_numpy()
        if not readable.any():
            raise InputError(f"No post of {source} can be ranked. {model.reads}")
        return cls(posts, model.scorer.place(encode(), readable, room))

    @property
    def listed(self) -> Listing:
        return self.posts, lambda: self.candidates.posts

    @functools.cached_property
    def columns(self) -> OwnColumns:
        return OwnColumns.of(self.posts)

    @functools.cached_property
    def equals(self) -> Rows:
        """One number for all the items of one content."""
        return group_numbers(self.posts.select(pl.when(~is_empty()).then("content")).to_series())


def listing(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(*POST_COLUMNS, *own_columns.groups_in(table))


def warn_of_unreadable(readable: np.ndarray, source: str) -> None:
    if count := int((~readable).sum()):
        _log.warning(f"Left out of {source}: {count:,} (nothing that the model reads)")


class Catalogue:
    """`Recommender.catalogue` makes one. Its methods change it in place, and return it."""

    def __init__(
        self, model: Trained, items: Items, read: Callable[[Source, Needs], PostFeatures]
    ) -> None:
        self.model, self.items, self._read = model, items, read
        self.warm_up: Callable[[Items], None] | None = None  # run before a new shape is served
        self._changing = threading.Lock()

    def __len__(self) -> int:
        return len(self.items.posts)

    def add(self, posts: Source) -> Self:
        """Adds items with new ids."""
        features = self._read(posts, Needs.CONTENT)
        new = listing(features.table)
        with self._changing:
            old = self.items.posts
            if len(known := new.join(old, "post_id", "semi")):
                raise InputError(
                    f"The catalogue has {quoted(known['post_id'][0])} already; use `update`."
                )
            warn_of_unreadable(self.model.readable(new).to_numpy(), features.source)
            table = pl.concat([old, new], how="diagonal_relaxed")
            return self._become(table, np.arange(len(table)), self.model.encode_items(features))

    def update(self, posts: Source) -> Self:
        """Changes the cells that these rows fill. A row with content must have all the item's."""
        features = self._read(posts, Needs.ID)
        with self._changing:
            old, new = self.items.posts, listing(features.table)
            rows = self._rows_of(new["post_id"])
            changed = np.flatnonzero(~new.select(is_empty()).to_series().to_numpy())
            _require_whole(old[rows[changed]], new[changed])
            given, taken = np.full(len(old), -1), np.arange(len(old))
            given[rows], taken[rows[changed]] = (
                np.arange(len(new)),
                len(old) + np.arange(len(changed)),
            )
            content = pl.concat([old.select(POST_COLUMNS), new.select(POST_COLUMNS)[changed]])[
                taken
            ]
            table = _overwritten(old, new, pl.Series(given).replace(-1, None), content)
            encoded = self.model.encode_items(features.take(changed)) if len(changed) else None
            if self.model.columns:
                encoded = self._with_new_cells(features, rows, changed, encoded)
                taken[rows] = len(old) + np.arange(len(new))
            return self._become(table, taken, encoded)

    def remove(self, ids: Iterable[str | int] | str | int) -> Self:
        ids = [ids] if isinstance(ids, str | int) else ids
        with self._changing:
            rows = self._rows_of(pl.Series("post_id", [str(each) for each in ids], pl.String))
            kept = np.setdiff1d(np.arange(len(self)), rows)
            return self._become(self.items.posts[kept], kept)

    def _with_new_cells(
        self, features: PostFeatures, rows: Rows, changed: Rows, encoded: np.ndarray | None
    ) -> np.ndarray:
        """The encodings of the items at `rows`, with any columns of the metric that are given."""
        model, posts = self.model, self.items.candidates.posts[rows]
        if encoded is not None:
            model.method.vectors(posts)[changed] = model.method.vectors(encoded)
        digits = column_values.digits(features.table, model.columns)
        is_given = digits.reshape(len(rows), -1, DIGITS).any(axis=2).repeat(DIGITS, axis=1)
        stored = digits if posts.dtype == np.int8 else as_floats(digits)
        np.copyto(posts[:, -digits.shape[1] :], stored, where=is_given)
        return posts

    def _rows_of(self, ids: pl.Series) -> Rows:
        known = self.items.posts.select("post_id", at=pl.int_range(pl.len()))
        rows = ids.to_frame().join(known, "post_id", "left", maintain_order="left")
        if len(unknown := rows.filter(pl.col("at").is_null())):
            raise InputError(f"The catalogue has no item {quoted(unknown['post_id'][0])}.")
        return rows["at"].to_numpy()

    def _become(self, table: pl.DataFrame, rows: Rows, new: np.ndarray | None = None) -> Self:
        """`rows` are the encodings' places among the old ones, followed by the `new`."""
        old = self.items.candidates

        def encode() -> np.ndarray:
            is_new = rows >= len(old.posts)
            encoded = old.posts[np.where(is_new, 0, rows)]
            if new is not None:
                encoded[is_new] = new[rows[is_new] - len(old.posts)]
            return encoded

        items = Items.placed(self.model, table, encode, "the changed catalogue", len(old.shards))
        if self.warm_up and len(items.candidates.shards) != len(old.shards):
            self.warm_up(items)
        self.items = items
        return self


def _require_whole(old: pl.DataFrame, new: pl.DataFrame) -> None:
    for part, has_it in HAS_PART.items():
        if len(lost := old.filter(has_it & ~new.select(has_it).to_series())):
            raise InputError(
                f"The item {quoted(lost['post_id'][0])} would lose its {part}. Give all of its "
                "content, or `remove` it and `add` it again."
            )


def _overwritten(
    old: pl.DataFrame, new: pl.DataFrame, given: pl.Series, content: pl.DataFrame
) -> pl.DataFrame:
    """`content` with own columns: from each item's `given` row of `new`, or else from `old`."""
    both = pl.concat([old, new], how="diagonal_relaxed")
    before, after = both[: len(old)], both[len(old) :].select(pl.all().gather(given))
    table = content.with_columns(owner=pl.coalesce(after["owner"], before["owner"]))
    for group in own_columns.groups_in(both):
        pairs = zip(after[group].struct.unnest(), before[group].struct.unnest(), strict=True)
        cells = [pl.coalesce(now.replace("", None), was).alias(was.name) for now, was in pairs]
        table = table.with_columns(pl.select(cells).to_struct(group))
    return table
