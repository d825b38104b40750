"""Which device encodes which post of a draw: the one that holds it, so features never travel."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fashion_its.features.arrays import PostFeatures
from fashion_its.runtime.shapes import ceil_div, round_up
from fashion_its.store.sampler import Draw, Index, Sampler
from fashion_its.store.shards import Counts, select

_TRIAL_STEPS, _TRIAL_DEVICES, _DEVIATIONS = 24, 4, 5


class Share(NamedTuple):
    """One device's part of a draw: places in the draw, and rows of the device (-1 for padding)."""

    anchor_places: Int[Array, " anchors"]
    anchor_rows: Int[Array, " anchors"]
    pool_places: Int[Array, " pool"]
    pool_rows: Int[Array, " pool"]


@dataclasses.dataclass(frozen=True)
class Placement:
    """The static sizes of a step.

    How many posts and words land on a device varies from step to step, so each has a fixed room
    that nearly always suffices. A step that needs more is not applied: the loop grows the room
    and repeats it, and nothing is ever cut off.
    """

    devices: int
    rows_per_device: int
    tile: int
    rooms: tuple[tuple[str, int], ...] = ()

    def room(self, prefix: str = "") -> dict[str, int]:
        return {k.removeprefix(prefix): v for k, v in self.rooms if k.startswith(prefix)}

    @property
    def tiles(self) -> int:
        """How many tiles the pool is streamed in; 0 if it is encoded along with the anchors."""
        pool = self.room()["pool"]
        return ceil_div(pool, self.tile) if pool > self.tile else 0

    @property
    def pool_room(self) -> int:
        return round_up(self.room()["pool"], max(self.tiles, 1))

    def share(self, draw: Draw, device: Int[Array, ""]) -> tuple[Share, Counts]:
        def held(rows: Array, room: int) -> tuple[Array, Array, Array]:
            if self.devices == 1 and room >= len(rows):
                padded = jnp.pad(rows, (0, room - len(rows)), constant_values=-1)
                return jnp.arange(room), padded, jnp.array(0)
            mine = (rows >= 0) & (rows // self.rows_per_device == device)
            places = select(mine, room)
            local = rows - device * self.rows_per_device
            return places, local.at[places].get(mode="fill", fill_value=-1), mine.sum()

        *anchors, anchors_needed = held(draw.anchors.ravel(), self.room()["anchors"])
        *pool, pool_needed = held(draw.pool, self.pool_room)
        return Share(*anchors, *pool), {"anchors": anchors_needed, "pool": pool_needed}

    def fits(self, needed: Mapping[str, Int[Array, ""]]) -> Array:
        room = self.room() | {"pool": self.pool_room}
        return jnp.all(jnp.array([needed[name] <= room[name] for name in needed]))

    def grown(self, needed: Mapping[str, int]) -> "Placement":
        room = self.room()
        room |= {k: round_up(int(v * 1.2), 8) for k, v in needed.items() if v > room[k]}
        bigger = self.with_room(room)
        if bigger.tiles and not self.tiles:  # The pool has just outgrown one tile.
            bigger = bigger.with_room(
                room | {f"tile/{k}": v for k, v in self.room("main/").items()}
            )
        return bigger

    def with_room(self, room: Mapping[str, int]) -> "Placement":
        return dataclasses.replace(self, rooms=tuple(sorted(room.items())))


def fit_placement(
    features: PostFeatures, sampler: Sampler, index: Index, devices: int, tile: int
) -> Placement:
    """Sizes each room from trial draws, five standard deviations above the mean need."""
    placement = Placement(devices, ceil_div(len(features), devices), tile)
    draw = jax.jit(jax.vmap(sampler.draw, (None, None, 0)))
    draws = draw(index, np.uint32(0), np.arange(_TRIAL_STEPS))
    anchors = np.concatenate([draws.history, draws.positives, draws.own_negatives], axis=2)
    shares = [
        [rows[(rows >= 0) & (rows // placement.rows_per_device == device)] for rows in both]
        for both in zip(anchors.reshape(_TRIAL_STEPS, -1), np.asarray(draws.pool), strict=True)
        for device in range(min(devices, _TRIAL_DEVICES))
    ]
    room = {
        "anchors": min(_enough([len(a) for a, _ in shares]), anchors[0].size),
        "pool": min(_enough([len(p) for _, p in shares]), draws.pool.shape[1]),
    }
    placement = placement.with_room(room)
    groups = {"main": [np.concatenate(share) for share in shares]}
    if placement.tiles:
        size = placement.pool_room // placement.tiles
        groups = {"main": [a for a, _ in shares], "tile": [p[:size] for _, p in shares]}
    for group, batches in groups.items():
        for field, lists in features.words.items():
            ids = [lists.take(rows).ids for rows in batches]
            room[f"{group}/{field}/tokens"] = _enough([len(some) for some in ids])
            distinct = _enough([len(np.unique(some)) for some in ids])
            room[f"{group}/{field}/distinct"] = min(distinct, len(features.vocabulary))
    return placement.with_room(room)


def _enough(needs: list[int]) -> int:
    return round_up(int(max(np.mean(needs) + _DEVIATIONS * np.std(needs), *needs, 1)), 8)
