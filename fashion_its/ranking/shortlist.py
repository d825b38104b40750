"""The scan of a catalogue for each owner's highest scores. A metric's bound lets it skip posts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from fashion_its.models.base import Profile
from fashion_its.models.method import Method, Variables
from fashion_its.ranking.scorer import Tile, fold_tiles
from fashion_its.runtime.mesh import AXIS, SPLIT, WHOLE, spread

_LEAST_TILES = 32  # With fewer, the shortlist never gets good enough for a bound to pay.
_BOUNDED_TILES = 4  # A bound is cheap, so it is given this many tiles at once.
_PROBED, _PICKED, _MOST_PASSING = 1 / 16, 1 / 128, 1 / 20  # shares of those posts

TileScores = Float[Array, "owners tile"]


class Shortlist(NamedTuple):
    scores: Float[Array, "owners length"]  # best first
    rows: Int[Array, "owners length"]
    poison: Float[Array, ""]  # NaN if any score was

    def merged(
        self, scores: Float[Array, "owners new"], rows: Int[Array, "#owners new"]
    ) -> "Shortlist":
        rows = jnp.hstack([self.rows, jnp.broadcast_to(rows, scores.shape)])
        scores, places = jax.lax.top_k(jnp.hstack([self.scores, scores]), self.scores.shape[1])
        return Shortlist(scores, jnp.take_along_axis(rows, places, axis=1), self.poison)

    def passing(self, bounds: TileScores) -> Int[Array, ""]:
        """The most posts that could still enter any one owner's list."""
        return (bounds > self.scores[:, -1:]).sum(axis=1).max()


def _any_passing(state: tuple[Shortlist, TileScores]) -> Array:
    best, bounds = state
    return best.passing(bounds) > 0


def _within(bans: Int[Array, "owners bans"], first: Array, size: int) -> Int[Array, "owners _"]:
    """Each owner's banned places in a tile; the rest are past its end."""
    if bans.shape[1] > size:  # An owner with a huge back catalogue must not slow every tile.

        def window(own: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(own, jnp.searchsorted(own, first), size)

        bans = jax.vmap(window)(bans)
    return jnp.where(bans >= first, bans - first, size)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def shortlist(
    method: Method,
    mesh: Mesh,
    tile_size: int,
    length: int,
    variables: Variables,
    profiles: Profile,
    bans: Int[Array, "owners bans"],  # ascending
    shards: Float[Array, "padded width"],
    eligible: Bool[Array, " padded"],
) -> Shortlist:
    def on_device(
        variables: Variables, profiles: Profile, bans: Array, shard: Array, eligible: Array
    ) -> Shortlist:
        first, owners = jax.lax.axis_index(AXIS) * len(shard), jnp.arange(len(bans))[:, None]
        long = len(shard) >= _LEAST_TILES * tile_size
        envelopes = method.each("envelope", variables, profiles) if long else None

        def visit(best: Shortlist, tile: Tile) -> Shortlist:
            rows = first + tile.start + jnp.arange(tile.size)

            def allowed(scores: TileScores) -> tuple[Shortlist, TileScores]:
                is_open = jax.lax.dynamic_slice_in_dim(eligible, tile.start, tile.size)
                is_open &= rows >= first + tile.fresh
                poison = best.poison + jnp.where(is_open, scores * 0, 0).sum()
                scores = jnp.where(is_open, scores, -jnp.inf)
                banned = _within(bans, rows[0], tile.size)
                scores = scores.at[owners, banned].set(-jnp.inf, mode="drop")
                return best._replace(poison=poison), scores

            def score_all() -> Shortlist:
                best, scores = allowed(method.scores(variables, profiles, tile.read()))
                return best.merged(scores, rows[None])

            def score_likeliest(state: tuple[Shortlist, TileScores]) -> tuple[Shortlist, Array]:
                best, bounds = state
                highest, places = jax.lax.top_k(bounds, max(int(_PICKED * len(rows)), 1))
                scores = method.each("score", variables, profiles, tile.pick(places))
                best = best.merged(jnp.where(highest > -jnp.inf, scores, -jnp.inf), rows[places])
                return best, bounds.at[owners, places].set(-jnp.inf)

            def score_passing() -> Shortlist:
                state = allowed(method.scores(variables, envelopes, tile.read(), "bound"))
                best, _ = jax.lax.while_loop(_any_passing, score_likeliest, state)
                return best

            if envelopes is None:
                return score_all()
            probe = tile.read(max(int(_PROBED * len(rows)), 1))
            passing = best.passing(method.scores(variables, envelopes, probe, "bound"))
            return jax.lax.cond(passing <= _MOST_PASSING * len(probe), score_passing, score_all)

        shape = (len(bans), length)
        empty = Shortlist(jnp.full(shape, -jnp.inf), jnp.zeros(shape, jnp.int32), jnp.zeros(()))
        mine = fold_tiles(
            visit, empty, shard, tile_size * (1 if envelopes is None else _BOUNDED_TILES)
        )
        everyones = jax.lax.all_gather((mine.scores, mine.rows), AXIS, axis=1, tiled=True)
        return empty.merged(*everyones)._replace(poison=jax.lax.psum(mine.poison, AXIS))

    layout = (WHOLE, WHOLE, WHOLE, SPLIT, SPLIT)
    return spread(on_device, mesh, layout, WHOLE)(variables, profiles, bans, shards, eligible)
