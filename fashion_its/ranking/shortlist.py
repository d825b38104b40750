"""The scan of a catalogue for each owner's highest scores. A metric's bound lets it skip posts."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, Bool, Float, Int

from fashion_its.models.base import Profile
from fashion_its.models.method import Method, Variables
from fashion_its.ranking.scorer import Tile, fold_tiles
from fashion_its.runtime.mesh import AXIS, REPLICATED, SHARDED, shard_map
from fashion_its.runtime.platforms import on_cpu

_LEAST_TILES = 32  # With fewer, the shortlist never gets good enough for a bound to pay.
_BOUNDED_TILES = 4  # A bound is cheap, so it is given this many tiles at once.
_PROBED, _PICKED, _MOST_PASSING = 1 / 32, 1 / 256, 1 / 32  # shares of those posts
_GROUP, _PRUNED_TOGETHER = 16, 16

TileScores = Float[Array, "owners tile"]


class Shortlist(NamedTuple):
    scores: Float[Array, "owners length"]  # best first
    rows: Int[Array, "owners length"]
    poison: Float[Array, ""]  # NaN if any score was

    def merged(
        self, scores: Float[Array, "owners new"], rows: Int[Array, "#owners new"]
    ) -> "Shortlist":
        length, rows = self.scores.shape[1], jnp.broadcast_to(rows, scores.shape)
        if scores.shape[1] >= 4 * _GROUP * length:
            scores, places = _top(scores, length)
            rows = jnp.take_along_axis(rows, places, axis=1, mode="clip")
        scores, places = jax.lax.top_k(jnp.hstack([self.scores, scores]), length)
        rows = jnp.take_along_axis(jnp.hstack([self.rows, rows]), places, axis=1)
        return Shortlist(scores, rows, self.poison)

    def passing(self, bounds: TileScores) -> Int[Array, " owners"]:
        """How many posts could still enter each owner's list."""
        return (bounds > self.scores[:, -1:]).sum(axis=1)


