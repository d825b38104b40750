"""The loss of one draw, as one device computes its part of it.

Each device encodes the posts that it holds. Encoded sets travel to the device that profiles them,
and profiles travel to all. Negatives stay put, so what is exchanged does not grow with them.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fashion_its.models.base import History, Profile
from fashion_its.models.layers import NARROW
from fashion_its.models.method import Method, Variables, with_centre
from fashion_its.models.objectives import Objective
from fashion_its.runtime.mesh import AXIS
from fashion_its.runtime.rng import mix
from fashion_its.runtime.shapes import ceil_div
from fashion_its.store.sampler import Draw, Index, Sampler
from fashion_its.store.shards import Counts, Store, Stored, gather
from fashion_its.training.placement import Placement, Share

Fetched = dict[str, Stored]  # the rows of the anchors and the pool
_ANCHOR, _POOL, _PROFILE, _OTHER_SIDE = range(4)
_TILES_KEPT = 8


class Report(NamedTuple):
    negatives: Float[Array, ""]  # that counted for a positive, on average
    centre: Float[Array, " width"]
    needed: Counts


class Tally(NamedTuple):
    totals: Float[Array, "sets positives"]  # the objective's running values
    counts: Float[Array, " sets"]  # of negatives


class Contest(NamedTuple):
    """Sets that are ready to meet negatives."""

    profiles: Profile
    owners: Int[Array, " sets"]
    positives: Float[Array, "sets positives"]  # scores


@dataclasses.dataclass(frozen=True)
class Loss:
    method: Method
    objective: Objective
    sampler: Sampler
    placement: Placement

    def __call__(
        self, variables: Variables, store: Store, index: Index, draw: Draw, fetched: Fetched
    ) -> tuple[Float[Array, ""], Report]:
        """This device's term of the loss; the terms of all devices add up to it."""
        share, needed = self.placement.share(draw, jax.lax.axis_index(AXIS))
        anchors, streamed = len(share.anchor_rows), self.placement.tiles > 0
        rows = jnp.concatenate([share.anchor_rows, share.pool_rows])
        places = [mix(_ANCHOR, share.anchor_places), mix(_POOL, share.pool_places)]
        posts = (rows, mix(draw.noise, jnp.concatenate(places)), fetched)
        at_once = jax.tree.map(lambda x: x[:anchors], posts) if streamed else posts
        encoded, words_needed = self._encode(variables, store, "main/", *at_once)

        sets, real = self._my_sets(encoded[:anchors], share, draw)
        numbers, live = self._my_rows(len(draw.owners))
        owners, noise = draw.owners[numbers], mix(draw.noise, _PROFILE, numbers)
        cuts = [draw.history.shape[1], draw.history.shape[1] + draw.positives.shape[1]]
        history, positives, own_negatives = jnp.split(sets, cuts, axis=1)
        in_history, is_positive, is_negative = jnp.split(real, cuts, axis=1)
        is_positive &= live[:, None]
        weights = is_positive / (draw.positives >= 0).sum()
        centre = jax.lax.stop_gradient((positives * weights[..., None]).sum(axis=(0, 1)))
        variables = with_centre(variables, centre := jax.lax.psum(centre, AXIS))

        histories = History(history, in_history, owners, noise)
        profiles = self.method.profiles(variables, histories)
        scores = self.method.each("exact_score", variables, profiles, positives)
        mine = Contest(profiles, owners, scores)
        if self.objective.candidates == "owners":
            tally = self._against_owners(variables, index, mine, positives, live, draw)
        elif self.sampler.source == "per_owner":
            if not self.method.metric.uses_history:  # PCD drops other associations on this side.
                profiles = self.method.profiles(
                    variables, histories._replace(noise=mix(noise, _OTHER_SIDE))
                )
            rivals = self.method.each("score", variables, profiles, own_negatives)
            tally = self._add(self._empty(scores), scores, rivals, is_negative)
        else:
            everyone = jax.lax.all_gather(mine, AXIS, tiled=True)
            meet = functools.partial(self._against_posts, variables, index, everyone)
            tally = self._empty(everyone.positives)
            if self.sampler.source in ("in_batch", "mixed"):
                authors = jnp.where(is_positive, owners[:, None], -1).ravel()
                tally = meet(tally, positives.reshape(len(authors), -1), authors)
            if len(draw.pool):
                authors = draw.pool_owners.at[share.pool_places].get(mode="fill", fill_value=-1)
                if streamed:
                    pool = (authors, *jax.tree.map(lambda x: x[anchors:], posts))
                    tally, tile_needed = self._stream(variables, store, meet, tally, pool)
                    needed |= tile_needed
                else:
                    tally = meet(tally, encoded[anchors:], authors)
            tally = self._merged(tally)

        counts = jnp.broadcast_to(tally.counts[:, None], scores.shape)
        losses = jax.vmap(jax.vmap(self.objective.finish))(tally.totals, scores, counts)
        penalty = (self.method.each("penalty", variables, histories) * live).sum()
        report = Report((counts * weights).sum(), centre, needed | words_needed)
        return (losses * weights).sum() + penalty, report

    def _encode(
        self,
        variables: Variables,
        store: Store,
        group: str,
        rows: Int[Array, " posts"],
        noise: Array,
        fetched: Fetched,
    ) -> tuple[Float[Array, "posts width"], Counts]:
        batch, needed = gather(store, rows, self.placement.room(group), fetched)
        encoded = self.method.encode(variables, batch, noise)
        encoded = encoded.astype(jnp.promote_types(encoded.dtype, jnp.float32))
        return encoded, {group + name: count for name, count in needed.items()}

    def _my_rows(self, batch_size: int) -> tuple[Int[Array, " sets"], Bool[Array, " sets"]]:
        """The rows of the batch that this device profiles. Padding repeats a real one."""
        size = ceil_div(batch_size, self.placement.devices)
        numbers = jax.lax.axis_index(AXIS) * size + jnp.arange(size)
        return jnp.minimum(numbers, batch_size - 1), numbers < batch_size

    def _my_sets(
        self, encoded: Float[Array, "anchors width"], share: Share, draw: Draw
    ) -> tuple[Float[Array, "sets slots width"], Bool[Array, "sets slots"]]:
        """Brings each encoded anchor to its row's device."""
        (batch, slots), devices = draw.anchors.shape, self.placement.devices
        if devices == 1 and len(encoded) == batch * slots:
            sets = encoded.reshape(batch, slots, -1)
        else:
            sets = jnp.zeros((batch * slots, encoded.shape[1]), encoded.dtype)
            sets = sets.at[share.anchor_places].set(encoded, mode="drop").reshape(batch, slots, -1)
        if batch % devices:
            sets = jnp.pad(sets, ((0, -batch % devices), (0, 0), (0, 0)), mode="edge")
        sets = jax.lax.psum_scatter(sets, AXIS, tiled=True) if devices > 1 else sets
        real = draw.anchors[self._my_rows(batch)[0]] >= 0
        # Padding looks like a post, so that no metric meets a zero vector.
        return jnp.where(real[..., None], sets, jax.lax.stop_gradient(sets[:, :1])), real

    def _empty(self, positives: Float[Array, "sets positives"]) -> Tally:
        totals = jnp.full(positives.shape, self.objective.init(), positives.dtype)
        return Tally(totals, jnp.zeros(len(positives), positives.dtype))

    def _add(
        self,
        tally: Tally,
        positives: Float[Array, "sets positives"],
        negatives: Float[Array, "sets negatives"],
        mask: Bool[Array, "sets negatives"],
    ) -> Tally:
        accumulate = jax.vmap(jax.vmap(self.objective.accumulate, (0, 0, None, None)))
        return Tally(
            accumulate(tally.totals, positives, negatives, mask), tally.counts + mask.sum(1)
        )

    def _against_posts(
        self,
        variables: Variables,
        index: Index,
        contest: Contest,
        tally: Tally,
        posts: Float[Array, "posts width"],
        authors: Int[Array, " posts"],
    ) -> Tally:
        """No post counts against its own owner; an author of -1 marks padding."""
        scores = self.method.scores(variables, contest.profiles, posts)
        if self.objective.corrects_popularity:
            scores -= self.sampler.log_popularity(index, authors)
        mask = (authors >= 0) & (authors != contest.owners[:, None])
        return self._add(tally, contest.positives, scores, mask)

    def _stream(
        self, variables: Variables, store: Store, meet: functools.partial, tally: Tally, pool: tuple
    ) -> tuple[Tally, Counts]:
        """Folds over the pool's tiles. The backward pass encodes each again, to keep none.

        A few tiles do keep their narrow activations, which spares most of that work.
        """
        kept = [NARROW] if self.placement.tiles <= _TILES_KEPT else []
        policy = jax.checkpoint_policies.save_only_these_names(*kept)

        @functools.partial(jax.checkpoint, prevent_cse=False, policy=policy)
        def one_tile(tally: Tally, tile: tuple) -> tuple[Tally, Counts]:
            authors, *posts = tile
            encoded, needed = self._encode(variables, store, "tile/", *posts)
            return meet(tally, encoded, authors), needed

        tiles = jax.tree.map(lambda x: x.reshape(self.placement.tiles, -1, *x.shape[1:]), pool)
        tally, needed = jax.lax.scan(one_tile, tally, tiles)
        return tally, jax.tree.map(jnp.max, needed)

    def _merged(self, tally: Tally) -> Tally:
        """From all sets against this device's negatives to this device's sets against all."""
        if self.placement.devices == 1:
            return tally
        parts = tally.totals.reshape(self.placement.devices, -1, tally.totals.shape[1])
        parts = jax.lax.all_to_all(parts, AXIS, 0, 0)
        totals = jax.vmap(jax.vmap(self.objective.merge, 1), 1)(parts)
        return Tally(totals, jax.lax.psum_scatter(tally.counts, AXIS, tiled=True))

    def _against_owners(
        self,
        variables: Variables,
        index: Index,
        mine: Contest,
        positives: Float[Array, "sets positives width"],
        live: Bool[Array, " sets"],
        draw: Draw,
    ) -> Tally:
        """Each positive's owner against the batch's other owners, or against every known brand."""
        if self.method.metric.uses_history:
            gathered = (mine.profiles, jnp.where(live, mine.owners, -1))
            profiles, owners = jax.lax.all_gather(gathered, AXIS, tiled=True)
        else:
            owners = jnp.arange(len(index.counts))
            nothing = jnp.zeros((len(owners), 0, positives.shape[2]))
            noise = mix(draw.noise, _OTHER_SIDE, owners)
            profiles = self.method.profiles(
                variables, History(nothing, nothing[..., 0] > 0, owners, noise)
            )
        scores = self.method.scores(variables, profiles, positives.reshape(-1, positives.shape[2]))
        mask = (owners >= 0) & (owners != mine.owners[:, None])
        accumulate = jax.vmap(jax.vmap(self.objective.accumulate, (0, 0, 0, None)))
        tally, rivals = self._empty(mine.positives), scores.T.reshape(*mine.positives.shape, -1)
        return Tally(
            accumulate(tally.totals, mine.positives, rivals, mask), tally.counts + mask.sum(1)
        )
