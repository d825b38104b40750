"""Who has which of the training posts, as device arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jaxtyping import Array, Bool, Float, Int, Num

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
    # These two are for a `NegativeSampler`: what it is given, and each row's place in that.
    described: dict[str, Num[Array, " negatives"]] | None = None
    places: Int[Array, " rows"] | None = None

    @property
    def negatives(self) -> Int[Array, " negatives"]:
        """The rows that they are drawn from."""
        return self.rows if self.items is None else self.items

    def has(
        self,
        owners: Int[Array, " sets"],
        labels: Int[Array, " posts"],
        capacity: int = 0,
        distinct: bool = False,
    ) -> Bool[Array, "sets posts"]:
        """Whether each of these owners has each of these posts.

        A `capacity` for all their items spares a loop of unknown length, at which a GPU waits.
        `distinct` labels spare a pass over the result.
        """
        if self.items is None:
            return owners[:, None] == labels
        # The owners' items lie end to end and are looked up among the posts, not the reverse, so
        # the work grows with those items rather than with sets x posts.
        assert self.rates is not None
        counts, nowhere = self.counts[owners], len(labels)
        ends, size = jnp.cumsum(counts), capacity or _CHECKED_AT_ONCE * len(owners)
        labels = jnp.where(labels >= 0, labels, len(self.rates))
        columns = (
            jnp.full(len(self.rates), nowhere).at[labels].min(jnp.arange(nowhere), mode="drop")
        )

        def mark(turn: Array | int, marks: Array) -> Array:
            place = turn * size + jnp.arange(size)
            firsts = jnp.zeros(size, jnp.int32).at[jnp.maximum(ends - turn * size, 0)]
            owner = jnp.cumsum(firsts.add(1, mode="drop"))
            row = self.rows[(self.starts[owners] + counts - ends)[owner] + place]
            return marks.at[owner, columns[row]].set(True, mode="drop")

        marks = jnp.zeros((len(owners), nowhere), bool)
        marks = (
            mark(0, marks) if capacity else jax.lax.fori_loop(0, -(-ends[-1] // size), mark, marks)
        )
        if distinct:
            return marks
        first_use = columns.at[labels].get(mode="fill", fill_value=nowhere)
        return marks.at[:, first_use].get(mode="fill", fill_value=False)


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


def described(index: Index, columns: dict[str, Num[np.ndarray, " rows"]]) -> Index:
    """The index with what a `NegativeSampler` needs."""
    owners = np.bincount(index.rows).astype(np.float32)
    places = np.zeros(len(owners), np.int32)
    places[index.negatives] = np.arange(len(index.negatives))
    values = {name: x[index.negatives] for name, x in (columns | {"owners": owners}).items()}
    return index._replace(described=values, places=places)
