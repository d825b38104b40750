"""Posts with their features, as host arrays."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from fashion_its.storage.caches import cache_dir
from fashion_its.storage.files import BFLOAT16, blocks, named_errors
from fashion_its.storage.hub import DINOV2, pinned_name

Rows = Int[np.ndarray, " _"]
Fitted = dict[str, Any]  # a tree of arrays, fitted to the training posts on the host
GIVEN = "given"  # in `FeatureSettings`, for a table's own image_features or text_features
RECIPE = 2  # the latest `FeatureSettings.recipe`
TEXT_FIELDS = ("hashtags", "title")
HAS_PART = {
    "title": pl.col("title") != "",
    "hashtags": pl.col("hashtags").list.len() > 0,
    "photo": pl.col("has_image"),
    "text_features": pl.col("text_vector") != 0,
}
SHARED_FROM = 1.5  # owners an item
_IN_MEMORY_BYTES = 256 << 20


class Ragged(NamedTuple):
    """Lists of word numbers, one a post, stored end to end."""

    offsets: Int[np.ndarray, " posts_and_one"]
    ids: Int[np.ndarray, " tokens"]

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, ids: np.ndarray) -> Ragged:
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return cls(offsets, ids.astype(np.int32))

    @classmethod
    def from_lists(cls, lists: pl.Series) -> Ragged:
        flat = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy()
        return cls.from_lengths(lists.list.len().fill_null(0).to_numpy(), flat)

    def take(self, rows: Rows) -> Ragged:
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        return Ragged.from_lengths(lengths, self.ids[runs(starts, lengths)])

    def pairs(self) -> tuple[Rows, Rows]:
        """The list that each entry is in, and the entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets)), self.ids


def thinned(rows: Rows, most: int) -> Rows:
    """Evenly spaced rows, enough to fit statistics on."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]


def runs(starts: Rows, lengths: Rows) -> Int[np.ndarray, " total"]:
    """The ranges [start, start + length), end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclasses.dataclass(frozen=True)
class LazyRows:
    """A matrix whose rows are computed when they are indexed."""

    shape: tuple[int, int]
    compute: Callable[[Rows], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Rows) -> np.ndarray:
        return self.compute(
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        )


def scratch(rows: int, width: int, dtype: np.dtype = BFLOAT16) -> np.ndarray:
    """Zeros, on disk when there are many; the file goes when the array does."""
    if rows * width * dtype.itemsize <= _IN_MEMORY_BYTES:
        return np.zeros((rows, width), dtype)
    with named_errors(folder := cache_dir("scratch")), tempfile.TemporaryFile(dir=folder) as file:
        # A mapped file that finds the disk full kills the process, so its room is taken now.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, rows * width * dtype.itemsize)
        return np.asarray(np.memmap(file, dtype, "w+", shape=(rows, width)))


def dtype_of(matrix: Any) -> np.dtype:
    return matrix[:1].dtype


def copied(matrix: Any, dtype: np.dtype) -> np.ndarray:
    """All rows of an array or of `LazyRows`, a block at a time."""
    values = scratch(len(matrix), matrix.shape[1], dtype)
    for part in blocks(len(values), 8 * values.shape[1]):
        values[part] = matrix[part]
    return values


@dataclasses.dataclass(frozen=True)
class FeatureSettings:
    """Which features posts have, or should get. An empty string means none."""

    image: str = ""  # whole, garments or given
    label_maps: str = ""
    label_scheme: str = "lip"
    word_vectors: str = ""
    sentences: str = ""  # a model, or given
    # Stored catalogues are named after a digest of the `repr`, which these would change.
    photo_model: str = dataclasses.field(default=DINOV2, repr=False)  # of `whole`
    # Stored models keep the parser and the reading of sentence models that they were trained with.
    recipe: int = dataclasses.field(default=1, repr=False)

    @property
    def of_photos(self) -> tuple[object, ...]:
        """All that decides a photo's features."""
        maps = self.label_maps and (self.label_maps, self.label_scheme)
        return self.image, maps, self.recipe if self.image == "garments" else self.photo_model

    @property
    def of_sentences(self) -> tuple[object, ...]:
        is_settled = self.sentences in ("", GIVEN) or pinned_name(self.sentences)
        return self.sentences, None if is_settled else self.recipe


@dataclasses.dataclass(frozen=True)
class PostFeatures:
    """Posts in any order. `table` has the columns of `posts.SCHEMA`, and:

    position   the post's place when each owner's posts run from oldest to newest
    has_image  whether it has photo features
    greyscale  whether its photo is a greyscale outfit
    photo      a digest of the photo or of its given features; 0 without one
    text_vector  a digest of its text_features; 0 without them
    content    a digest of title, hashtags, photo and text_features

    Where owners share items, `table` has each item once, with no owner. `interactions` then has
    the columns of `posts.INTERACTIONS`, with each owner's rows side by side and oldest first.
    """

    table: pl.DataFrame
    source: str
    settings: FeatureSettings = FeatureSettings()
    # [posts, width]: float32 for a table's own vectors, and bfloat16 for what we compute
    dense: dict[str, Any] = dataclasses.field(default_factory=dict)
    words: dict[str, Ragged] = dataclasses.field(default_factory=dict)
    vocabulary: pl.Series = dataclasses.field(default_factory=lambda: pl.Series(dtype=pl.String))
    word_table: Float[np.ndarray, "words width"] | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the summary
    interactions: pl.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    @property
    def owners(self) -> pl.Series:
        """The owner of each post, or of each interaction."""
        return (self.table if self.interactions is None else self.interactions)["owner"]

    def replace(self, **changes: Any) -> PostFeatures:
        return dataclasses.replace(self, **changes)

    def take(self, rows: Rows) -> PostFeatures:
        """These posts, in this order. Dense features are not copied."""

        def view(matrix: Any) -> LazyRows:
            return LazyRows((len(rows), matrix.shape[1]), lambda chosen: matrix[rows[chosen]])

        return self.replace(
            table=self.table[rows],
            dense={name: view(matrix) for name, matrix in self.dense.items()},
            words={name: lists.take(rows) for name, lists in self.words.items()},
        )

    def materialised(self) -> PostFeatures:
        """The same posts, with each lazy column computed once."""
        return self.replace(dense={n: copied(x, dtype_of(x)) for n, x in self.dense.items()})


def is_empty() -> pl.Expr:
    """Whether a post has neither text nor a photo."""
    return ~pl.any_horizontal(HAS_PART.values())


def with_text_vector(table: pl.DataFrame) -> pl.DataFrame:
    """Tables that were stored before there were text_features lack the column."""
    return table if "text_vector" in table else table.with_columns(text_vector=pl.lit(0, pl.UInt64))


def caption() -> pl.Expr:
    """A post's title with its hashtags after it."""
    tags = pl.col("hashtags").list.eval("#" + pl.element()).list.join(" ")
    return (pl.col("title") + " " + tags).str.strip_chars()


def is_mostly_shared(ids: pl.Series) -> bool:
    """Whether these interactions' items have several owners as a rule, not as an exception."""
    return len(ids) > SHARED_FROM * ids.n_unique()
