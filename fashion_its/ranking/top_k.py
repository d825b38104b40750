"""Each owner's best posts, exactly: a fast scan for a shortlist, then the literal score on that.

Many owners' shortlists are made on the devices. For a few owners, and for any whose shortlist
turns out too short, the host gets all the fast scores and goes down them as far as it needs.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from fashion_its.features.arrays import Ragged, Rows
from fashion_its.models.base import Profile
from fashion_its.models.method import Method
from fashion_its.ranking.fusing import is_fused
from fashion_its.ranking.groups import (
    Groups,
    first_of_each,
    has_repeats,
    mean_size,
    sharing_a_group,
)
from fashion_its.ranking.scorer import (
    REQUEST_SETS,
    Candidates,
    Scorer,
    Sets,
    all_scores,
    call,
    require_finite,
)
from fashion_its.ranking.shortlist import shortlist
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED
from fashion_its.runtime.precision import as_floats
from fashion_its.runtime.shapes import bucket, pad_rows
from fashion_its.store.shards import Stored

_SPARE = 7  # shortlisted beyond those wanted, before rounding up
_RESCORED_AT_ONCE = 32
_MOST_SPARE_FOR_GROUPS, _MOST_UNSETTLED = 8, 1 / 8


class Top(NamedTuple):
    """Rows are best first. Where the catalogue runs out, `posts` is -1."""

    posts: Int[np.ndarray, "sets top"]
    scores: Float[np.ndarray, "sets top"]
    shares: list[Float[np.ndarray, "history top"] | None]  # of each history post, if asked for

    @classmethod
    def empty(cls, sets: int, top: int) -> "Top":
        return cls(
            np.full((sets, top), -1), np.full((sets, top), -np.inf, np.float32), [None] * sets
        )


Lists = tuple[Int[np.ndarray, "owners top"], Float[np.ndarray, "owners top"]]  # as in `Top`


class Listed(NamedTuple):
    """Owners' highest fast scores, in their order. They end in -inf where no post is left."""

    rows: Int[np.ndarray, "owners listed"]
    fast: Float[np.ndarray, "owners listed"]
    exact: Float[np.ndarray, "owners listed"]

    def certain(self, groups: Groups, top: int) -> tuple[Lists, Bool[np.ndarray, " owners"]]:
        """The best posts, as far as rounding cannot have kept a better one out, and whether those
        are all that are wanted or left.
        """
        is_listed = self.fast > -np.inf
        require_finite(self.exact[is_listed])
        exact = np.where(is_listed, self.exact, -np.inf)
        order = np.lexsort((self.rows, -exact))
        best, is_kept = order[:, :top].copy(), np.arange(top) < is_listed.sum(axis=1)[:, None]
        for owner in np.flatnonzero(has_repeats(np.take_along_axis(self.rows, best, 1), groups)):
            listed = order[owner, : is_listed[owner].sum()]
            kept = listed[first_of_each(self.rows[owner, listed], groups, top)]
            best[owner, : len(kept)], is_kept[owner, len(kept) :] = kept, False
        rows, fast, scores = (np.take_along_axis(x, best, 1) for x in (self.rows, self.fast, exact))
        rounding = np.abs(np.where(is_listed, self.exact - self.fast, 0)).max(axis=1, keepdims=True)
        last = self.fast[:, -1:]
        # Equal scores are a run of equal posts, which a longer list would not reorder.
        is_sure = (scores >= last + 2 * rounding) | (fast == last) & (scores == exact[:, -1:])
        is_kept &= np.logical_and.accumulate(is_sure, axis=1)
        lists = np.where(is_kept, rows, -1), np.where(is_kept, scores, -np.inf)
        return lists, is_kept[:, -1] | ~is_listed[:, -1]


def top_k(
    scorer: Scorer,
    sets: Sets,
    candidates: Candidates,
    banned: Ragged,
    top: int,
    explain: bool = False,
    groups: Groups | None = None,
) -> Top:
    """The `top` best candidates for each set, less its `banned` rows. Ties go to the first row.

    A candidate is passed over if a better one of its `groups` is in the list.
    """
    count, top = len(sets.owners), min(top, len(candidates.posts))
    found = Top.empty(count, top)
    groups = np.zeros((0, len(candidates.posts)), int) if groups is None else groups
    ranking, singly = _Ranking(scorer, candidates, groups, top), count <= REQUEST_SETS
    for which, profiles in scorer.profiles(sets, singly):
        padded = pad_rows(which, len(jax.tree.leaves(profiles)[0]), which[-1])
        bans = banned.take(padded)
        posts, scores = (
            ranking.of_one(profiles, bans.ids)
            if singly
            else ranking.of_batch(profiles, bans, len(which))
        )
        found.posts[which], found.scores[which] = posts, scores
        shares: Any = ranking.on_rows("explain", profiles, found.posts[padded]) if explain else None
        for place, owner in enumerate(which if shares is not None else ()):
            found.shares[owner] = shares[place, : np.diff(sets.members.offsets[owner:][:2])[0]]
    return found


def shortlist_length(top: int) -> int:
    return bucket(top + _SPARE)


