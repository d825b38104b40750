"""Random numbers as pure functions of counters, so that no draw depends on the topology."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from fashion_its.runtime.platforms import on_cpu

_GOLDEN = np.uint32(0x9E3779B9)
_SHUFFLE_ROUNDS = 32


def fold_in(*counters: ArrayLike) -> UInt32[Array, "..."]:
    """Well-mixed bits from integers, which broadcast (MurmurHash3's finaliser, chained).

    It does the job of `jax.random.fold_in`, in a few operations and for whole arrays at once.
    """
    bits = jnp.uint32(0)
    for counter in counters:
        bits = bits + (jnp.asarray(counter).astype(jnp.uint32) + 1) * _GOLDEN
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits = bits ^ (bits >> 16)
    return bits


def below(bits: UInt32[Array, "..."], size: ArrayLike) -> Int[Array, "..."]:
    """An integer in [0, size)."""
    return (bits % jnp.maximum(size, 1).astype(jnp.uint32)).astype(jnp.int32)


def permute(place: ArrayLike, size: ArrayLike, key: UInt32[Array, "..."]) -> Int[Array, "..."]:
    """What stands at `place` in a random permutation of range(size); the arguments broadcast.

    The swap-or-not shuffle draws distinct items at a cost that does not depend on `size`.
    """

    def swap_or_not(turn: Array, item: Array) -> Array:
        round_key = fold_in(key, turn)
        partner = below(round_key, size) - item
        partner = jnp.where(partner < 0, partner + size, partner)
        return jnp.where(fold_in(round_key, jnp.maximum(item, partner)) & 1, partner, item)

    start = jnp.broadcast_arrays(jnp.asarray(place).astype(jnp.int32), size, key)[0]
    return jax.lax.fori_loop(0, _SHUFFLE_ROUNDS, swap_or_not, start, unroll=not on_cpu())


def choices(
    weights: Shaped[Array, " items"],
    allowed: Bool[Array, " items"],
    count: int,
    key: UInt32[Array, ""],
) -> tuple[Int[Array, " count"], Float[Array, " items"]]:
    """Independent draws, and each item's chance in one. With no positive weight, all are equal."""
    weights = jnp.where(allowed & (weights > 0), weights, 0).astype(jnp.float32)
    weights = jnp.where(weights.any(), weights, allowed)
    # A running sum of floats would stop growing, and leave items that are never drawn.
    ticks = jnp.ceil(weights / weights.sum() * 2**30).astype(jnp.int32)
    ends = jnp.cumsum(ticks)
    points = jax.random.randint(jax.random.key(key), (count,), 0, ends[-1])
    return jnp.searchsorted(ends, points, "right", method="scan_unrolled"), ticks / ends[-1]


def dropout(
    x: Float[Array, "*rows width"], rate: float, rng: UInt32[Array, "*rows"] | None, layer: int
) -> Float[Array, "*rows width"]:
    """Dropout whose mask follows each row's own `rng`; None switches it off.

    Unlike that of `nn.Dropout`, the mask is the same however the rows are tiled or sharded.
    """
    if rng is None or not rate:
        return x
    bits = fold_in(fold_in(rng, layer)[..., None] + jnp.arange(x.shape[-1], dtype=jnp.uint32))
    return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)
