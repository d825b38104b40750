"""Each owner's best posts, exactly: a fast scan for a shortlist, then the literal score on that."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from fashion_its.features.arrays import Ragged
from fashion_its.models.base import Profile
from fashion_its.ranking.fusing import is_fused
from fashion_its.ranking.scorer import Candidates, Scorer, Sets, call, require_finite
from fashion_its.ranking.shortlist import shortlist
from fashion_its.runtime import mesh as meshes
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED
from fashion_its.runtime.precision import as_floats
from fashion_its.runtime.shapes import bucket, pad_rows
from fashion_its.store.shards import Stored

_SPARE = 7  # shortlisted beyond those wanted, before rounding up
_RESCORED_AT_ONCE = 256


class Top(NamedTuple):
    """Rows are best first. Where the catalogue runs out, `posts` is -1."""

    posts: Int[np.ndarray, "sets top"]
    scores: Float[np.ndarray, "sets top"]
    shares: list[Float[np.ndarray, "history top"] | None]  # of each history post, if asked for


def top_k(
    scorer: Scorer,
    sets: Sets,
    candidates: Candidates,
    banned: Ragged,
    top: int,
    explain: bool = False,
) -> Top:
    """The `top` best candidates for each set, less its `banned` rows. Ties go to the first row."""
    count, top = len(sets.owners), min(top, len(candidates.posts))
    found = Top(
        np.full((count, top), -1), np.full((count, top), -np.inf, np.float32), [None] * count
    )
    for which, profiles in scorer.profiles(sets):
        batch = len(jax.tree.leaves(profiles)[0])
        own_bans = banned.take(pad_rows(which, batch, which[-1]))
        posts, scores = _best(scorer, profiles, candidates, own_bans, top)
        found.posts[which], found.scores[which] = posts[: len(which)], scores[: len(which)]
        if explain:
            shares = _call_on_rows(scorer, "explain", profiles, candidates, posts)
            for place, owner in enumerate(which if shares is not None else ()):
                found.shares[owner] = shares[place, : np.diff(sets.members.offsets[owner:][:2])[0]]
    return found


def shortlist_length(top: int) -> int:
    return bucket(top + _SPARE)


def _best(
    scorer: Scorer, profiles: Profile, candidates: Candidates, banned: Ragged, top: int
) -> tuple[Int[np.ndarray, "batch top"], Float[np.ndarray, "batch top"]]:
    """Widens the shortlist until rounding cannot have kept a better post out of it."""
    size, lengths = len(candidates.posts), np.diff(banned.offsets)
    bans = np.full((len(lengths), bucket(lengths.max(), 16)), np.iinfo(np.int32).max, np.int32)
    bans[np.arange(bans.shape[1]) < lengths[:, None]] = banned.ids
    bans = meshes.replicate(scorer.mesh, np.sort(bans))
    operands = (scorer.variables, profiles, bans, candidates.shards, candidates.eligible)
    fused = scorer.may_fuse and is_fused(scorer.method, candidates.posts.shape[1])
    method, length = scorer.method.for_scan(fused), shortlist_length(top)
    while True:
        plan = (method, scorer.mesh, scorer.tiling.queries, length)
        fast, rows, worst = jax.device_get(shortlist(*plan, *operands))
        require_finite(worst)
        listed = fast > -np.inf
        parts = [
            rows[:, i : i + _RESCORED_AT_ONCE] for i in range(0, rows.shape[1], _RESCORED_AT_ONCE)
        ]
        exact = np.hstack(
            [_call_on_rows(scorer, "exact_score", profiles, candidates, p) for p in parts]
        )
        require_finite(exact[listed])
        rounding = np.abs(exact - fast, where=listed, out=np.zeros_like(exact)).max(axis=1)
        exact = np.where(listed, exact, -np.inf)
        order = np.lexsort((rows, -exact))[:, :top]
        scores = np.take_along_axis(exact, order, 1)
        # A shortlist of equal scores is a run of equal posts, which a longer one would not reorder.
        settled = (fast[:, -1] + 2 * rounding <= scores[:, -1]) | (
            exact[:, -1] == scores[:, -1]
        ) & (fast[:, -1] == np.take_along_axis(fast, order, 1)[:, -1])
        if settled.all() or length >= size:
            return np.where(scores > -np.inf, np.take_along_axis(rows, order, 1), -1), scores
        length *= 4


def _call_on_rows(
    scorer: Scorer,
    name: str,
    profiles: Profile,
    candidates: Candidates,
    rows: Int[np.ndarray, "batch some"],
) -> np.ndarray:
    rows = meshes.replicate(scorer.mesh, np.clip(rows, 0, len(candidates.posts) - 1))
    queries = _posts_at(scorer.mesh, candidates.shards, rows)
    return jax.device_get(call(scorer.method, name, scorer.variables, profiles, queries))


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