@dataclasses.dataclass(frozen=True, eq=False)
class _Ranking:
    scorer: Scorer
    candidates: Candidates
    groups: Groups
    top: int

    @functools.cached_property
    def _plan(self) -> tuple[Method, Mesh, int]:
        scorer = self.scorer
        fused = scorer.may_fuse and is_fused(scorer.method, self.candidates.posts.shape[1])
        return scorer.method.for_scan(fused), scorer.mesh, scorer.tiling.queries

    @functools.cached_property
    def _eligible(self) -> Array:
        mesh, candidates = self.scorer.mesh, self.candidates
        parts = np.split(pad_rows(candidates.eligible, len(candidates.shards)), mesh.size)
        return meshes.shard(mesh, parts.__getitem__)

    def of_batch(self, profiles: Profile, banned: Ragged, count: int) -> Lists:
        """For the first `count` owners of a batch."""
        lengths = np.diff(banned.offsets)
        bans = np.full((len(lengths), bucket(lengths.max(), 16)), np.iinfo(np.int32).max, np.int32)
        bans[np.arange(bans.shape[1]) < lengths[:, None]] = banned.ids
        bans = meshes.replicate(self.scorer.mesh, np.sort(bans))
        operands = (self.scorer.variables, profiles, bans, self.candidates.shards, self._eligible)
        size = len(self.candidates.posts)
        wanted = int(self.top * min(self._group_size, _MOST_SPARE_FOR_GROUPS))
        for length in np.minimum(
            np.array([1, 4]) * shortlist_length(wanted), shortlist_length(size)
        ).tolist():
            fast, rows, worst = jax.device_get(shortlist(*self._plan, length, *operands))
            require_finite(worst)
            rows, exact = rows.clip(0, size - 1), self.on_rows("exact_score", profiles, rows)
            listed = Listed(rows[:count], fast[:count], exact[:count])
            (posts, scores), is_settled = listed.certain(self.groups, self.top)
            if (~is_settled).mean() <= _MOST_UNSETTLED:
                break
        for owner in np.flatnonzero(~is_settled)[:, None]:
            own = jax.tree.map(operator.itemgetter(owner), jax.device_get(profiles))
            own = meshes.replicate(self.scorer.mesh, own)
            posts[owner], scores[owner] = self.of_one(own, banned.take(owner).ids)
        return posts, scores

    def of_one(self, profile: Profile, banned: Rows) -> Lists:
        candidates = self.candidates
        found = all_scores(
            *self._plan, self.scorer.variables, profile, candidates.shards, rough=True
        )
        fast, is_open = np.asarray(found)[0, : len(candidates.posts)], candidates.eligible.copy()
        require_finite(fast[is_open])
        is_open[banned] = False
        parts, length = [], bucket(self.top, _RESCORED_AT_ONCE)
        while True:
            rows = _highest(fast, np.flatnonzero(is_open), length)
            is_open[rows], padded = False, pad_rows(rows, length)[None]
            exact = self.on_rows("exact_score", profile, padded)
            parts.append((padded, pad_rows(fast[rows], length, -np.inf)[None], exact))
            listed = Listed(*map(np.hstack, zip(*parts, strict=True)))
            (posts, scores), is_settled = listed.certain(self.groups, self.top)
            if is_settled.all():
                return posts, scores
            is_open &= ~sharing_a_group(posts[posts >= 0], self.groups)
            length *= 2

    @functools.cached_property
    def _group_size(self) -> float:
        return mean_size(self.groups)

    def on_rows(self, name: str, profiles: Profile, rows: Int[np.ndarray, "batch some"]) -> Any:
        """One of the metric's functions on each owner's own rows, in one compiled shape."""
        scorer, count = self.scorer, rows.shape[1]
        rows = np.pad(rows, ((0, 0), (0, -count % _RESCORED_AT_ONCE))).clip(
            0, len(self.candidates.posts) - 1
        )
        parts = []
        for part in np.hsplit(rows, rows.shape[1] // _RESCORED_AT_ONCE):
            queries = _posts_at(
                scorer.mesh, self.candidates.shards, meshes.replicate(scorer.mesh, part)
            )
            parts.append(call(scorer.method, name, scorer.variables, profiles, queries))
        parts = jax.device_get(parts)
        return None if parts[0] is None else np.concatenate(parts, axis=-1)[..., :count]


def _highest(scores: Float[np.ndarray, " posts"], rows: Rows, count: int) -> Rows:
    """Of these rows, the `count` with the highest scores, in order. Ties go to the first."""
    if len(rows) > count:
        rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]


@functools.partial(jax.jit, static_argnums=0)
def _posts_at(
    mesh: Mesh, shards: Stored, rows: Int[Array, "batch some"]
) -> Float[Array, "batch some width"]:
    """From the devices that hold them. The host's copy may be in a bucket."""

    def on_device(shard: Stored, rows: Array) -> Array:
        device, places = jnp.divmod(rows, len(shard))
        is_mine = device[..., None] == jax.lax.axis_index(AXIS)
        return jax.lax.psum(jnp.where(is_mine, as_floats(shard[places]), 0), AXIS)

    return meshes.shard_map(on_device, mesh, (SHARDED, REPLICATED), REPLICATED)(shards, rows)