def _top(scores: TileScores, count: int) -> tuple[Array, Array]:
    """`top_k`, among the `count` runs of posts with the highest maxima, which hold the best.

    A maximum is one cheap pass, whereas `top_k` sorts on a GPU when it is asked for over 16.
    """
    if scores.shape[1] < 4 * _GROUP * count:
        best, places = jax.lax.top_k(scores, count)
        return best, places
    groups, owners = _grouped(scores), jnp.arange(len(scores))[:, None]
    chosen = jnp.sort(_top(groups.max(axis=2), count)[1])  # in order, so that ties go to the first
    best, places = jax.lax.top_k(groups[owners, chosen].reshape(len(scores), -1), count)
    return best, chosen[owners, places // _GROUP] * _GROUP + places % _GROUP


def _first_above(scores: TileScores, least: Array, count: int) -> Int[Array, "owners count"]:
    """The first places whose scores are above `least`, and then places past the end.

    Counting is several times quicker than `top_k` on a CPU.
    """

    def first(values: Array) -> Array:
        passed = jnp.cumsum(values > least, axis=1)
        return (passed[:, None] <= jnp.arange(count)[:, None]).sum(axis=2)

    groups, owners = _grouped(scores), jnp.arange(len(scores))[:, None]
    chosen = first(groups.max(axis=2))
    members = groups.at[owners, chosen].get(mode="fill", fill_value=-jnp.inf)
    places = first(members.reshape(len(scores), -1))
    group = chosen.at[owners, places // _GROUP].get(mode="fill", fill_value=groups.shape[1])
    return group * _GROUP + places % _GROUP


def _grouped(scores: TileScores) -> Float[Array, "owners groups members"]:
    padded = jnp.pad(scores, ((0, 0), (0, -scores.shape[1] % _GROUP)), constant_values=-jnp.inf)
    return padded.reshape(len(scores), -1, _GROUP)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def shortlist(
    method: Method,
    mesh: Mesh | AbstractMesh,
    tile_size: int,
    length: int,
    variables: Variables,
    profiles: Profile,
    bans: Int[Array, "owners bans"],  # ascending
    shards: Array,
    eligible: Bool[Array, " padded"],
) -> Shortlist:
    """Each device scans its shard, and the devices' lists are merged."""

    def on_device(
        variables: Variables, profiles: Profile, bans: Array, shard: Array, eligible: Array
    ) -> Shortlist:
        # Pruning takes branches and loops of unknown length, at which a GPU waits for its host.
        is_long = on_cpu() and len(shard) >= _LEAST_TILES * tile_size
        envelopes = method.each("envelope", variables, profiles) if is_long else None
        scan = _Scan(method, variables, profiles, envelopes, bans, eligible)
        shape = (len(bans), length)
        empty = Shortlist(jnp.full(shape, -jnp.inf), jnp.zeros(shape, jnp.int32), jnp.zeros(()))
        if envelopes is None:
            mine = fold_tiles(scan.score_all, empty, shard, tile_size)
        else:
            mine = fold_tiles(scan.score_or_prune, empty, shard, tile_size * _BOUNDED_TILES)
        everyones = jax.lax.all_gather((mine.scores, mine.rows), AXIS, axis=1, tiled=True)
        return empty.merged(*everyones)._replace(poison=jax.lax.psum(mine.poison, AXIS))

    specs = (REPLICATED, REPLICATED, REPLICATED, SHARDED, SHARDED)
    return shard_map(on_device, mesh, specs, REPLICATED)(
        variables, profiles, bans, shards, eligible
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Scan:
    """The ways in which one device adds a tile to the shortlist."""

    method: Method
    variables: Variables
    profiles: Profile
    envelopes: Profile | None
    bans: Int[Array, "owners bans"]
    eligible: Bool[Array, " shard"]

    def score_all(self, best: Shortlist, tile: Tile) -> Shortlist:
        scores = self.method.scores(self.variables, self.profiles, tile.read())
        best, scores = self._masked(best, tile, scores)
        return best.merged(scores, tile.rows[None])

    def score_or_prune(self, best: Shortlist, tile: Tile) -> Shortlist:
        """Tries the bound on a few posts, and prunes only if few of those pass it."""
        probe = tile.read(max(int(_PROBED * tile.size), 1))
        few_pass = best.passing(self._bounds(probe)).mean() <= _MOST_PASSING * len(probe)
        ways = (functools.partial(way, best, tile) for way in (self._prune, self.score_all))
        return jax.lax.cond(few_pass, *ways)

    def _prune(self, best: Shortlist, tile: Tile) -> Shortlist:
        """Owners go in groups, and each group takes as many turns as its loosest bound needs."""
        best, bounds = self._masked(best, tile, self._bounds(tile.read()))
        order = jnp.argsort(best.passing(bounds))
        size = min(len(order), _PRUNED_TOGETHER)
        groups = jnp.pad(order, (0, -len(order) % size), "edge").reshape(-1, size)

        def refined(owners: Int[Array, " group"]) -> Shortlist:
            profiles = jax.tree.map(lambda x: x[owners], self.profiles)
            return jax.lax.while_loop(
                lambda state: (state[1].max(axis=1) > state[0].scores[:, -1]).any(),
                lambda state: self._score_passing(tile, profiles, *state),
                (Shortlist(best.scores[owners], best.rows[owners], best.poison), bounds[owners]),
            )[0]

        scores, rows, _ = jax.lax.map(refined, groups)
        return best._replace(
            scores=best.scores.at[groups].set(scores), rows=best.rows.at[groups].set(rows)
        )

    def _score_passing(
        self, tile: Tile, profiles: Profile, best: Shortlist, bounds: TileScores
    ) -> tuple[Shortlist, TileScores]:
        places = _first_above(bounds, best.scores[:, -1:], max(int(_PICKED * tile.size), 1))
        scores = self.method.each("score", self.variables, profiles, tile.pick(places))
        best = best.merged(jnp.where(places < tile.size, scores, -jnp.inf), tile.rows[places])
        return best, _struck_out(bounds, places)

    def _bounds(self, posts: Float[Array, "tile width"]) -> TileScores:
        return self.method.scores(self.variables, self.envelopes, posts, "bound")

    def _masked(
        self, best: Shortlist, tile: Tile, scores: TileScores
    ) -> tuple[Shortlist, TileScores]:
        """The scores less those of padding and banned posts, and the list with any NaN noted."""
        is_open = jax.lax.dynamic_slice_in_dim(self.eligible, tile.start, tile.size)
        is_open &= tile.start + jnp.arange(tile.size) >= tile.fresh
        best = best._replace(poison=best.poison + jnp.where(is_open, scores * 0, 0).sum())
        bans, first = self.bans, tile.rows[0]
        if (
            bans.shape[1] > tile.size
        ):  # An owner with a huge back catalogue must not slow each tile.
            window = functools.partial(jax.lax.dynamic_slice_in_dim, slice_size=tile.size)
            bans = jax.vmap(window)(bans, jax.vmap(jnp.searchsorted, (0, None))(bans, first))
        places = jnp.where(bans >= first, bans - first, tile.size)
        return best, _struck_out(jnp.where(is_open, scores, -jnp.inf), places)


def _struck_out(scores: TileScores, places: Int[Array, "owners places"]) -> TileScores:
    return scores.at[jnp.arange(len(scores))[:, None], places].set(-jnp.inf, mode="drop")
