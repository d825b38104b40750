"""Weights for a set's posts under which their blend is as close to each of them as is asked."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fashion_its.runtime.precision import dot

Vectors = Float[Array, "channels posts"]
_MOST_ITERATIONS, _SMALL_SET = 30, 64


def ridge_weights(
    channels: Sequence[Float[Array, "posts _width"]], targets: Vectors, ridge: float
) -> Vectors:
    """(FFᵀ + λ)⁻¹ targets in each channel F. Five near-equal posts get one vote between them."""
    product = functools.partial(dot, dtype=targets.dtype)
    is_small = targets.shape[1] <= _SMALL_SET
    grams = jnp.stack([product("kd,ld->kl", f, f) for f in channels]) if is_small else None

    def times(weights: Array) -> Array:
        if grams is not None:
            return (grams * weights[:, None]).sum(axis=2) + ridge * weights
        pairs = zip(channels, weights, strict=True)
        images = [product("kd,d->k", f, product("k,kd->d", w, f)) for f, w in pairs]
        return jnp.stack(images) + ridge * weights

    return jax.lax.custom_linear_solve(times, targets, _conjugate_gradients, symmetric=True)


def _conjugate_gradients(times: Callable[[Array], Array], right: Vectors) -> Vectors:
    """With a fixed number of turns, for JAX's own `cg` makes a GPU wait for the host at each.

    Batched Cholesky factorisations are no way out: several at once deadlock on a small CPU.
    """
    # A small gradient's squares would vanish.
    scale = jnp.maximum(jnp.abs(right).max(axis=1, keepdims=True), 1e-30)
    right /= scale

    def inner(a: Array, b: Array) -> Array:
        return (a * b).sum(axis=1, keepdims=True)

    def turn(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, residual, direction = state
        image, before = times(direction), inner(residual, residual)
        goes_on = before > 1e-12
        step = jnp.where(goes_on, before / inner(direction, image), 0)
        residual -= step * image
        kept = jnp.where(goes_on, inner(residual, residual) / before, 0)
        return solution + step * direction, residual, residual + kept * direction

    turns = min(right.shape[1] + 2, _MOST_ITERATIONS)
    return scale * jax.lax.fori_loop(0, turns, turn, (jnp.zeros_like(right), right, right))[0]
