"""Owners' histories as a model reads them. A bare id takes its content from a catalogue."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures, Ragged, is_empty
from fashion_its.ranking.protocols import owner_numbers
from fashion_its.ranking.scorer import Encoded, Sets
from fashion_its.store import timeline
from fashion_its.workdir.folder import POST_COLUMNS
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)
_MOST_NAMED = 20
_CONTENT = [name for name in POST_COLUMNS if name != "owner"]

Listing = tuple[pl.DataFrame, Callable[[], Encoded]]  # posts, and how to get their encodings


class Histories(NamedTuple):
    table: pl.DataFrame  # each post's content, once
    encoded: Encoded  # a row for each of those, if the metric reads histories
    timeline: pl.DataFrame  # who has which row, as `at`, in the order of the source

    @property
    def posts(self) -> pl.DataFrame:
        """The timeline with each post's content."""
        return self.timeline.hstack(self.table.drop("owner", strict=False)[self.timeline["at"]])

    def of(self, owners: list[str]) -> "Histories":
        """Those of these owners, with no other posts."""
        own = self.timeline.filter(pl.col("owner").is_in(owners))
        rows, at = np.unique(own["at"].to_numpy(), return_inverse=True)
        encoded = self.encoded[rows] if len(self.encoded) else self.encoded
        return Histories(self.table[rows], encoded, own.with_columns(at=at))


def of_features(model: Trained, features: PostFeatures, *catalogues: Listing) -> Histories:
    """Bare ids are sought in the `catalogues`, and then among the model's own posts."""
    table, uses_history = features.table.select(_CONTENT), model.method.metric.uses_history
    is_bare = table.select(is_empty()).to_series().to_numpy().copy()
    if model.description.begun_under == 1 and not is_bare.all():  # Their scores must not change.
        is_bare[:] = False
    parts: list[tuple[np.ndarray, pl.DataFrame, Callable[[], Encoded]]] = []
    for posts, encode in (*catalogues, (model.posts, model.encoded_posts)):
        if is_bare.any():
            own, listed = _matches(table["post_id"], is_bare, posts)
            is_bare[own] = False
            parts.append((own, posts.select(_CONTENT)[listed], lambda e=encode, at=listed: e()[at]))  # type: ignore[misc]
    rest = np.setdiff1d(np.arange(len(table)), np.concatenate([[], *(own for own, _, _ in parts)]))
    parts.append(
        (rest, table[rest], lambda: model.scorer.encode(model.inputs(features.take(rest))))
    )
    parts = [part for part in parts if len(part[0])]
    order = np.argsort(np.concatenate([own for own, _, _ in parts]))
    encoded = np.zeros((0, 1), np.float32)
    if uses_history:
        encoded = np.concatenate([encode() for _, _, encode in parts])[order]
    table = pl.concat([posts for _, posts, _ in parts])[order]
    if lost := int((is_bare & ~model.readable(table).to_numpy()).sum()) * uses_history:
        _log.warning(f"Left out of {features.source}: {lost:,} (no content, and no known post_id)")
    return Histories(table, encoded, _timeline(features.table, features.interactions))


def of_training_data(model: Trained) -> Histories:
    uses_history = model.method.metric.uses_history
    encoded = model.encoded_posts() if uses_history else np.zeros((0, 1), np.float32)
    owned = _timeline(model.posts, model.interactions)
    return Histories(model.posts.select(_CONTENT), encoded, owned)


def _timeline(table: pl.DataFrame, interactions: pl.DataFrame | None) -> pl.DataFrame:
    return (
        timeline.in_order(table, interactions)
        .select("owner", "time", "position", "at")
        .sort("position")
    )


def _matches(ids: pl.Series, wanted: np.ndarray, posts: pl.DataFrame) -> np.ndarray:
    """The places of the wanted ids that `posts` has, and their rows there."""
    own = ids.to_frame().with_row_index("own").filter(wanted)
    listed = posts.select("post_id").with_row_index("listed")
    return own.join(listed, "post_id").select("own", "listed").to_numpy().astype(np.int64).T


def empty(model: Trained) -> Histories:
    posts = model.posts.clear()
    return Histories(posts.select(_CONTENT), np.zeros((0, 1), np.float32), _timeline(posts, None))


def is_served(model: Trained, histories: Histories) -> pl.Series:
    """For each row of the timeline, whether the model can make anything of it."""
    if model.method.metric.uses_history:
        return model.readable(histories.table).gather(histories.timeline["at"])
    return histories.timeline["owner"].is_in(model.owners)


def served(model: Trained, histories: Histories, quietly: bool = False) -> pl.DataFrame:
    """The part of the timeline that the model can serve. Owners with nothing in it are named."""
    if model.method.metric.uses_history:
        problem = "No post of {} can be read, so nothing is recommended. " + model.reads
    else:
        problem = (
            "This model has a vector for each brand that it was trained on, and none for {}. "
            "A set model serves any brand: train with --config=default --config.protocol=brands."
        )
    posts = histories.timeline.with_columns(served=is_served(model, histories))
    has_any = pl.col("served").any().over("owner")
    if not quietly and len(others := posts.filter(~has_any)["owner"].unique(maintain_order=True)):
        more = f" and {len(others) - _MOST_NAMED:,} more" * (len(others) > _MOST_NAMED)
        message = problem.format(", ".join(map(repr, others[:_MOST_NAMED])) + more)
        if not posts["served"].any():
            raise InputError(message)
        _log.warning(message)
    # The models of format version 1 keep their scores, in which unreadable posts count.
    posts = posts.filter(has_any if model.description.begun_under == 1 else "served")
    return posts.sort(pl.col("position").min().over("owner"), "position")


def as_sets(
    model: Trained, encoded: Encoded, members: Ragged, owners: pl.Series, ages: timeline.Ages
) -> Sets:
    if not model.method.metric.uses_history:
        members = Ragged(0 * members.offsets, members.ids[:0])
    numbers = owner_numbers(owners, model.owners)
    return Sets(encoded, members, numbers, timeline.as_trained(ages, model.description.order))


def sets_of(
    model: Trained, histories: Histories, quietly: bool = False
) -> tuple[pl.DataFrame, Sets]:
    """The owners that the model can serve, with the ids of their posts, and their sets."""
    posts = served(model, histories, quietly)
    ids = histories.table["post_id"].gather(posts["at"])
    groups = posts.with_columns(ids).group_by("owner", maintain_order=True).agg("at", "post_id")
    members = Ragged.from_lists(groups["at"])
    return groups, as_sets(model, histories.encoded, members, groups["owner"], timeline.ages(posts))
