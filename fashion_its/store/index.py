"""Who has which of the training posts, as device arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jaxtyping import Array, Bool, Float, Int

from fashion_its.store.timeline import ages

_CHECKED_AT_ONCE = 32  # items for each owner of a batch


class Index(NamedTuple):
    """The training posts, owner by owner and oldest first. Nothing outside it can be drawn.

    A post's label says whose it is: its owner's number or, where owners share items, its row.
    """

    rows: Int[Array, " posts"]  # in the store
    owners: Int[Array, " posts"]
    starts: Int[Array, " owners"]
    counts: Int[Array, " owners"]
    anchors: Int[Array, " anchors"]  # the owners, or the posts, that can make a set and a positive
    days: Float[Array, " posts"] | None = None  # before the owner's latest; None if in no order
    items: Int[Array, " items"] | None = None  # the distinct rows, where owners share them
    rates: Float[Array, " rows"] | None = None  # of each as a positive, over the mean item's

    @property
    def negatives(self) -> Int[Array, " negatives"]:
        """The rows that they are drawn from."""
        return self.rows if self.items is None else self.items

    def has(
        self, owners: Int[Array, " sets"], labels: Int[Array, " posts"]
    ) -> Bool[Array, "sets posts"]:
        """Whether each of these owners has each of these posts."""
        if self.items is None:
            return owners[:, None] == labels
        # The owners' items lie end to end and are looked up among the posts, not the reverse, so
        # the work grows with those items rather than with sets x posts.
        ordered, counts = jnp.sort(labels), self.counts[owners]
        ends, size = jnp.cumsum(counts), _CHECKED_AT_ONCE * len(owners)

        def mark(turn: Array, marks: Array) -> Array:
            place = turn * size + jnp.arange(size)
            owner = jnp.searchsorted(ends, place, side="right")
            row = self.rows[(self.starts[owners] + counts - ends)[owner] + place]
            column = jnp.searchsorted(ordered, row)
            column = jnp.where(ordered[column] == row, column, len(labels))
            return marks.at[column, owner].set(True, mode="drop")

        marks = jnp.zeros((len(labels), len(owners)), bool)
        marks = jax.lax.fori_loop(0, -(-ends[-1] // size), mark, marks)
        return marks[jnp.searchsorted(ordered, labels)].T


def build_index(
    trained: pl.DataFrame, by_post: bool = False, ordered: bool = False, shared: bool = False
) -> tuple[Index, list[str]]:
    """The index of a timeline's posts, and the names of the owners that it numbers."""
    groups = trained["owner"].rle().struct.unnest()
    rows, counts = trained["at"].to_numpy(), groups["len"].to_numpy().astype(np.int64)
    owners, starts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
    can_be_positive = counts[owners] >= 2
    if by_post and ordered:
        can_be_positive[starts] = False
    anchors = np.flatnonzero(can_be_positive if by_post else counts >= 2)
    arrays: list[Any] = [x.astype(np.int32) for x in (rows, owners, starts, counts, anchors)]
    arrays.append(ages(trained)[:, 1] if ordered else None)
    if shared:
        items = np.unique(rows)
        rates = np.bincount(rows, can_be_positive / (1 if by_post else counts[owners]))
        arrays += [items.astype(np.int32), (rates * len(items) / rates.sum()).astype(np.float32)]
    return Index(*arrays), groups["value"].to_list()
